"""Compares and restores values that passed through JavaScript, which writes 2.0 as 2 and rounds big ints."""

import json
from collections import defaultdict
from collections.abc import Iterable, Iterator
from decimal import Decimal
from itertools import cycle

from stateline.state.values import Json, Path


def as_read(value: Json) -> bytes:
    """Return a comparison key that ignores the order of keys and the difference between 2 and 2.0."""
    return json.dumps(json.loads(json.dumps(value), parse_float=_int_if_whole), sort_keys=True).encode()


def _int_if_whole(text: str) -> float:
    return int(number) if (number := float(text)).is_integer() else number


def restored(value: Json, originals: Iterable[Json]) -> Json:
    """Restore the numbers that JavaScript rewrote to their form in `originals`. Later originals win."""
    by_path: dict[tuple[Path, Decimal], list[float]] = {}
    rounded: dict[Decimal, float] = {}  # Rounded integers are matched by their digits, at any path.
    for original in originals:
        found = defaultdict(list)
        for path, number in _numbers(original):
            written = Decimal(repr(float(repr(number))))  # Parsing text cannot overflow.
            found[path, written].append(number)
            if type(number) is int and written != number:
                rounded[written] = number
        by_path |= {key: equal for key, equal in found.items() if len(equal) >= len(by_path.get(key, ()))}
    cycles = {key: cycle(equal) for key, equal in by_path.items()}

    def restore(value: Json, path: Path) -> Json:
        if isinstance(value, dict):
            return {key: restore(item, (*path, key)) for key, item in value.items()}
        if isinstance(value, list):
            return [restore(item, path) for item in value]
        if type(value) not in (int, float):
            return value
        written = Decimal(repr(value))
        return next(cycles[path, written]) if (path, written) in cycles else rounded.get(written, value)

    return restore(value, ())


def _numbers(value: Json, path: Path = ()) -> Iterator[tuple[Path, float]]:
    """Yield each number with its path. A list's items share the list's path, since they may move."""
    if isinstance(value, dict):
        for key, item in value.items():
            yield from _numbers(item, (*path, key))
    elif isinstance(value, list):
        for item in value:
            yield from _numbers(item, path)
    elif type(value) in (int, float):
        yield path, value
