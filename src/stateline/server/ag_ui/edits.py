"""Finding a client's edits in the whole state that it sends, which may be stale.

AG-UI does not say which state the client started from. There is evidence for the earliest that it can be,
and each later one is possible. So a value is an edit only if none of those states has it, and an edit gives
way to what a tool or the operator has written there since.
"""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import NamedTuple

from stateline.server.paths import MemoryPaths
from stateline.state.javascript import as_read
from stateline.state.values import MISSING, Json, Path, same


class Seen(NamedTuple):
    """A state, or a part of one, that the client may have been shown."""

    value: Json
    by_user: bool = False


def plausible(sent: Json, seen: Sequence[Seen]) -> Sequence[Seen]:
    """The states from the first that holds the most of what was sent: the client has it from somewhere."""
    held = set(_leaves(sent))
    shared = [held.intersection(_leaves(state.value)) for state in seen]
    for state, (before, after) in zip(seen[1:], pairwise(shared), strict=True):
        if state.by_user:  # That proves nothing, since this may be the same request again.
            held -= after - before
    counts = [len(leaves & held) for leaves in shared]
    return seen[counts.index(max(counts)) :]


@dataclass(frozen=True)
class Edits:
    writable: MemoryPaths
    synced: bool
    """Whether the client has had a state from here. If not, it has not removed the keys that it lacks."""

    def onto(self, now: Json, sent: Json, seen: Sequence[Seen], path: Path = ()) -> Json:
        """`now` with the edits in `sent`. `seen` is oldest first."""
        covered = self.writable.covers(path)
        if not (covered or self.writable.leads_to(path)) or _is_among(sent, seen):
            return now
        if isinstance(sent, dict) and (isinstance(now, dict) or not covered):
            return self._objects(now, sent, seen, path)
        removable = self.synced and len(path) > 1 and self.writable.covers(path[:-1])
        if not covered or (sent is MISSING and not removable):
            return now
        changes = [after for before, after in pairwise(seen) if not same(before.value, after.value)]
        if changes and all(isinstance(value, list) for value in (now, sent, seen[0].value)):
            return _lists(now, sent, seen[0].value)
        return sent if all(change.by_user for change in changes) else now

    def _objects(self, now: Json, sent: Json, seen: Sequence[Seen], path: Path) -> Json:
        merged = {}
        for key in {**(now if isinstance(now, dict) else {}), **sent}:
            before = [Seen(_item(value, key), by_user) for value, by_user in seen]
            item = self.onto(_item(now, key), _item(sent, key), before, (*path, key))
            if item is not MISSING:
                merged[key] = item
        return merged if merged or isinstance(now, dict) else now


def _is_among(sent: Json, seen: Sequence[Seen]) -> bool:
    mark = _mark(sent)
    return any(mark == _mark(one.value) for one in seen)


def _leaves(value: Json, path: Path = ()) -> Iterator[tuple[Path, bytes]]:
    if isinstance(value, dict):
        for key, item in value.items():
            yield from _leaves(item, (*path, key))
    else:
        yield from ((path, _mark(item)) for item in (value if isinstance(value, list) else [value]))


def _item(value: Json, key: str) -> Json:
    return value.get(key, MISSING) if isinstance(value, dict) else MISSING


def _lists(now: list[Json], sent: list[Json], base: list[Json]) -> list[Json]:
    """Both sides' additions and removals, unless each put something else in place of the same item."""
    ours, theirs, before = (Counter(map(_mark, items)) for items in (sent, now, base))
    if (before - ours) & (before - theirs) and (ours - before) - theirs and theirs - before:
        return now
    kept, _ = _split(sent, (before - theirs) - (before - ours))
    _, added = _split(now[::-1], (theirs - before) - (ours - before))
    return kept + added[::-1]


def _split(items: list[Json], taken: Counter[bytes]) -> tuple[list[Json], list[Json]]:
    """The items that stay, and those that are taken."""
    sides: tuple[list[Json], list[Json]] = [], []
    for item in items:
        taken[mark := _mark(item)] -= 1
        sides[taken[mark] >= 0].append(item)
    return sides


def _mark(item: Json) -> bytes:
    return b"" if item is MISSING else as_read(item)
