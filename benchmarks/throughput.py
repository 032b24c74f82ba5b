"""Turns a second with many sessions at once: against the first release, and in several processes."""

from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, replace

from benchmarks import usage
from benchmarks.contenders import CONTENDERS, Entry
from benchmarks.databases import Database
from benchmarks.scale import SUBJECT
from benchmarks.timing import interleave, typical
from benchmarks.worker import Worker, together
from benchmarks.workload import Json

SESSIONS = 200
TURNS = 600
"""A round plays this many turns, shared among its sessions."""
MOST_ROUNDS = 5


@dataclass(frozen=True)
class Side:
    entry: Entry
    sessions: int
    turns: int
    """How many turns each session plays in a round."""
    processes: int = 1


def crowd(releases: Mapping[str, Entry], database: Database, shrink: int, rounds: int) -> Json:
    sessions = max(SESSIONS // shrink, 2)
    sides = {name: Side(entry, sessions, TURNS // SESSIONS) for name, entry in releases.items()}
    sides["alone"] = Side(CONTENDERS["stateline"], 1, max(100 // shrink, 1))
    return _measure(sides, database, rounds)


def processes(database: Database, count: int, shrink: int, rounds: int) -> Json:
    """Both sides play the same sessions. No two processes share one."""
    one = Side(CONTENDERS["stateline"], max(SESSIONS // shrink, count), 2 * TURNS // SESSIONS)
    return _measure({"one": one, "several": replace(one, processes=count)}, database, rounds)


def _measure(sides: Mapping[str, Side], database: Database, rounds: int) -> Json:
    rounds = min(rounds, MOST_ROUNDS)
    with ExitStack() as stack:
        teams = {}
        for name, side in sides.items():
            entry, place = replace(side.entry, driver=SUBJECT.driver), stack.enter_context(database.fresh())
            workers = stack.enter_context(together({n: Worker(entry, place) for n in range(side.processes)}))
            workers[0].call("list_page", 1)  # This creates the tables.
            teams[name] = side, list(workers.values())
            _play(*teams[name], 1, 1)  # Connecting and creating the sessions are not timed.

        def round(team: tuple[Side, Sequence[Worker]], n: int) -> Json:
            side, workers = team
            with usage.metered(
                {"Stateline": [w.pid for w in workers], "Postgres": [database.pid]}
            ) as reading:
                _play(side, workers, 2 + n * side.turns, 1 + (n + 1) * side.turns)
            return reading | {"rate": side.sessions * side.turns / reading["seconds"]}

        readings = interleave(teams, range(rounds), round)
        for side, workers in teams.values():
            _check(side, workers[0], 1 + rounds * side.turns)
    return {
        name: typical(readings[name]) | {"sessions": side.sessions, "processes": side.processes}
        for name, side in sides.items()
    }


def _play(side: Side, workers: Sequence[Worker], first: int, last: int) -> None:
    for n, worker in enumerate(workers):
        worker.send("play_at_once", _sessions(side)[n :: len(workers)], first, last)
    for worker in workers:
        worker.result()


def _check(side: Side, worker: Worker, turns: int) -> None:
    worker.call("reopen")
    stored, sent = worker.call("count_messages", _sessions(side)), 4 * turns * side.sessions
    if stored != sent:
        raise RuntimeError(f"{side.entry.label} stored {stored} messages, not the {sent} sent.")


def _sessions(side: Side) -> list[str]:
    return [f"session-{n}" for n in range(side.sessions)]
