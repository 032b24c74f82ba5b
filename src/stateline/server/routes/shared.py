"""The routes of shared memory. Those under `/owners/{owner}` and `/app` mirror a session's."""

import contextlib
from collections.abc import AsyncGenerator, Awaitable, Callable
from typing import Annotated, Any, TypeVar
from urllib.parse import unquote

from fastapi import APIRouter, Body, Depends, Request, Response

from stateline.log.update import digest
from stateline.server import bodies, replies
from stateline.server.access import Caller
from stateline.server.deps import (
    CallerDep,
    IfMatch,
    Key,
    Last,
    LastEventId,
    Name,
    ServiceDep,
    TargetDep,
    Version,
    state_reply,
)
from stateline.server.replies import Page, page, reply
from stateline.server.routes import reading
from stateline.server.routes.reading import RangeDep
from stateline.server.sse import EventStream
from stateline.server.target import Target, stale_as_412
from stateline.sessions.shared import SharedMemory, stored_row
from stateline.sessions.state import State

F = TypeVar("F", bound=Callable[..., Any])

reads = APIRouter()
"""The read-only app has these routes too."""
router = APIRouter()


async def _shared(request: Request, service: ServiceDep, caller: CallerDep) -> SharedMemory:
    if "owner" not in request.path_params:
        return service.sessions.app()
    caller.owner_for(owner := unquote(request.path_params["owner"]))
    return service.sessions.owner(owner)


async def _takes_owner(owner: Name) -> None:
    """Declare the path's parameter to OpenAPI. `_shared` cannot, since `/app` lacks it."""


SharedDep = Annotated[SharedMemory, Depends(_shared)]


def _for_both(router: APIRouter, method: str, suffix: str = "", **options: Any) -> Callable[[F], F]:
    def add(route: F) -> F:
        for kind, prefix, needs in (
            ("owner", "/owners/{owner}", [Depends(_takes_owner)]),
            ("app", "/app", []),
        ):
            name = route.__name__.replace("shared", kind)
            router.add_api_route(
                prefix + suffix, route, methods=[method], name=name, dependencies=needs, **options
            )
        return route

    return add


async def _stored(shared: SharedMemory) -> Target | None:
    """Return None if nothing has been written to this memory yet."""
    row = await shared.ref.ledger.readers.run(shared.ref.find_row)
    return Target.at(shared.ref.ledger, row) if row else None


def _reply(target: Target | None, caller: Caller, state: State[Any]) -> Response:
    body = {"scope": state.branch, "owner": state.owner, "version": state.version}
    etag = target.etag(state.version) if target else f'"{state.version}"'
    return reply(body | {"memory": caller.view.memory(state)}, headers={"ETag": etag})


@_for_both(reads, "GET", response_model=replies.SharedState)
async def get_shared(shared: SharedDep, caller: CallerDep, at: Version = None) -> Response:
    """Until its first write, it is at version 1 and has the defaults."""
    target = await _stored(shared)
    state = await (target.session.get(at=at) if target else shared.get(at=at))
    return _reply(target, caller, state)


@_for_both(reads, "GET", "/history", response_model=Page[replies.Commit])
async def shared_history(shared: SharedDep, caller: CallerDep, wanted: RangeDep) -> Response:
    """The commits between two versions. Pass a page's `next` as `after`, or with `desc` as `before`."""
    target = await _stored(shared)
    return await reading.history(target, caller, wanted) if target else page([])


@_for_both(reads, "GET", "/blame", response_model=replies.Commit | None)
async def shared_blame(shared: SharedDep, caller: CallerDep, path: str = "", at: Version = None) -> Response:
    """The commit that last changed a dotted path of the memory, or null."""
    return await reading.blame_reply(shared, caller, path, at)


