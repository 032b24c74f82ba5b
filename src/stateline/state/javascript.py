"""Values that have been through JavaScript, which writes 2.0 as 2 and rounds 64-bit integers."""

import json
from collections.abc import Iterable, Iterator

from stateline.state.values import Json, Path


def as_read(value: Json) -> bytes:
    """Equal for values that JavaScript cannot tell apart."""
    return json.dumps(json.loads(json.dumps(value), parse_int=float), sort_keys=True).encode()


def restored(value: Json, originals: Iterable[Json]) -> Json:
    """`value`, with each number as the last of `originals` that has it in that place wrote it."""
    known = {(path, _double(number)): number for one in originals for path, number in _numbers(one)}

    def restore(value: Json, path: Path) -> Json:
        if isinstance(value, dict):
            return {key: restore(item, (*path, key)) for key, item in value.items()}
        if isinstance(value, list):
            return [restore(item, path) for item in value]
        return known.get((path, _double(value)), value) if type(value) in (int, float) else value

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


def _double(number: float) -> float:
    return float(repr(number))  # Through text, so that a huge integer is infinity and no error.
