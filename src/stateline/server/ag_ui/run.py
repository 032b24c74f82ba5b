"""The AG-UI route. A run takes in what is new in the request, does the work, and streams its events."""

import contextlib
from collections.abc import AsyncGenerator
from dataclasses import dataclass
from functools import partial
from typing import Annotated, Any

from ag_ui import core as ag
from ag_ui.encoder import EventEncoder
from fastapi import APIRouter, Body, Response

from stateline.agent.agent import Agent
from stateline.agent.entry import client, spec_of
from stateline.agent.inputs import user_input
from stateline.agent.settings import all_tools
from stateline.log.head import Head
from stateline.log.update import digest
from stateline.runtime import decisions
from stateline.runtime.stream import Channel, streamed
from stateline.runtime.turn import Turn
from stateline.server import bodies, replies
from stateline.server.access import Caller
from stateline.server.ag_ui import incoming, tools
from stateline.server.ag_ui.edits import Edits, SeenState
from stateline.server.ag_ui.outgoing import ClientSync
from stateline.server.ag_ui.sub_agents import SubAgentRuns
from stateline.server.bodies import Object
from stateline.server.deps import AgentDep, CallerDep, ServiceDep
from stateline.server.problems import problem, validate_body
from stateline.server.routes.writing import create
from stateline.server.sse import EventStream, escape_line_breaks
from stateline.server.target import Target, rewired
from stateline.server.tasks import stopped_error
from stateline.state.errors import SessionExistsError, SessionNotFoundError, StateValidationError
from stateline.state.limits import check_id
from stateline.state.messages import Message
from stateline.threads import call
from stateline.turns.admission import Input
from stateline.turns.waits import Decision
from stateline.turns.work import Work

router = APIRouter()

_CUT_SHORT = ("blocked", "step_limit", "token_limit")
_EXAMPLE = {"threadId": "s1", "runId": "r1", "messages": [{"id": "m1", "role": "user", "content": "Hello"}]}


@dataclass
class Run:
    agent: Agent[Any]
    caller: Caller
    request: ag.RunAgentInput
    target: Target
    messages: list[Message]
    decisions: list[Decision]
    retries: bool
    """Whether the last turn failed while the client still awaits its answer."""
    screened: Input | None = None
    """The new messages as they will be stored, if the agent has input guardrails."""

    @classmethod
    async def admit(cls, agent: Agent[Any], caller: Caller, request: ag.RunAgentInput) -> "Run":
        """Validate the request and save its edits before streaming, so that a refusal has an HTTP status."""
        if not isinstance(request.state, dict | None):
            raise StateValidationError.at("state", "must be an object")
        if request.tools:
            agent = rewired(agent, client_tools=await call(tools.declared, request.tools))
        target = await _find_or_create(agent, caller, request)

        def read(head: Head) -> "Run":
            messages = incoming.new_messages(head, request)
            decisions = list(incoming.decisions(head, spec_of(agent), caller, request))
            unanswered = bool(request.messages) and request.messages[-1].role != "assistant"
            retries = unanswered and bool(Work(head.doc).failed)
            return cls(agent, caller, request, target, messages, decisions, retries)

        run = await target.session.ref.read(read)
        await incoming.save_edits(target.session, request, caller.policy)
        if run.messages and "input" in agent.wiring.guardrails:
            # The first snapshot sends the messages back, so they must be screened before it.
            screen = spec_of(agent).screen(await target.session.ref.head(), agent.deps)
            run.screened = await screen.input(user_input(run.messages))
        return run

    @property
    def has_work(self) -> bool:
        return bool(self.messages or self.decisions or self.retries)

    async def events(self) -> AsyncGenerator[ag.BaseEvent, None]:
        thread, run = self.request.thread_id, self.request.run_id
        new = self.screened.update.messages if self.screened else self.messages
        sent = [message for message in new if isinstance(message, Message)]
        sub_agents = {tool.name for tool in all_tools(self.agent) if tool.sub_agent}
        below = SubAgentRuns(sub_agents) if self.caller.is_operator else None
        sync = ClientSync(self.target, self.caller.policy.view, sent, bool(self.agent.roles), below)
        yield ag.RunStartedEvent(thread_id=thread, run_id=run)
        try:
            async with contextlib.aclosing(self._work()) as progress:
                async for event in sync.follow({message.id for message in self.request.messages}, progress):
                    yield event
            head = await self.target.session.ref.read(lambda head: head.at(sync.version))
        except Exception as error:
            for event in sync.close_text():
                yield event
            yield run_error(error, self.caller)
            return
        ended = {"turnStatus": sync.turn_status} if sync.turn_status in _CUT_SHORT else {}
        yield ag.RunFinishedEvent(
            thread_id=thread,
            run_id=run,
            result={"status": Work(head.doc).status, **ended, **sync.received()},
            outcome=sync.outcome(head, self.caller),
        )

    async def _work(self) -> AsyncGenerator[object, None]:
        sources: list[AsyncGenerator[object, None]]
        sources = [streamed(partial(self._decide, decision)) for decision in self.decisions]
        if self.messages:
            # With a key, a request that is resent while the first is still queued makes no second turn.
            key = f"ag-ui:{digest([message.id for message in self.messages])}"
            id, owner = self.target.session.id, self.caller.owner
            sources.append(
                self.agent.stream(self.screened or self.messages, session_id=id, owner=owner, key=key)
            )
        else:
            sources.append(self._follow_or_retry())
        for source in sources:
            async with contextlib.aclosing(source):
                async for event in source:
                    yield event

    async def _decide(self, decision: Decision, channel: Channel) -> Turn[Any]:
        decider = client(self.agent, self.target.session.id, owner=self.caller.owner, channel=channel)
        return await decisions.decide(decider, decision)

    async def _follow_or_retry(self) -> AsyncGenerator[object, None]:
        """With no new message, retry the turn that failed, or follow the running turn to its end."""
        session = self.target.session
        head = await session.ref.head()
        if self.retries and Work(head.doc).failed:
            yield await self.agent.resume(session.id, owner=self.caller.owner)
            return
        yield head
        if Work(head.doc).status == "running":
            async for commit in session.watch(after=head.version):
                yield commit
                if (await session.get(at=commit.version, last=0)).status != "running":
                    return


