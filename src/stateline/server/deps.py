"""What routes declare as arguments: common parameters, the service, the caller and the path's branch."""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from typing import Annotated, Any
from urllib.parse import unquote

from fastapi import Depends, Header, Path, Query
from fastapi.dependencies.models import Dependant
from pydantic import AfterValidator
from starlette.requests import HTTPConnection
from starlette.responses import Response

from stateline.agent.agent import Agent
from stateline.server.access import CALLER, Caller
from stateline.server.feeds import Feeds
from stateline.server.limits import MAX_BODY_BYTES
from stateline.server.masked_view import MASK_HEADER, MaskedView
from stateline.server.replies import reply
from stateline.server.target import Target
from stateline.server.tasks import TaskManager
from stateline.sessions.masked import mask_for
from stateline.sessions.sessions import Sessions
from stateline.sessions.state import State
from stateline.state.errors import StateValidationError, suggest


@dataclass(frozen=True)
class Service:
    """The parts of one app, which it keeps in `app.state.service`."""

    sessions: Sessions[Any]
    agent: Agent[Any] | None
    """None if the app is read-only."""
    tasks: TaskManager
    max_body_bytes: int = MAX_BODY_BYTES
    feeds: Feeds = field(default_factory=Feeds)
    replies: dict[int, dict[str, str]] = field(default_factory=dict)
    """The text so far of the replies to the inspector's messages, by branch id and message id."""

    @property
    def may_write(self) -> bool:
        return self.agent is not None


Name = Annotated[str, Path(description="Percent-encoded, slashes too."), AfterValidator(unquote)]
Last = Annotated[int | None, Query(ge=0, description="Keep only that many of the newest messages.")]
Limit = Annotated[int, Query(ge=1, le=1000)]
Version = Annotated[int | None, Query(ge=0)]
LastEventId = Annotated[int | None, Header(ge=0, alias="Last-Event-ID")]
IfMatch = Annotated[str | None, Header(alias="If-Match")]
Key = Annotated[str | None, Header(alias="Idempotency-Key")]


# These dependencies are async only because FastAPI would run a plain function on a thread.
async def _service(request: HTTPConnection) -> Any:
    return request.app.state.service


async def _agent(request: HTTPConnection) -> Any:
    return request.app.state.service.agent


async def _caller(request: HTTPConnection) -> Any:
    caller = request.scope[CALLER]
    if not (caller.is_operator and request.scope.get("method") == "GET" and MASK_HEADER in request.headers):
        return caller
    sessions = request.app.state.service.sessions
    named = {key: unquote(name) for key, name in request.path_params.items()}
    if "id" in named:
        ref = sessions.open(named["id"], request.query_params.get("branch", "main")).ref
    else:
        ref = (sessions.owner(named["owner"]) if "owner" in named else sessions.app()).ref
    return replace(caller, operator_view=MaskedView(await sessions.ledger.readers.run(mask_for, ref)))


async def _target(request: HTTPConnection, id: Name, branch: str = "main") -> Target:
    return await Target.find(request.app.state.service.sessions.open(id, branch), request.scope[CALLER])


async def refuse_unknown_query(request: HTTPConnection) -> None:
    """Reject unknown query parameters, or a write with `?brnch=` would silently go to `main`."""
    # End users are exempt, because `authorize` may read parameters of its own.
    if request.scope["type"] == "http" and request.query_params and request.scope[CALLER].is_operator:
        known = sorted(set(_query_names(request.scope["route"].dependant)))
        for name in request.query_params:
            if name not in known and name != "last":  # Ignoring `last` only makes a reply longer.
                hint = suggest(name, known) or f" (it takes {', '.join(known) or 'none'})"
                raise StateValidationError.at(name, f"is not a query parameter of this route{hint}")


def _query_names(dependant: Dependant) -> Iterator[str]:
    yield from (parameter.alias for parameter in dependant.query_params)
    for inner in dependant.dependencies:
        yield from _query_names(inner)


ServiceDep = Annotated[Service, Depends(_service)]
AgentDep = Annotated[Agent[Any], Depends(_agent)]
CallerDep = Annotated[Caller, Depends(_caller)]
TargetDep = Annotated[Target, Depends(_target)]


def state_reply(target: Target, caller: Caller, state: State[Any], status: int = 200) -> Response:
    body = {"id": state.session_id} | caller.view.state(state)
    return reply(body, status, {"ETag": target.etag(state.version)})
