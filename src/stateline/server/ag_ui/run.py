"""The AG-UI route. A run takes in what is new in the request, does the work, and streams its events."""

import contextlib
from collections.abc import AsyncGenerator
from dataclasses import dataclass
from typing import Annotated, Any

from ag_ui import core as ag
from ag_ui.encoder import EventEncoder
from fastapi import APIRouter, Body, Response

from stateline.agent.agent import Agent
from stateline.agent.entry import spec_of
from stateline.agent.settings import all_tools
from stateline.log.head import Head
from stateline.log.update import split_shared
from stateline.server import replies
from stateline.server.access import Caller
from stateline.server.ag_ui import incoming, tools
from stateline.server.ag_ui.edits import Edits, SeenState
from stateline.server.ag_ui.outgoing import ClientSync
from stateline.server.ag_ui.sub_agents import SubAgentRuns
from stateline.server.bodies import Object
from stateline.server.chat.threads import find_or_create
from stateline.server.chat.work import ChatWork
from stateline.server.deps import AgentDep, CallerDep, ServiceDep
from stateline.server.problems import problem
from stateline.server.sse import escape_line_breaks
from stateline.server.target import rewired
from stateline.state.errors import StateValidationError
from stateline.state.limits import check_id
from stateline.state.messages import Message
from stateline.threads import call
from stateline.turns.work import Work

router = APIRouter()

_CUT_SHORT = ("blocked", "step_limit", "token_limit")
_SUGGEST = "copilotkitSuggest"
"""CopilotKit declares this tool in a thread of its own, which nobody sees and so must have no effect."""
_SUGGESTION_SECONDS = 3600
_EXAMPLE = {"threadId": "s1", "runId": "r1", "messages": [{"id": "m1", "role": "user", "content": "Hello"}]}


@dataclass
class Run:
    request: ag.RunAgentInput
    work: ChatWork

    @classmethod
    async def admit(cls, agent: Agent[Any], caller: Caller, request: ag.RunAgentInput) -> "Run":
        """Validate the request and save its edits before streaming, so that a refusal has an HTTP status."""
        if not isinstance(request.state, dict | None):
            raise StateValidationError.at("state", "must be an object")
        if request.tools:
            agent = rewired(agent, client_tools=await call(tools.declared, request.tools))
        id, sent, spec = check_id(request.thread_id, "threadId"), incoming.transcript(request), spec_of(agent)
        target = await find_or_create(agent, caller, id, sent, **_settings(agent, caller, request))
        work = ChatWork(agent, caller, target)

        def read(head: Head) -> None:
            work.take_new(head, sent)
            work.decisions = list(incoming.decisions(head, spec, caller, request))
            work.retries = bool(sent and sent[-1].role != "assistant" and Work(head.doc).failed)

        await target.session.ref.read(read)
        if not _is_suggestion(request):
            await incoming.save_edits(target.session, request, caller.policy)
        if work.input and "input" in spec.guardrails:  # The first snapshot sends the messages back.
            work.input = await spec.screen(await target.session.ref.head(), agent.deps).input(work.input)
        return cls(request, work)

    async def events(self) -> AsyncGenerator[ag.BaseEvent, None]:
        thread, run, work = self.request.thread_id, self.request.run_id, self.work
        sent = [m for m in work.input.update.messages if isinstance(m, Message)] if work.input else []
        sub_agents = {tool.name for tool in all_tools(work.agent) if tool.sub_agent}
        below = SubAgentRuns(sub_agents) if work.caller.is_operator else None
        sync = ClientSync(work.target, work.caller.policy.view, sent, bool(work.agent.roles), below)
        yield ag.RunStartedEvent(thread_id=thread, run_id=run)
        try:
            async with contextlib.aclosing(work.progress()) as progress:
                async for event in sync.follow({message.id for message in self.request.messages}, progress):
                    yield event
            head = await work.target.session.ref.read(lambda head: head.at(sync.version))
        except Exception as error:
            for event in sync.close_text():
                yield event
            yield _run_error(error, work.caller)
            return
        ended = {"turnStatus": sync.turn_status} if sync.turn_status in _CUT_SHORT else {}
        yield ag.RunFinishedEvent(
            thread_id=thread,
            run_id=run,
            result={"status": Work(head.doc).status, **ended, **sync.received()},
            outcome=sync.outcome(head, work.caller),
        )


def _is_suggestion(request: ag.RunAgentInput) -> bool:
    return any(tool.name == _SUGGEST for tool in request.tools or ())


def _settings(agent: Agent[Any], caller: Caller, request: ag.RunAgentInput) -> dict[str, Any]:
    """How to create the session, if the thread is new."""
    # Creation would refill a shared value that has been emptied, so those are left to `save_edits`.
    own, _ = split_shared(agent.sessions.ledger.versions.schema, request.state or {})
    memory = Edits(caller.policy.writable, synced=False).apply({}, own, [SeenState({})])
    if not _is_suggestion(request):
        return {"memory": memory}
    ttl = min(agent.ttl or _SUGGESTION_SECONDS, _SUGGESTION_SECONDS)
    return {"memory": memory, "config": {"enabled_tools": [_SUGGEST]}, "ttl": ttl}


@router.post("/ag-ui", response_class=Response, responses=replies.STREAMS)
async def run_ag_ui(
    service: ServiceDep,
    agent: AgentDep,
    caller: CallerDep,
    body: Annotated[Object, Body(examples=[_EXAMPLE])],
) -> Response:
    """A run of the AG-UI protocol. The body is its `RunAgentInput`, and the thread is the session."""
    run = await Run.admit(agent, caller, incoming.parsed(body))
    return run.work.response(service.tasks, _encoded(run.events()), lambda e: _encode(_run_error(e, caller)))


def _run_error(error: Exception, caller: Caller) -> ag.RunErrorEvent:
    failure = problem(error, caller)
    return ag.RunErrorEvent(message=failure["detail"], code=failure["code"])


async def _encoded(events: AsyncGenerator[ag.BaseEvent, None]) -> AsyncGenerator[bytes, None]:
    async with contextlib.aclosing(events):
        async for event in events:
            yield _encode(event)


def _encode(event: ag.BaseEvent) -> bytes:
    return escape_line_breaks(EventEncoder().encode(event).encode())