def run_error(error: Exception, caller: Caller) -> ag.RunErrorEvent:
    failure = problem(error, caller)
    return ag.RunErrorEvent(message=failure["detail"], code=failure["code"])


async def _find_or_create(agent: Agent[Any], caller: Caller, request: ag.RunAgentInput) -> Target:
    session = agent.session(check_id(request.thread_id, "threadId"))
    with contextlib.suppress(SessionNotFoundError):
        return await Target.find(session, caller)
    memory = Edits(caller.policy.writable, synced=False).apply({}, request.state or {}, [SeenState({})])
    with contextlib.suppress(SessionExistsError):  # Another request or another owner may have created it.
        await create(agent, caller, bodies.Create(id=session.id, memory=memory))
    return await Target.find(session, caller)


@router.post("/ag-ui", response_class=Response, responses=replies.STREAMS)
async def run_ag_ui(
    service: ServiceDep,
    agent: AgentDep,
    caller: CallerDep,
    body: Annotated[Object, Body(examples=[_EXAMPLE])],
) -> Response:
    """A run of the AG-UI protocol. The body is its `RunAgentInput`, and the thread is the session."""
    run = await Run.admit(agent, caller, validate_body(ag.RunAgentInput, body))
    if run.has_work:
        return EventStream(_encoded(service.tasks.relay(run.events()), caller))
    # A run that only follows a turn ends with its connection, or each page reload would leave a task behind.
    stopped = _encode(run_error(stopped_error(), caller))
    return EventStream(
        _encoded(run.events(), caller), on_start=service.tasks.cancel_on_stop, if_cancelled=stopped
    )


async def _encoded(events: AsyncGenerator[ag.BaseEvent, None], caller: Caller) -> AsyncGenerator[bytes, None]:
    async with contextlib.aclosing(events):
        try:
            async for event in events:
                yield _encode(event)
        except Exception as error:  # A run reports its own failures, so this error comes from the relay.
            yield _encode(run_error(error, caller))


def _encode(event: ag.BaseEvent) -> bytes:
    return escape_line_breaks(EventEncoder().encode(event).encode())
