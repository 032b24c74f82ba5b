"""A branch's timers. They are part of its document, so one is set, fired or removed by a commit."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from datetime import UTC, datetime, timedelta
from typing import Any

from pydantic_core import to_json

from stateline.log.commit import Doc
from stateline.log.transaction import Transaction
from stateline.state import limits
from stateline.state.errors import StateValidationError
from stateline.state.values import Json, copy
from stateline.turns.records import Scheduled
from stateline.turns.work import Work


@dataclass(frozen=True)
class Timer:
    """A trigger that will be sent to the session later."""

    id: str
    """The timer's id, which `unschedule` takes."""
    name: str
    """The trigger's name."""
    body: Any
    """The trigger's JSON."""
    at: datetime
    """When the timer fires next, in UTC."""
    every: timedelta | None = None
    """The time between firings, or `None` if the timer fires once."""
    unless_input: bool = False
    """Whether the user's next message removes the timer."""

    def to_json(self) -> dict[str, Any]:
        """Return the fields as JSON, with `every` in seconds."""
        return vars(self) | {"at": self.at.isoformat(), "every": self.every and self.every.total_seconds()}


def listed(work: Work) -> list[Timer]:
    """The branch's timers, soonest first."""
    return [
        Timer(
            id, s.trigger.name, copy(s.trigger.body), datetime.fromtimestamp(s.at, UTC), every, s.unless_input
        )
        for id, s in sorted(work.timers.items(), key=lambda item: item[1].at)
        for every in [timedelta(seconds=s.every) if s.every else None]
    ]


def changed(doc: Doc, changes: Mapping[str, Scheduled | None], version: int = 0) -> dict[str, Json]:
    """The stored timers after some are set or, with None, removed. Raise if that passes a limit."""
    stored = {id: timer and replace(timer, version=version).to_json() for id, timer in changes.items()}
    timers = {id: timer for id, timer in (doc.get("timers", {}) | stored).items() if timer}
    if len(timers) > limits.TIMERS:
        raise StateValidationError.at(
            "timers", f"a session may have {limits.TIMERS} timers. Remove one first"
        )
    limits.check_size(len(to_json(timers)), limits.SETTINGS_BYTES, "timers")
    return timers


def change(tx: Transaction, changes: Mapping[str, Scheduled | None]) -> None:
    if changes and ((timers := changed(tx.doc, changes, tx.version)) or "timers" in tx.doc):
        if tx.row.branch.parent is not None and not tx.row.branch.base:
            raise StateValidationError.at(
                "timers", "cannot be set in a sub-agent, which runs only in its call"
            )
        tx.require_format_2()
        tx.doc["timers"] = timers


def drop(tx: Transaction, unwanted: Callable[[Scheduled], object]) -> None:
    if tx.doc.get("timers"):
        change(tx, {id: None for id, timer in Work(tx.doc).timers.items() if unwanted(timer)})


def due(work: Work, now: float) -> dict[str, Scheduled]:
    """The timers whose time has come, earliest first."""
    return dict(
        sorted(((id, t) for id, t in work.timers.items() if t.at <= now), key=lambda item: item[1].at)
    )


def advance(tx: Transaction, id: str) -> None:
    """Remove a timer that has fired, or move it to its next time. All the times that were missed are past."""
    timer, timers = Work(tx.doc).timers[id], tx.table("timers")
    if timer.every:
        timers[id] = replace(
            timer, at=timer.at + timer.every * ((tx.now - timer.at) // timer.every + 1)
        ).to_json()
    else:
        del timers[id]
