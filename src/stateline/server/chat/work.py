"""The work that one request of a chat front end asks for."""

import contextlib
from collections.abc import AsyncGenerator, Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from stateline.agent.agent import Agent
from stateline.agent.entry import client
from stateline.agent.inputs import user_input
from stateline.log.head import Head
from stateline.log.update import digest
from stateline.runtime import decisions
from stateline.runtime.spec import Spec
from stateline.runtime.stream import Channel, streamed
from stateline.runtime.tool_steps import answer_type
from stateline.runtime.turn import Turn
from stateline.server.access import Caller
from stateline.server.chat.transcript import Sent, lacks_question, new_messages, replaced_from, slot_after
from stateline.server.sse import EventStream
from stateline.server.target import Target
from stateline.server.tasks import TaskManager, stopped_error
from stateline.state.messages import Message, RemoveMessage
from stateline.turns.admission import Input
from stateline.turns.records import Purpose
from stateline.turns.waits import Decision, has_expired
from stateline.turns.work import OpenWait, Work


@dataclass
class ChatWork:
    agent: Agent[Any]
    caller: Caller
    target: Target
    decisions: Sequence[Decision] = ()
    retries: bool = False
    """Whether the last turn failed while the client still awaits its answer."""
    input: Input | None = None
    messages: Sequence[Message | RemoveMessage] = ()
    """The input's messages, before any guardrail has seen them."""

    def take_new(self, head: Head, sent: Sequence[Sent], edited: str | None = None) -> None:
        """Take the user's new messages, if there are any. `edited` is the id of one that they replace."""
        if messages := new_messages(head, sent):
            replaces = slot_after(head, edited) if edited else replaced_from(head, sent)
            self.take(messages, Purpose(replaces=replaces), replaces is None and lacks_question(head, sent))

    def take(
        self, messages: Sequence[Message | RemoveMessage], purpose: Purpose, lacks_question: bool = False
    ) -> None:
        self.messages, self.input = (
            messages,
            replace(user_input(messages), purpose=purpose, lacks_question=lacks_question),
        )

    async def progress(self) -> AsyncGenerator[object, None]:
        """Yield the events of each turn, and the commits of one that this request only follows."""
        sources: list[AsyncGenerator[object, None]]
        sources = [streamed(partial(self._decide, decision)) for decision in self.decisions]
        if self.input:
            # With a key, a request that is resent while the first is still queued makes no second turn.
            key = f"ag-ui:{digest([message.id for message in self.messages])}"
            # An app may override `stream`, so give it plain messages unless the input holds more than those.
            is_plain = not (
                self.input.lacks_question or self.input.is_screened or self.input.purpose.to_json()
            )
            given = self.messages if is_plain else self.input
            sources.append(
                self.agent.stream(given, session_id=self.target.session.id, owner=self.caller.owner, key=key)
            )
        else:
            sources.append(self._follow_or_retry())
        for source in sources:
            async with contextlib.aclosing(source):
                async for event in source:
                    yield event

    def response(
        self, tasks: TaskManager, chunks: AsyncGenerator[bytes, None], failure: Callable[[Exception], bytes]
    ) -> EventStream:
        """Stream the chunks that report this work, which goes on if the client disconnects."""

        async def reported(source: AsyncGenerator[bytes, None]) -> AsyncGenerator[bytes, None]:
            async with contextlib.aclosing(source):
                try:
                    async for chunk in source:
                        yield chunk
                except Exception as error:  # A run reports its own failures, so this comes from the relay.
                    yield failure(error)

        if self.input or self.decisions or self.retries:
            return EventStream(reported(tasks.relay(chunks)))
        # A request that only follows ends with its connection, or each page reload would leave a task behind.
        return EventStream(
            reported(chunks), on_start=tasks.cancel_on_stop, if_cancelled=failure(stopped_error())
        )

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


def open_waits(head: Head, spec: Spec) -> dict[str, OpenWait]:
    """What can still be decided. A client's decision on any other call is a repeat, or comes too late."""
    now = spec.ledger.clock.now()
    return {id: wait for id, wait in Work(head.doc).waits.items() if not has_expired(wait.call, now)}


def checked(decision: Decision, wait: OpenWait, spec: Spec) -> Decision:
    if decision.answer:
        decisions.checked_answer(decision.answer[0], answer_type(wait.call, decisions.tool_of(spec, wait)))
    return decision
