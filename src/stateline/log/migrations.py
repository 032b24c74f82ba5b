"""Reading a stored memory with today's code, which may be newer, older or without a schema."""

import logging
from collections.abc import Collection, Iterator, Sequence
from typing import Any

from stateline.log import deferred, scopes
from stateline.log.commit import Doc
from stateline.log.head import Head
from stateline.state.errors import SchemaError, StateValidationError
from stateline.state.schema import Migration, as_schema, migrated
from stateline.state.scopes import HIDDEN, described, titled
from stateline.state.secrets import in_shape
from stateline.state.unknown import Split, split
from stateline.state.values import Json, Path, copy, dotted
from stateline.state.working_copy import WorkingCopy
from stateline.stores.base import Branch

logger = logging.getLogger("stateline")


class NewerSchema(SchemaError):
    """Code with more migrations than this has written the memory."""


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
        self._logged: set[Path] = set()
        self.secrets = [("memory", *place) for place in in_shape(self.schema.shape)]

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
        """The head's memory as valid JSON under this schema, without the fields that the schema lacks."""
        if (known := head.checked) is None:
            own = self.of(head.log.branch)
            memory = own.read(head)
            if "deferred" in head.doc and not own.foreign(head.doc):
                memory = own.settle(head, memory).memory
            # Set `split` first, since another thread may read it as soon as `checked` is set.
            head.split = memory if memory.has_unknown else None
            head.checked = known = memory.known
        return known

    def split(self, head: Head) -> Split:
        """Like `memory`, along with the unknown fields."""
        known = self.memory(head)
        return head.split or Split.of(known)

    def read(self, head: Head) -> Split:
        """Like `split`, without its cache and the deferred changes."""
        stored = head.doc["memory"]
        return Split.of(stored) if self.foreign(head.doc) else self.valid(head, self.migrated(head, stored))

    def settle(self, head: Head, memory: Split) -> deferred.Settled:
        return deferred.settle(head, memory, self.schema, self.stamp["version"], self.read)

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
            raise NewerSchema(
                f"{titled(session)} has schema version {stamp['version']}, and this code has"
                f" {self.stamp['version']}. Deploy the newer code, or pass it the missing migrations."
            )
        return migrated(memory, stamp["version"], self.migrations) if self.behind(head.doc) else memory

    def valid(self, head: Head, memory: Json) -> Split:
        try:
            if (valid := split(self.schema, memory)).has_unknown:
                if self.behind(head.doc) and not valid.names(self.schema.shape) <= _stored_keys(head):
                    self.schema.check(memory)  # This raises, since a migration has made the key up.
                self._log_unknown(head, valid)
            return valid
        except StateValidationError as error:
            if self.behind(head.doc):
                session = head.log.branch.session
                raise SchemaError(f"The migrations leave {described(session)} invalid. {error}") from error
            raise _mismatch(head, error) from error

    def _log_unknown(self, head: Head, memory: Split) -> None:
        if new := memory.patterns(self.schema.shape) - self._logged:
            self._logged |= new
            logger.warning(
                "%s has stored fields that this code's schema lacks: %r. They are kept as they are. That is"
                " usual during a deploy, but a field that was renamed needs a migration.",
                titled(head.log.branch.session),
                sorted(map(dotted, new))[:20],
            )


def _stored_keys(head: Head) -> set[str]:
    def keys(value: Json) -> Iterator[str]:
        yield from value if isinstance(value, dict) else ()
        for item in value.values() if isinstance(value, dict) else value if isinstance(value, list) else ():
            yield from keys(item)

    heads = head, *scopes.of_head(head).values()
    return set(keys([each.doc.get(part) for each in heads for part in ("memory", "shared")]))


def _mismatch(head: Head, error: StateValidationError) -> SchemaMismatch:
    session = head.log.branch.session
    what = titled(session) if session.startswith(HIDDEN) else f"The memory of session {session!r}"
    return SchemaMismatch(
        f"{what} does not fit the schema. Add a migration, or if newer code wrote it, deploy that. {error}"
    )
