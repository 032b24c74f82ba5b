"""A transaction on a session that has shared fields. Its users see one memory, and `seal` splits it."""

import contextlib
from collections.abc import Iterator, Mapping

from stateline.log.head import Head
from stateline.log.sharing import ScopeVersions, SessionVersions
from stateline.log.transaction import Transaction, WorkRules, WouldBlock
from stateline.state.changes import Change, diff
from stateline.state.errors import SchemaError, SharedConflictError, StateValidationError
from stateline.state.merge import filled
from stateline.state.schema import MEMORY
from stateline.state.values import Json, Path, dotted, same
from stateline.stores.base import Row


class SharedTransaction(Transaction):
    def __init__(
        self, row: Row, head: Head, versions: SessionVersions, rules: WorkRules, now: float, may_block: bool
    ) -> None:
        self._heads, self._parts = head.scopes or {}, versions.scopes
        if not may_block and any(scope.checked is None and scope.doc for scope in self._heads.values()):
            raise WouldBlock
        self._values = {kind: _values(versions, scope) for kind, scope in self._heads.items()}
        """Each scope's values as of the last `seal`."""
        self._scopes: dict[str, Transaction] = {}
        self._split = head.checked if _is_split(head, self._values) else None, head.doc.get("memory")
        """The whole memory as of the last `seal`, and the session's own part of it."""
        super().__init__(row, head, versions, rules, now, may_block)
        if self.mismatch:  # A write that mends the memory must start from the shared values too.
            self.doc["memory"] = self.with_shared(self.doc["memory"])
        self._size += sum(scope.snapshot_size + scope.replay_size for scope in self._heads.values())

    @property
    def scopes(self) -> Mapping[str, Transaction]:
        return self._scopes

    def with_shared(self, memory: Json) -> Json:
        return memory | {name: value for values in self._values.values() for name, value in values.items()}

    def create(self, memory: Json, session_type: str = "text") -> None:
        """The given memory only fills the shared values that are unset."""
        for scope in self._heads.values():
            self.versions.memory(scope)  # Raise if this code cannot read it.
        super().create(memory, session_type)
        given, shape = self.doc["memory"], self.versions.schema.shape
        self.set_memory(self.with_shared(given))
        for kind, values in self._values.items():
            for name, default in self._parts[kind].defaults.items():
                if not same(
                    value := filled(values[name], given[name], default, shape.child(name)), values[name]
                ):
                    with contextlib.suppress(StateValidationError):  # It does not fit what is set already.
                        self.set_memory(self.doc["memory"] | {name: value})

    def changed(self) -> bool:
        with self._as_stored() as changes:
            return bool(changes) or super().changed()

    def seal(self) -> None:
        with self._as_stored() as changes:
            for kind, own in changes.items():
                self._write_scope(kind, own)
            if not self.mismatch and (
                changes or self.note or self._key or super().changed() or self._moves_fields()
            ):
                self._note_what_was_seen([change for own in changes.values() for change in own])
            super().seal()
            own_part = self.doc["memory"]
        self._split = self.doc["memory"], own_part

    @contextlib.contextmanager
    def _as_stored(self) -> Iterator[dict[str, list[Change]]]:
        """Leave only the session's own fields in the document, and yield the changes to each scope."""
        self._whole = whole = self.doc["memory"]
        changes = {}
        if whole is self._split[0]:
            self.doc["memory"] = self._split[1]
        else:
            shared = {name for kind in self._heads for name in self._parts[kind].defaults}
            if not self.mismatch:
                changes = {kind: diff(old, self._part(kind), MEMORY) for kind, old in self._values.items()}
            self.doc["memory"] = (
                self._sealed["memory"]
                if self.mismatch
                else {k: v for k, v in whole.items() if k not in shared}
            )
        try:
            yield {kind: own for kind, own in changes.items() if own}
        finally:
            self.doc["memory"] = whole

    def _part(self, kind: str) -> Json:
        return {name: self._whole[name] for name in self._parts[kind].defaults}

    def _write_scope(self, kind: str, changes: list[Change]) -> None:
        head, part, branch = self._heads[kind], self._parts[kind], self.head.log.branch
        if self.expect is not None and self.author != "migration":
            self._require_unchanged(kind, changes)
        if not (tx := self._scopes.get(kind)):
            row = Row(head.log.branch, head.version, 0)
            tx = self._scopes[kind] = ScopeTransaction(row, head, part, self.rules, self.now, self._may_block)
        tx.author, tx.note = self.author, {"session": branch.session, "branch": branch.name}
        tx.set_memory(self._part(kind))
        tx.seal()
        self._values[kind] = tx.doc["memory"]

    def _require_unchanged(self, kind: str, changes: list[Change]) -> None:
        head, seen = self._heads[kind], self.head.doc.get("shared", {}).get(kind, {}).get("version", 0)
        read = getattr(self.expect, "shared", {}).get(kind, seen)
        if read == head.version:
            return
        self.blocks()
        before = (
            self._parts[kind].memory(head.at(read)) if 0 < read < head.version else self._parts[kind].defaults
        )
        ours = {_outside_lists(change) for change in changes}
        theirs = {_outside_lists(change) for change in diff(before, self._parts[kind].memory(head), MEMORY)}
        if paths := sorted(
            {dotted(max(a, b, key=len)[1:]) for a in ours for b in theirs if a[: len(b)] == b[: len(a)]}
        ):
            raise SharedConflictError(
                f"Another writer changed {', '.join(paths)} since it was read. Read it again.", paths
            )

    def _moves_fields(self) -> bool:
        stored = self._sealed.get("shared", {})
        return {kind: seen["defaults"].keys() for kind, seen in stored.items()} != {
            kind: self._parts[kind].defaults.keys() for kind in self._heads
        }

    def _note_what_was_seen(self, changes: list[Change]) -> None:
        """Record the scopes' versions, and for watchers of the session what this commit changes in them."""
        is_new = self._moves_fields() or self.doc["schema"] != self._sealed.get("schema")
        seen = {
            kind: {
                "version": self._scopes[kind].version - 1 if kind in self._scopes else head.version,
                "defaults": self._parts[kind].defaults
                if is_new
                else self._sealed["shared"][kind]["defaults"],
            }
            for kind, head in self._heads.items()
        }
        if seen:
            self.require_format_2()
            self.doc["shared"] = seen
        else:
            self.doc.pop("shared", None)
        moved = self._sealed.get("memory", {}).keys() - self.doc["memory"].keys()
        changes = [change for change in changes if change.path[1] not in moved]
        changes += [
            Change("set", (*MEMORY, name), self._whole[name]) for name in sorted(moved & self._whole.keys())
        ]
        if changes:
            self.note["_shared"] = [list(change) for change in changes]


