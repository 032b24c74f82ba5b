"""A transaction on a session that has shared fields. Its users see one memory, and `seal` splits it.

The shared values go to a transaction on each scope that they change. The session's own commit records the
versions of the scopes that it saw, and has two notes for those who follow it: `_shared` repeats its changes
to the scopes, and `saw` has the version that it built on of each scope that others have moved.
"""

import contextlib
from collections.abc import Mapping

from stateline.log.commit import Doc
from stateline.log.head import Head
from stateline.log.scopes import ReadVersion, is_sub_session, public_name
from stateline.log.sharing import ScopeVersions, SessionVersions, shared_defaults, with_fields
from stateline.log.transaction import Transaction, WorkRules, WouldBlock
from stateline.state.changes import Change, diff
from stateline.state.errors import SchemaError, SharedConflictError, StateValidationError
from stateline.state.merge import filled
from stateline.state.schema import MEMORY
from stateline.state.unknown import Split
from stateline.state.values import Json, same
from stateline.stores.base import Row


class SharedTransaction(Transaction):
    def __init__(
        self, row: Row, head: Head, versions: SessionVersions, rules: WorkRules, now: float, may_block: bool
    ) -> None:
        if not may_block and head.checked is None:
            raise WouldBlock
        self._heads, self._parts = head.scopes or {}, versions.scopes
        self._defaults = versions.defaults
        self._scopes: dict[str, Transaction] = {}
        stored = {kind: _values(versions, scope) for kind, scope in self._heads.items()}
        self._values = {kind: versions.part(kind, values.known) for kind, values in stored.items()}
        """Each scope's values as of the last `seal`."""
        self._stored_values = {
            kind: {name: stored[kind].whole[name] for name in values} if stored[kind].has_unknown else values
            for kind, values in self._values.items()
        }
        """The same with the unknown fields inside them. The scope's own transaction keeps any others."""
        self._whole: Json = None
        """The whole memory as of the last `seal`."""
        self._unseen = head.unseen_scopes()
        self._needs_layout = head.doc.get("schema") != versions.stamp or not versions.has_layout(head)
        """The document has yet to record which fields are shared under this schema."""
        super().__init__(row, head, versions, rules, now, may_block)
        if self.mismatch:  # A write that mends the memory must start from the shared values too.
            self.doc["memory"] = self.with_shared(self.doc["memory"])
        if self.mismatch or not head.version:
            self.carry(self.with_shared_split(Split.of({})))

    def _migrate(self) -> None:
        is_plain = not (self._needs_layout or self.head.split or "deferred" in self.doc)
        if is_plain and _is_as_stored(self.head, self._values):
            self.doc["memory"] = self._whole = self.head.checked
        else:
            super()._migrate()

    @property
    def scopes(self) -> Mapping[str, Transaction]:
        return self._scopes

    def with_shared(self, memory: Json) -> Json:
        return memory | {name: value for values in self._values.values() for name, value in values.items()}

    def with_shared_split(self, memory: Split) -> Split:
        # Newer code has moved these fields to a scope.
        gone = shared_defaults(self.doc).keys() - memory.known.keys()
        memory = Split.sharing(memory.known, {k: v for k, v in memory.whole.items() if k not in gone})
        for kind, values in self._values.items():
            memory = with_fields(memory, Split(values, self._stored_values[kind]), values)
        return memory

    def create(self, memory: Json, session_type: str = "text") -> None:
        """The given memory only fills the shared values that are unset."""
        for scope in self._heads.values():
            self.versions.memory(scope)  # Raise if this code cannot read it.
        super().create(memory, session_type)
        given, shape = self.doc["memory"], self.versions.schema.shape
        self.set_memory(self.with_shared(given))
        if is_sub_session(self.row.branch):  # Its defaults may differ from its parent's, and set nothing.
            return
        for kind, values in self._values.items():
            for name, default in self._parts[kind].unset(self._heads[kind]).items():
                value = filled(values[name], given[name], default, shape.child(name))
                if not same(value, values[name]):
                    with contextlib.suppress(StateValidationError):  # It does not fit what is set already.
                        self.set_memory(self.doc["memory"] | {name: value})

    def _validated(self, memory: Json) -> Doc:
        """`expect` is checked here and not in `seal`, because input that is queued is only validated."""
        values = super()._validated(memory)
        if self.expect is not None:
            for kind, changes in self._changes(self._values, values["memory"]).items():
                self._require_unchanged(kind, changes)
        return values

    def _require_unchanged(self, kind: str, changes: list[Change]) -> None:
        seen = self.head.doc.get("shared", {}).get(kind, {}).get("version", 0)
        read = self.expect.shared.get(kind, seen) if isinstance(self.expect, ReadVersion) else seen
        if read == self._heads[kind].version:
            return
        self.blocks()
        if paths := self._parts[kind].clashes(self._heads[kind], read, changes):
            text = f"Another writer changed {', '.join(paths)} since it was read. Read it again."
            error = SharedConflictError(text, paths)
            error.by_number = not isinstance(self.expect, ReadVersion)
            raise error

    def changed(self) -> bool:
        return super().changed() or bool(self._unsealed())

    def seal(self) -> None:
        changes = self._unsealed()
        # That others have moved a scope is recorded along with another change, and is no commit by itself.
        has_news = self._unseen and (self.note or self._key or super().changed())
        if not self.mismatch and (changes or has_news or self._needs_layout):
            for kind in changes:
                self._write_scope(kind)
            self._record_versions()
            self._note_changes([change for own in changes.values() for change in own])
        super().seal()
        self._whole = self.split().whole

    def _stored(self) -> Doc:
        if self.mismatch or (whole := self.split().whole) is self._whole:
            return self.doc | {"memory": self._sealed["memory"]}
        shared = {name for kind in self._heads for name in self._defaults[kind]}
        return self.doc | {"memory": {k: v for k, v in whole.items() if k not in shared}}

    def _unsealed(self) -> dict[str, list[Change]]:
        if self.mismatch or (whole := self.split().whole) is self._whole:
            return {}
        return self._changes(self._stored_values, whole)

    def _changes(self, scopes: Mapping[str, Json], memory: Json) -> dict[str, list[Change]]:
        """What a whole memory changes in each scope. The scopes that it leaves alone are left out."""
        return {
            kind: changes
            for kind, values in scopes.items()
            if (changes := diff(values, self._pick(kind, memory), MEMORY))
        }

    def _pick(self, kind: str, memory: Json) -> Json:
        return {name: memory[name] for name in self._defaults[kind]}

    def _write_scope(self, kind: str) -> None:
        head, part, branch = self._heads[kind], self._parts[kind], self.head.log.branch
        if not (tx := self._scopes.get(kind)):
            row = Row(head.log.branch, head.version, 0)
            tx = self._scopes[kind] = ScopeTransaction(row, head, part, self.rules, self.now, self._may_block)
        tx.author, tx.turn = self.author, self.turn
        tx.note = dict(zip(("session", "branch"), public_name(branch.session, branch.name), strict=True))
        if is_sub_session(branch):
            tx.note["_below"] = True
        # A sub-agent may have only some of the scope's fields. The others keep their values.
        others = {name: value for name, value in tx.doc["memory"].items() if name in part.defaults}
        if self.carried or tx.carried:
            tx.carry(with_fields(tx.split(), self.split(), self._defaults[kind]))
        tx.set_memory(others | self._pick(kind, self.doc["memory"]))
        tx.seal()
        self._values[kind], self._stored_values[kind] = (self._pick(kind, values) for values in tx.split())

    def _record_versions(self) -> None:
        """The defaults are stored too, so that code without the schema can read a scope that has no log."""
        seen, fields = {}, self.versions.schema.shape.fields
        if self.head.doc.get("schema") == self.versions.stamp:  # What newer code shares stays shared.
            for kind, before in self.doc.get("shared", {}).items():
                if unknown := {name: v for name, v in before["defaults"].items() if name not in fields}:
                    seen[kind] = before | {"defaults": unknown}
        for kind, head in self._heads.items():
            version = self._scopes[kind].version - 1 if kind in self._scopes else head.version
            defaults = self._defaults[kind] if self._needs_layout else self.doc["shared"][kind]["defaults"]
            if kind in seen:
                defaults = defaults | seen[kind]["defaults"]
            seen[kind] = {"version": version, "defaults": defaults}
        if seen:
            self.require_format_2()
            self.doc["shared"] = seen
        else:
            self.doc.pop("shared", None)
        if self._unseen:
            self.note["saw"] = self._unseen
        self._unseen, self._needs_layout = {}, False

    def _note_changes(self, changes: list[Change]) -> None:
        """Name a field whole where a reader who replays this branch's commits has no value to change."""
        memory = self.split().whole
        if self._sealed:  # These fields have just left the session's own memory.
            whole = (self._sealed["memory"].keys() - self._stored()["memory"].keys()) & memory.keys()
        else:
            whole = {change.path[1] for change in changes}
        changes = [change for change in changes if change.path[1] not in whole]
        if changes := changes + [Change("set", (*MEMORY, name), memory[name]) for name in sorted(whole)]:
            self.note["_shared"] = [list(change) for change in changes]


