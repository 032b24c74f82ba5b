"""The routes that only read. They need no agent and no schema, so they can serve any store."""

from datetime import UTC, datetime
from typing import Annotated, Any, Literal, NamedTuple

from fastapi import APIRouter, Depends, Response

from stateline.server import replies
from stateline.server.access import Caller
from stateline.server.bodies import Object
from stateline.server.deps import (
    CallerDep,
    Last,
    LastEventId,
    Limit,
    ServiceDep,
    TargetDep,
    Version,
    state_reply,
)
from stateline.server.replies import Page, page, reply
from stateline.server.routes.finding import FilterDep
from stateline.server.sse import EventStream
from stateline.sessions.history import json_patch
from stateline.sessions.listing import SessionSummary, listing
from stateline.sessions.session import Session
from stateline.sessions.shared import SharedMemory
from stateline.state.errors import StateValidationError
from stateline.stores.base import Status

router = APIRouter()


class Range(NamedTuple):
    """The page of a log's history that a request asks for."""

    after: int | None
    before: int | None
    order: Literal["asc", "desc"]
    limit: int


async def _range(
    after: Version = None, before: Version = None, order: Literal["asc", "desc"] = "asc", limit: Limit = 100
) -> Range:
    return Range(after, before, order, limit)


RangeDep = Annotated[Range, Depends(_range)]


def stream_start(after: int | None, last_event_id: int | None, newest: int, *, of: str) -> int:
    """The version after which a stream of commits begins. `of` names the log in an error."""
    start = next(version for version in (last_event_id, after, newest) if version is not None)
    if start > newest:  # The log may have been erased and begun again, and waiting would skip commits.
        name = "after" if last_event_id is None else "Last-Event-ID"
        raise StateValidationError.at(name, f"is beyond the {of}'s version, {newest}")
    return start


@router.get("/sessions", response_model=Page[SessionSummary])
async def list_sessions(
    service: ServiceDep,
    caller: CallerDep,
    wanted: FilterDep,
    owner: str | None = None,
    status: Status | None = None,
    limit: Limit = 50,
    after: str | None = None,
) -> Response:
    """Latest activity first. Pass a page's `next` as `after`."""
    owner = caller.owner or owner
    found = await listing(service.sessions.ledger, owner, status, limit, after, wanted, service.may_write)
    return page((summary.to_json() for summary in found), found.next)


@router.get("/approvals", response_model=Page[replies.Pending])
async def list_approvals(
    service: ServiceDep,
    caller: CallerDep,
    owner: str | None = None,
    limit: Limit = 50,
    after: str | None = None,
) -> Response:
    """What awaits an approval or an answer, in any session and on any branch."""
    found = await service.sessions.approvals(owner=caller.owner or owner, limit=limit, after=after)
    return page(map(caller.view.pending, found), found.next)


@router.get("/deliveries", response_model=replies.Deliveries)
async def list_deliveries(
    service: ServiceDep,
    caller: CallerDep,
    name: str | None = None,
    session_id: str | None = None,
    limit: Limit = 50,
) -> Response:
    """The names of the durable handlers, and the branches that they are behind on, failures first."""
    caller.require_operator("see deliveries")
    deliveries = service.sessions.deliveries
    behind = await deliveries.list(name, session_id=session_id, limit=limit)
    return reply({"names": await deliveries.names(), "items": [each.to_json() for each in behind]})


@router.get("/sessions/{id}", response_model=replies.State)
async def get_state(target: TargetDep, caller: CallerDep, at: Version = None, last: Last = None) -> Response:
    return state_reply(target, caller, await target.session.get(at=at, last=last))


@router.get("/sessions/{id}/approvals", response_model=Page[replies.Pending])
async def list_pending(target: TargetDep, caller: CallerDep) -> Response:
    return page(map(caller.view.pending, (await target.session.get(last=0)).pending))


@router.get("/sessions/{id}/timers", response_model=Page[replies.Timer])
async def list_timers(target: TargetDep, caller: CallerDep) -> Response:
    """Soonest first."""
    caller.require_operator("see timers")
    return page(timer.to_json() for timer in (await target.session.get(last=0)).timers)


@router.get("/sessions/{id}/history", response_model=Page[replies.Commit])
async def history(target: TargetDep, caller: CallerDep, wanted: RangeDep) -> Response:
    """The commits between two versions. Pass a page's `next` as `after`, or with `desc` as `before`."""
    after, before, order, limit = wanted
    low, high = after or 0, target.row.version if before is None else min(before - 1, target.row.version)
    if order == "asc":
        commits = await target.commits(low, min(low + limit, high))
    else:
        commits = (await target.commits(max(high - limit, low), high))[::-1]
    return page(map(caller.view.commit, commits), commits[-1].version if high - low > limit else None)


@router.get("/sessions/{id}/turns", response_model=Page[replies.TurnSummary])
async def list_turns(target: TargetDep, after: Version = None, limit: Limit = 1000) -> Response:
    """The turns that began after a version, oldest first."""
    turns: list[Object] = []
    async for turn in target.session.turns(after=after or 0):
        if len(turns) == limit:
            return page(turns, turns[-1]["first_version"])
        turns.append(vars(turn))
    return page(turns)


@router.get("/sessions/{id}/diff", response_model=list[Object])
async def diff(target: TargetDep, caller: CallerDep, a: Version = None, b: Version = None) -> Response:
    """The memory's change as RFC 6902 operations. By default `b` is the newest, and `a` the one before it."""
    new = await target.session.get(at=b, last=0)
    old = await target.session.get(at=max(new.version - 1, 1) if a is None else a, last=0)
    return reply(json_patch(caller.view.memory(old), caller.view.memory(new)))


@router.get("/sessions/{id}/blame", response_model=replies.Commit | None)
async def blame(target: TargetDep, caller: CallerDep, path: str = "", at: Version = None) -> Response:
    """The commit that last changed a dotted path of the memory, or null."""
    return await blame_reply(target.session, caller, path, at)


async def blame_reply(
    source: Session[Any] | SharedMemory, caller: Caller, path: str, at: int | None
) -> Response:
    caller.require(caller.may_see(path), "see that path")
    commit = await source.blame(path, at=at)
    return reply(commit and caller.view.commit(commit))


@router.get("/sessions/{id}/branches", response_model=Page[replies.Branch])
async def list_branches(target: TargetDep) -> Response:
    """`base` is the parent's version at the fork."""
    rows = await target.branches()
    names: dict[int | None, str] = {row.branch.id: row.branch.name for row in rows}
    return page(
        {
            "name": row.branch.name,
            "parent": names.get(row.branch.parent),
            "base": row.branch.base,
            "version": row.version,
            "status": row.status,
            "updated": datetime.fromtimestamp(row.updated, UTC).isoformat(),
        }
        for row in rows
    )


@router.get("/sessions/{id}/events", response_class=Response, responses=replies.STREAMS)
async def events(
    service: ServiceDep,
    target: TargetDep,
    caller: CallerDep,
    after: Version = None,
    last_event_id: LastEventId = None,
) -> Response:
    """Each commit after that version, or from now on. An event's id is its commit's version."""
    start = stream_start(after, last_event_id, target.row.version, of="session")
    commits = service.feeds.follow(target, start, caller.view)
    return EventStream(commits, first=b": open\n\n", on_start=service.tasks.cancel_on_stop)
