"""The difference between two JSON values, in the form that commits store."""

from collections.abc import Iterable, Iterator
from itertools import islice
from typing import Literal, NamedTuple

from pydantic_core import to_json

from stateline.state.values import MISSING, Json, Path, same


class Change(NamedTuple):
    """One resolved edit: applying it needs no schema and no reducer."""

    op: Literal["set", "remove", "append"]
    path: Path
    value: Json = None


def diff(old: Json, new: Json, path: Path = ()) -> Iterator[Change]:
    """The changes that turn `old` into `new`. They hold only what differs."""
    if isinstance(old, dict) and isinstance(new, dict):  # Key by key, which passes over what they share.
        yield from (Change("remove", (*path, key)) for key in old if key not in new)
        for key in _changed_keys(old, new):
            yield from diff(old.get(key, MISSING), new[key], (*path, key))
    elif same(old, new):
        return
    elif isinstance(old, list) and isinstance(new, list) and old and new:
        yield from _diff_lists(old, new, path)
    elif new and isinstance(new, list) and old == []:
        yield Change("append", path, new)
    elif isinstance(old, str) and isinstance(new, str) and len(old) > 256 and new.startswith(old):
        yield Change("append", path, new[len(old) :])
    else:
        yield Change("set", path, new)


def _changed_keys(old: dict[str, Json], new: dict[str, Json]) -> Iterable[str]:
    """At least those that differ. One comparison of all that are equal settles that their types are too."""
    suspects = [key for key, item in new.items() if old.get(key, MISSING) is not item]
    equal = {key: new[key] for key in suspects if old.get(key, MISSING) == new[key]}
    if equal and to_json(equal) == to_json({key: old[key] for key in equal}):
        return [key for key in suspects if key not in equal]
    return suspects


def _diff_lists(old: list[Json], new: list[Json], path: Path) -> Iterator[Change]:
    if not same(old, new[: len(old)]):
        start = next((i for i, (a, b) in enumerate(zip(old, new, strict=False)) if not same(a, b)), len(new))
        gone = _removed_run(old, new, start)
        if gone > len(new):
            yield Change("set", path, new)
            return
        old = old[:start] + old[start + gone :]
        edits = [Change("remove", (*path, start))] * gone
        edits += [change for i in range(start, len(old)) for change in diff(old[i], new[i], (*path, i))]
        if len(edits) > 8 and len(to_json(edits)) > len(to_json(new)):
            yield Change("set", path, new)
            return
        yield from edits
    if len(new) > len(old):
        yield Change("append", path, new[len(old) :])


def _removed_run(old: list[Json], new: list[Json], start: int) -> int:
    """How many items left `old` at `start`, so that a sliding window is not stored again each time."""
    least = max(0, len(old) - len(new))
    lengths = range(max(1, least), len(old) - start - 1) if start < len(new) else ()
    likely = (gone for gone in lengths if old[start + gone] == new[start])
    for gone in islice(likely, 8):  # Few tries, or a list of equal items would take quadratic time.
        if same(old[start + gone :], new[start : len(old) - gone]):
            return gone
    return least


def apply(value: Json, changes: Iterable[Change]) -> Json:
    """`value` after the changes. It is left as it was; the result shares all that did not change."""
    root = [value]
    owned: dict[int, Json] = {}  # Containers copied during this call, which may be edited in place.

    def own(parent: Json, key: str | int) -> Json:
        if id(parent[key]) not in owned:
            parent[key] = fresh = parent[key].copy()
            owned[id(fresh)] = fresh
        return parent[key]

    for op, path, item in changes:
        parent: Json = root
        *steps, last = (0, *path)
        for key in steps:
            parent = own(parent, key)
        if op == "set":
            parent[last] = item
        elif op == "remove":
            del parent[last]
        elif isinstance(item, str):
            parent[last] += item
        else:
            own(parent, last).extend(item)
    return root[0]
