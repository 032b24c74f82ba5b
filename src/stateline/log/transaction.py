"""A candidate for a branch's next commits. Whatever it holds has been validated."""

import copy
import secrets
import time
from collections.abc import Collection, Mapping, Sequence
from typing import Any

from pydantic_core import to_json

from stateline.log.commit import Entry
from stateline.log.config import check_config
from stateline.log.head import Doc, Head
from stateline.log.migrations import Misfit, Versions
from stateline.log.update import Update
from stateline.state import limits
from stateline.state.changes import diff
from stateline.state.errors import ConflictError, SchemaError, StateValidationError, suggest
from stateline.state.merge import ThreeWay, patched
from stateline.state.messages import Message, RemoveMessage
from stateline.state.schema import MEMORY
from stateline.state.values import DELETE, Json, same
from stateline.stores import Lease, Row


class Transaction:
    def __init__(self, row: Row, head: Head, versions: Versions, nodes: Collection[str] = ()) -> None:
        self.row, self.head, self.versions, self._nodes = row, head, versions, nodes
        self.doc: Doc = dict(head.doc)
        """Replace its values; never mutate them."""
        self.entries: list[Entry] = []
        self.lease: Lease | None = None
        self.author = "api"
        self.turn: str | None = None
        self.note: dict[str, Any] = {}
        self.end = head.transcript.end
        self._sealed, self._first_slot = head.doc, self.end
        self._key: tuple[str, str] | None = None
        self._edits: dict[int, Message | RemoveMessage] = {}
        self._known: dict[str, tuple[int, Message] | None] = {}
        self.misfit: SchemaError | None = None
        """Why this code cannot use the memory. No commit is made unless it mends that, or records a fact."""
        self.records_fact = False
        """Set for a tool's result, which must land even if newer code has taken the session over."""
        if head.version and not versions.foreign(head.doc):
            self._migrate()
        self._upkeep = len(self.entries)

    def _migrate(self) -> None:
        try:
            memory = self.versions.memory(self.head)
        except SchemaError as misfit:
            self.misfit = misfit
            return
        if memory is not self.doc["memory"] or self.doc["schema"] != self.versions.stamp:
            self.doc.update(memory=memory, schema=self.versions.stamp)
            self.author = "migration"
            self.seal()
            self.author = "api"

    @property
    def version(self) -> int:
        """The version of the commit being built."""
        return self.head.version + len(self.entries) + 1

    def trial(self, update: Update) -> None:
        """Raise if the update would be refused. Either way, apply none of it."""
        scratch = copy.copy(self)
        scratch._edits, scratch._known = {}, dict(self._known)
        scratch.update(update)

    def create(self, memory: Json, session_type: str = "text") -> None:
        """Begin a session. Its first commit holds the defaults, so that they never differ between loads."""
        self.doc.update(schema=self.versions.stamp, type=limits.check_id(session_type, "session_type"))
        self.doc.update(config={}, metadata={}, calls={}, queue={})
        self.set_memory(memory)

    def repeats(self, key: str | None, digest: str) -> Entry | None:
        """The commit that already used `key`. If there is none, this one uses it."""
        if key is None:
            return None
        first = self.head.log.keyed(key, self.head.version)
        if not first:
            self._key = key, digest
        elif first.key and first.key[1] != digest:
            raise ConflictError(f"The key {key!r} was used at version {first.version} for another request.")
        return first

    def update(self, update: Update) -> None:
        """Apply all of an update, or raise and apply none of it."""
        doc = dict(self.doc)
        if update.memory:
            self.require_schema()
            doc.update(
                self._checked(patched(doc["memory"], update.memory, MEMORY, self.versions.schema.shape))
            )
        for name, patch in (("config", update.config), ("metadata", update.metadata)):
            if patch:
                doc[name] = patched(doc[name], patch, (name,))
                limits.check_size(len(to_json(doc[name])), limits.SETTINGS_BYTES, name)
        if update.config:
            check_config(doc["config"])
        if update.goto is DELETE:
            doc.pop("goto", None)
        elif update.goto is not None:
            if self._nodes and update.goto not in self._nodes:
                hint = suggest(update.goto, self._nodes)
                raise StateValidationError.at("goto", f"there is no node {update.goto!r}{hint}")
            doc["goto"] = update.goto
        if update.fresh:
            self._known |= {message.id: None for message in update.messages}
        self.put(update.messages)
        self.doc = doc
        self.misfit = None if update.memory else self.misfit

    def set_memory(self, memory: Json) -> None:
        self.doc.update(self._checked(memory))
        self.misfit = None

    def merged(self, base: Json, edit: Json, *, draft: bool) -> tuple[Json, list[str]]:
        """The memory with the edit from `base` to `edit` carried over, and the paths that clash."""
        self.require_schema()
        merge = ThreeWay(equal_is_clash=draft)
        return merge.merge(base, edit, self.doc["memory"], self.versions.schema.shape), merge.clashes

    def _checked(self, memory: Json) -> Doc:
        self.require_schema()
        return {"memory": self.versions.schema.check(memory), "schema": self.versions.stamp}

    def require_schema(self) -> None:
        self._require_mendable()
        if self.versions.foreign(self.doc):
            raise SchemaError(
                f"The memory of session {self.row.branch.session!r} was written under a schema."
                " To change it, open the session with that schema and its migrations."
            )

    def _require_mendable(self) -> None:
        """No write of this code's can mend a newer schema, or a migration that fails."""
        if self.misfit and not isinstance(self.misfit, Misfit):
            raise self.misfit

    def find(self, ids: Collection[str]) -> Mapping[str, tuple[int, Message] | None]:
        """The slot and content of these messages, as this transaction leaves them."""
        if unknown := [id for id in ids if id not in self._known]:
            self._known |= dict.fromkeys(unknown) | self.head.locate(unknown)
        return self._known

    def put(self, messages: Sequence[Message | RemoveMessage]) -> None:
        """Add, replace or remove messages by id."""
        known = self.find([message.id for message in messages])
        present = {message.id for message in messages if known[message.id]}
        for index, message in enumerate(messages):
            if isinstance(message, Message):
                present.add(message.id)
            elif message.id not in present:
                raise StateValidationError.at(f"messages.{index}", f"no message has the id {message.id!r}")
        for message in messages:
            found = known[message.id]
            if found and found[1] != message:
                self.place(found[0], message)
            elif not found and isinstance(message, Message):
                self.add(message)

    def add(self, message: Message) -> None:
        """Append a message whose id is known to be new."""
        self.end += 1
        self.place(self.end - 1, message)

    def place(self, slot: int, message: Message | RemoveMessage) -> None:
        self._edits[slot] = message
        self._known[message.id] = (slot, message) if isinstance(message, Message) else None

    def added(self) -> list[Message | None]:
        """What the new slots of the commit being built hold."""
        edits = [self._edits[slot] for slot in range(self._first_slot, self.end)]
        return [edit if isinstance(edit, Message) else None for edit in edits]

    def changed(self) -> bool:
        return bool(self._edits) or not same(self._sealed, self.doc)

    def seal(self) -> None:
        """Close the commit being built, if it holds anything, and start the next."""
        if "summary" in self.doc and any(slot < self.doc["summary"]["slot"] for slot in self._edits):
            del self.doc["summary"]  # It would keep telling the model what has been changed or removed.
        changes = list(diff(self._sealed, self.doc))
        if not (changes or self._edits or self.note or self._key):
            return
        if self.misfit and not self.records_fact:
            raise self.misfit
        stamp = self.version, round(time.time(), 4), secrets.token_urlsafe(3), self.author, self.turn
        edits = sorted(self._edits.items())
        self.entries.append(Entry(*stamp, changes, self._first_slot, edits, self.note, self._key))
        self._sealed, self._first_slot = dict(self.doc), self.end
        self._edits, self.note, self._key = {}, {}, None

    def finish(self) -> list[Entry]:
        """The commits to append. A migration rides along with a write, but is no reason for one."""
        if not self.records_fact:
            self._require_mendable()
        self.seal()
        return self.entries if len(self.entries) > self._upkeep else []
