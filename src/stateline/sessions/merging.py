"""Three-way merge of two branches' memories, from a base that holds exactly what both already have."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import cached_property
from json import dumps
from typing import NamedTuple

from stateline.log.defaults import StoredDefaults
from stateline.log.head import Head
from stateline.log.migrations import Versions
from stateline.log.reader import Log
from stateline.log.transaction import Transaction
from stateline.state.changes import apply, diff
from stateline.state.errors import ConflictError, SchemaError
from stateline.state.merge import ThreeWay
from stateline.state.reducers import Append
from stateline.state.shape import Shape
from stateline.state.unknown import Split, UnknownMerge
from stateline.state.values import Json, Path, dotted, new_id, same
from stateline.stores import Query

VectorClock = dict[str, int]
"""A vector clock: the newest version of each branch, by id, that a version has through forks and merges."""

_UNKNOWN = new_id()
"""Stands for a value of the base that cannot be known. The two sides clash there unless they agree."""


def merge(tx: Transaction, source: Head) -> None:
    """Carry over what the source's memory has that this branch has not seen, or raise `ConflictError`."""
    ours, theirs, name = _clock(tx.head), _clock(source), source.log.branch.name
    before = _Bases(tx.head.log, tx.versions).memory(_meet(ours, theirs))
    before = before if before.known == _UNKNOWN else tx.with_shared_split(before)
    after = tx.with_shared_split(tx.versions.split(source))
    if same(before.whole, after.whole):
        return
    tx.require_schema()
    shape, base, new = tx.versions.schema.shape, before.known, after.known
    three_way = _BranchMerge(equal_is_clash=False, interleaved="merged" in source.doc)
    memory = three_way.merge(base, new, tx.doc["memory"], shape)
    if paths := list(dict.fromkeys(three_way.clashes)):
        cause = "Both branches changed"
        if base == _UNKNOWN:
            cause = "The branches' common version was on a deleted branch, and they differ at"
        raise ConflictError(f"{cause} {', '.join(paths)}. Give them one value on both, and try again.", paths)
    unknown = UnknownMerge(shape, StoredDefaults(tx.head, source))
    tx.carry(unknown.merge(before, after, tx.split(), memory))
    if unknown.clashes:
        raise SchemaError(
            f"Both branches changed {', '.join(unknown.clashes)}, which this code's schema lacks."
            " Merge them with code that has it."
        )
    tx.set_memory(memory)
    tx.doc["merged"] = _join([tx.doc.get("merged", {}), theirs])
    tx.note["merged"] = {"branch": name, "version": source.version}
    # The source may be deleted, and still be the base of a later merge. Its clock is kept in the order
    # of `merged`, and so holds no branch id for an import to change.
    clock = [theirs.get(id, 0) for id in tx.doc["merged"]]
    tx.note["_source"] = {"clock": clock, "changes": list(diff(tx.split().whole, after.whole))}


@dataclass(eq=False, repr=False)
class _BranchMerge(ThreeWay):
    """A merge that leaves `_UNKNOWN` where the sides clash, so that its result can serve as a base."""

    interleaved: bool = True
    """The edit took in merges, so an `Append` list may hold the base's items in other places."""

    def merge(self, base: Json, edit: Json, head: Json, shape: Shape, path: Path = ()) -> Json:
        if base == _UNKNOWN:
            self.clashes += [dotted(change.path) for change in diff(head, edit, path)]
            return head if same(edit, head) else _UNKNOWN
        if self.interleaved and shape.reducer is Append and not same(base, head):
            edit = _base_first(base, edit)
        before = len(self.clashes)
        merged = super().merge(base, edit, head, shape, path)
        return _UNKNOWN if self.clashes[before:] == [dotted(path)] else merged


def _base_first(base: Json, edit: Json) -> Json:
    """Reorder the edit as the base followed by the new items, if it has all of the base's items."""
    if not (isinstance(base, list) and isinstance(edit, list)):
        return edit
    wanted, added = Counter(dumps(item, sort_keys=True) for item in base), []
    for item in edit:
        if wanted[key := dumps(item, sort_keys=True)]:
            wanted[key] -= 1
        else:
            added.append(item)
    return edit if wanted.total() else base + added


class _Point(NamedTuple):
    clock: VectorClock
    head: Head


class _Bases:
    """Finds the memory that a clock stands for. If no single version has it, several are merged."""

    def __init__(self, log: Log, versions: Versions) -> None:
        self._store, self._versions = log.store, versions
        rows = log.store.rows(Query(log.branch.namespace, log.branch.session))
        self._rows = {row.branch.id: row for row in rows}
        self._known: dict[frozenset[tuple[str, int]], Split] = {}

    def memory(self, clock: VectorClock) -> Split:
        if (key := frozenset(clock.items())) not in self._known:
            self._known[key] = self._merged(clock)
        return self._known[key]

    def _merged(self, clock: VectorClock) -> Split:
        points = self._points(clock)
        if not points or _join(point.clock for point in points) != clock:
            return Split.of(_UNKNOWN)
        # Sort the largest clocks first, so that a version never precedes one that includes it.
        first, *others = sorted(points, key=lambda point: -sum(point.clock.values()))
        seen, memory = first.clock, self._versions.split(first.head)
        for other in others:
            if not _covers(seen, other.clock):
                base, edit = self.memory(_meet(seen, other.clock)), self._versions.split(other.head)
                shape = self._versions.schema.shape
                known = _BranchMerge(False).merge(base.known, edit.known, memory.known, shape)
                memory = UnknownMerge(shape).merge(base, edit, memory, known)
                seen = _join([seen, other.clock])
        return memory

    def _points(self, clock: VectorClock) -> list[_Point]:
        points: list[_Point] = []
        seen: VectorClock = {}
        for id, version in sorted(clock.items(), key=lambda item: (-item[1], item[0])):
            if (row := self._rows.get(int(id))) and seen.get(id, 0) < version:
                head = Head.load(Log.of(self._store, row.branch, self._rows), version)
                points.append(_Point(_clock(head), head))
                seen = _join([seen, points[-1].clock])
        if seen != clock:
            points += [point for point in self._sources if _covers(clock, point.clock)]
        return points

    @cached_property
    def _sources(self) -> list[_Point]:
        """Each version that was merged, rebuilt from the commit that merged it. Its branch may be gone."""
        points = []
        for row in self._rows.values():
            log = Log.of(self._store, row.branch, self._rows)
            for entry in log.scan(row.branch.base, row.version):
                if source := entry.note.get("_source"):
                    head = Head.load(log, entry.version)
                    doc = head.doc | {"memory": apply(head.doc["memory"], source["changes"])}
                    clock = {id: v for id, v in zip(doc["merged"], source["clock"], strict=False) if v}
                    points.append(_Point(clock, replace(head, doc=doc)))
        return points


def _clock(head: Head) -> VectorClock:
    ancestors = {str(branch.id): version for branch, version in head.log.segments(head.version)}
    return _join([ancestors, head.doc.get("merged", {})])


def _join(clocks: Iterable[VectorClock]) -> VectorClock:
    joined: VectorClock = {}
    for clock in clocks:
        joined |= {id: version for id, version in clock.items() if version > joined.get(id, 0)}
    return joined


def _meet(a: VectorClock, b: VectorClock) -> VectorClock:
    return {id: min(version, b[id]) for id, version in a.items() if id in b}


def _covers(a: VectorClock, b: VectorClock) -> bool:
    return all(a.get(id, 0) >= version for id, version in b.items())
