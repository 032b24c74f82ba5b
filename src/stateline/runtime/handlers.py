"""The user's handlers of events. An ordinary one hears this process's commits, and the writer awaits it."""

import contextlib
import logging
import traceback
from collections.abc import Callable, Iterator, Sequence
from contextvars import ContextVar
from typing import Any, NamedTuple

from stateline.log.commit import Entry
from stateline.log.head import Head
from stateline.log.ledger import Ledger
from stateline.log.masks import learn_head
from stateline.log.scopes import public_name
from stateline.masking import Masking
from stateline.runtime.events import ErrorEvent, Event, SessionEvent, events_of
from stateline.sessions import history
from stateline.sessions.state import snapshot
from stateline.state.changes import Change
from stateline.state.errors import SchemaError, StatelineError, suggest
from stateline.state.limits import check_id
from stateline.state.scopes import titled
from stateline.state.shape import Shape
from stateline.threads import call

logger = logging.getLogger("stateline")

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


class Listener(NamedTuple):
    event: Event
    handler: Handler
    path: str | None = None
    """The part of the memory to which `STATE_CHANGED` is narrowed."""


class Handlers:
    """It is true if there are ordinary handlers. `runtime/deliveries.py` runs the durable ones."""

    def __init__(self, ledger: Ledger) -> None:
        self._ledger = ledger
        self._by_event: dict[Event, list[Listener]] = {}
        self.durable: dict[str, list[Listener]] = {}

    def __contains__(self, event: Event) -> bool:
        return event in self._by_event

    def __bool__(self) -> bool:
        return bool(self._by_event)

    def on(self, ledger: Ledger) -> "Handlers":
        """The same ordinary handlers, for the commits that another ledger makes."""
        moved = Handlers(ledger)
        for listeners in self._by_event.values():
            for listener in listeners:
                moved.add(listener)
        return moved

    def add(self, listener: Listener, durable: str | None = None) -> None:
        event, handler, path = listener
        if not callable(handler):
            raise SchemaError(f"A handler is a function of one event, not {handler!r:.80}.")
        if path is not None:
            if event is not Event.STATE_CHANGED:
                raise SchemaError(f"`path` narrows STATE_CHANGED, and not {event.name}.")
            _check_path(path, self._ledger.versions.schema.shape)
        if durable is None:
            self._by_event[event] = [*self._by_event.get(event, ()), listener]
            self._ledger.subscriptions.handler = self.committed
        elif not isinstance(durable, str):
            raise SchemaError(
                '`durable` is a name that stays the same across deploys, such as durable="crm".'
            )
        elif event in (Event.TRIGGER, Event.ERROR):
            raise SchemaError(
                f"A handler of {event.name} cannot be durable, since no commit holds that event."
            )
        else:
            self.durable[check_id(durable, "durable")] = [*self.durable.get(durable, ()), listener]

    async def fire(
        self, event: Event, payload: SessionEvent, listeners: Sequence[Listener] | None = None
    ) -> bool:
        """Run the handlers in order, and say whether a trigger may go on.

        A handler is not told of what it causes itself, so that it may write without recursing for ever.
        """
        for _, handler, _ in self._by_event.get(event, ()) if listeners is None else listeners:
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
        log_error(session, error)
        await self.fire(Event.ERROR, ErrorEvent(*public_name(session, branch), error))

    async def committed(self, head: Head, entries: Sequence[Entry]) -> None:
        """Fire the events of these commits. `head` is the head after the last of them."""
        with Masking(lambda mask: learn_head(mask, head)):
            await self._fire_all(head, entries)

    async def _fire_all(self, head: Head, entries: Sequence[Entry]) -> None:
        state = snapshot(head, self._ledger.versions)
        for entry in entries:
            for event, payload in events_of(entry, state):
                if listeners := self._by_event.get(event):
                    await self.fire(
                        event,
                        payload,
                        await self.concerned(listeners, head, entry.version, entry.all_changes),
                    )

    async def concerned(
        self, listeners: Sequence[Listener], head: Head, version: int, changes: Sequence[Change]
    ) -> list[Listener]:
        """Leave out the listeners whose path this commit did not change."""
        found = []
        for listener in listeners:
            changed = listener.path is None or history.changes_path(changes, listener.path)
            if changed is None and listener.path:
                versions, readers = self._ledger.versions, self._ledger.readers
                changed = await readers.run(history.differs_at, head, version, listener.path, versions)
            if changed:
                found.append(listener)
        return found


def log_error(session: str, error: Exception) -> None:
    """Log one line, which says where the user's code raised. At the level DEBUG, add the traceback."""
    frames = () if isinstance(error, StatelineError) else traceback.walk_tb(error.__traceback__)
    places = (
        f" (in {frame.f_code.co_name}, {frame.f_code.co_filename}:{line})"
        for frame, line in frames
        if str(frame.f_globals.get("__name__")).partition(".")[0] not in ("stateline", "asyncio")
    )
    about = titled(session), type(error).__name__, error, next(places, "")
    logger.warning("%s: %s: %s%s", *about, exc_info=error if logger.isEnabledFor(logging.DEBUG) else None)


def _check_path(path: object, shape: Shape) -> None:
    """A handler of a misspelt path would never run."""
    if not isinstance(path, str) or not path:
        raise SchemaError(f'`path` is a dotted path of the memory, such as "order.status", not {path!r:.80}.')
    for key in path.split("."):
        if not shape.open and key not in shape.fields:
            raise SchemaError(
                f"The memory has no path {path!r}: there is no field {key!r}{suggest(key, shape.fields)}."
            )
        shape = shape.child(key)
