"""The ASGI apps: an agent's, and a read-only one for any store."""

import asyncio
import contextlib
from collections.abc import AsyncIterator, Callable, Iterable
from functools import cache
from importlib.metadata import version
from typing import Any

from fastapi import Depends, FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from starlette.exceptions import HTTPException
from starlette.middleware.cors import CORSMiddleware
from starlette.routing import Match

from stateline.agent.agent import Agent
from stateline.server import inspector, openapi
from stateline.server.access import Policy
from stateline.server.activity import DRAIN_SECONDS, Activity
from stateline.server.ag_ui import route as ag_ui
from stateline.server.auth import Door
from stateline.server.limits import CALLER, MAX_BODY_BYTES, Gate
from stateline.server.paths import MemoryPaths
from stateline.server.problems import problem_response
from stateline.server.replies import reply
from stateline.server.routes import reading, tools, turns, writing
from stateline.server.routes.given import Service, TheCaller, refuse_unknown_query
from stateline.server.view import UserView
from stateline.sessions.sessions import Sessions, seconds
from stateline.state.errors import SchemaError, suggest
from stateline.state.limits import check_count


def create_app(
    agent: Agent[Any],
    *,
    authorize: Callable[[Any], Any] | None = None,
    visible: Iterable[str] = (),
    writable: Iterable[str] = (),
    approvable: Iterable[str] = (),
    switchable: Iterable[str] = (),
    triggers: Iterable[str] = (),
    models: Iterable[str] = (),
    cdp_hosts: Iterable[str] = (),
    hosts: Iterable[str] = (),
    origins: Iterable[str] = (),
    max_body_bytes: int = MAX_BODY_BYTES,
    drain_seconds: float = DRAIN_SECONDS,
) -> FastAPI:
    """Serve an agent. The holder of `agent.token` may do anything.

    `authorize(request)` returns an end user's `owner`, or None. End users are confined to their own sessions,
    and to what the options from `visible` to `cdp_hosts` list. docs/http.md explains each.
    """
    if not isinstance(agent, Agent):
        raise SchemaError(f"`create_app` takes an Agent, not {type(agent).__name__}.")
    if not (authorize is None or callable(authorize)):
        raise SchemaError("`authorize` is a function from a request to its owner.")
    shown, written = MemoryPaths(_texts(visible, "visible")), MemoryPaths(_texts(writable, "writable"))
    shape = agent.sessions.ledger.versions.schema.shape
    shown.check(shape, "visible")
    written.check(shape, "writable", written=True)
    policy = Policy(
        UserView(shown, _filled_tools(agent)),
        written,
        _tools(agent, approvable, "approvable"),
        _tools(agent, switchable, "switchable"),
        _texts(triggers, "triggers"),
        _texts(models, "models"),
        _hosts(cdp_hosts, "cdp_hosts"),
    )
    activity = Activity(seconds(drain_seconds, "drain_seconds") or 0)
    origins = [origin.removesuffix("/") for origin in _hosts(origins, "origins")]
    app = _app(
        Service(agent.sessions, agent, activity, check_count(max_body_bytes, "max_body_bytes")),
        Door(agent.token, authorize, policy, _hosts(hosts, "hosts"), origins),
    )
    for routes in (writing, turns, tools):
        app.include_router(routes.router, dependencies=[Depends(refuse_unknown_query)])
    # Webhooks and chat front ends add parameters of their own.
    app.include_router(turns.triggers)
    app.include_router(ag_ui.router)
    return app


def create_read_only_app(
    sessions: Sessions[Any], *, token: str | None = None, hosts: Iterable[str] = ()
) -> FastAPI:
    """The routes that change nothing. They need no schema, so none of the code that wrote the sessions."""
    return _app(Service(sessions, None, Activity()), Door(token, hosts=_hosts(hosts, "hosts")))


