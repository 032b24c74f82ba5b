"""Commits as callers see them (`Commit`) and as the log has them (`Entry`)."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from datetime import UTC, datetime
from hashlib import blake2b
from typing import Any, NamedTuple

from pydantic_core import from_json, to_json

from stateline.log import codec
from stateline.state.changes import Change
from stateline.state.errors import DamageError, StateValidationError
from stateline.state.messages import Message, RemoveMessage
from stateline.state.transcript import Edit
from stateline.state.values import Json, copy
from stateline.stores.base import Record

Doc = dict[str, Any]
"""A branch's state apart from its messages, as JSON. docs/architecture.md lists its keys."""

# The rest of the document is the runtime's bookkeeping.
_PUBLIC = ("memory", "config", "metadata", "goto", "node", "summary")


@dataclass(frozen=True)
class Commit:
    """One atomic change of a branch."""

    version: int
    time: datetime
    author: str
    turn: str | None
    changes: list[Change]
    """Paths start with `memory`, `config`, `metadata`, `goto`, `node` or `summary`."""
    messages: list[Message | RemoveMessage]
    key: str | None = None
    note: dict[str, Any] = field(default_factory=dict)
    """What else happened, such as `usage`, `decision`, `dropped` or `ended`."""

    def to_json(self) -> dict[str, Any]:
        return {
            **vars(self),
            "time": self.time.isoformat(),
            "changes": [{"op": op, "path": list(path), "value": value} for op, path, value in self.changes],
            "messages": [m.to_json() if isinstance(m, Message) else {"remove": m.id} for m in self.messages],
        }


class Entry(NamedTuple):
    """A commit in the log. Its values are shared with the cache, so they never reach a caller."""

    version: int
    time: float
    nonce: str
    """A random mark that tells this commit from any other attempt at the same version."""
    author: str
    turn: str | None
    changes: Sequence[Change]
    first_slot: int
    """The slot of the first message that this commit adds."""
    edits: Sequence[Edit]
    note: dict[str, Any]
    """Names that start with an underscore are the runtime's own."""
    key: tuple[str, str] | None
    """The idempotency key, and a digest of the request that used it."""
    size: int = 0

    @property
    def end_slot(self) -> int:
        return self.first_slot + sum(slot >= self.first_slot for slot, _ in self.edits)

    @property
    def added(self) -> list[Message]:
        """The new messages, without those that replace earlier ones."""
        return [m for slot, m in self.edits if slot >= self.first_slot and isinstance(m, Message)]

    def commit(self) -> Commit:
        changes = [Change(op, tuple(path), copy(v)) for op, path, v in self.changes if path[0] in _PUBLIC]
        messages = [message for _, message in self.edits]
        key = self.key[0].strip("\0") if self.key else None
        time = datetime.fromtimestamp(self.time, UTC)
        note = copy({name: value for name, value in self.note.items() if not name.startswith("_")})
        return Commit(self.version, time, self.author, self.turn, changes, messages, key, note)

    def to_json(self) -> list[Json]:
        edits = [(slot, m.pack() if isinstance(m, Message) else m.id) for slot, m in self.edits]
        return [*self[1:7], edits, self.note, self.key]

    @classmethod
    def from_json(cls, version: int, fields: Json, size: int) -> "Entry":
        time, nonce, author, turn, changes, first_slot, packed, note, key = fields
        edits = [(slot, _edit(message)) for slot, message in packed]
        return cls(version, time, nonce, author, turn, changes, first_slot, edits, note, key, size)

    @classmethod
    def decode(cls, session: str, version: int, body: bytes) -> "Entry":
        try:
            return cls.from_json(version, *unpack(body))
        except (ValueError, TypeError) as error:
            raise DamageError(session, version) from error

    def encode(self) -> tuple["Entry", Record]:
        """Return this entry with its size filled in, and the record to store."""
        fields = self.to_json()
        # The messages get a line of their own, so that `MessageEdits` can skip the rest.
        text = b"%b,\n%b\n,%b" % (to_json(fields[:6])[:-1], to_json(fields[6]), to_json(fields[7:])[1:])
        try:
            from_json(text)  # A commit that cannot be read back would make the whole branch unreadable.
        except ValueError as error:
            raise StateValidationError.at("commit", f"could not be read back: {error}") from error
        return Entry(*self[:-1], len(text)), Record(codec.pack(text), self.marks(), bool(self.edits))

    def marks(self) -> list[int]:
        marks = {message_mark(message.id) for _, message in self.edits}
        return [*marks, key_mark(self.key[0])] if self.key else list(marks)


class MessageEdits(NamedTuple):
    """What a run of commits did to the messages."""

    after: int
    """The version before the first of them."""
    first_slot: int
    edits: Sequence[Edit]
    """Oldest first."""
    size: int

    @classmethod
    def of(cls, entries: Sequence[Entry]) -> "MessageEdits":
        edits = [edit for entry in entries for edit in entry.edits]
        size = sum(entry.size for entry in entries if entry.edits)
        return cls(entries[0].version - 1, entries[0].first_slot, edits, size)

    @classmethod
    def decode(cls, session: str, records: Sequence[tuple[int, bytes]]) -> "MessageEdits":
        """Parse only the messages of each commit, since this is most of the cost of a cold read."""
        first, edits, size = Entry.decode(session, *records[0]), list[Edit](), 0
        for version, body in records:
            try:
                text = codec.unpack(body)
                for slot, packed in from_json(text.split(b"\n", 2)[1], cache_strings="keys"):
                    edits.append((slot, _edit(packed)))
            except (ValueError, TypeError, IndexError) as error:
                raise DamageError(session, version) from error
            size += len(text)
        return cls(first.version - 1, first.first_slot, edits, size)


def _edit(packed: Json) -> Message | RemoveMessage:
    return RemoveMessage(packed) if type(packed) is str else Message.unpack(packed)


def unpack(body: bytes) -> tuple[Json, int]:
    """Return the stored value, and the size of its JSON."""
    text = codec.unpack(body)
    return from_json(text), len(text)


def message_mark(id: str) -> int:
    return _mark(b"m" + id.encode())


def key_mark(key: str) -> int:
    return _mark(b"k" + key.encode())


def _mark(text: bytes) -> int:
    return int.from_bytes(blake2b(text, digest_size=8).digest(), signed=True)
