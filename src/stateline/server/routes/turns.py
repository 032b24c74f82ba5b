"""The routes that run, decide or stop a turn. A turn goes on if its client leaves."""

import contextlib
from collections.abc import AsyncGenerator, AsyncIterator
from typing import Annotated, Any

from fastapi import APIRouter, Body, Depends, Request, Response

from stateline.agent.agent import Agent
from stateline.agent.inputs import RunOptions
from stateline.log.commit import Commit
from stateline.runtime.turn import Progress, SubAgentEvent, Turn
from stateline.server import bodies, replies, sse
from stateline.server.access import Caller
from stateline.server.deps import AgentDep, CallerDep, IfMatch, Key, Name, ServiceDep, TargetDep
from stateline.server.progress import name_and_data
from stateline.server.replies import reply
from stateline.server.routes.writing import check_patches
from stateline.server.target import Target, stale_as_412
from stateline.state.errors import StateValidationError

router = APIRouter()
triggers = APIRouter()


async def _guarded(agent: AgentDep, target: TargetDep, if_match: IfMatch = None) -> AsyncIterator[Agent[Any]]:
    """Give the route an agent that checks `If-Match` as it commits."""
    target.check_if_match(if_match)
    with stale_as_412(if_match):
        yield target.guarded_agent(agent, if_match)


GuardedAgent = Annotated[Agent[Any], Depends(_guarded)]


@router.post("/sessions/{id}/turns", response_model=replies.Turn, responses=replies.STREAMS)
async def run_turn(
    request: Request,
    service: ServiceDep,
    agent: AgentDep,
    caller: CallerDep,
    id: Name,
    body: bodies.Run,
    branch: str = "main",
    create: bool = True,
    key: Key = None,
    if_match: IfMatch = None,
) -> Response:
    """One turn, in a session that is created if it is new. `Accept: text/event-stream` streams it."""
    caller.require(body.initial is None, "set `initial`")  # Even `{}` would replace the agent's `initial`.
    caller.require(not body.reasoning, "read the model's reasoning")
    caller.check_input(body.input)
    check_patches(agent, caller, body)
    if "branch" in request.query_params and body.branch not in (None, branch):
        raise StateValidationError.at("branch", f"is not the query's branch, {branch!r:.100}")
    options = RunOptions(
        session_id=id,
        branch=branch if body.branch is None else body.branch,
        owner=caller.owner_for(body.owner),
        initial=body.initial,
        memory=body.memory,
        config=body.config,
        key=caller.key(body.key if key is None else key),
        on_busy=body.on_busy,
        session_type=body.session_type,
        create=create and body.create,
    )
    if if_match is not None:
        target = await Target.find(agent.session(id, options["branch"]), caller)
        agent = target.guarded_agent(agent, if_match)
    if "text/event-stream" not in request.headers.get("accept", ""):
        with stale_as_412(if_match):
            return reply(caller.view.turn(await service.tasks.run(agent.run(body.input, **options))))
    events = service.tasks.relay(agent.stream(body.input, reasoning=body.reasoning, **options))
    return sse.EventStream(_encoded(events, caller, if_match))


async def _encoded(
    events: AsyncGenerator[Progress | Turn[Any], None], caller: Caller, if_match: str | None
) -> AsyncGenerator[bytes, None]:
    async with contextlib.aclosing(events):
        with stale_as_412(if_match):
            async for event in events:
                if isinstance(event, Turn):
                    yield sse.event("turn", caller.view.turn(event))
                elif caller.is_operator or not isinstance(event, SubAgentEvent):
                    id = event.version if isinstance(event, Commit) else None
                    yield sse.event(*name_and_data(event, caller.view), id)


