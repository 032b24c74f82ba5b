"""Events, and the user's handlers of them. Most are read off the commits that this agent makes."""

import contextlib
import enum
import logging
from collections.abc import Callable, Iterator, Sequence
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any

from stateline.log.commit import Commit, Entry
from stateline.log.head import Head
from stateline.log.migrations import Versions
from stateline.runtime.turn import Turn
from stateline.sessions.state import State, snapshot
from stateline.state.errors import SchemaError, suggest
from stateline.state.messages import Message
from stateline.state.results import Result
from stateline.threads import call

logger = logging.getLogger("stateline")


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


Handler = Callable[[Any], Any]

_active: ContextVar[tuple[tuple[Event, Handler], ...]] = ContextVar("active", default=())
"""The handlers that the current code runs within."""


@contextlib.contextmanager
def reset_handler_guard() -> Iterator[None]:
    """Let every handler hear again. A handler must hear another caller's turn that it runs in passing."""
    token = _active.set(())
    try:
        yield
    finally:
        with contextlib.suppress(ValueError):  # The garbage collector may get here in another context.
            _active.reset(token)


class Handlers:
    def __init__(self, versions: Versions) -> None:
        self._versions = versions
        self._by_event: dict[Event, list[Handler]] = {}

    def __contains__(self, event: Event) -> bool:
        return event in self._by_event

    def __bool__(self) -> bool:
        return bool(self._by_event)

    def add(self, event: Event, handler: Handler) -> None:
        if not callable(handler):
            raise SchemaError(f"A handler is a function of one event, not {handler!r:.80}.")
        self._by_event[event] = [*self._by_event.get(event, ()), handler]

    async def fire(self, event: Event, payload: SessionEvent) -> bool:
        """Run the handlers in order, and say whether a trigger may go on.

        A handler is not told of what it causes itself, so that it may write without recursing for ever.
        """
        for handler in self._by_event.get(event, ()):
            if (event, handler) in _active.get():
                continue
            token = _active.set((*_active.get(), (event, handler)))
            try:
                if await call(handler, payload) is False and event is Event.TRIGGER:
                    return False
            except Exception as error:
                if event is Event.TRIGGER:  # The handler may be a guard, so the turn must fail.
                    raise
                logger.exception("A handler of %s failed for session %r.", event.name, payload.session_id)
                if event is not Event.ERROR:
                    await self.fire(Event.ERROR, ErrorEvent(payload.session_id, payload.branch, error))
            finally:
                _active.reset(token)
        return True

    async def report(self, session: str, branch: str, error: Exception) -> None:
        """Log an error that the turn survives, and tell the handlers of it."""
        logger.warning("Session %r: %s: %s", session, type(error).__name__, error)
        await self.fire(Event.ERROR, ErrorEvent(session, branch, error))

    async def committed(self, head: Head, entries: Sequence[Entry]) -> None:
        """Fire the events of these commits. `head` is the head after the last of them."""
        where, state = (head.log.branch.session, head.log.branch.name), snapshot(head, self._versions)
        for entry in entries:
            if entry.version == 1:
                await self.fire(Event.INIT, InitEvent(*where, state))
                continue
            commit = entry.commit()
            if commit.changes or commit.messages:
                await self.fire(Event.STATE_CHANGED, StateChangedEvent(*where, state, commit))
            for message in entry.added:
                is_reply = entry.author == "model" or entry.note.get("said") == message.id
                if message.role == "assistant" and is_reply and message.text:
                    await self.fire(Event.AI_MESSAGE, AIMessageEvent(*where, state, message))
                elif message.role == "tool" and entry.turn:
                    error = message.text if Result.of(message).failed else None
                    result = ToolResultEvent(
                        *where, state, message.name or "", message.id, message.text, error
                    )
                    await self.fire(Event.TOOL_RESULT, result)


def as_event(event: object) -> Event:
    try:
        return Event(str(event).lower())
    except ValueError:
        hint = suggest(event, Event.__members__)
        raise SchemaError(f"There is no event {event!r:.40}{hint}. Write @agent.on(Event.NAME).") from None
