"""A turn with a large memory against one with a small memory of the same shape."""

from contextlib import ExitStack
from dataclasses import replace
from statistics import mean, median

from benchmarks.contenders import CONTENDERS
from benchmarks.databases import Database
from benchmarks.timing import interleave
from benchmarks.worker import Worker, call_all, together
from benchmarks.workload import Json

SHAPED = replace(CONTENDERS["stateline"], driver="benchmarks.memory_shapes:Shaped")
SHAPES = {"dict": "a dict of models", "list": "a list of small models", "texts": "a few long texts"}
ACTIONS = ("patches", "reads", "edits")
SMALL, LARGE = 5_000, 1_000_000
WARM_UP = 2


def measure(database: Database, shrink: int, rounds: int) -> Json:
    sizes = {"small": SMALL, "large": max(LARGE // shrink, SMALL)}
    rows = []
    for shape in SHAPES:
        with ExitStack() as stack:
            places = {side: stack.enter_context(database.fresh()) for side in sizes}
            started = {side: Worker(SHAPED, places[side], shape=shape, size=sizes[side]) for side in sizes}
            workers = stack.enter_context(together(started))
            rows += [{"shape": shape} | _compare(workers, action, 2 * rounds) for action in ACTIONS]
    return {"bytes": sizes, "rows": rows}


def _compare(workers: dict[str, Worker], action: str, turns: int) -> Json:
    """The mean shows a cost that only some turns pay, such as a snapshot's, which the median hides."""
    call_all(workers.values(), "create", action)
    call_all(workers.values(), "advance", action, 1, WARM_UP)
    timed = range(WARM_UP + 1, WARM_UP + turns + 1)
    times = interleave(workers, timed, lambda worker, turn: worker.time("turn", action, turn))
    call_all(workers.values(), "reopen")
    call_all(workers.values(), "check", action, timed[-1])
    medians = {side: median(each) for side, each in times.items()}
    return {"action": action, **medians, "ratio_of_means": mean(times["large"]) / mean(times["small"])}
