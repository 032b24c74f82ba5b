"""Reading a memory that has shared fields: the session's own values, joined with those of its scopes."""

import contextlib
from collections.abc import Collection, Mapping, Sequence

from stateline.log import scopes
from stateline.log.commit import Doc
from stateline.log.head import Head
from stateline.log.migrations import Versions
from stateline.state.errors import StateValidationError
from stateline.state.merge import ThreeWay
from stateline.state.schema import MEMORY, Migration, ModelSchema, Schema, migrated
from stateline.state.scopes import KINDS, PerOwner, part_of
from stateline.state.values import MISSING, Json, same
from stateline.stores.base import Branch


class ScopeVersions(Versions):
    """The part of a schema that one kind of scope holds. It is migrated by the whole schema's migrations."""

    def __init__(self, whole: Schema, kind: str, migrations: Sequence[Migration]) -> None:
        names = whole.shared.get(kind, ())
        part = part_of(whole.model, names, kind) if isinstance(whole, ModelSchema) and names else None
        super().__init__(part, migrations)
        self._others = {name: shape for name, shape in whole.shape.fields.items() if name not in names}
        self.defaults: dict[str, Json] = self.schema.check({})

    def context(self) -> dict[str, Json]:
        """The defaults of the other fields. A scope stores them, since a migration expects a whole memory."""
        defaults = {name: shape.default((*MEMORY, name)) for name, shape in self._others.items()}
        return {name: default for name, default in defaults.items() if default is not MISSING}

    def read(self, head: Head) -> Json:
        if not head.doc:
            return self.defaults
        if self.foreign(head.doc):
            return head.doc["memory"]
        context = head.doc["context"] if self.behind(head.doc) else {}
        memory = self.migrated(head, context | head.doc["memory"])
        return self.valid(head, {name: value for name, value in memory.items() if name not in self._others})


class SessionVersions(Versions):
    def __init__(self, schema: object, migrations: Sequence[Migration]) -> None:
        super().__init__(schema, migrations)
        self.scopes = {kind: ScopeVersions(self.schema, kind, migrations) for kind in KINDS}

    def of(self, branch: Branch) -> Versions:
        return self.scopes[kind] if (kind := scopes.kind_of(branch)) else self

    def kinds(self, head: Head) -> Collection[str]:
        branch = head.log.branch
        if not (self.schema.shared or "shared" in head.doc) or scopes.kind_of(branch):
            return ()
        wanted = self.schema.shared if self.schema.declared else head.doc["shared"]
        return [kind for kind in wanted if branch.owner is not None or kind != PerOwner.kind]

    def read(self, head: Head) -> Json:
        if not (head.scopes or "shared" in head.doc):
            return super().read(head)
        if self.foreign(head.doc):
            return joined(head.doc, scopes.of_head(head))
        # A session that is as this code would store it needs no look at the past.
        is_settled = head.scopes and not self.behind(head.doc) and self._has_layout(head.doc, head.scopes)
        memory = self.migrated(head, head.doc["memory"] if is_settled else self._as_seen(head))
        for kind, scope in (head.scopes or {}).items():
            values = self.memory(scope)
            memory = memory | (values if is_settled else self._with_own_values(head, kind, values))
        # In the schema's order, a valid memory is returned as it is, and so shares its parts with the log's.
        return self.valid(
            head, {name: memory[name] for name in self.schema.shape.fields if name in memory} | memory
        )

    def _has_layout(self, doc: Doc, kinds: Collection[str]) -> bool:
        stored = {kind: seen["defaults"].keys() for kind, seen in doc.get("shared", {}).items()}
        return stored == {kind: self.scopes[kind].defaults.keys() for kind in kinds}

    def _as_seen(self, head: Head) -> Json:
        """The whole memory as the head's last commit saw it, under the schema of that time."""
        memory, migrations = dict(head.doc["memory"]), self.migrations[: head.doc["schema"]["version"] - 1]
        for kind, scope in scopes.seen_by(head).items():
            defaults, values = head.doc["shared"][kind]["defaults"], {}
            if scope.doc:
                whole = scope.doc["context"] | scope.doc["memory"]
                values = migrated(whole, scope.doc["schema"]["version"], migrations)
            memory |= {name: values.get(name, default) for name, default in defaults.items()}
        return memory

    def _with_own_values(self, head: Head, kind: str, values: Json) -> Json:
        """Add what the session held by itself before it was claimed, or before these fields were shared.

        What the scope has set wins, and `Add` and `Append` fields combine. Only `main` counts, since the
        other branches have copies of its values.
        """
        if head.log.branch.name != "main":
            return values
        was_shared = joined({"memory": {}, "shared": head.doc.get("shared", {})}, {})
        own, part = self.migrated(head, was_shared | head.doc["memory"]), self.scopes[kind]
        for name, default in part.defaults.items():
            if name in own and name not in was_shared and not same(own[name], default):
                with contextlib.suppress(
                    StateValidationError
                ):  # If the two do not fit together, the scope wins.
                    given = part.schema.check({name: own[name]})[name]
                    merged = ThreeWay(False).merge(
                        default, given, values[name], part.schema.shape.child(name)
                    )
                    values = part.schema.check(values | {name: merged})
        return values


def joined(doc: Doc, heads: Mapping[str, Head]) -> Json:
    """A session's memory with its scopes' values, as they are stored. This needs no schema."""
    memory = dict(doc["memory"])
    for kind, seen in doc.get("shared", {}).items():
        stored = heads[kind].doc.get("memory", {}) if kind in heads else {}
        memory |= seen["defaults"] | stored
    return memory
