"""Reading a memory that has shared fields: the session's own values, joined with those of its scopes.

A session's layout says which of its fields are stored in which scope. If that is this code's layout, a read
only puts the values side by side. Otherwise the session was claimed or the schema has changed. The memory is
then rebuilt as the session last saw it, migrated, and joined with the scopes, and the next write stores that.
"""

import contextlib
from collections.abc import Collection, Iterable, Mapping, Sequence, Set

from stateline.log import scopes
from stateline.log.commit import Doc
from stateline.log.defaults import StoredDefaults
from stateline.log.head import Head
from stateline.log.migrations import Versions
from stateline.log.transaction import LARGE_BYTES
from stateline.state.changes import Change, diff
from stateline.state.errors import SchemaError, StateValidationError, suggest
from stateline.state.limits import MEMORY_BYTES
from stateline.state.merge import ThreeWay
from stateline.state.schema import MEMORY, Migration, ModelSchema, Schema, migrated
from stateline.state.scopes import KINDS, PerOwner, Scope, part_of, titled
from stateline.state.unknown import NOTHING, Split, UnknownMerge, split
from stateline.state.values import MISSING, Json, Path, dotted, same
from stateline.stores.base import Branch

LAST_VALID = "last valid memory"
"""The key in a head's `scratch` of a recent valid memory. What a later one shares with it is valid too."""


class ScopeVersions(Versions):
    """The part of a schema that one kind of scope holds. It is migrated by the whole schema's migrations."""

    def __init__(self, whole: Schema, kind: str, migrations: Sequence[Migration]) -> None:
        names = whole.shared.get(kind, ())
        part = part_of(whole.model, names, kind) if isinstance(whole, ModelSchema) and names else None
        super().__init__(part, migrations)
        self.kind = kind
        self._others = {name: shape for name, shape in whole.shape.fields.items() if name not in names}
        self.defaults: dict[str, Json] = self.schema.check({})

    def unset(self, head: Head) -> Json:
        """The values that count as unset. Before the first write those are all, even if a default varies."""
        return self.defaults if head.doc else self.memory(head)

    def context(self) -> dict[str, Json]:
        """The defaults of the other fields. A scope stores them, since a migration expects a whole memory."""
        defaults = {name: shape.default((*MEMORY, name)) for name, shape in self._others.items()}
        return {name: default for name, default in defaults.items() if default is not MISSING}

    def read(self, head: Head) -> Split:
        if not head.doc:  # Draw the defaults anew, or all owners would get the same value from `uuid4`.
            return Split.of(self.schema.check({}))
        if self.foreign(head.doc):
            return Split.of(head.doc["memory"])
        if self.behind(head.doc):
            memory = self.migrated(head, _with_context(head.doc))
            others = self._others.keys() | (head.doc.get("context", {}).keys() - self.defaults.keys())
            return self.valid(head, {k: v for k, v in memory.items() if k not in others})
        memory = self.migrated(head, head.doc["memory"])
        self.require_still_shared(head, memory.keys() & self._others.keys())
        return self.valid(head, memory)

    def require_still_shared(self, head: Head, names: Iterable[str]) -> None:
        """Only a migration ends the sharing of a field.

        Otherwise older code would take a copy during a deploy, and newer code would add that copy again.
        """
        if name := min(set(names) - self.defaults.keys(), default=None):
            where = titled(head.log.branch.session)
            raise SchemaError(
                f"{where} has the field {name!r} as {Scope(self.kind)!r}, and this code does not."
                " Add a migration, or if newer code wrote it, deploy that."
            )

    def clashes(self, head: Head, since: int, changes: Sequence[Change]) -> list[str]:
        """The paths of these changes whose values have changed since that version. This reads the log."""
        before = self.memory(head.at(since)) if 0 < since < head.version else self.defaults
        ours = set(map(_outside_lists, changes))
        theirs = set(map(_outside_lists, diff(before, self.memory(head), MEMORY)))
        return sorted(
            {dotted(max(a, b, key=len)[1:]) for a in ours for b in theirs if a[: len(b)] == b[: len(a)]}
        )

    def absorb(self, head: Head, own: Json) -> Json:
        """The scope's values with a session's own: what is set wins, and `Add` and `Append` combine."""
        values, unset = self.split(head), self.unset(head)
        unknown = UnknownMerge(self.schema.shape, StoredDefaults(head))
        for name, default in self.defaults.items():
            if name in own and not same(own[name], default):
                with contextlib.suppress(StateValidationError):  # If the two do not fit, the scope wins.
                    given, shape = split(self.schema, {name: own[name]}), self.schema.shape.child(name)
                    merged = ThreeWay(False).merge(unset[name], given.known[name], values.known[name], shape)
                    both = unknown.merge(NOTHING, given, values, values.known | {name: merged})
                    values = both.onto(self.schema.check(both.known), self.schema.shape)
        return {name: values.whole[name] for name in values.known}


