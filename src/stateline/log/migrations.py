"""Reading a stored memory with today's code, which may be newer, older or without a schema."""

from collections.abc import Sequence
from typing import Any

from stateline.log.commit import Doc
from stateline.log.head import Head
from stateline.state.errors import SchemaError, StateValidationError
from stateline.state.schema import Migration, as_schema, migrated
from stateline.state.values import Json, copy
from stateline.state.working_copy import WorkingCopy


class SchemaMismatch(SchemaError):
    """The stored memory breaks today's schema. Only a write that makes it valid is accepted."""


def is_blank(stamp: Json, memory: Json) -> bool:
    """Whether the memory is empty and has no schema, as after an import. It then needs no migration."""
    return not stamp["declared"] and not memory


class Versions:
    """A schema, and the migrations that lead to it."""

    def __init__(self, schema: object, migrations: Sequence[Migration]) -> None:
        if not isinstance(migrations, Sequence) or not all(map(callable, migrations)):
            raise SchemaError("`migrations` is a list of functions from dict to dict, oldest first.")
        self.schema, self.migrations = as_schema(schema), tuple(migrations)
        self.stamp = {"version": len(migrations) + 1, "declared": self.schema.declared}
        """What a session records of the code that wrote its memory."""

    def foreign(self, doc: Doc) -> bool:
        """Whether the memory was written under a schema that this code lacks. It is then read as stored."""
        stamp = doc["schema"]
        return not self.schema.declared and (
            stamp["declared"] or (stamp["version"] > 1 and not self.migrations)
        )

    def behind(self, doc: Doc) -> bool:
        """Whether migrations are due."""
        return doc["schema"]["version"] < self.stamp["version"] and not is_blank(doc["schema"], doc["memory"])

    def memory(self, head: Head) -> Json:
        """The head's memory as valid JSON under this schema."""
        if head.checked is None:
            head.checked = head.doc["memory"] if self.foreign(head.doc) else self._upgraded(head)
        return head.checked

    def load(self, head: Head, loader: WorkingCopy | None = None) -> Any:
        """A private copy of the head's memory, as the user's type."""
        if self.foreign(head.doc):
            return copy(head.doc["memory"])
        try:
            return (loader or self.schema).load(self.memory(head))
        except StateValidationError as error:  # It was valid before, so a validator depends on outside state.
            head.checked = None
            raise _mismatch(head, error) from error

    def _upgraded(self, head: Head) -> Json:
        stamp, memory, session = head.doc["schema"], head.doc["memory"], head.log.branch.session
        if stamp["version"] > self.stamp["version"]:
            raise SchemaError(
                f"Session {session!r} has schema version {stamp['version']}, and this code has"
                f" {self.stamp['version']}. Deploy the newer code, or pass it the missing migrations."
            )
        behind = self.behind(head.doc)
        try:
            return self.schema.check(
                migrated(memory, stamp["version"], self.migrations) if behind else memory
            )
        except StateValidationError as error:
            if behind:
                raise SchemaError(f"The migrations leave session {session!r} invalid. {error}") from error
            raise _mismatch(head, error) from error


def _mismatch(head: Head, error: StateValidationError) -> SchemaMismatch:
    return SchemaMismatch(
        f"The memory of session {head.log.branch.session!r} does not fit the schema. Add a migration, or if"
        f" newer code wrote it, deploy that. {error}"
    )
