"""The difference between two JSON values, in the form that commits store."""

from collections.abc import Iterable, Iterator
from itertools import islice
from typing import Literal, NamedTuple

from pydantic_core import to_json

from stateline.state.values import MISSING, Json, Path, same


class Change(NamedTuple):
    """One edit to a value. Reducers have already run, so applying it needs no schema."""

    op: Literal["set", "remove", "append"]
    path: Path
    value: Json = None


def diff(old: Json, new: Json, path: Path = ()) -> Iterator[Change]:
    """Yield the changes that turn `old` into `new`. They hold only what differs."""
    if isinstance(old, dict) and isinstance(new, dict):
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
    """Return the keys that may differ. `==` equates 1, 1.0 and True, so compare equal values as JSON too."""
    candidates = [key for key, item in new.items() if old.get(key, MISSING) is not item]
    equal = {key: new[key] for key in candidates if old.get(key, MISSING) == new[key]}
    if equal and to_json(equal) == to_json({key: old[key] for key in equal}):
        return [key for key in candidates if key not in equal]
    return candidates


def _diff_lists(old: list[Json], new: list[Json], path: Path) -> Iterator[Change]:
    if not same(old, new[: len(old)]):
        start = next((i for i, (a, b) in enumerate(zip(old, new, strict=False)) if not same(a, b)), len(new))
        removed = _removed_count(old, new, start)
        if removed > len(new):
            yield Change("set", path, new)
            return
        old = old[:start] + old[start + removed :]
        edits = [Change("remove", (*path, start))] * removed
        edits += [change for i in range(start, len(old)) for change in diff(old[i], new[i], (*path, i))]
        if len(edits) > 8 and len(to_json(edits)) > len(to_json(new)):
            yield Change("set", path, new)
            return
        yield from edits
    if len(new) > len(old):
        yield Change("append", path, new[len(old) :])


def _removed_count(old: list[Json], new: list[Json], start: int) -> int:
    """Count the items removed from `old` at `start`, so that a sliding window is not stored in full."""
    least = max(0, len(old) - len(new))
    lengths = range(max(1, least), len(old) - start - 1) if start < len(new) else ()
    likely = (removed for removed in lengths if old[start + removed] == new[start])
    for removed in islice(likely, 8):  # Limit the tries, or a list of equal items takes quadratic time.
        if same(old[start + removed :], new[start : len(old) - removed]):
            return removed
    return least


def apply(value: Json, changes: Iterable[Change]) -> Json:
    """Return `value` with the changes applied. The original is untouched, and unchanged parts are shared."""
    root = [value]
    copied: dict[int, Json] = {}  # This call copied these containers, so it may edit them in place.

    def writable(parent: Json, key: str | int) -> Json:
        if id(parent[key]) not in copied:
            parent[key] = fresh = parent[key].copy()
            copied[id(fresh)] = fresh
        return parent[key]

    for op, path, item in changes:
        parent: Json = root
        *steps, last = (0, *path)
        for key in steps:
            parent = writable(parent, key)
        if op == "set":
            parent[last] = item
        elif op == "remove":
            del parent[last]
        elif isinstance(item, str):
            parent[last] += item
        else:
            writable(parent, last).extend(item)
    return root[0]
