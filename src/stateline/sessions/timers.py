"""Checking a caller's timer, and firing the timers that are due."""

from datetime import datetime, timedelta

from stateline.log.head import Head
from stateline.state import limits
from stateline.state.errors import StateValidationError
from stateline.state.values import new_id, plain
from stateline.turns import admission, timers
from stateline.turns.records import Scheduled, Trigger
from stateline.turns.work import Transition, Work

Duration = float | timedelta | None

_LATEST = 1e11  # The year 5138. A `datetime` ends with the year 9999.


def scheduled(
    name: str,
    body: object,
    now: float,
    after: Duration,
    at: datetime | None,
    every: Duration,
    id: str | None,
    unless_input: bool,
) -> tuple[str, Scheduled]:
    """Check the arguments of `schedule`, and return the timer with its id."""
    trigger = Trigger(name=limits.check_id(name, "name"), body=plain(body, ("body",)))
    delay, period = limits.seconds(after, "after"), limits.seconds(every, "every")
    if period is not None and period < limits.SHORTEST_PERIOD_SECONDS:
        raise StateValidationError.at("every", f"must be {limits.SHORTEST_PERIOD_SECONDS} second or more")
    if not isinstance(unless_input, bool):
        raise StateValidationError.at("unless_input", "must be True or False")
    if at is None:
        if (delay := period if delay is None else delay) is None:
            raise StateValidationError.at(
                "after", "is missing. Say when to fire, with `after`, `at` or `every`"
            )
        time = now + delay
    elif delay is not None:
        raise StateValidationError.at("at", "cannot be given together with `after`")
    elif not isinstance(at, datetime) or at.utcoffset() is None:
        raise StateValidationError.at("at", "must be a datetime with a time zone, such as datetime.now(UTC)")
    elif not 0 < (time := at.timestamp()) < _LATEST:
        raise StateValidationError.at("at", "must be between the years 1970 and 5000")
    timer = Scheduled(trigger=trigger, at=time, every=period, unless_input=unless_input)
    limits.check_addressable(id := new_id() if id is None else limits.check_id(id, "id"), "id")
    return id, timer


def fire_due(t: Transition) -> None:
    """Queue the turn of each timer that is due, unless the session has expired."""
    if not (due := timers.due(t, t.tx.now)):
        return
    head = t.tx.head
    quiet = _quiet_since(head) if head.log.branch.ttl is not None else None
    if has_expired(head, t.tx.now):
        return
    turns = [turn for id in due if (turn := admission.fire(t, id))]
    if quiet is not None and t.tx.entries and all(timer.every for timer in due.values()):
        still_open = [turn for turn in head.doc.get("quiet", {}).get("turns", ()) if t.is_open(turn)]
        t.doc["quiet"] = {"since": quiet, "version": t.tx.version, "turns": still_open + turns}


def has_expired(head: Head, now: float) -> bool:
    """Whether only repeating timers have written to an idle branch for its `ttl`. This reads the log."""
    work, ttl = Work(head.doc), head.log.branch.ttl
    return (
        ttl is not None
        and not keeps_alive(work)
        and work.status == "idle"
        and _quiet_since(head) + ttl <= now
    )


def keeps_alive(work: Work) -> bool:
    return any(not timer.every for timer in work.timers.values())


def _quiet_since(head: Head) -> float:
    """The time of the last commit that no repeating timer caused. Each firing notes it under `quiet`."""
    quiet = head.doc.get("quiet", {"version": 0, "turns": ()})
    for entry in head.log.scan_back(head.version, page=16):
        if entry.version <= quiet["version"]:
            break
        if entry.turn not in quiet["turns"]:
            return entry.time
    return float(quiet["since"])
