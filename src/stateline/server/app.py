"""Builds the ASGI apps: one that serves an agent, and a read-only one for any store."""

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

from stateline.agent.agent import Agent
from stateline.server import inspector, openapi
from stateline.server.ag_ui import run as ag_ui
from stateline.server.ai_sdk import routes as ai_sdk
from stateline.server.auth import Authenticator
from stateline.server.deps import CallerDep, Service, refuse_unknown_query
from stateline.server.limits import MAX_BODY_BYTES, RequestMiddleware
from stateline.server.options import host_names, policy_of
from stateline.server.problems import handle_error
from stateline.server.replies import reply
from stateline.server.routes import (
    children,
    deliveries,
    finding,
    reading,
    redaction,
    shared,
    timers,
    tools,
    turns,
    writing,
)
from stateline.server.tasks import DRAIN_SECONDS, TaskManager
from stateline.sessions.sessions import Sessions
from stateline.state.errors import SchemaError
from stateline.state.limits import check_count, seconds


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
    """Return a FastAPI app that serves an agent. The holder of `agent.token` may do anything.

    End users may use only their own sessions, and there only what the arguments from `visible` to `cdp_hosts`
    list.

    Args:
        agent: The agent to serve.
        authorize: A sync or async function of a request that lacks the token. It returns the end user's
            `owner`, or `None` to refuse the request.
        visible: The paths of the memory that end users may see. `"*"` is the whole memory.
        writable: The paths of the memory that end users may write.
        approvable: The tools whose calls end users may approve or deny.
        switchable: The tools that end users may enable and disable.
        triggers: The triggers that end users may send.
        models: The models that end users may choose in `config.model`.
        cdp_hosts: The hosts on which end users may name a browser's DevTools URL, each `host` or `host:port`.
        hosts: The values of the `Host` header that a server without a token accepts, besides loopback.
        origins: The other sites whose pages may call the server. They get CORS headers.
        max_body_bytes: The size of the largest request body that is accepted.
        drain_seconds: On shutdown, how long running turns get to finish.
    """
    if not isinstance(agent, Agent):
        raise SchemaError(f"`create_app` takes an Agent, not {type(agent).__name__}.")
    if not (authorize is None or callable(authorize)):
        raise SchemaError("`authorize` is a function from a request to its owner.")
    policy = policy_of(agent, visible, writable, approvable, switchable, triggers, models, cdp_hosts)
    tasks = TaskManager(seconds(drain_seconds, "drain_seconds") or 0)
    origins = [origin.removesuffix("/") for origin in host_names(origins, "origins")]
    app = _app(
        Service(agent.sessions, agent, tasks, check_count(max_body_bytes, "max_body_bytes")),
        Authenticator(agent.token, authorize, policy, host_names(hosts, "hosts"), origins),
    )
    for routes in (writing, redaction, turns, tools, timers, deliveries, shared):
        app.include_router(routes.router, dependencies=[Depends(refuse_unknown_query)])
    # These routes accept any query parameter, because webhooks and chat front ends add their own.
    app.include_router(turns.triggers)
    app.include_router(ag_ui.router)
    app.include_router(ai_sdk.router)
    app.include_router(inspector.writes)
    return app


def create_read_only_app(
    sessions: Sessions[Any], *, token: str | None = None, hosts: Iterable[str] = ()
) -> FastAPI:
    """Serve only the routes that read. They need neither the schema nor the code that wrote the sessions."""
    return _app(
        Service(sessions, None, TaskManager()), Authenticator(token, hosts=host_names(hosts, "hosts"))
    )


def _app(service: Service, auth: Authenticator) -> FastAPI:
    @contextlib.asynccontextmanager
    async def lifespan(_: object) -> AsyncIterator[None]:
        recovery = asyncio.create_task(_run_recovery(service))
        try:
            async with service.tasks.lifespan():
                service.tasks.cancel_on_stop(recovery)  # A stopping server must not take over more turns.
                yield
        finally:
            await asyncio.wait([recovery])

    app = FastAPI(
        title="Stateline",
        version=version("stateline"),
        lifespan=lifespan,
        openapi_url=None,  # FastAPI's docs pages load scripts from a CDN, and would be open to end users.
        generate_unique_id_function=lambda route: route.name,
        exception_handlers={HTTPException: handle_error, RequestValidationError: handle_error},
    )
    app.state.service = service
    app.add_middleware(RequestMiddleware, auth=auth, max_body_bytes=service.max_body_bytes)
    if auth.origins:  # Add CORS last so that it runs first, because a preflight has no credentials.
        app.add_middleware(
            CORSMiddleware,
            allow_origins=list(auth.origins),
            allow_methods=["*"],
            allow_headers=["*"],
            allow_credentials=True,
            expose_headers=["ETag", "Location"],
        )
    app.include_router(reading.router)
    app.include_router(children.router)
    app.include_router(finding.router)
    app.include_router(shared.reads)
    app.include_router(inspector.router)
    app.openapi = cache(lambda: openapi.document(app, service.sessions.ledger.versions.schema))  # type: ignore[method-assign]

    @app.head("/health", include_in_schema=False)
    @app.get("/health")
    async def health() -> dict[str, str]:
        return {"status": "ok"}

    @app.get("/openapi.json", include_in_schema=False)
    async def describe(request: Request, caller: CallerDep) -> Response:
        caller.require_operator("read the schema")  # The schema reveals hidden fields and their defaults.
        return reply(app.openapi() | {"servers": [{"url": request.scope.get("root_path") or "/"}]})

    return app


async def _run_recovery(service: Service) -> None:
    if service.agent:
        async with service.agent.lifespan(drain_seconds=service.tasks.drain_seconds):
            await asyncio.Event().wait()
