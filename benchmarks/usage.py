"""The CPU time and memory of other processes, read from Linux's /proc. Elsewhere they are not measured."""

import contextlib
import os
import time
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

from benchmarks.workload import Json

PROC = Path("/proc")


def cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


@contextlib.contextmanager
def metered(groups: Mapping[str, Sequence[int | None]]) -> Iterator[Json]:
    """After the block, the dict has its "seconds", and the "cores" that each group of processes kept busy."""
    known = {name: pids for name, pids in groups.items() if None not in pids and (PROC / "self").exists()}
    reading: Json = {"machine_cores": cores()}
    before = {name: _cpu_seconds(pids) for name, pids in known.items()}
    idle, start = _idle_seconds(), time.perf_counter()
    yield reading
    seconds = reading["seconds"] = time.perf_counter() - start
    reading["cores"] = {name: (_cpu_seconds(pids) - before[name]) / seconds for name, pids in known.items()}
    reading["idle_cores"] = (_idle_seconds() - idle) / seconds


def _idle_seconds() -> float:
    """The time that all cores together have been idle, or waiting for a disk."""
    if not (stat := PROC / "stat").exists():
        return 0
    return sum(map(int, stat.read_text().split()[4:6])) / os.sysconf("SC_CLK_TCK")


def _cpu_seconds(pids: Sequence[int]) -> float:
    """This counts children too, running or ended, since Postgres has a process for each connection."""
    seconds = 0.0
    for pid in pids:
        with contextlib.suppress(OSError):  # The process has just ended.
            user_and_system = (PROC / f"{pid}/stat").read_text().rpartition(")")[2].split()[11:15]
            seconds += sum(map(int, user_and_system)) / os.sysconf("SC_CLK_TCK")
            seconds += _cpu_seconds([*map(int, (PROC / f"{pid}/task/{pid}/children").read_text().split())])
    return seconds


def resident_mb(pid: int) -> float | None:
    try:
        pages = int((PROC / str(pid) / "statm").read_text().split()[1])
    except FileNotFoundError:
        return None
    return pages * os.sysconf("SC_PAGE_SIZE") / 1e6
