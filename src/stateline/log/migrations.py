"""Reading a stored memory with today's code, which may be newer, older or without a schema."""

from collections.abc import Collection, Sequence
from typing import Any

from stateline.log.commit import Doc
from stateline.log.head import Head
from stateline.state.errors import SchemaError, StateValidationError
from stateline.state.schema import Migration, as_schema, migrated
from stateline.state.scopes import HIDDEN, described, titled
from stateline.state.values import Json, copy
from stateline.state.working_copy import WorkingCopy
from stateline.stores.base import Branch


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

    def of(self, branch: Branch) -> "Versions":
        """The schema and migrations that apply to this branch."""
        return self

    def kinds(self, head: Head) -> Collection[str]:
        """The kinds of shared memory that belong with this head."""
        return ()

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
            head.checked = self.of(head.log.branch).read(head)
        return head.checked

    def read(self, head: Head) -> Json:
        """Like `memory`, without its cache."""
        stored = head.doc["memory"]
        return stored if self.foreign(head.doc) else self.valid(head, self.migrated(head, stored))

    def load(self, head: Head, loader: WorkingCopy | None = None) -> Any:
        """A private copy of the head's memory, as the user's type."""
        own = self.of(head.log.branch)
        if own.foreign(head.doc):
            return copy(self.memory(head))
        try:
            return (loader or own.schema).load(self.memory(head))
        except StateValidationError as error:  # It was valid before, so a validator depends on outside state.
            head.checked = None
            raise _mismatch(head, error) from error

    def migrated(self, head: Head, memory: Json) -> Json:
        """Bring a memory from the head's version of the schema to this code's."""
        stamp, session = head.doc["schema"], head.log.branch.session
        if stamp["version"] > self.stamp["version"]:
            raise SchemaError(
                f"{titled(session)} has schema version {stamp['version']}, and this code has"
                f" {self.stamp['version']}. Deploy the newer code, or pass it the missing migrations."
            )
        return migrated(memory, stamp["version"], self.migrations) if self.behind(head.doc) else memory

    def valid(self, head: Head, memory: Json) -> Json:
        try:
            return self.schema.check(memory)
        except StateValidationError as error:
            if self.behind(head.doc):
                session = head.log.branch.session
                raise SchemaError(f"The migrations leave {described(session)} invalid. {error}") from error
            raise _mismatch(head, error) from error


def _mismatch(head: Head, error: StateValidationError) -> SchemaMismatch:
    session = head.log.branch.session
    what = titled(session) if session.startswith(HIDDEN) else f"The memory of session {session!r}"
    return SchemaMismatch(
        f"{what} does not fit the schema. Add a migration, or if newer code wrote it, deploy that. {error}"
    )
