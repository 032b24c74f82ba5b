"""Interleaving and medians, which keep a drift in the machine's speed out of the ratios."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from statistics import median
from typing import TypeVar

K = TypeVar("K")
T = TypeVar("T")


def rotated(items: Sequence[T], round: int) -> list[T]:
    """A Williams design: each item follows each other as often, so none always comes after a heavy writer."""
    steps = [(n + 1) // 2 if n % 2 else -n // 2 for n in range(len(items))]
    order = [items[(step + round) % len(items)] for step in steps]
    return order[::-1] if round // len(items) % 2 else order


def interleave(
    sides: Mapping[K, T], rounds: Iterable[int], time: Callable[[T, int], float]
) -> dict[K, list[float]]:
    """Each side's times. Only one side works at any moment."""
    times: dict[K, list[float]] = {key: [] for key in sides}
    for round in rounds:
        for key in rotated(list(sides), round):
            times[key].append(time(sides[key], round))
    return times


def medians(sides: Mapping[K, T], rounds: int, time: Callable[[T, int], float]) -> dict[K, float]:
    return {key: median(times) for key, times in interleave(sides, range(rounds), time).items()}


def window(turn: int) -> range:
    """The turns whose median stands for this one."""
    reach = min(turn // 2, 10)
    return range(turn - reach, turn + reach + 1)


def around(times: Sequence[float], turn: int) -> float:
    turns = window(turn)
    return median(times[turns.start - 1 : turns.stop - 1])
