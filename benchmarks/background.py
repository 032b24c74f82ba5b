"""How late timers fire, and how many events a durable handler gets in a second."""

import contextlib
import time
from collections.abc import Iterator, Sequence
from dataclasses import replace

from benchmarks.contenders import CONTENDERS
from benchmarks.databases import Database
from benchmarks.worker import Worker, call_all, together
from benchmarks.workload import Json

AGENT = replace(CONTENDERS["stateline"], driver="benchmarks.background_agent:Background")
TOGETHER, APART, EVENTS = 10_000, 100, 2000
GAP_SECONDS = 0.053
"""The time between the timers that are apart. It does not divide a tick, so they fall all over one."""


def measure(database: Database, processes: int, shrink: int) -> Json:
    timers = [_apart(database, max(APART // shrink, 2))]
    timers.append(_together(database, max(TOGETHER // shrink, 2), processes))
    deliveries = [_deliveries(database, max(EVENTS // shrink // each, 1), each) for each in (1, 20)]
    return {"timers": timers, "deliveries": deliveries}


def _apart(database: Database, count: int) -> Json:
    with _team(database, count, 1) as (ids, workers):
        start = time.time() + 0.5
        times = {id: start + number * GAP_SECONDS for number, id in enumerate(ids)}
        workers[0].call("schedule", times)
        return {"due": "one by one"} | _fire(workers, times)


def _together(database: Database, count: int, processes: int) -> Json:
    """All are due when the processes start their upkeep, and their lateness is counted from then."""
    with _team(database, count, processes) as (ids, workers):
        workers[0].call("schedule", dict.fromkeys(ids, time.time()))
        return {"due": "together"} | _fire(workers, dict.fromkeys(ids, time.time()))


def _fire(workers: Sequence[Worker], times: dict[str, float]) -> Json:
    shares = call_all(workers, "fire", max(times.values()))
    fired = [firing for share in shares for firing in share]
    if sorted(id for id, _ in fired) != sorted(times):
        raise RuntimeError(f"{len(times)} timers fired {len(fired)} times, and not once each.")
    if any(
        texts != ["[Trigger due] null", "Noted."] for texts in workers[0].call("conversations", list(times))
    ):
        raise RuntimeError("A timer's session does not hold exactly one turn.")
    late = sorted((when - times[id]) * 1000 for id, when in fired)
    return {
        "timers": len(times),
        "shares": [len(share) for share in shares],
        "late_ms": [late[len(late) // 2], late[len(late) * 95 // 100], late[-1]],
    }


def _deliveries(database: Database, sessions: int, each: int) -> Json:
    """One process catches up on `each` commits of every session, which another process made."""
    with _team(database, sessions, 2) as (ids, (writer, follower)):
        follower.call("follow")
        writer.call("count", ids, each)
        follower.send("deliver")
        answer = follower.result()
    if answer.value != {id: list(range(each)) for id in ids}:
        raise RuntimeError("A durable handler did not get each event once and in order.")
    return {"sessions": sessions, "each": each, "rate": sessions * each / answer.ms * 1000}


@contextlib.contextmanager
def _team(database: Database, sessions: int, processes: int) -> Iterator[tuple[list[str], list[Worker]]]:
    ids = [f"session-{number}" for number in range(sessions)]
    with database.fresh() as place, together({n: Worker(AGENT, place) for n in range(processes)}) as workers:
        workers[0].call("create", ids)
        yield ids, list(workers.values())
