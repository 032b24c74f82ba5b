"""Builds the AG-UI events that keep a client in sync with a session.

The events come from the log, so they include other writers' commits and replies that were not streamed.
"""

from collections.abc import AsyncIterator, Iterator, Sequence
from itertools import takewhile

from ag_ui import core as ag

from stateline.log.commit import Commit
from stateline.log.head import Head
from stateline.log.reader import PAGE
from stateline.log.scopes import ReadVersion
from stateline.log.update import MAIN
from stateline.runtime.turn import TextDelta, Turn
from stateline.server.access import Caller
from stateline.server.ag_ui.call_ids import CallIds
from stateline.server.ag_ui.incoming import OWNER_KEY, VERSION_KEY
from stateline.server.ag_ui.sub_agents import SubAgentRuns
from stateline.server.chat.transcript import THREAD_KEY
from stateline.server.target import Target
from stateline.server.view import UserView
from stateline.sessions.history import json_patch
from stateline.state.messages import Message, RemoveMessage
from stateline.state.scopes import PerOwner
from stateline.state.values import Json
from stateline.turns.records import reply_of
from stateline.turns.work import Pending, Work

_APPROVAL = {
    "type": "object",
    "properties": {
        "approved": {"type": "boolean"},
        "arguments": {"type": "object"},
        "reason": {"type": "string"},
    },
    "required": ["approved"],
}


class ClientSync:
    def __init__(
        self,
        target: Target,
        view: UserView,
        sent: Sequence[Message],
        has_roles: bool,
        below: SubAgentRuns | None,
    ) -> None:
        self._target, self._view, self._has_roles, self._below = target, view, has_roles, below
        self._role = MAIN
        self.turn_status: str | None = None
        """How the run's last turn ended."""
        self.version = 0
        self._owner_version = 0
        """The version of the owner's memory in the run's first snapshot."""
        self._memory: Json = {}
        self._unstored = {message.id: message for message in sent}
        """The client's new messages that are not yet committed."""
        self._initial: set[str] = set()
        """The ids of the messages that were stored when the run began."""
        self._stored: set[str] = set()
        self._streamed: set[str] = set()
        self._call_ids = CallIds()
        self._open_text: str | None = None
        self._needs_snapshot = False
        """Whether the transcript has changed in a way that only a snapshot can express."""

    def received(self) -> dict[str, int]:
        """What the client is to send back, so that its edits can be told from values that are stale."""
        owner = {OWNER_KEY: self._owner_version} if self._owner_version else {}
        return {VERSION_KEY: int(self.version)} | owner

    async def follow(self, held: set[str], progress: AsyncIterator[object]) -> AsyncIterator[ag.BaseEvent]:
        """Yield snapshots for a client that has the messages in `held`, and then each change."""
        async for event in self._begin(held):
            yield event
        async for step in progress:
            if isinstance(step, TextDelta):
                for event in self._text(step):
                    yield event
            elif isinstance(step, Commit | Head | Turn):
                version = step.state.version if isinstance(step, Turn) else step.version
                self.turn_status = step.status if isinstance(step, Turn) else self.turn_status
                async for event in self._catch_up(version):
                    yield event
            elif self._below:
                for event in self._below.events(step):
                    yield event
        for event in self._below.suspend() if self._below else ():
            yield event
        async for event in self._end():
            yield event

    async def _begin(self, held: set[str]) -> AsyncIterator[ag.BaseEvent]:
        state = await self._target.session.get()
        self.version, self._memory, self._role = state.version, self._view.memory(state), state.role
        if isinstance(state.version, ReadVersion):
            self._owner_version = state.version.shared.get(PerOwner.kind, 0)
        stored = self._view.messages(state.messages)
        self._initial = {message.id for message in stored}
        self._stored = set(self._initial)
        yield ag.StateSnapshotEvent(snapshot=self._memory)
        self._unstored = {id: message for id, message in self._unstored.items() if id not in self._stored}
        if self._unstored and not self._stored <= held:
            # A client appends the messages that it lacks, so take its new ones away first to keep them last.
            yield self._snapshot(stored)
        yield self._snapshot([*stored, *self._unstored.values()])

    def _text(self, delta: TextDelta, name: str | None = None) -> Iterator[ag.BaseEvent]:
        if self._open_text != delta.message_id:
            yield from self.close_text()
            self._open_text = delta.message_id
            self._streamed.add(delta.message_id)
            name = name or (self._role if self._has_roles else None)
            yield ag.TextMessageStartEvent(message_id=delta.message_id, role="assistant", name=name)
        yield ag.TextMessageContentEvent(message_id=delta.message_id, delta=delta.text)

    def close_text(self) -> Iterator[ag.BaseEvent]:
        if self._open_text:
            yield ag.TextMessageEndEvent(message_id=self._open_text)
            self._open_text = None

    async def _catch_up(self, version: int) -> AsyncIterator[ag.BaseEvent]:
        while self.version < version:
            commits = await self._target.commits(self.version, min(self.version + PAGE, version))
            self.version = commits[-1].version
            if any("saw" in commit.note or any(map(self._view.change, commit.changes)) for commit in commits):
                memory = self._view.memory(await self._target.session.get(at=self.version, last=0))
                delta, self._memory = json_patch(self._memory, memory), memory
                if delta:
                    yield ag.StateDeltaEvent.model_validate({"delta": delta})
            for commit in commits:
                for message in self._view.messages(commit.messages):
                    for event in self._message(message):
                        yield event
                for change in (change for change in commit.changes if change.path == ("role",)):
                    self._role = change.value or MAIN
                    yield ag.CustomEvent(name="role_changed", value={"role": self._role})

    async def _end(self) -> AsyncIterator[ag.BaseEvent]:
        for event in self.close_text():
            yield event
        if self._needs_snapshot or self._streamed - self._stored:
            state = await self._target.session.get(at=self.version)
            messages = self._view.messages(state.messages)
            yield self._snapshot(list(takewhile(lambda message: message.id in self._initial, messages)))
            yield self._snapshot(messages)  # The client appends what the first snapshot cut, in this order.

    def _message(self, message: Message | RemoveMessage) -> Iterator[ag.BaseEvent]:
        id, known = message.id, message.id in self._stored
        self._stored.add(id)
        if self._unstored.pop(id, None):
            return
        self._needs_snapshot |= bool(self._unstored)  # This message precedes those that the client has last.
        if known or isinstance(message, RemoveMessage) or message.role == "user":
            self._needs_snapshot = True
            return
        message = self._call_ids.renamed(message)
        if message.role == "tool":
            call = message.tool_call_id or ""
            yield ag.ToolCallResultEvent(message_id=id, tool_call_id=call, content=message.text, role="tool")
            return
        if message.text and id not in self._streamed:
            yield from self._text(TextDelta(id, message.text), message.name)
        if self._open_text == id:
            yield from self.close_text()
        for made in message.tool_calls:
            yield ag.ToolCallStartEvent(tool_call_id=made.id, tool_call_name=made.name, parent_message_id=id)
            yield ag.ToolCallArgsEvent(tool_call_id=made.id, delta=made.arguments)
            yield ag.ToolCallEndEvent(tool_call_id=made.id)

    def _snapshot(self, messages: Sequence[Message]) -> ag.BaseEvent:
        self._call_ids = CallIds()
        shown = [_to_ag_ui(self._call_ids.renamed(message)) for message in messages]
        for message in shown:
            message.metadata = {THREAD_KEY: self._target.session.id} if message.role == "user" else None
        if shown:
            shown[-1].metadata = (shown[-1].metadata or {}) | self.received()
        return ag.MessagesSnapshotEvent(messages=shown)

    def outcome(
        self, head: Head, caller: Caller
    ) -> ag.RunFinishedInterruptOutcome | ag.RunFinishedSuccessOutcome | None:
        """Say what the run leaves to the client: interrupts to answer, or else front-end tools to run."""
        work, interrupts, to_run = Work(head.doc), [], []
        pending_calls = work.pending(head.log.branch.session, head.log.branch.name)
        for pending, wait in zip(pending_calls, work.waits.values(), strict=True):
            call = work.calls[key := wait.key]  # For a wait below, this is the call of its sub-agent.
            id = self._call_ids.by_key.get(key, call.provider_id)
            if call.from_client:
                # A page that was reloaded may have run an earlier run's call already.
                to_run += [] if reply_of(key) in self._initial else [id]
            elif caller.may_decide(wait):  # A client blocks until it has answered each interrupt.
                interrupts.append(_interrupt(pending, id))
        if interrupts:
            return ag.RunFinishedInterruptOutcome(interrupts=interrupts)
        return ag.RunFinishedSuccessOutcome(pending_tool_call_ids=to_run) if to_run else None


