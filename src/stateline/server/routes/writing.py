"""The routes that change a session without running a turn."""

from collections.abc import Awaitable
from dataclasses import replace
from typing import Annotated, Any
from urllib.parse import quote

from fastapi import APIRouter, Body, Depends, Request, Response

from stateline.agent.agent import Agent
from stateline.log.scopes import ReadVersion
from stateline.log.update import Update, digest
from stateline.models import open_model
from stateline.server import bodies, replies
from stateline.server.access import Caller
from stateline.server.deps import AgentDep, CallerDep, IfMatch, Key, Last, Name, TargetDep, state_reply
from stateline.server.guarded import GuardedSession
from stateline.server.target import Target, stale_as_412
from stateline.sessions import sessions
from stateline.sessions.listing import check_owner
from stateline.sessions.session import Session
from stateline.sessions.state import State
from stateline.state.errors import ModelError, StateValidationError
from stateline.state.limits import check_id
from stateline.state.values import new_id

router = APIRouter()


async def _writer(
    request: Request, target: TargetDep, caller: CallerDep, if_match: IfMatch = None, key: Key = None
) -> GuardedSession[Any]:
    """Give the route a session that checks `If-Match` and `Idempotency-Key` as it commits."""
    if key is None:
        return target.guarded(if_match)
    asked = digest(request.scope["route"].name, await request.json() if await request.body() else None)
    return target.guarded(if_match, caller.key(key), asked)


WriterDep = Annotated[GuardedSession[Any], Depends(_writer)]


@router.post("/sessions", status_code=201, response_model=replies.State)
async def create_session(
    request: Request, agent: AgentDep, caller: CallerDep, body: bodies.Create | None = None, key: Key = None
) -> Response:
    session = await create(agent, caller, body or bodies.Create.model_validate({}), caller.key(key))
    response = state_reply(await Target.find(session, caller), caller, await session.get(at=1), 201)
    root = quote(request.scope["root_path"], safe="/%")  # The middleware has already escaped any `%`.
    response.headers["Location"] = f"{root}/sessions/{quote(session.id, safe='')}"
    return response


async def create(
    agent: Agent[Any], caller: Caller, body: bodies.Create, key: str | None = None
) -> Session[Any]:
    caller.require_unset(body, "messages", "metadata", "ttl")
    check_patches(agent, caller, body)
    owner = check_owner(caller.owner_for(body.owner))
    # An idempotency key is stored in its session's log, so derive the id from it for a repeat to find.
    unnamed = new_id() if key is None else digest(owner, check_id(key, "key"))
    session = agent.session(unnamed if body.id is None else body.id)
    await sessions.create(
        session.ref,
        body.memory,
        Update.of(None, body.messages, None, body.config, body.metadata),
        body.session_type,
        owner,
        body.ttl,
        key,
        "" if key is None else digest("create", vars(body)),
    )
    return session


def check_patches(
    agent: Agent[Any], caller: Caller, body: bodies.Create | bodies.Update | bodies.Run
) -> None:
    bodies.refuse_whole_deletion(body, "memory", "config")
    caller.check_memory(body.memory)
    caller.check_config(body.config)
    # Check the model's name now. A misspelt one would fail every later turn as if its provider were down.
    if isinstance(model := (body.config or {}).get("model"), str) and model != agent.model.name:
        try:
            open_model(model)
        except ModelError as error:
            raise StateValidationError.at("config.model", str(error)) from None


@router.patch("/sessions/{id}", response_model=replies.State)
async def update_state(
    agent: AgentDep,
    target: TargetDep,
    caller: CallerDep,
    body: bodies.Update,
    if_match: IfMatch = None,
    key: Key = None,
    last: Last = None,
) -> Response:
    """One commit. `{"$delete": true}` removes a key, and `{"remove": ID}` a message."""
    caller.require_unset(body, "messages", "goto", "metadata", "role")
    check_patches(agent, caller, body)
    expect = target.expected_beside(if_match, body.expect)
    write = target.session.update(
        memory=body.memory,
        messages=body.messages,
        goto=body.goto,
        config=body.config,
        metadata=body.metadata,
        role=body.role,
        expect=body.expect if expect is None else expect,
        key=caller.key(body.key if key is None else key),
        author=caller.author(body.author),
    )
    return await _write_reply(target, caller, write, last, expect)


@router.put("/sessions/{id}/memory", response_model=replies.State)
async def set_memory(
    target: TargetDep,
    writer: WriterDep,
    caller: CallerDep,
    memory: Annotated[bodies.Memory, Body()],
    author: str = "api",
    last: Last = None,
) -> Response:
    """Replace the memory, bypassing reducers."""
    caller.require_operator("replace the memory")
    return await _write_reply(target, caller, writer.set(memory, author=author), last, writer.expect)


