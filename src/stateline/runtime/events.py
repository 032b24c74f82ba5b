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
    INIT = "init"
    TRIGGER = "trigger"
    AI_MESSAGE = "ai_message"
    TOOL_RESULT = "tool_result"
    STATE_CHANGED = "state_changed"
    TURN_END = "turn_end"
    ERROR = "error"


@dataclass(frozen=True)
class SessionEvent:
    session_id: str
    branch: str
    key: str | None = field(default=None, kw_only=True)
    """For a durable handler, a name for this event that is the same on each try."""


@dataclass(frozen=True)
class InitEvent(SessionEvent):
    state: State[Any]


@dataclass(frozen=True)
class TriggerEvent(SessionEvent):
    state: State[Any]
    trigger_name: str
    body: Any


@dataclass(frozen=True)
class AIMessageEvent(SessionEvent):
    state: State[Any]
    message: Message

    @property
    def text(self) -> str:
        return self.message.text


@dataclass(frozen=True)
class ToolResultEvent(SessionEvent):
    state: State[Any]
    tool: str
    call_id: str
    result: str
    error: str | None


@dataclass(frozen=True)
class StateChangedEvent(SessionEvent):
    state: State[Any]
    commit: Commit


@dataclass(frozen=True)
class TurnEndEvent(SessionEvent):
    state: State[Any]
    turn: Turn[Any]


@dataclass(frozen=True)
class ErrorEvent(SessionEvent):
    error: Exception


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
