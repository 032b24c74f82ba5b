"""The support turn on every contender, side by side: time, bytes, a cold read and a fork."""

from collections.abc import Iterable, Mapping
from contextlib import ExitStack
from itertools import groupby

from benchmarks import durability, workload
from benchmarks.contenders import Entry
from benchmarks.databases import Database
from benchmarks.timing import around, interleave, marks, medians, timed_turns, window
from benchmarks.worker import Worker, call_all, together
from benchmarks.workload import Json

SESSION, OTHER = "support", "other"


def measure(entries: Mapping[str, Entry], database: Database, turns: int, rounds: int) -> Json:
    with ExitStack() as stack:
        places = {name: stack.enter_context(database.fresh()) for name in entries}
        workers = stack.enter_context(
            together({name: Worker(entries[name], places[name]) for name in entries})
        )
        for worker in workers.values():
            worker.call("create", SESSION)

        timed = timed_turns(turns)
        times = _play(workers, range(1, turns + 1), timed)
        sizes = {name: database.size(place) for name, place in places.items()}
        readers = stack.enter_context(
            together({name: Worker(entries[name], places[name]) for name in entries})
        )
        syncs = {name: _start_other(reader, database) for name, reader in readers.items()}
        reads = medians(readers, rounds, _cold_read)

        last = window(turns)[-1]
        for name, rest in _play(workers, range(turns + 1, last + 1), timed).items():
            times[name] += rest
            _check(workers[name], readers[name], last)

        forking = {name: worker for name, worker in workers.items() if worker.entry.forks}
        forks = medians(forking, rounds, lambda worker, n: worker.time("fork", SESSION, f"fork-{n}"))

    return {
        "turns": turns,
        "payload": workload.payload(turns),
        "contenders": {
            name: {
                "turn_ms": {str(mark): around(times[name], mark) for mark in marks(turns)},
                "bytes": sizes[name],
                "cold_read_ms": reads[name],
                "fork_ms": forks.get(name),
                "sync": syncs[name],
                "each_turn_ms": [ms and round(ms, 3) for ms in times[name]],
            }
            for name in entries
        },
    }


def _play(
    workers: Mapping[str, Worker], turns: Iterable[int], timed: set[int]
) -> dict[str, list[float | None]]:
    """Each turn's time, or None. One contender works at a time in a timed turn, and all at once otherwise."""
    times: dict[str, list[float | None]] = {name: [] for name in workers}
    for is_timed, group in groupby(turns, timed.__contains__):
        stretch = list(group)
        if is_timed:
            taken = interleave(workers, stretch, lambda worker, turn: worker.time("turn", SESSION, turn))
        else:
            call_all(workers.values(), "advance", SESSION, stretch[0], stretch[-1])
            taken = {name: [None] * len(stretch) for name in workers}
        for name in workers:
            times[name] += taken[name]
    return times


def _start_other(worker: Worker, database: Database) -> str:
    """Runs a turn in a second session, and says how its commits were synced."""
    settings = worker.call("sqlite_settings", OTHER)
    if database.name == "postgres":
        return "fsync"  # The server was asked when it was opened.
    if not settings or any(sync < durability.FULL for _, sync in settings):
        raise RuntimeError(f"{worker.entry.label} does not run with synchronous=FULL: {settings}.")
    return "FULL, " + "/".join(sorted({journal for journal, _ in settings}))


def _cold_read(reader: Worker, _: int) -> float:
    reader.call("reopen")
    reader.call("load", OTHER)  # Some connect on first use and some at once. Neither is timed.
    return reader.time("load", SESSION)


def _check(writer: Worker, reader: Worker, turns: int) -> None:
    """A time counts only if another process finds all of the work in the store."""
    entry = writer.entry
    reader.call("reopen")
    stored = reader.call("stored", SESSION)
    texts = [text for turn in range(1, turns + 1) for text in workload.texts(turn)]
    if stored["texts"] != texts:
        raise RuntimeError(
            f"{entry.label} stored {len(stored['texts'])} messages, not the {len(texts)} sent."
        )
    if entry.stores_memory and stored["memory"] != workload.memory_after(turns):
        raise RuntimeError(f"{entry.label} stored the wrong memory.")
    if writer.call("handed") not in (None, len(texts) - 1):
        raise RuntimeError(f"{entry.label} did not hand its model the whole history.")
