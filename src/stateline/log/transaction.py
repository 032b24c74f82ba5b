"""A transaction builds a branch's next commits, and validates each change as it is made.

It stores nothing, and depends only on its head and the time that it is given. After a lost race the writer
throws it away and builds another on the newer head.
"""

import logging
import math
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import replace
from typing import Any, Protocol

from pydantic_core import to_json

from stateline.log import deferred
from stateline.log.commit import SECRETS, Doc, Entry
from stateline.log.config import check_config
from stateline.log.head import Head
from stateline.log.migrations import NewerSchema, SchemaMismatch, Versions
from stateline.log.update import ERASED_DIGEST, MAIN, NO_UPDATE, Patch, Update
from stateline.state import limits
from stateline.state.changes import Change, apply, diff, reorderings
from stateline.state.errors import ConflictError, SchemaError, StateValidationError, UnknownFieldError
from stateline.state.merge import ThreeWay, patched
from stateline.state.messages import Message, RemoveMessage
from stateline.state.results import Result
from stateline.state.schema import MEMORY, NOT_A_FIELD
from stateline.state.secrets import Place
from stateline.state.tracking import Moves
from stateline.state.unknown import Split, deleting
from stateline.state.values import DELETE, Json, Path, at, same
from stateline.stores.base import Lease, Row

logger = logging.getLogger("stateline")

LARGE_BYTES = 64 * 1024
"""A smaller memory is quicker to validate and load whole than in parts."""


class WorkRules(Protocol):
    """What the log must know about the open work in a document, which belongs to the layer above."""

    def check(self, doc: Doc, update: Update, new_messages: Sequence[Message]) -> None:
        """Raise `StateValidationError` if an update's `goto`, `role` or new messages do not fit."""

    def attention(self, doc: Doc) -> tuple[bool, float | None]:
        """Whether a call is waiting, and the time at which the branch next needs a worker, if any."""

    @property
    def secrets_of(self) -> Callable[[str], Sequence[Place]]:
        """Gives the places of a tool's secrets, by its name."""


class WouldBlock(Exception):
    """A transaction on the event loop needs to read the store or to run the user's code. Use a thread."""


