"""Stateline alone, large against small. The two sides have a process and a store each, and take turns."""

import contextlib
from collections.abc import Callable, Iterator
from dataclasses import asdict, dataclass, replace
from typing import Any

from benchmarks import provider, workload
from benchmarks.contenders import CONTENDERS
from benchmarks.databases import Database
from benchmarks.timing import medians
from benchmarks.worker import Worker
from benchmarks.workload import Json

SUBJECT = replace(CONTENDERS["stateline"], driver="benchmarks.subject:Subject")
SESSION = "support"


@dataclass(frozen=True)
class Pair:
    key: str
    name: str
    small: float
    large: float
    unit: str = "ms"


@dataclass(frozen=True)
class Bench:
    database: Database
    shrink: int
    rounds: int

    def size(self, full: int, least: int = 1) -> int:
        return max(full // self.shrink, least)

    @contextlib.contextmanager
    def worker(self, **options: Any) -> Iterator[Worker]:
        with self.database.fresh() as place, Worker(SUBJECT, place, **options) as worker:
            yield worker

    def compare(
        self, small: Callable[[int], float], large: Callable[[int], float], most: int | None = None
    ) -> list[float]:
        """The median of each side, which is a function from a round's number to its time."""
        rounds = min(self.rounds, most or self.rounds)
        return list(medians({"small": small, "large": large}, rounds, lambda side, n: side(n)).values())


def measure(section: str, database: Database, shrink: int, rounds: int) -> list[Json]:
    return [asdict(pair) for pair in SECTIONS[section](Bench(database, shrink, rounds))]


def length(bench: Bench) -> Iterator[Pair]:
    with bench.worker() as short, bench.worker() as long:
        few, many = (bench.size(turns, least=bench.rounds) for turns in (50, 5000))
        starts = [turn - bench.rounds // 2 for turn in (few, many)]
        for worker, start in zip((short, long), starts, strict=True):
            worker.call("play", SESSION, 1, start - 1)
        times = bench.compare(_turns(short, starts[0]), _turns(long, starts[1]))
        yield Pair("late turn", f"Turn {many:,} against turn {few:,}", *times)

        few, many = 2 * few, 2 * many
        for worker, start, last in zip((short, long), starts, (few, many), strict=True):
            worker.call("play", SESSION, start + bench.rounds, last)
        times = bench.compare(_first_turn(short, few + 1), _first_turn(long, many + 1), most=7)
        name = f"First turn in a new process with history_limit=50, {many:,} turns against {few:,}"
        yield Pair("first turn", name, *times)

        sizes = _fork_bytes(bench, short), _fork_bytes(bench, long)
        yield Pair("fork bytes", f"Bytes stored by a fork, {many:,} turns against {few:,}", *sizes, unit="B")


def footprint(bench: Bench) -> Iterator[Pair]:
    half = bench.size(10_000)
    with bench.worker() as worker:
        start, middle, end = (
            worker.call("touch", *span) for span in ((0, 0), (1, half), (half + 1, 2 * half))
        )
    yield Pair("filling", f"Peak memory after {half:,} sessions against one", start, middle, "MB")
    yield Pair("levelling", f"Peak memory after {2 * half:,} sessions against {half:,}", middle, end, "MB")


def many_sessions(bench: Bench) -> Iterator[Pair]:
    page, expired = bench.size(50), bench.size(10)
    few, many = bench.size(1000, least=page), bench.size(100_000, least=page)
    against = f"{many:,} sessions against {few:,}"
    with bench.worker() as small, bench.worker() as large:
        for worker, count in ((small, few), (large, many)):
            worker.call("populate", page, count - page)
            worker.call("turn", SESSION, 1)
        yield Pair("crowded turn", f"Turn, {against}", *bench.compare(_turns(small, 2), _turns(large, 2)))

        def both(time: Callable[[Worker], float]) -> list[float]:
            return bench.compare(lambda _: time(small), lambda _: time(large))

        def prune(worker: Worker) -> float:
            worker.call("expire", expired)
            return _checked(worker, expired, "prune")

        yield Pair(
            "list", f"A page of sessions, {against}", *both(lambda w: _checked(w, page, "list_page", page))
        )
        yield Pair(
            "approvals", f"A page of approvals, {against}", *both(lambda w: _checked(w, page, "approvals"))
        )
        yield Pair(
            "recover", f"Recover with nothing due, {against}", *both(lambda w: _checked(w, 0, "recover"))
        )
        yield Pair("prune", f"Prune {expired} expired, {against}", *both(prune))


def search(bench: Bench) -> Iterator[Pair]:
    few, many = (bench.size(count, least=bench.rounds) for count in (1000, 100_000))
    against = f"{many:,} sessions against {few:,}"
    with bench.worker() as small, bench.worker() as large:
        logs, indexes, builds = [], [], []
        for worker, count in ((small, few), (large, many)):
            worker.call("populate_orders", count)
            logs.append(bench.database.size(worker.location) / 1e6)
            builds.append(_checked(worker, count, "build_index") / 1000)
            indexes.append(bench.database.size(worker.location, free_pages=False) / 1e6 - logs[-1])
        yield Pair("log bytes", f"The store before its first search, {against}", *logs, "MB")
        yield Pair("index bytes", f"The index, {against}", *indexes, "MB")
        yield Pair("index build", f"Building the index, {against}", *builds, "s")

        def both(command: str, arguments: Callable[[int], list[str]], most: int | None = None) -> list[float]:
            """Each command must find one thing."""
            sides = [lambda n, w=w: _checked(w, 1, command, *arguments(n)) for w in (small, large)]
            return bench.compare(*sides, most)

        def common(n: int) -> str:
            return " ".join(workload.reply(n).split()[2:7])

        yield Pair("search", f"Search for an id, {against}", *both("search", lambda n: [f"ord_{n}-b"]))
        times = both("search", lambda n: [common(n), f"user-{n}"])
        yield Pair("owner search", f"Search one owner for five common words, {against}", *times)
        yield Pair("by value", f"List by value, {against}", *both("list_by_value", lambda n: [f"late-{n}"]))
        times = both("search", lambda n: [common(n)])
        yield Pair("wide search", f"Search everyone for five common words, {against}", *times)
        times = both("delete", lambda n: [f"order-{n}"], most=5)
        yield Pair("indexed delete", f"Delete one indexed session, {against}", *times)


def deep_fork(bench: Bench) -> Iterator[Pair]:
    depth = bench.size(100, least=2)
    against = f"a fork {depth} deep against none"
    with bench.worker() as flat, bench.worker() as deep:
        flat.call("play", SESSION, 1, depth)
        branch = deep.call("play_forking", SESSION, depth)
        times = bench.compare(_turns(flat, depth + 1), _turns(deep, depth + 1, branch))
        yield Pair("deep turn", f"Turn, {against}", *times)

        def cold_read(worker: Worker, branch: str) -> float:
            worker.call("reopen")
            worker.call("list_page", 1)  # This connects.
            return _checked(worker, 4 * (depth + bench.rounds), "load", SESSION, branch)

        times = bench.compare(lambda _: cold_read(flat, "main"), lambda _: cold_read(deep, branch))
        yield Pair("deep read", f"Cold read, {against}", *times)


def shared_fields(bench: Bench) -> Iterator[Pair]:
    """The tool loads the whole memory, and changes a field of the session's own."""
    entry = replace(SUBJECT, driver=SUBJECT.shared_driver)
    with contextlib.ExitStack() as stack:
        places = [stack.enter_context(bench.database.fresh()) for _ in range(2)]
        sides = [stack.enter_context(Worker(entry, place, shares=bool(n))) for n, place in enumerate(places)]
        for worker in sides:
            worker.call("create", SESSION)
            worker.call("advance", SESSION, 1, 5)
        # The two are close, so this takes more rounds than the others.
        times = replace(bench, rounds=10 * bench.rounds).compare(*(_turns(worker, 6) for worker in sides))
    yield Pair("shared turn", "A turn that only reads shared fields, against one without", *times)


def openai_sdk(bench: Bench) -> Iterator[Pair]:
    few, many = 5, bench.size(500, least=5 + bench.rounds)
    start = many - bench.rounds // 2
    with provider.serve() as (url, sent), bench.worker(url=url) as short, bench.worker() as writer:
        writer.call("play", SESSION, 1, start - 2)  # Without the SDK, which is slower.
        with Worker(SUBJECT, writer.location, url=url) as long:
            long.call("turn", SESSION, start - 1)

            def early(n: int) -> float:
                short.call("play", f"session-{n}", 1, few - 1)
                return short.time("turn", f"session-{n}", few)

            times = bench.compare(early, _turns(long, start))
    if max(sent) < 4 * many:
        raise RuntimeError(f"The provider got {max(sent)} messages at most, not the whole history.")
    yield Pair("sdk", f"Turn through the OpenAI SDK, {4 * many:,} messages against {4 * few}", *times)


SECTIONS = {
    section.__name__.replace("_", "-"): section
    for section in (length, footprint, many_sessions, search, deep_fork, shared_fields, openai_sdk)
}


def _turns(worker: Worker, first: int, branch: str = "main") -> Callable[[int], float]:
    return lambda n: worker.time("turn", SESSION, first + n, branch)


def _first_turn(writer: Worker, first: int) -> Callable[[int], float]:
    def time(n: int) -> float:
        with Worker(SUBJECT, writer.location, history_limit=50) as worker:
            worker.call("list_page", 1)  # Loading a driver and connecting would hide what grows.
            return worker.time("turn", SESSION, first + n)

    return time


def _fork_bytes(bench: Bench, worker: Worker) -> float:
    """A database grows a page at a time, so this is the mean of many forks."""
    forks, before = 300, bench.database.size(worker.location, free_pages=False)
    for n in range(forks):
        worker.call("fork", SESSION, f"fork-{n}")
    return (bench.database.size(worker.location, free_pages=False) - before) / forks


def _checked(worker: Worker, count: int, command: str, *arguments: object) -> float:
    """The time of a command that must have handled this many items."""
    worker.send(command, *arguments)
    answer = worker.result()
    if answer.value != count:
        raise RuntimeError(f"{command} handled {answer.value} items, not {count}.")
    return answer.ms
