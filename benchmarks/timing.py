"""Interleaving and medians, which keep a drift in the machine's speed out of the ratios."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from statistics import median
from typing import TypeVar

from benchmarks.workload import Json

K = TypeVar("K")
R = TypeVar("R")
T = TypeVar("T")


def rotated(items: Sequence[T], round: int) -> list[T]:
    """A Williams design: each item follows each other as often, so none always comes after a heavy writer."""
    steps = [(n + 1) // 2 if n % 2 else -n // 2 for n in range(len(items))]
    order = [items[(step + round) % len(items)] for step in steps]
    return order[::-1] if round // len(items) % 2 else order


def interleave(sides: Mapping[K, T], rounds: Iterable[int], time: Callable[[T, int], R]) -> dict[K, list[R]]:
    """Each side's times. Only one side works at any moment."""
    times: dict[K, list[R]] = {key: [] for key in sides}
    for round in rounds:
        for key in rotated(list(sides), round):
            times[key].append(time(sides[key], round))
    return times


def medians(sides: Mapping[K, T], rounds: int, time: Callable[[T, int], float]) -> dict[K, float]:
    return {key: median(times) for key, times in interleave(sides, range(rounds), time).items()}


def typical(readings: Sequence[Json]) -> Json:
    """The round with the median rate, so that the figures shown with that rate are from the same round."""
    return sorted(readings, key=lambda reading: reading["rate"])[len(readings) // 2]


def window(turn: int) -> range:
    """The turns whose median stands for this one."""
    reach = min(turn // 2, 10)
    return range(turn - reach, turn + reach + 1)


def marks(turns: int) -> list[int]:
    """The turns that the table shows."""
    return [mark for mark in (10, 100) if mark < turns] + [turns]


def points(turns: int) -> list[int]:
    """The turns that the chart shows."""
    between = {50, *(turns * n // 5 for n in range(1, 5))}
    return sorted({*marks(turns), *(turn for turn in between if 10 < turn < turns)})


def timed_turns(turns: int) -> set[int]:
    """The first turns, a whole window for each mark, and five turns for each other point."""
    timed = {*range(1, window(marks(turns)[0]).stop)}
    timed.update(*map(window, marks(turns)), *(range(turn - 2, turn + 3) for turn in points(turns)))
    return timed & {*range(1, window(turns).stop)}


def around(times: Sequence[float | None], turn: int) -> float:
    turns = window(turn)
    return median(ms for ms in times[turns.start - 1 : turns.stop - 1] if ms is not None)