@triggers.post("/triggers/{name}", response_model=replies.Turn)
async def invoke(
    service: ServiceDep,
    agent: AgentDep,
    caller: CallerDep,
    name: Name,
    body: Annotated[Any, Body()] = None,
    session_id: str | None = None,
    branch: str = "main",
    owner: str | None = None,
    create: bool = True,
    key: Key = None,
) -> Response:
    """A turn from a trigger. The body is the trigger's own, and names the session unless the query does."""
    caller.require(name in caller.policy.triggers, f"send the trigger {name!r:.100}")
    turn = agent.invoke(
        name,
        body,
        session_id=session_id,
        branch=branch,
        owner=caller.owner_for(owner),
        key=caller.key(key),
        create=create,
    )
    return reply(caller.view.turn(await service.tasks.run(turn)))


@router.post("/sessions/{id}/resume", response_model=replies.Turn, responses={204: {}})
async def resume(service: ServiceDep, agent: GuardedAgent, target: TargetDep, caller: CallerDep) -> Response:
    """Finish a turn that failed or whose process died. The status is 204 if there is nothing to do."""
    caller.require_operator("resume a turn")
    turn = await service.tasks.run(agent.resume(target.session.id, branch=target.session.branch))
    return reply(caller.view.turn(turn)) if turn else Response(status_code=204)


@router.post("/sessions/{id}/cancel")
async def cancel(
    agent: GuardedAgent, target: TargetDep, caller: CallerDep, body: bodies.Cancel | None = None
) -> dict[str, bool]:
    """Stop the running turn, and deny what is pending."""
    body, session = body or bodies.Cancel(), target.session
    by = caller.author(body.by)
    cancelled = await agent.cancel(
        session.id, turn=body.turn, branch=session.branch, owner=caller.owner, by=by
    )
    return {"cancelled": cancelled}


@router.post("/sessions/{id}/approvals/{call_id}/approve", response_model=replies.Turn)
async def approve(
    service: ServiceDep,
    agent: GuardedAgent,
    target: TargetDep,
    caller: CallerDep,
    call_id: Name,
    body: bodies.Approve | None = None,
) -> Response:
    body, session = body or bodies.Approve(), target.session
    await _check_approver(target, caller, call_id)
    caller.require(body.arguments is None, "change a call's arguments")
    caller.check_cdp(body.cdp_url)
    turn = agent.approve(
        session.id,
        call_id,
        arguments=body.arguments,
        by=caller.author(body.by),
        branch=session.branch,
        cdp_url=body.cdp_url,
        owner=caller.owner,
    )
    return reply(caller.view.turn(await service.tasks.run(turn)))


@router.post("/sessions/{id}/approvals/{call_id}/deny", response_model=replies.Turn)
async def deny(
    service: ServiceDep,
    agent: GuardedAgent,
    target: TargetDep,
    caller: CallerDep,
    call_id: Name,
    body: bodies.Deny | None = None,
) -> Response:
    """Deny a call that awaits approval, or decline a question."""
    body, session = body or bodies.Deny(), target.session
    if not caller.is_operator and (question := await target.question(call_id)):
        caller.require(caller.may_answer(question), "decline that question")
    else:
        await _check_approver(target, caller, call_id)
    by = caller.author(body.by)
    turn = agent.deny(
        session.id, call_id, reason=body.reason, by=by, branch=session.branch, owner=caller.owner
    )
    return reply(caller.view.turn(await service.tasks.run(turn)))


@router.post("/sessions/{id}/approvals/{call_id}/answer", response_model=replies.Turn)
async def answer(
    service: ServiceDep,
    agent: GuardedAgent,
    target: TargetDep,
    caller: CallerDep,
    call_id: Name,
    body: bodies.Answer,
) -> Response:
    """Answer a call's question. The operator may do so while its tool is still running."""
    if not caller.is_operator:
        caller.require(caller.may_answer(await target.question(call_id)), "answer that call")
    session, by = target.session, caller.author(body.by)
    turn = agent.answer(session.id, call_id, body.answer, by=by, branch=session.branch, owner=caller.owner)
    return reply(caller.view.turn(await service.tasks.run(turn)))


async def _check_approver(target: Target, caller: Caller, call_id: str) -> None:
    if not caller.is_operator:
        caller.require(caller.may_approve(await target.tool_of(call_id)), "decide that call")