class ScopeTransaction(Transaction):
    """A transaction on a scope. One that is not stored yet begins with a commit of its defaults."""

    def __init__(
        self, row: Row, head: Head, versions: ScopeVersions, rules: WorkRules, now: float, may_block: bool
    ) -> None:
        self._context = versions.context
        super().__init__(row, head, versions, rules, now, may_block)
        if not head.version:
            self.require_format_2()
            self.create(versions.defaults)
            self.seal()

    def seal(self) -> None:
        if self.doc["schema"] != self._sealed.get("schema"):
            self.doc["context"] = self._context()
        super().seal()


def _values(versions: SessionVersions, scope: Head) -> Json:
    try:
        return versions.memory(scope)
    except SchemaError:  # The session's own check reports it.
        return scope.doc["memory"]


def _is_split(head: Head, values: Mapping[str, Json]) -> bool:
    """Whether the head's checked memory is made of the very values that are stored."""
    if head.checked is None:
        return False
    stored = [item for part in (head.doc["memory"], *values.values()) for item in part.items()]
    return len(stored) == len(head.checked) and all(
        head.checked.get(name, ...) is value for name, value in stored
    )


def _outside_lists(change: Change) -> Path:
    """The change's path up to any index, since a change in a list may shift its other items."""
    return next((change.path[:at] for at, key in enumerate(change.path) if isinstance(key, int)), change.path)