class SessionVersions(Versions):
    def __init__(self, schema: object, migrations: Sequence[Migration]) -> None:
        super().__init__(schema, migrations)
        self.scopes = {kind: ScopeVersions(self.schema, kind, migrations) for kind in KINDS}
        self.defaults = {kind: scope.defaults for kind, scope in self.scopes.items()}
        """The fields that a session has in each kind of scope, with their defaults."""

    def part(self, kind: str, values: Json) -> Json:
        """Those of a scope's values that are fields of a session."""
        return values

    def of(self, branch: Branch) -> Versions:
        return self.scopes[kind] if (kind := scopes.kind_of(branch)) else self

    def kinds(self, head: Head) -> Collection[str]:
        branch = head.log.branch
        if not (self.schema.shared or "shared" in head.doc) or scopes.kind_of(branch):
            return ()
        wanted = self.schema.shared if self.schema.declared else head.doc["shared"]
        return [kind for kind in wanted if branch.owner is not None or kind != PerOwner.kind]

    def has_layout(self, head: Head) -> bool:
        """Whether the head's document keeps in its scopes just the fields that this code would."""
        layout = self._layout(head.doc)
        return layout.keys() == (head.scopes or {}).keys() and all(
            names == self.defaults[kind].keys() for kind, names in layout.items()
        )

    def _layout(self, doc: Doc) -> dict[str, Set[str]]:
        """Those of this schema's fields that the document keeps in its scopes."""
        fields = self.schema.shape.fields.keys()
        return {
            k: names
            for k, seen in doc.get("shared", {}).items()
            if (names := seen["defaults"].keys() & fields)
        }

    def read(self, head: Head) -> Split:
        doc = head.doc
        if not (head.scopes or "shared" in doc):
            return super().read(head)
        if self.foreign(doc):
            memory = joined(doc, scopes.of_head(head))
            if scopes.is_sub_session(head.log.branch):  # It may share only some of the scopes' fields.
                memory = {name: memory[name] for name in shared_defaults(doc)} | doc["memory"]
            return Split.of(memory)
        if is_laid_out := self.has_layout(head) and not self.behind(doc):
            memory = self.migrated(head, doc["memory"])  # This only raises if the code is the older one.
            for kind, scope in (head.scopes or {}).items():
                memory = memory | self.part(kind, self.memory(scope))
        else:
            memory = self._rejoined(head)
        # In the schema's order, a valid memory is returned as it is, and so shares its parts with the log's.
        memory = {name: memory[name] for name in self.schema.shape.fields if name in memory} | memory
        valid = self._valid_in_parts(head, memory)
        head.scratch[LAST_VALID] = valid.known
        for kind, scope in (head.scopes or {}).items() if is_laid_out else ():
            if scope.split:
                valid = with_fields(valid, scope.split, self.defaults[kind])
        return valid

    def _valid_in_parts(self, head: Head, memory: Json) -> Split:
        """Another session's small write must not cost this one a check of all its memory."""
        if (last := head.scratch.get(LAST_VALID)) and LARGE_BYTES < head.size <= MEMORY_BYTES:
            with contextlib.suppress(StateValidationError):
                return Split.of(self.schema.check_change(last, memory, MEMORY_BYTES - head.size)[0])
        return self.valid(head, memory)

    def _rejoined(self, head: Head) -> Json:
        doc, memory = head.doc, self.migrated(head, self._as_seen(head))
        # A shared field that this code lacks stays in its scope. A copy here would be added to it again.
        unknown = shared_defaults(doc).keys() - self.schema.shape.fields.keys()
        memory = {name: value for name, value in memory.items() if name not in unknown}
        if not self.behind(doc):
            for kind, names in self._layout(doc).items():
                self.scopes[kind].require_still_shared(head, names)
        if not head.scopes:
            return memory
        own = {}
        if head.log.branch.name == "main":  # The other branches have copies of its values.
            # Migrate beside the shared defaults, so that a renamed shared value does not look like its own.
            defaults = shared_defaults(doc)
            own = self.migrated(head, defaults | doc["memory"])
            own = {name: value for name, value in own.items() if name not in defaults}
        for kind, scope in head.scopes.items():
            memory = memory | self.part(kind, self.scopes[kind].absorb(scope, own))
        return memory

    def _as_seen(self, head: Head) -> Json:
        """The whole memory as the head's last commit saw it, under the schema of that time."""
        memory = dict(head.doc["memory"])
        for kind, scope in scopes.seen_by(head).items():
            defaults = head.doc["shared"][kind]["defaults"]
            values = self._values_then(head, scope) if scope.doc else {}
            memory |= {name: values.get(name, default) for name, default in defaults.items()}
        return memory

    def _values_then(self, head: Head, scope: Head) -> Json:
        migrations = self.migrations[: head.doc["schema"]["version"] - 1]
        return migrated(_with_context(scope.doc), scope.doc["schema"]["version"], migrations)


