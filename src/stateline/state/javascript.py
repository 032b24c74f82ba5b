"""Values that have been through JavaScript, which writes 2.0 as 2 and rounds 64-bit integers."""

import json
from collections import defaultdict
from collections.abc import Iterable, Iterator
from decimal import Decimal
from itertools import cycle

from stateline.state.values import Json, Path


def as_read(value: Json) -> bytes:
    """Equal for values that differ only in the order of keys, or as 2 does from 2.0."""
    return json.dumps(json.loads(json.dumps(value), parse_float=_whole), sort_keys=True).encode()


def _whole(text: str) -> float:
    return int(number) if (number := float(text)).is_integer() else number


def restored(value: Json, originals: Iterable[Json]) -> Json:
    """`value`, with the numbers that JavaScript rewrote as `originals` have them. Later ones go first."""
    in_place: dict[tuple[Path, Decimal], list[float]] = {}
    rounded: dict[Decimal, float] = {}  # These are told by their digits, wherever they have moved.
    for original in originals:
        found = defaultdict(list)
        for path, number in _numbers(original):
            written = Decimal(repr(float(repr(number))))  # Through text, so that a huge one is no error.
            found[path, written].append(number)
            if type(number) is int and written != number:
                rounded[written] = number
        in_place |= {key: alike for key, alike in found.items() if len(alike) >= len(in_place.get(key, ()))}
    in_turn = {key: cycle(alike) for key, alike in in_place.items()}

    def restore(value: Json, path: Path) -> Json:
        if isinstance(value, dict):
            return {key: restore(item, (*path, key)) for key, item in value.items()}
        if isinstance(value, list):
            return [restore(item, path) for item in value]
        if type(value) not in (int, float):
            return value
        written = Decimal(repr(value))
        return next(in_turn[path, written]) if (path, written) in in_turn else rounded.get(written, value)

    return restore(value, ())


def _numbers(value: Json, path: Path = ()) -> Iterator[tuple[Path, float]]:
    """A list's items share its path, since they may move."""
    if isinstance(value, dict):
        for key, item in value.items():
            yield from _numbers(item, (*path, key))
    elif isinstance(value, list):
        for item in value:
            yield from _numbers(item, path)
    elif type(value) in (int, float):
        yield path, value
