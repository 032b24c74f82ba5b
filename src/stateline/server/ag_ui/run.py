"""One AG-UI run: take in what is new, then do the work and tell of it."""

import contextlib
from collections.abc import AsyncGenerator
from dataclasses import dataclass
from typing import Any, Self

from ag_ui import core as ag

from stateline.agent.agent import Agent
from stateline.log.head import Head
from stateline.log.update import digest
from stateline.server import bodies
from stateline.server.access import Caller
from stateline.server.ag_ui import intake
from stateline.server.ag_ui.edits import Edits, Seen
from stateline.server.ag_ui.interrupts import Answer, answers, interrupts
from stateline.server.ag_ui.mirror import Mirror
from stateline.server.problems import problem
from stateline.server.routes.writing import create
from stateline.server.target import Target
from stateline.state.errors import SessionExistsError, SessionNotFoundError, StateValidationError
from stateline.state.limits import check_id
from stateline.state.messages import Message
from stateline.turns.work import Work


@dataclass
class Run:
    agent: Agent[Any]
    caller: Caller
    request: ag.RunAgentInput
    target: Target
    messages: list[Message]
    answers: list[Answer]
    retries: bool
    """The last turn failed, and the client still awaits its answer."""

    @classmethod
    async def admit(cls, agent: Agent[Any], caller: Caller, request: ag.RunAgentInput) -> Self:
        """Check the request and save its edits. A refusal comes here, while it can still have a status."""
        if not isinstance(request.state, dict | None):
            raise StateValidationError.at("state", "must be an object")
        target = await _thread(agent, caller, request)

        def read(head: Head) -> tuple[list[Message], list[Answer], bool]:
            messages = intake.new_messages(head, request)
            unanswered = bool(request.messages) and request.messages[-1].role != "assistant"
            return (
                messages,
                list(answers(head, caller, request.resume or ())),
                unanswered and bool(Work(head.doc).failed),
            )

        messages, decided, retries = await target.session.ref.read(read)
        await intake.save_edits(target.session, request, caller.policy)
        return cls(agent, caller, request, target, messages, decided, retries)

    @property
    def has_work(self) -> bool:
        return bool(self.messages or self.answers or self.retries)

    async def events(self) -> AsyncGenerator[ag.BaseEvent, None]:
        thread, run = self.request.thread_id, self.request.run_id
        mirror = Mirror(self.target, self.caller.policy.view, self.messages)
        yield ag.RunStartedEvent(thread_id=thread, run_id=run)
        try:
            async with contextlib.aclosing(self._work()) as progress:
                async for event in mirror.follow({message.id for message in self.request.messages}, progress):
                    yield event
            head = await self.target.session.ref.read(lambda head: head.at(mirror.version))
        except Exception as error:
            for event in mirror.close_text():
                yield event
            yield run_error(error, self.caller)
            return
        asked = interrupts(head, self.caller)
        yield ag.RunFinishedEvent(
            thread_id=thread,
            run_id=run,
            result={"status": Work(head.doc).status, intake.STAMP: head.version},
            outcome=ag.RunFinishedInterruptOutcome(interrupts=asked) if asked else None,
        )

    async def _work(self) -> AsyncGenerator[object, None]:
        agent, id, by, owner = self.agent, self.target.session.id, self.caller.author(), self.caller.owner
        for answer in self.answers:
            if answer.approved:
                yield await agent.approve(id, answer.call_id, arguments=answer.arguments, by=by, owner=owner)
            else:
                yield await agent.deny(id, answer.call_id, reason=answer.reason, by=by, owner=owner)
        source: AsyncGenerator[object, None]
        if self.messages:
            # The key makes one turn of a request that is sent again while the first still waits in the queue.
            key = f"ag-ui:{digest([message.id for message in self.messages])}"
            source = agent.stream(self.messages, session_id=id, owner=owner, key=key)
        else:
            source = self._rejoin()
        async with contextlib.aclosing(source):
            async for event in source:
                yield event

    async def _rejoin(self) -> AsyncGenerator[object, None]:
        """Nothing is new: see the running turn to its end, or try again a question whose turn failed."""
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


async def _thread(agent: Agent[Any], caller: Caller, request: ag.RunAgentInput) -> Target:
    session = agent.session(check_id(request.thread_id, "threadId"))
    with contextlib.suppress(SessionNotFoundError):
        return await Target.find(session, caller)
    memory = Edits(caller.policy.writable, synced=False).onto({}, request.state or {}, [Seen({})])
    with contextlib.suppress(SessionExistsError):  # By another request just now, or by another owner.
        await create(agent, caller, bodies.Create(id=session.id, memory=memory))
    return await Target.find(session, caller)