@_for_both(reads, "GET", "/events", response_class=Response, responses=replies.STREAMS)
async def shared_events(
    service: ServiceDep,
    shared: SharedDep,
    caller: CallerDep,
    after: Version = None,
    last_event_id: LastEventId = None,
) -> Response:
    """Each commit after that version, or from now on. An event's id is its commit's version."""
    target = await _stored(shared)
    start = reading.stream_start(after, last_event_id, target.row.version if target else 1, of="memory")

    async def commits(found: Target | None) -> AsyncGenerator[bytes, None]:
        while not found:
            first: Any = shared.watch(after=0)
            async with contextlib.aclosing(first):
                await anext(first)
            found = await _stored(shared)
        async with contextlib.aclosing(service.feeds.follow(found, start, caller.view)) as chunks:
            async for chunk in chunks:
                yield chunk

    return EventStream(commits(target), first=b": open\n\n", on_start=service.tasks.cancel_on_stop)


@_for_both(router, "POST", "/redact")
async def redact_shared(
    service: ServiceDep, shared: SharedDep, caller: CallerDep, body: bodies.Redact
) -> replies.Redacted:
    """Replace a text with "[redacted]" in all of this memory's history, for good. It can be repeated."""
    caller.require_operator("redact shared memory")
    places = await service.tasks.run(shared.redact(body.sought(), by=caller.author(body.by)))
    return replies.Redacted(places=places)


@_for_both(router, "PATCH", response_model=replies.SharedState)
async def update_shared(
    shared: SharedDep, caller: CallerDep, body: bodies.SharedUpdate, if_match: IfMatch = None, key: Key = None
) -> Response:
    """One commit. `{"$delete": true}` removes a key, or returns a field to its default."""
    caller.require(shared.owner is not None, "write the app's memory")
    bodies.refuse_whole_deletion(body, "memory")
    caller.check_memory(body.memory)
    author, key = caller.author(body.author), caller.key(body.key if key is None else key)
    target = await _writable(shared)
    expect = target.expected_beside(if_match, body.expect)
    write = target.session.update(
        memory=body.memory, expect=body.expect if expect is None else expect, key=key, author=author
    )
    return await _write_reply(target, caller, write, expect)


@_for_both(router, "PUT", "/memory", response_model=replies.SharedState)
async def set_shared_memory(
    shared: SharedDep,
    caller: CallerDep,
    memory: Annotated[bodies.MemoryPatch, Body()],
    author: str = "api",
    if_match: IfMatch = None,
    key: Key = None,
) -> Response:
    """Replace the memory, bypassing reducers."""
    caller.require_operator("replace the memory")
    target = await _writable(shared)
    writer = target.guarded(if_match, key, "" if key is None else digest("set", memory))
    return await _write_reply(target, caller, writer.set(memory, author=author), writer.expect)


async def _writable(shared: SharedMemory) -> Target:
    return Target.at(shared.ref.ledger, await stored_row(shared.ref))


async def _write_reply(
    target: Target, caller: Caller, write: Awaitable[State[Any]], if_match: int | None
) -> Response:
    with stale_as_412(if_match, "memory"):
        return _reply(target, caller, await write)


@router.delete("/owners/{owner}")
async def forget(service: ServiceDep, caller: CallerDep, owner: Name) -> replies.Forgotten:
    """Erase the owner's sessions and memory. It can be repeated."""
    caller.require_operator("forget an owner")
    return replies.Forgotten(sessions=await service.tasks.run(service.sessions.forget(owner)))


@router.post("/sessions/{id}/claim", response_model=replies.State)
async def claim(
    service: ServiceDep,
    target: TargetDep,
    caller: CallerDep,
    body: bodies.Claim,
    if_match: IfMatch = None,
    last: Last = None,
) -> Response:
    """Give a session that has no owner this one. It can be repeated."""
    caller.require_operator("claim a session")
    target.check_if_match(if_match)
    await service.tasks.run(target.session.claim(body.owner, author=caller.author(body.author)))
    return state_reply(target, caller, await target.session.get(last=last))