def _to_ag_ui(message: Message) -> ag.Message:
    if message.role == "user":
        parts = message.content if isinstance(message.content, list) else None
        content = [shown for part in parts for shown in _to_ag_ui_part(part)] if parts else message.text
        return ag.UserMessage(id=message.id, content=content)
    if message.role == "tool":
        return ag.ToolMessage(id=message.id, content=message.text, tool_call_id=message.tool_call_id or "")
    calls = [ag.ToolCall.model_validate(call.to_openai()) for call in message.tool_calls]
    return ag.AssistantMessage(
        id=message.id, name=message.name, content=message.text or None, tool_calls=calls or None
    )


def _to_ag_ui_part(part: Json) -> Iterator[Json]:
    if part["type"] == "text":
        yield ag.TextPart(text=part["text"])
    elif part["type"] == "image_url":
        yield ag.ImagePart(source=_source(str(part["image_url"].get("url"))))
    elif part["type"] == "file" and "file_data" in part["file"]:
        yield ag.DocumentPart(source=_source(str(part["file"]["file_data"])))


def _source(url: str) -> ag.DataSource | ag.UrlSource:
    kind, inline, data = url.removeprefix("data:").partition(";base64,")
    return ag.DataSource(mime_type=kind, value=data) if inline else ag.UrlSource(value=url)


def _interrupt(call: Pending, tool_call_id: str) -> ag.Interrupt:
    asks = call.kind == "answer"
    prompt = f"{call.tool} awaits an answer." if asks else f"Approve the call of {call.tool}?"
    # The transcript has only the sub-agent's own call, so an approver would not see what they approve.
    inner_call = {"tool": call.tool, "arguments": call.arguments, "via": call.via}
    return ag.Interrupt(
        id=call.id,
        reason="input_required" if asks else "tool_call",
        message=call.question or prompt,
        tool_call_id=tool_call_id,
        metadata=inner_call if call.via and not asks else None,
        response_schema=call.answer_schema if asks else _APPROVAL,
        expires_at=call.expires.isoformat() if call.expires else None,
    )