@router.delete("/sessions/{id}", status_code=204)
async def delete_session(
    agent: AgentDep, target: TargetDep, caller: CallerDep, if_match: IfMatch = None
) -> None:
    """Erase the session and all its branches."""
    target.check_if_match(if_match)
    caller.require_operator("erase a session")
    if target.session.branch != "main":
        raise StateValidationError.at("branch", "to erase one branch, DELETE /sessions/{id}/branches/{name}")
    if target.expected(if_match) is None:
        await agent.sessions.delete(target.session.id)
    else:
        await target.erase_unchanged(whole_session=True)


@router.post("/sessions/{id}/tools/enable", response_model=replies.State)
async def enable_tools(
    target: TargetDep, writer: WriterDep, caller: CallerDep, body: bodies.Switch, last: Last = None
) -> Response:
    caller.check_switch(body.names)
    write = writer.enable_tools(body.names, author=caller.author(body.author))
    return await _write_reply(target, caller, write, last, writer.expect)


@router.post("/sessions/{id}/tools/disable", response_model=replies.State)
async def disable_tools(
    target: TargetDep, writer: WriterDep, caller: CallerDep, body: bodies.Switch, last: Last = None
) -> Response:
    caller.check_switch(body.names)
    write = writer.disable_tools(body.names, author=caller.author(body.author))
    return await _write_reply(target, caller, write, last, writer.expect)


@router.post("/sessions/{id}/rewind", response_model=replies.State)
async def rewind(
    target: TargetDep, writer: WriterDep, caller: CallerDep, body: bodies.Rewind, last: Last = None
) -> Response:
    caller.require_operator("rewind a session")
    write = writer.rewind(body.version, author=caller.author(body.author))
    return await _write_reply(target, caller, write, last, writer.expect)


@router.post("/sessions/{id}/merge", response_model=replies.State)
async def merge(
    target: TargetDep, writer: WriterDep, caller: CallerDep, body: bodies.Merge, last: Last = None
) -> Response:
    """Merge the memory of the body's branch into that of the query's."""
    caller.require_operator("merge a branch")
    write = writer.merge(body.branch, author=caller.author(body.author))
    return await _write_reply(target, caller, write, last, writer.expect)


@router.post("/sessions/{id}/branches", status_code=201, response_model=replies.State)
async def fork(
    target: TargetDep, caller: CallerDep, body: bodies.Fork, if_match: IfMatch = None, last: Last = None
) -> Response:
    caller.require_operator("fork a session")
    source = target.guarded(if_match)
    return await _branch_reply(caller, source.fork(body.name, at=body.at), last, source.expect)


@router.post("/sessions/{id}/rebase", status_code=201, response_model=replies.State)
async def rebase(
    target: TargetDep, caller: CallerDep, body: bodies.Rebase, if_match: IfMatch = None, last: Last = None
) -> Response:
    caller.require_operator("rebase a branch")
    source = target.guarded(if_match)
    return await _branch_reply(caller, source.rebase(body.onto, name=body.name), last, source.expect)


@router.delete("/sessions/{id}/branches/{name}", status_code=204)
async def delete_branch(
    agent: AgentDep, target: TargetDep, caller: CallerDep, name: Name, if_match: IfMatch = None
) -> None:
    """`If-Match` is about the branch that is erased."""
    caller.require_operator("erase a branch")
    if if_match is not None and name != "main":
        branch = await Target.find(agent.session(target.session.id, name), caller)
        branch.check_if_match(if_match)
        if branch.expected(if_match) is not None and await branch.erase_unchanged(whole_session=False):
            return
    await target.session.delete_branch(name)  # This raises for `main`, or for a branch that has forks.


async def _branch_reply(
    caller: Caller, create: Awaitable[Session[Any]], last: int | None, expect: int | None
) -> Response:
    with stale_as_412(expect):
        session = await create
    return state_reply(await Target.find(session, caller), caller, await session.get(last=last), 201)


async def _write_reply(
    target: Target, caller: Caller, write: Awaitable[State[Any]], last: int | None, expect: int | None
) -> Response:
    with stale_as_412(expect):
        state = await write
    # Read the state again, so that only the wanted messages are loaded, and not on the event loop.
    shown = await target.session.get(at=state.version, last=last)
    # A write with no effect adds no version, and the last one may have seen older shared values.
    if isinstance(state.version, ReadVersion):
        shown = replace(shown, memory=state.memory, version=state.version)
    return state_reply(target, caller, shown)