class SubSessionVersions(SessionVersions):
    """A sub-agent's schema. It has some of its parent's shared fields, which the parent's code migrates."""

    def __init__(self, own: Versions, parent: SessionVersions) -> None:
        super().__init__(own.schema, own.migrations)
        require_shared_with(parent.schema, self.schema, "A sub-agent")
        self.scopes = parent.scopes
        self.defaults = {kind: {n: parent.defaults[kind][n] for n in self.defaults[kind]} for kind in KINDS}

    def of(self, branch: Branch) -> Versions:
        """A write to any other session would put its memory under the wrong schema."""
        if not (scopes.is_sub_session(branch) or scopes.kind_of(branch)):
            raise SchemaError(
                f"Session {branch.session!r} has its own agent's schema, so a sub-agent cannot use it."
                " The sub-agent's own session is `ctx.session`."
            )
        return super().of(branch)

    def part(self, kind: str, values: Json) -> Json:
        return {name: values[name] for name in self.defaults[kind] if name in values}

    def _values_then(self, head: Head, scope: Head) -> Json:
        return self.split(scope).whole


def require_shared_with(parent: Schema, schema: Schema, who: str) -> None:
    """The types must be equal too. A narrower model would erase the parts of a value that it lacks."""
    for kind, names in schema.shared.items():
        for name in names:
            marks = f"{who} marks the field {name!r} as {Scope(kind)!r}"
            if name not in (known := parent.shared.get(kind, ())):
                raise SchemaError(
                    f"{marks}, and its parent does not{suggest(name, known)}."
                    " To share it, give the field the same name and mark in both schemas."
                )
            assert isinstance(parent, ModelSchema) and isinstance(schema, ModelSchema)
            if parent.model.model_fields[name].annotation != schema.model.model_fields[name].annotation:
                raise SchemaError(f"{marks} with another type than its parent's. Use the same type in both.")


def with_fields(memory: Split, other: Split, names: Collection[str]) -> Split:
    """A memory in which these fields are those of another, along with the unknown fields inside them."""
    known = memory.known | {name: other.known[name] for name in names}
    return Split.sharing(known, memory.whole | {name: other.whole[name] for name in names})


def shared_defaults(doc: Doc) -> dict[str, Json]:
    """The fields that a session's document keeps in its scopes, with their defaults."""
    return {name: v for seen in doc.get("shared", {}).values() for name, v in seen["defaults"].items()}


def joined(doc: Doc, heads: Mapping[str, Head]) -> Json:
    """A session's memory with its scopes' values, as they are stored. This needs no schema."""
    memory = doc["memory"] | shared_defaults(doc)
    for kind in doc.get("shared", {}):
        memory |= heads[kind].doc.get("memory", {}) if kind in heads else {}
    return memory


def _with_context(doc: Doc) -> Json:
    return doc.get("context", {}) | doc["memory"]


def _outside_lists(change: Change) -> Path:
    """The change's path up to any index, since a change in a list may shift its other items."""
    return next((change.path[:at] for at, key in enumerate(change.path) if isinstance(key, int)), change.path)