class Transaction:
    def __init__(
        self, row: Row, head: Head, versions: Versions, rules: WorkRules, now: float, may_block: bool = True
    ) -> None:
        self.row, self.head, self.versions, self.rules, self.now = row, head, versions, rules, now
        self._may_block = may_block
        self.doc: Doc = dict(head.doc)
        """The new document. Its values are shared with the head, so replace them and never mutate them."""
        self.entries: list[Entry] = []
        """The commits that are sealed so far."""
        self.lease: Lease | None = None
        self.author = "api"
        self.turn: str | None = None
        self.note: dict[str, Any] = {}
        self.end = head.transcript.end
        """The slot of the next new message."""
        self.mismatch: SchemaError | None = None
        """Why this code cannot use the stored memory. A commit is then refused unless it mends the memory."""
        self.expect: int | None = None
        """The version that the caller read. This must not change a shared value that has changed since."""
        self.must_land = False
        """Set for a tool's result, which is stored despite a `mismatch`, since the effect has happened."""
        self.keeps_order = False
        """Set to store a change in the order of the keys within the memory's fields too."""
        self.carried: Split | None = None
        """A recent memory with its unknown fields, if it has any. `doc` gets them only when it is sealed."""
        self._sealed, self._first_slot = head.doc, self.end
        self._key: tuple[str, str] | None = None
        self._edits: dict[int, Message | RemoveMessage] = {}
        self._known: dict[str, tuple[int, Message] | None] = {}
        is_current = head.checked is head.doc.get("memory") and head.doc.get("schema") == versions.stamp
        if head.version and (not is_current or "deferred" in head.doc) and not versions.foreign(head.doc):
            self._migrate()
        self._migrations = len(self.entries)
        self._size = head.size if head.version and not self.entries else math.inf
        """An upper bound on the bytes of the memory."""

    def blocks(self, condition: object = True) -> None:
        """Call this before reading the log or running the user's code."""
        if condition and not self._may_block:
            raise WouldBlock

    def _migrate(self) -> None:
        self.blocks(self.head.checked is None or "deferred" in self.doc)
        try:
            memory = (
                self.versions.read(self.head) if "deferred" in self.doc else self.versions.split(self.head)
            )
        except SchemaError as mismatch:
            self.mismatch = mismatch
            return
        self.carry(memory)
        if memory.known is not self.doc["memory"] or self.doc["schema"] != self.versions.stamp:
            self.doc.update(memory=memory.known, schema=self.versions.stamp)
            self.author = "migration"
            self.seal()
        if "deferred" in self.doc:
            self._settle(memory)
        self.author = "api"

    def _settle(self, memory: Split) -> None:
        """Make the changes that older code has left, and report those that no longer fit."""
        memory, waiting, dropped = self.versions.settle(self.head, memory)
        self.carry(memory)
        self.author, self.doc["memory"], self.doc["deferred"] = "deploy", memory.known, waiting
        if not waiting:
            del self.doc["deferred"]
        for entry, error in dropped:
            why = error.redacted if isinstance(error, StateValidationError) else str(error)
            paths = [*self.note.get("dropped", {}).get("paths", ()), *getattr(error, "paths", ())]
            self.note["dropped"] = {"paths": paths, "why": why}
            logger.warning(
                "Session %r: a change by older code was not saved. %s", self.row.branch.session, why
            )
            if (key := entry.get("call")) and (found := self.find([key])[key]):
                slot, message = found
                result = replace(Result.of(message), unsaved=why)
                self.place(slot, result.to_message(key, message.name or "", message.tool_call_id or ""))
        self.seal()

    def before_migration(self) -> "Transaction | None":
        """If newer code has migrated the memory, a transaction on the last version that this code can read.

        It is never stored. A tool's changes are tried on it, and then given to `defer`.
        """
        if not isinstance(self.mismatch, NewerSchema):
            return None
        self.blocks()
        head = deferred.last_readable(self.head, self.versions.stamp)
        return Transaction(self.row, head, self.versions, self.rules, self.now) if head else None

    def defer(self, call: str, trial: "Transaction") -> None:
        """Leave what was done to `trial` for newer code. A change of a shared field raises instead."""
        before, memory = self.versions.split(trial.head).whole, trial.split().whole
        shared = {name for seen in trial.head.doc.get("shared", {}).values() for name in seen["defaults"]}
        if self.mismatch and not all(same(before.get(name), memory.get(name)) for name in shared):
            raise self.mismatch  # Every fork that inherited the entry would make the change again.
        if not same(before, memory):
            own = {name: value for name, value in memory.items() if name not in shared}
            entry = deferred.tool_change(self.head, call, trial.head, own)
            self.doc["deferred"] = [*self.doc.get("deferred", ()), entry]

    def defer_patches(self, patches: Mapping[Path, object]) -> None:
        self.doc["deferred"] = [*self.doc.get("deferred", ()), deferred.field_patches(self.head, patches)]

    def carry(self, memory: Split) -> None:
        """Take the unknown fields from this memory from now on."""
        self.carried = memory if memory.has_unknown else None

    def split(self) -> Split:
        """The memory so far, with its unknown fields."""
        if self.carried and self.carried.known is not self.doc["memory"]:
            self.carry(self.carried.onto(self.doc["memory"], self.versions.schema.shape))
        return self.carried or Split.of(self.doc["memory"])

    def follow(self, base: Json, edit: Json, moves: Moves, memory: Json) -> None:
        """Keep unknown fields on the objects that moved from `base` to `edit`, and so into `memory`."""
        if self.carried:
            shape = self.versions.schema.shape
            before = self.carried.onto(base, shape)
            places = ((at(edit, now), before.at(*then)) for now, then in moves)
            origins = {id(new): old for new, old in places if type(old.known) is type(new) is dict}
            self.carry(self.carried.onto(memory, shape, origins))

    def patched(self, memory: Json, patch: Patch, *, deep: bool = True) -> Json:
        """Apply a patch to a memory. The unknown fields that it deletes are no longer carried."""
        shape = self.versions.schema.shape
        if self.carried:
            carried, patch = deleting(self.carried.onto(memory, shape), patch, shape)
            self.carry(carried)
        return patched(memory, patch, MEMORY, shape, deep=deep)

    @property
    def version(self) -> int:
        """The version of the commit being built."""
        return self.head.version + len(self.entries) + 1

    @property
    def scopes(self) -> Mapping[str, "Transaction"]:
        """The transactions on the shared memory that this one changes, by kind."""
        return {}

    def with_shared(self, memory: Json) -> Json:
        """Return a memory with the shared fields as they are now, for a write that must leave them alone."""
        return memory

    def with_shared_split(self, memory: Split) -> Split:
        """Like `with_shared`, along with the unknown fields."""
        return memory

    def create(self, memory: Json, session_type: str = "text") -> None:
        """Begin a session. Its first commit holds the defaults, so that they never differ between loads."""
        self.doc.update(schema=self.versions.stamp, type=limits.check_id(session_type, "session_type"))
        self.doc.update(config={}, metadata={}, calls={}, queue={})
        self.set_memory(memory)

    def require_format_2(self) -> None:
        """Make the first release refuse this branch from now on, because it would misread what follows."""
        self.doc["format"] = 2

    def has_used(self, key: str) -> bool:
        self.blocks()
        return self.head.log.keyed(key, self.head.version) is not None

    def repeats(self, key: str | None, digest: str) -> Entry | None:
        """Return the commit that already used an idempotency key. If there is none, this commit uses it."""
        if key is None:
            return None
        self.blocks()
        first = self.head.log.keyed(key, self.head.version)
        if not first:
            self._key = key, digest
        elif first.key and first.key[1] not in (digest, ERASED_DIGEST):
            raise ConflictError(f"The key {key!r} was used at version {first.version} for another request.")
        return first

    def check(self, update: Update) -> tuple[Doc, Split | None]:
        """Raise if the update would be refused. Otherwise return what it would set in `doc` and `carried`."""
        values: Doc = {}
        before = carried = self.carried
        if update.memory:
            self.require_schema()
            try:
                values = self._validated(self.patched(self.doc["memory"], update.memory))
            finally:
                carried, self.carried = self.carried, before
        for name, patch in (("config", update.config), ("metadata", update.metadata)):
            if patch:
                values[name] = patched(self.doc[name], patch, (name,))
                limits.check_size(len(to_json(values[name])), limits.SETTINGS_BYTES, name)
        if update.config:
            check_config(values["config"])
        if update.fresh:
            self._known |= {message.id: None for message in update.messages}
        self.rules.check(self.head.doc, update, self._new_among(update.messages))
        return values, carried

    def update(self, update: Update) -> None:
        """Apply all of an update, or raise and apply none of it."""
        if update is NO_UPDATE:
            return
        values, self.carried = self.check(update)
        self.doc.update(values)
        if update.goto is DELETE:
            self.doc.pop("goto", None)
        elif update.goto is not None:
            self.doc["goto"] = update.goto
        if update.role:
            self.set_role(update.role)
        self.put(update.messages)
        self.mismatch = None if update.memory else self.mismatch

    def set_role(self, role: str) -> None:
        if role == MAIN:
            self.doc.pop("role", None)
        else:
            self.require_format_2()
            self.doc["role"] = role

    def set_memory(self, memory: Json) -> None:
        self.doc.update(self._validated(memory))
        self.mismatch = None

    def merged(self, base: Json, edit: Json, *, draft: bool) -> tuple[Json, list[str]]:
        """Return the memory with the changes from `base` to `edit` merged in, and the paths that clash."""
        self.require_schema()
        merge = ThreeWay(equal_is_clash=draft)
        return merge.merge(base, edit, self.doc["memory"], self.versions.schema.shape), merge.clashes

    def with_draft(self, base: Json, edit: Json, moves: Moves = ()) -> tuple[Json, list[str]]:
        """Like `merged` for a draft, whose edits are not yet validated. It skips a needless merge."""
        if same(base, edit):
            return self.doc["memory"], []
        if base is self.doc["memory"] and not self.carried:
            return edit, []
        self.require_schema()
        memory, clashes = self.merged(base, edit := self._check_memory(edit), draft=True)
        self.follow(base, edit, moves, memory)
        return memory, clashes

    def _validated(self, memory: Json) -> Doc:
        self.require_schema()
        checked = self._check_memory(memory)
        if self.carried and self._size > limits.MEMORY_BYTES:  # Newer code must be able to read all of it.
            whole = self.carried.onto(checked, self.versions.schema.shape).whole
            limits.check_size(len(to_json(whole)), limits.MEMORY_BYTES, "memory")
        return {"memory": checked, "schema": self.versions.stamp}

    def _check_memory(self, memory: Json) -> Json:
        """Validate only what differs from the current memory, if that one is known to be valid."""
        schema = self.versions.schema
        try:
            if self.mismatch or not LARGE_BYTES < self._size <= limits.MEMORY_BYTES:
                self._size = math.inf
                return schema.check(memory)
            checked, added = schema.check_change(self.doc["memory"], memory, limits.MEMORY_BYTES - self._size)
        except StateValidationError as error:
            self._blame_the_deploy(error)
            raise
        self._size += added
        return checked

    def _blame_the_deploy(self, error: StateValidationError) -> None:
        """Raise another error if all that is wrong with a write is that it names stored, unknown fields."""
        heads = self.head, *(self.head.scopes or {}).values()
        names = {
            name
            for h in heads
            if h.split
            for name in h.split.names(self.versions.of(h.log.branch).schema.shape)
        }
        if all(p.path.rpartition(".")[2] in names and p.text.startswith(NOT_A_FIELD) for p in error.problems):
            text = f"{NOT_A_FIELD}. Other code has stored it, and this code can only keep or DELETE it"
            raise UnknownFieldError(*(problem._replace(text=text) for problem in error.problems)) from None

    def require_schema(self) -> None:
        """Raise unless this code can change the memory."""
        self.blocks(self.versions.schema.runs_user_code)
        self._require_mendable()
        if self.versions.foreign(self.doc):
            raise SchemaError(
                f"The memory of session {self.row.branch.session!r} was written under a schema."
                " To change it, open the session with that schema and its migrations."
            )

    def _require_mendable(self) -> None:
        """No write can mend a memory whose schema is newer than this code, or whose migration fails."""
        if self.mismatch and not isinstance(self.mismatch, SchemaMismatch):
            raise self.mismatch

    def table(self, name: str) -> dict[str, Json]:
        """Return an object of the document that may be edited in place until the next `seal`."""
        if self.doc[name] is self._sealed.get(name):
            self.doc[name] = dict(self.doc[name])
        table: dict[str, Json] = self.doc[name]
        return table

    def find(self, ids: Collection[str]) -> Mapping[str, tuple[int, Message] | None]:
        """Return the slot and content of these messages, as this transaction leaves them."""
        if unknown := [id for id in ids if id not in self._known]:
            self.blocks()
            self._known |= dict.fromkeys(unknown) | self.head.locate(unknown)
        return self._known

    def edited_since(self, version: int, *, before_slot: int) -> bool:
        """Whether a commit after that version replaced or removed a message before that slot."""
        self.blocks()
        entries = self.head.log.entries(version, self.head.version)
        return any(slot < before_slot for entry in entries for slot, _ in entry.edits)

    def _new_among(self, messages: Sequence[Message | RemoveMessage]) -> list[Message]:
        """Return the messages that would be added, or that would newly answer a call.

        Raise if one that is to be removed does not exist.
        """
        known, new = self.find([message.id for message in messages]), dict[str, Message]()
        for index, message in enumerate(messages):
            old = known[message.id]
            if isinstance(message, Message):
                if not old or message.tool_call_id not in (None, old[1].tool_call_id):
                    new[message.id] = message
            elif not old and message.id not in new:
                raise StateValidationError.at(f"messages.{index}", f"no message has the id {message.id!r}")
        return list(new.values())

    def put(self, messages: Sequence[Message | RemoveMessage]) -> None:
        """Add, replace or remove messages by id."""
        known = self.find([message.id for message in messages])
        for message in messages:
            found = known[message.id]
            if found and found[1] != message:
                self.place(found[0], message)
            elif not found and isinstance(message, Message):
                self.add(message)

    def add(self, message: Message) -> int:
        """Append a message whose id is known to be new, and return its slot."""
        self.end += 1
        self.place(self.end - 1, message)
        return self.end - 1

    def place(self, slot: int, message: Message | RemoveMessage) -> None:
        self._edits[slot] = message
        self._known[message.id] = (slot, message) if isinstance(message, Message) else None

    def changed(self) -> bool:
        return bool(self._edits) or not same(self._sealed, self._stored())

    def _stored(self) -> Doc:
        """The document as this branch's own log is to hold it."""
        return self.doc | {"memory": self.split().whole} if self.carried else self.doc

    def seal(self) -> None:
        """Close the commit being built, if it holds anything, and start the next."""
        if "summary" in self.doc and any(slot < self.doc["summary"]["slot"] for slot in self._edits):
            del self.doc["summary"]  # The summary would still tell the model what was changed or removed.
        changes = diff(self._sealed, doc := self._stored())
        for name, got in apply(self._sealed, changes)["memory"].items() if self.keeps_order else ():
            changes += reorderings(got, doc["memory"][name], ("memory", name))
        if not (changes or self._edits or self.note or self._key):
            return
        if self.mismatch and not self.must_land:
            raise self.mismatch
        if self._declare_secrets():
            doc, others = self._stored(), [change for change in changes if change.path[0] != "secrets"]
            changes = [*others, Change("set", ("secrets",), doc["secrets"])]
        stamp = self.version, round(self.now, 4), "", self.author, self.turn
        edits = sorted(self._edits.items())
        self.entries.append(Entry(*stamp, changes, self._first_slot, edits, self.note, self._key))
        self._sealed, self._first_slot = dict(doc), self.end
        self._edits, self.note, self._key = {}, {}, None

    def _declare_secrets(self) -> bool:
        """Record where the schema and the called tools have secrets, for readers that have neither."""
        places, secrets_of = list[Place](self.versions.secrets), self.rules.secrets_of
        for message in self._edits.values():
            for call in getattr(message, "tool_calls", ()):
                places += secrets_of(call.name)
        if "request" in self.note:
            places += secrets_of(self.author.removeprefix("tool:"))
        known = self.doc.get("secrets", ())
        if places and (new := [list(place) for place in dict.fromkeys(places) if list(place) not in known]):
            self.doc["secrets"] = [*known, *new]
        if is_new := self.doc.get("secrets") is not self._sealed.get("secrets"):
            self.note[SECRETS] = self.doc["secrets"]
        return is_new

    def finish(self) -> list[Entry]:
        """Return the commits to append. A migration is stored only along with another change."""
        if not self.must_land:
            self._require_mendable()
        self.seal()
        return self.entries if len(self.entries) > self._migrations else []
