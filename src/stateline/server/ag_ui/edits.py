"""Finds a client's edits in the whole state that it sends, which may be stale.

AG-UI does not say which state the client started from. We can work out the earliest one that it could be,
and any later one is possible too. So a value is an edit only if none of those states has it, and an edit
loses to whatever a tool or the operator has written at that path since.
"""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import NamedTuple

from stateline.server.paths import MemoryPaths
from stateline.state.javascript import as_read
from stateline.state.values import MISSING, Json, Path, same


class SeenState(NamedTuple):
    """A state, or a part of one, that the client may have been shown."""

    value: Json
    by_user: bool = False


def possible_bases(sent: Json, seen: Sequence[SeenState]) -> Sequence[SeenState]:
    """Drop the states before the one that has the most in common with what the client sent."""
    held = set(_leaves(sent))
    shared = [held.intersection(_leaves(state.value)) for state in seen]
    for state, (before, after) in zip(seen[1:], pairwise(shared), strict=True):
        if state.by_user:  # A match with the user's own edit is no evidence, as the request may be a repeat.
            held -= after - before
    counts = [len(leaves & held) for leaves in shared]
    return seen[counts.index(max(counts)) :]


@dataclass(frozen=True)
class Edits:
    writable: MemoryPaths
    synced: bool
    """Whether the client has received a state. If not, a key that it omits is not a removal."""

    def apply(self, now: Json, sent: Json, seen: Sequence[SeenState], path: Path = ()) -> Json:
        """Return `now` with the client's edits in `sent` applied. `seen` is ordered oldest first."""
        covered = self.writable.covers(path)
        if not (covered or self.writable.leads_to(path)) or _is_among(sent, seen):
            return now
        if isinstance(sent, dict) and (isinstance(now, dict) or not covered):
            return self._merge_objects(now, sent, seen, path)
        removable = self.synced and len(path) > 1 and self.writable.covers(path[:-1])
        if not covered or (sent is MISSING and not removable):
            return now
        changes = [after for before, after in pairwise(seen) if not same(before.value, after.value)]
        if changes and all(isinstance(value, list) for value in (now, sent, seen[0].value)):
            return _merge_lists(now, sent, seen[0].value)
        return sent if all(change.by_user for change in changes) else now

    def _merge_objects(self, now: Json, sent: Json, seen: Sequence[SeenState], path: Path) -> Json:
        merged = {}
        for key in {**(now if isinstance(now, dict) else {}), **sent}:
            before = [SeenState(_item(value, key), by_user) for value, by_user in seen]
            item = self.apply(_item(now, key), _item(sent, key), before, (*path, key))
            if item is not MISSING:
                merged[key] = item
        return merged if merged or isinstance(now, dict) else now


def _is_among(sent: Json, seen: Sequence[SeenState]) -> bool:
    key = _comparable(sent)
    return any(key == _comparable(one.value) for one in seen)


def _leaves(value: Json, path: Path = ()) -> Iterator[tuple[Path, bytes]]:
    if isinstance(value, dict):
        for key, item in value.items():
            yield from _leaves(item, (*path, key))
    else:
        yield from ((path, _comparable(item)) for item in (value if isinstance(value, list) else [value]))


def _item(value: Json, key: str) -> Json:
    return value.get(key, MISSING) if isinstance(value, dict) else MISSING


def _merge_lists(now: list[Json], sent: list[Json], base: list[Json]) -> list[Json]:
    """Keep both sides' additions and removals. If they replaced the same item differently, keep `now`."""
    ours, theirs, before = (Counter(map(_comparable, items)) for items in (sent, now, base))
    if (before - ours) & (before - theirs) and (ours - before) - theirs and theirs - before:
        return now
    kept, _ = _split(sent, (before - theirs) - (before - ours))
    _, added = _split(now[::-1], (theirs - before) - (ours - before))
    return kept + added[::-1]


def _split(items: list[Json], taken: Counter[bytes]) -> tuple[list[Json], list[Json]]:
    """Split the items into those that `taken` does not count and those that it does."""
    sides: tuple[list[Json], list[Json]] = [], []
    for item in items:
        taken[key := _comparable(item)] -= 1
        sides[taken[key] >= 0].append(item)
    return sides


def _comparable(item: Json) -> bytes:
    return b"" if item is MISSING else as_read(item)
