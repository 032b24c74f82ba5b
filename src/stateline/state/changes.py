"""The difference between two JSON values, in the form that commits store."""

from collections import OrderedDict
from collections.abc import Iterable, Iterator
from itertools import compress, count, filterfalse, islice, repeat, takewhile
from operator import eq, is_, is_not, not_
from typing import Literal, NamedTuple

from pydantic_core import to_json

from stateline.state.values import MISSING, Json, Path, same

_FEW, _MANY = 8, 100


class Change(NamedTuple):
    """One edit in a commit. Reducers have already run, so applying it needs no schema."""

    op: Literal["set", "remove", "append"]
    """`"set"` stores the value at the path, `"remove"` deletes the path, and `"append"` extends a list."""
    path: Path
    """The keys and indexes that lead to the value, such as `("memory", "orders", 0)`."""
    value: Json = None
    """The new value as JSON. For `"append"` it is the list of new items, and for `"remove"` it is `None`."""


def diff(old: Json, new: Json, path: Path = ()) -> list[Change]:
    """The changes that turn `old` into `new`. They hold only what differs."""
    if isinstance(old, dict) and isinstance(new, dict):
        return [] if old is new else _diff_dicts(old, new, path)
    if same(old, new):
        return []
    if isinstance(old, list) and isinstance(new, list) and new:
        return list(_diff_lists(old, new, path)) if old else [Change("append", path, new)]
    if isinstance(old, str) and isinstance(new, str) and len(old) > 256 and new.startswith(old):
        return [Change("append", path, new[len(old) :])]
    return [Change("set", path, new)]


def _diff_dicts(old: dict[str, Json], new: dict[str, Json], path: Path) -> list[Change]:
    if type(new) is OrderedDict and (moved := _moved_keys(old, new)):
        rest = {key: item for key, item in old.items() if key not in moved}
        return [*(Change("remove", (*path, key)) for key in moved), *_diff_dicts(rest, new, path)]
    changes, suspects, added = [], changed_keys(old, new), 0
    for key in _unequal(old, new, suspects) if len(suspects) > _FEW else suspects:
        if key in old:
            changes += diff(old[key], new[key], (*path, key))
        else:
            changes.append(Change("set", (*path, key), new[key]))
            added += 1
    if len(old) + added == len(new):
        return changes
    return [Change("remove", (*path, key)) for key in filterfalse(new.__contains__, old)] + changes


def _moved_keys(old: dict[str, Json], new: dict[str, Json]) -> dict[str, None]:
    """The keys that must be removed and set again to give the new order, since a new key goes last."""
    remaining = iter(old)
    in_place = sum(1 for _ in takewhile(lambda key: key in remaining, new))
    return dict.fromkeys(key for key in islice(new, in_place, None) if key in old)


def changed_keys(old: dict[str, Json], new: dict[str, Json]) -> list[str]:
    """The keys of `new` whose values are not the very objects that `old` has."""
    if len(new) > _MANY and (keys := list(new))[: len(old)] == list(old):  # This needs no lookups.
        return [*compress(keys, map(is_not, new.values(), old.values())), *keys[len(old) :]]
    return list(compress(new, map(is_not, new.values(), map(old.get, new, repeat(MISSING)))))


def changed_indexes(old: list[Json], new: list[Json]) -> list[int]:
    """The indexes of `new` whose values are not the very objects that `old` has there."""
    edited = () if all(map(is_, old, new)) else compress(count(), map(is_not, old, new))
    return [*edited, *range(len(old), len(new))]


def _unequal(old: dict[str, Json], new: dict[str, Json], suspects: list[str]) -> Iterable[str]:
    """Drop the keys whose values are the same. Comparing their JSON shows that the types match too."""
    before, after = list(map(old.get, suspects, repeat(MISSING))), list(map(new.get, suspects))
    equal = list(map(eq, before, after))
    if to_json(list(compress(before, equal))) == to_json(list(compress(after, equal))):
        return compress(suspects, map(not_, equal))
    return suspects


def _diff_lists(old: list[Json], new: list[Json], path: Path) -> Iterator[Change]:
    suspects = [index for index in changed_indexes(old, new) if index < len(old)]
    if len(new) < len(old) or not same([old[i] for i in suspects], [new[i] for i in suspects]):
        start = next((i for i in suspects if not same(old[i], new[i])), len(new))
        in_place = len(new) >= len(old) and 10 * len(suspects) < len(old) - start
        removed = 0 if in_place else _removed_count(old, new, start)
        if removed > len(new):
            yield Change("set", path, new)
            return
        if removed:
            old = old[:start] + old[start + removed :]
            suspects = changed_indexes(old, new)
        edits = [Change("remove", (*path, start))] * removed
        shifted = (i for i in suspects if start <= i < len(old))
        edits += [change for i in shifted for change in diff(old[i], new[i], (*path, i))]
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


def reorderings(got: Json, wanted: Json, path: Path) -> Iterator[Change]:
    """The changes that `diff` leaves out, between two values that it finds the same: the order of keys."""
    if got is wanted or to_json(got) == to_json(wanted):
        return
    if isinstance(wanted, list):
        for index, pair in enumerate(zip(got, wanted, strict=True)):
            yield from reorderings(pair[0], pair[1], (*path, index))
    elif isinstance(wanted, dict) and list(got) == list(wanted):
        for key, item in wanted.items():
            yield from reorderings(got[key], item, (*path, key))
    else:
        yield Change("set", path, wanted)


def apply(value: Json, changes: Iterable[Change]) -> Json:
    """Return `value` with the changes applied. The original is untouched, and unchanged parts are shared."""
    root = [value]
    copied: dict[int, Json] = {}  # This call copied these containers, so it may edit them in place.

    for op, path, item in changes:
        parent: Json = root
        steps, extends = (0, *path), op not in ("set", "remove") and not isinstance(item, str)
        last = steps[-1]
        for key in steps if extends else steps[:-1]:
            if id(parent[key]) not in copied:
                parent[key] = fresh = parent[key].copy()
                copied[id(fresh)] = fresh
            parent = parent[key]
        if op == "set":
            parent[last] = item
        elif op == "remove":
            del parent[last]
        elif extends:
            parent.extend(item)
        else:
            parent[last] += item
    return root[0]