def _app(service: Service, door: Door) -> FastAPI:
    @contextlib.asynccontextmanager
    async def lifespan(_: object) -> AsyncIterator[None]:
        upkeep = asyncio.create_task(_upkeep(service))
        try:
            async with service.activity.lifespan():
                service.activity.subscribe(upkeep)  # So that a server that is leaving takes no turn over.
                yield
        finally:
            await asyncio.wait([upkeep])

    app = FastAPI(
        title="Stateline",
        version=version("stateline"),
        lifespan=lifespan,
        openapi_url=None,  # Its pages load scripts from a CDN, and the document is not for end users.
        generate_unique_id_function=lambda route: route.name,
        exception_handlers={HTTPException: _refuse, RequestValidationError: _refuse},
    )
    app.state.service = service
    app.add_middleware(Gate, door=door, max_body_bytes=service.max_body_bytes)
    if door.origins:  # Outside the gate, since a browser sends no credentials with a preflight.
        app.add_middleware(
            CORSMiddleware,
            allow_origins=list(door.origins),
            allow_methods=["*"],
            allow_headers=["*"],
            allow_credentials=True,
            expose_headers=["ETag", "Location"],
        )
    app.include_router(reading.router)
    app.include_router(inspector.router)
    app.openapi = cache(lambda: openapi.document(app, service.sessions.ledger.versions.schema))  # type: ignore[method-assign]

    @app.head("/health", include_in_schema=False)
    @app.get("/health")
    async def health() -> dict[str, str]:
        return {"status": "ok"}

    @app.get("/openapi.json", include_in_schema=False)
    async def describe(request: Request, caller: TheCaller) -> Response:
        caller.require_operator("read the schema")  # It names the hidden fields, with their defaults.
        return reply(app.openapi() | {"servers": [{"url": request.scope.get("root_path") or "/"}]})

    return app


async def _upkeep(service: Service) -> None:
    if service.agent:
        async with service.agent.lifespan(drain_seconds=service.activity.drain_seconds):
            await asyncio.Event().wait()


async def _refuse(request: Request, error: Exception) -> Response:
    if isinstance(error, HTTPException) and error.status_code in (404, 405):
        error = _unrouted(request) or error
    return problem_response(error, request.scope.get(CALLER))


def _unrouted(request: Request) -> HTTPException | None:
    """The router's own refusals name no cause, and its `Allow` has the methods of one route only."""

    def takes(method: str) -> bool:
        scope = {**request.scope, "method": method}
        return any(route.matches(scope)[0] is Match.FULL for route in request.app.routes)

    if takes(request.method):
        return None
    path = f"{request.scope['path']!r:.200}"
    if allowed := ", ".join(filter(takes, ("GET", "POST", "PUT", "PATCH", "DELETE"))):
        return HTTPException(405, f"{path} takes {allowed}, not {request.method}.", {"Allow": allowed})
    return HTTPException(404, f"There is no route {path}. /openapi.json lists the routes.")


def _filled_tools(agent: Agent[Any]) -> set[str]:
    nodes = (node for flow in agent.flows for node in flow.nodes)
    return {node.tool_name for node in nodes if node.tool_name and node.parameters}


def _texts(values: object, option: str) -> tuple[str, ...]:
    listed = tuple(values) if isinstance(values, Iterable) and not isinstance(values, str) else (None,)
    if not all(isinstance(value, str) and value for value in listed):
        raise SchemaError(f'`{option}` is a list of names, such as ["a", "b"], not {values!r:.60}.')
    return tuple(map(str, listed))


def _tools(agent: Agent[Any], values: Iterable[str], option: str) -> tuple[str, ...]:
    known, listed = [*agent.tools, *agent.wiring.requestable], _texts(values, option)
    for name in listed:
        if name not in known:
            raise SchemaError(f"`{option}` names {name!r}, which is not a tool{suggest(name, known)}.")
    return listed


def _hosts(values: object, option: str) -> tuple[str, ...]:
    return tuple(host.lower() for host in _texts(values, option))
