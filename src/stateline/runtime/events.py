"""The events that handlers hear. Most are read off commits."""

import enum
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

from stateline.log.commit import Commit, Entry
from stateline.runtime.turn import Turn
from stateline.sessions.state import State
from stateline.state.errors import SchemaError, suggest
from stateline.state.messages import Message
from stateline.state.results import Result


class Event(enum.StrEnum):
    """The kinds of event that `Agent.on` takes."""

    INIT = "init"
    """A session was created. The handler gets an `InitEvent`."""
    TRIGGER = "trigger"
    """A trigger's turn begins. The handler gets a `TriggerEvent`, and may return `False` to ignore it."""
    AI_MESSAGE = "ai_message"
    """The agent's reply was stored. The handler gets an `AIMessageEvent`."""
    TOOL_RESULT = "tool_result"
    """A tool call got its result. The handler gets a `ToolResultEvent`."""
    STATE_CHANGED = "state_changed"
    """A commit changed the session. The handler gets a `StateChangedEvent`."""
    TURN_END = "turn_end"
    """A turn ended without failing. The handler gets a `TurnEndEvent`."""
    ERROR = "error"
    """Something failed. The handler gets an `ErrorEvent`."""


@dataclass(frozen=True)
class SessionEvent:
    """What every event has."""

    session_id: str
    """The session in which the event happened."""
    branch: str
    """The branch on which the event happened."""
    key: str | None = field(default=None, kw_only=True)
    """For a durable handler, an idempotency key that is the same on each try. Otherwise `None`."""


@dataclass(frozen=True)
class InitEvent(SessionEvent):
    """A session was created."""

    state: State[Any]
    """The session's first state."""


@dataclass(frozen=True)
class TriggerEvent(SessionEvent):
    """A trigger's turn begins. The model has not seen the trigger yet."""

    state: State[Any]
    """The state before the trigger's message is added."""
    trigger_name: str
    """The name that was given to `invoke` or `schedule`."""
    body: Any
    """The trigger's JSON."""


@dataclass(frozen=True)
class AIMessageEvent(SessionEvent):
    """A reply of the agent's that has text was stored, whole or interrupted."""

    state: State[Any]
    """The state after the reply's commit."""
    message: Message
    """The reply."""

    @property
    def text(self) -> str:
        """The reply's text."""
        return self.message.text


@dataclass(frozen=True)
class ToolResultEvent(SessionEvent):
    """A tool call got its result, in a turn or through a `ToolExecutor`."""

    state: State[Any]
    """The state after the result's commit, which includes the tool's changes."""
    tool: str
    """The tool's name."""
    call_id: str
    """Stateline's id for the call. For a `ToolExecutor`, it is the request's id."""
    result: str
    """The result, as the text that the model reads."""
    error: str | None
    """What went wrong, or `None` if the call succeeded."""


@dataclass(frozen=True)
class StateChangedEvent(SessionEvent):
    """A commit changed the memory, the messages or another public part of the state."""

    state: State[Any]
    """The state after the commit."""
    commit: Commit
    """The commit, which lists what changed."""


@dataclass(frozen=True)
class TurnEndEvent(SessionEvent):
    """A turn ended without failing."""

    state: State[Any]
    """The state at the end of the turn."""
    turn: Turn[Any]
    """The turn. Its `status` says why it ended."""


@dataclass(frozen=True)
class ErrorEvent(SessionEvent):
    """A turn failed, a tool or a handler raised, or a tool's change to the session was dropped."""

    error: Exception
    """The exception."""


def events_of(entry: Entry, state: State[Any]) -> Iterator[tuple[Event, SessionEvent]]:
    """For a commit of shared memory, `session_id` is that of the session that made it, or else empty."""
    where = state.session_id or entry.note.get("session", ""), entry.note.get("branch", state.branch)
    if entry.version == 1:
        if state.session_id:
            yield Event.INIT, InitEvent(*where, state)
        return
    commit = entry.commit()
    if commit.changes or commit.messages:
        yield Event.STATE_CHANGED, StateChangedEvent(*where, state, commit)
    for message in entry.added:
        is_reply = entry.author == "model" or entry.note.get("said") == message.id
        if message.role == "assistant" and is_reply and message.text:
            yield Event.AI_MESSAGE, AIMessageEvent(*where, state, message)
        elif message.role == "tool" and entry.turn:
            error = message.text if Result.of(message).failed else None
            result = ToolResultEvent(*where, state, message.name or "", message.id, message.text, error)
            yield Event.TOOL_RESULT, result


def as_event(event: object) -> Event:
    try:
        return Event(str(event).lower())
    except ValueError:
        hint = suggest(event, Event.__members__)
        raise SchemaError(f"There is no event {event!r:.40}{hint}. Write @agent.on(Event.NAME).") from None
