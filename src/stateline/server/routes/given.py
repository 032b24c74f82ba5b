"""What a route is given: the server's parts, the caller, and the session that its path names."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Annotated, Any
from urllib.parse import unquote

from fastapi import Depends, Header, Path, Query
from fastapi.dependencies.models import Dependant
from pydantic import AfterValidator
from starlette.requests import HTTPConnection, Request
from starlette.responses import Response

from stateline.agent.agent import Agent
from stateline.log.update import digest
from stateline.server.access import Caller
from stateline.server.activity import Activity
from stateline.server.feeds import Feeds
from stateline.server.limits import CALLER, MAX_BODY_BYTES
from stateline.server.replies import reply
from stateline.server.target import Target
from stateline.sessions.session import Guarded
from stateline.sessions.sessions import Sessions
from stateline.sessions.state import State
from stateline.state.errors import StateValidationError, suggest


@dataclass(frozen=True)
class Service:
    """What one app serves. It is `app.state.service`."""

    sessions: Sessions[Any]
    agent: Agent[Any] | None
    """None if the app is read-only."""
    activity: Activity
    max_body_bytes: int = MAX_BODY_BYTES
    feeds: Feeds = field(default_factory=Feeds)


Name = Annotated[str, Path(description="Percent-encoded, slashes too."), AfterValidator(unquote)]
Last = Annotated[int | None, Query(ge=0, description="Keep only that many of the newest messages.")]
IfMatch = Annotated[str | None, Header(alias="If-Match")]
Key = Annotated[str | None, Header(alias="Idempotency-Key")]


# These are async only so that FastAPI does not send each to a thread.
async def _service(request: HTTPConnection) -> Any:
    return request.app.state.service


async def _agent(request: HTTPConnection) -> Any:
    return request.app.state.service.agent


async def _caller(request: HTTPConnection) -> Any:
    return request.scope[CALLER]


async def _target(request: HTTPConnection, id: Name, branch: str = "main") -> Target:
    return await Target.find(request.app.state.service.sessions.open(id, branch), request.scope[CALLER])


async def _matched(target: Annotated[Target, Depends(_target)], if_match: IfMatch = None) -> Target:
    await target.require(if_match)
    return target


async def _guarded(
    request: Request, target: Annotated[Target, Depends(_target)], if_match: IfMatch = None, key: Key = None
) -> Guarded[Any]:
    if key is None:
        return target.guarded(if_match)
    asked = digest(request.scope["route"].name, await request.json() if await request.body() else None)
    return target.guarded(if_match, request.scope[CALLER].key(key), asked)


async def refuse_unknown_query(request: HTTPConnection) -> None:
    """A write that ignored `?brnch=` or `?expect=` would land on `main`, or without its condition."""
    # An end user's query may be for `authorize`.
    if request.scope["type"] == "http" and request.query_params and request.scope[CALLER].is_operator:
        known = sorted(set(_query_names(request.scope["route"].dependant)))
        for name in request.query_params:
            if name not in known and name != "last":  # It only shortens a reply.
                hint = suggest(name, known) or f" (it takes {', '.join(known) or 'none'})"
                raise StateValidationError.at(name, f"is not a query parameter of this route{hint}")


def _query_names(dependant: Dependant) -> Iterator[str]:
    yield from (parameter.alias for parameter in dependant.query_params)
    for inner in dependant.dependencies:
        yield from _query_names(inner)


TheService = Annotated[Service, Depends(_service)]
TheAgent = Annotated[Agent[Any], Depends(_agent)]
TheCaller = Annotated[Caller, Depends(_caller)]
TheTarget = Annotated[Target, Depends(_target)]
MatchedTarget = Annotated[Target, Depends(_matched)]
"""One that had the version of `If-Match` when the request came."""
TheWriter = Annotated[Guarded[Any], Depends(_guarded)]
"""Its commit checks `If-Match` and `Idempotency-Key`."""


def state_reply(target: Target, caller: Caller, state: State[Any], status: int = 200) -> Response:
    return reply(
        {"id": state.session_id} | caller.view.state(state), status, {"ETag": target.etag(state.version)}
    )
