"""The events that keep a client equal to a session.

They come from the log, so they hold other writers' commits too, and a reply whose text was not streamed.
"""

from collections.abc import AsyncIterator, Iterator, Sequence
from itertools import takewhile

from ag_ui import core as ag

from stateline.log.commit import Commit
from stateline.log.head import Head
from stateline.log.reader import PAGE
from stateline.runtime.turn import TextDelta, Turn
from stateline.server.ag_ui.intake import STAMP
from stateline.server.ag_ui.messages import outgoing
from stateline.server.target import Target
from stateline.server.view import UserView
from stateline.sessions.history import json_patch
from stateline.state.messages import Message, RemoveMessage
from stateline.state.values import Json


class Mirror:
    def __init__(self, target: Target, view: UserView, sent: Sequence[Message]) -> None:
        self._target, self._view = target, view
        self.version = 0
        self._memory: Json = {}
        self._unstored = {message.id: message for message in sent}
        """The client's new messages, until their turn begins."""
        self._first: set[str] = set()
        """The messages that were stored when the run began."""
        self._stored: set[str] = set()
        self._streamed: set[str] = set()
        self._open: str | None = None
        self._drifted = False
        """The transcript has changed in a way that only a snapshot can tell."""

    async def follow(self, held: set[str], progress: AsyncIterator[object]) -> AsyncIterator[ag.BaseEvent]:
        """For a client that holds those messages: snapshots, and then the changes as work goes on."""
        async for event in self._begin(held):
            yield event
        async for step in progress:
            if isinstance(step, TextDelta):
                for event in self._text(step):
                    yield event
            elif isinstance(step, Commit | Head | Turn):
                async for event in self._reach(
                    step.state.version if isinstance(step, Turn) else step.version
                ):
                    yield event
        async for event in self._end():
            yield event

    async def _begin(self, held: set[str]) -> AsyncIterator[ag.BaseEvent]:
        state = await self._target.session.get()
        self.version, self._memory = state.version, self._view.memory(state)
        stored = self._view.messages(state.messages)
        self._first = {message.id for message in stored}
        self._stored = set(self._first)
        yield ag.StateSnapshotEvent(snapshot=self._memory)
        self._unstored = {id: message for id, message in self._unstored.items() if id not in self._stored}
        if self._unstored and not self._stored <= held:
            # A client keeps its own order and appends what it lacks, so its new message must make way.
            yield self._snapshot(stored)
        yield self._snapshot([*stored, *self._unstored.values()])

    def _text(self, delta: TextDelta) -> Iterator[ag.BaseEvent]:
        if self._open != delta.message_id:
            yield from self.close_text()
            self._open = delta.message_id
            self._streamed.add(delta.message_id)
            yield ag.TextMessageStartEvent(message_id=delta.message_id, role="assistant")
        yield ag.TextMessageContentEvent(message_id=delta.message_id, delta=delta.text)

    def close_text(self) -> Iterator[ag.BaseEvent]:
        if self._open:
            yield ag.TextMessageEndEvent(message_id=self._open)
            self._open = None

    async def _reach(self, version: int) -> AsyncIterator[ag.BaseEvent]:
        while self.version < version:
            commits = await self._target.commits(self.version, min(self.version + PAGE, version))
            self.version = commits[-1].version
            if any(self._view.change(change) for commit in commits for change in commit.changes):
                memory = self._view.memory(await self._target.session.get(at=self.version, last=0))
                delta, self._memory = json_patch(self._memory, memory), memory
                if delta:
                    yield ag.StateDeltaEvent.model_validate({"delta": delta})
            for commit in commits:
                for message in self._view.messages(commit.messages):
                    for event in self._message(message):
                        yield event

    async def _end(self) -> AsyncIterator[ag.BaseEvent]:
        for event in self.close_text():
            yield event
        if self._drifted or self._streamed - self._stored:
            state = await self._target.session.get(at=self.version)
            messages = self._view.messages(state.messages)
            yield self._snapshot(list(takewhile(lambda message: message.id in self._first, messages)))
            yield self._snapshot(messages)  # After the cut, so that the client takes this order.

    def _message(self, message: Message | RemoveMessage) -> Iterator[ag.BaseEvent]:
        id, known = message.id, message.id in self._stored
        self._stored.add(id)
        if self._unstored.pop(id, None):
            return
        self._drifted |= bool(self._unstored)  # It comes before what the client has put last.
        if known or isinstance(message, RemoveMessage) or message.role == "user":
            self._drifted = True
            return
        if message.role == "tool":
            call = message.tool_call_id or ""
            yield ag.ToolCallResultEvent(message_id=id, tool_call_id=call, content=message.text, role="tool")
            return
        if message.text and id not in self._streamed:
            yield from self._text(TextDelta(id, message.text))
        if self._open == id:
            yield from self.close_text()
        for made in message.tool_calls:
            yield ag.ToolCallStartEvent(tool_call_id=made.id, tool_call_name=made.name, parent_message_id=id)
            yield ag.ToolCallArgsEvent(tool_call_id=made.id, delta=made.arguments)
            yield ag.ToolCallEndEvent(tool_call_id=made.id)

    def _snapshot(self, messages: Sequence[Message]) -> ag.BaseEvent:
        shown = [outgoing(message) for message in messages]
        if shown:
            shown[-1].metadata = {STAMP: self.version}
        return ag.MessagesSnapshotEvent(messages=shown)