class ScopeTransaction(Transaction):
    """A transaction on a scope. One that is not stored yet begins with a commit of its defaults."""

    def __init__(
        self, row: Row, head: Head, versions: ScopeVersions, rules: WorkRules, now: float, may_block: bool
    ) -> None:
        self._part = versions
        super().__init__(row, head, versions, rules, now, may_block)
        if not head.version:
            self.require_format_2()
            self.create(versions.memory(head))
            self.seal()

    def seal(self) -> None:
        if self.doc["schema"] != self._sealed.get("schema"):
            self.doc["context"] = self._part.context()
        if self.note or self._key or self.changed():
            self.note["scope"] = self._part.kind
        super().seal()


def _values(versions: SessionVersions, scope: Head) -> Split:
    try:
        return versions.split(scope)
    except SchemaError:  # The session's own check reports it.
        return Split.of(scope.doc["memory"])


def _is_as_stored(head: Head, values: Mapping[str, Json]) -> bool:
    """Whether validation left the stored values as they are, so that no commit is due to bring them up."""
    if (checked := head.checked) is None:
        return False
    count = 0
    for part in (head.doc["memory"], *values.values()):
        count += len(part)
        for name, value in part.items():
            if checked.get(name, ...) is not value:
                return False
    return count == len(checked)
