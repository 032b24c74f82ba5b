"""Commits as callers see them (`Commit`) and as the log has them (`Entry`)."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from datetime import UTC, datetime
from hashlib import blake2b
from itertools import chain
from typing import Any, NamedTuple

from pydantic_core import from_json, to_json

from stateline.log import codec
from stateline.state.changes import Change
from stateline.state.errors import DamageError, StateValidationError
from stateline.state.messages import Message, RemoveMessage, adopt_message
from stateline.state.transcript import Edit
from stateline.state.usage import Usage, noted_usage
from stateline.state.values import Json, copy
from stateline.stores.base import Record

Doc = dict[str, Any]
"""A branch's state apart from its messages, as JSON. docs/architecture.md lists its keys."""

# The rest of the document is the runtime's bookkeeping.
_PUBLIC = ("memory", "config", "metadata", "goto", "node", "summary", "timers", "role")

REDACTED, SECRETS = "redacted", "_secrets"
"""The notes of a commit that follows a redaction, and of one that declares secrets. Each has a mark."""


@dataclass(frozen=True)
class Commit:
    """One atomic change of a branch: who made it, when, and what it changed."""

    version: int
    """The commit's number in its branch, from 1. `session.get(at=version)` reads the state after it."""
    time: datetime
    """When the commit was made, in UTC."""
    author: str
    """Who made the commit.

    A turn's commits have authors such as `"user"`, `"model"`, `"tool:NAME"` and `"trigger:NAME"`. Your own
    writes have the `author` or `by` that you passed, which is `"api"` by default.
    """
    turn: str | None
    """The id of the turn that made the commit, or `None` for a write from outside a turn."""
    changes: list[Change]
    """What changed, apart from the messages.

    Each path starts with `memory`, `config`, `metadata`, `goto`, `node`, `summary`, `timers` or `role`.
    """
    messages: list[Message | RemoveMessage]
    """The messages that the commit added or replaced, and a `RemoveMessage` for each that it removed."""
    key: str | None = None
    """The idempotency key that the commit was written with, or `None`."""
    note: dict[str, Any] = field(default_factory=dict)
    """JSON about what else happened in the commit. These are among its keys:

    - `ended`: the status with which the turn ended.
    - `decision`: the approval or denial of a call.
    - `error`: what went wrong in a tool or a turn.
    - `dropped`: why a tool's change was not saved.
    - `guardrails`: which guardrails acted.
    - `app`: the `note` that was passed to `Session.replace`.
    """

    @property
    def usage(self) -> Usage | None:
        """The tokens and requests that this step used, or `None` if it asked no model."""
        return noted_usage(self.note)

    @property
    def model(self) -> str | None:
        """The name of the model that `usage` was spent on. The first release did not record it."""
        return self.note.get("model")

    @property
    def session_id(self) -> str | None:
        """For a commit of shared memory, the session that made it, if one did."""
        return self.note.get("session")

    @property
    def scope(self) -> str | None:
        """For a commit of shared memory, `"owner"` or `"app"`. Its `version` is then that memory's own."""
        return self.note.get("scope")

    def to_json(self) -> dict[str, Any]:
        """Return the commit as JSON, with its `usage`, `model`, `session_id` and `scope`."""
        return {
            **vars(self),
            "time": self.time.isoformat(),
            "usage": self.usage and dict(vars(self.usage)),
            "model": self.model,
            "session_id": self.session_id,
            "scope": self.scope,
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
    """The length of the commit's JSON."""
    changes_weight: int = 0
    """An estimate of the bytes that the changes take in memory."""
    messages_weight: int = 0

    @property
    def end_slot(self) -> int:
        return self.first_slot + sum(slot >= self.first_slot for slot, _ in self.edits)

    @property
    def added(self) -> list[Message]:
        """The new messages, without those that replace earlier ones."""
        return [m for slot, m in self.edits if slot >= self.first_slot and isinstance(m, Message)]

    @property
    def all_changes(self) -> Sequence[Change]:
        """The changes, followed by those that this commit made to shared memory."""
        return [*self.changes, *self.note["_shared"]] if "_shared" in self.note else self.changes

    def commit(self) -> Commit:
        changes = [Change(op, tuple(path), copy(v)) for op, path, v in self.all_changes if path[0] in _PUBLIC]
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
        edits = [(slot, RemoveMessage(m) if type(m) is str else Message.unpack(m)) for slot, m in packed]
        return cls(version, time, nonce, author, turn, changes, first_slot, edits, note, key, size)

    @classmethod
    def decode(cls, session: str, version: int, body: bytes) -> "Entry":
        try:
            text = codec.unpack(body)
            return cls.from_json(version, from_json(text), 0).measured(text)
        except (ValueError, TypeError) as error:
            raise DamageError(session, version) from error

    def encode(self) -> tuple["Entry", Record]:
        """Return this entry with its size filled in, and the record to store."""
        fields = self.to_json()
        fields[4] = list(map(tuple, self.changes))  # pydantic is slow to recognise a named tuple.
        # The messages get a line of their own, so that `MessageEdits` can skip the rest.
        text = b"%b,\n%b\n,%b" % (to_json(fields[:6])[:-1], to_json(fields[6]), to_json(fields[7:])[1:])
        try:
            from_json(text)  # A commit that cannot be read back would make the whole branch unreadable.
        except ValueError as error:
            raise StateValidationError.at("commit", f"could not be read back: {error}") from error
        return self.measured(text), Record(codec.pack(text), self.marks(), bool(self.edits))

    def measured(self, text: bytes) -> "Entry":
        """Return this entry with the size and the weights of its JSON filled in."""
        changes, _, rest = text.partition(b"\n")
        messages = _messages_weight(rest, [message for _, message in self.edits]) if self.edits else 0
        return Entry(*self[:-3], len(text), json_weight(changes), messages)

    def marks(self) -> list[int]:
        marks = {message_mark(message.id) for _, message in self.edits}
        if REDACTED in self.note or SECRETS in self.note:
            marks |= {note_mark(name) for name in (REDACTED, SECRETS) if name in self.note}
        return [*marks, key_mark(self.key[0])] if self.key else list(marks)


class MessageEdits(NamedTuple):
    """What a run of commits did to the messages."""

    after: int
    """The version before the first of them."""
    first_slot: int
    edits: Iterable[Edit]
    """Oldest first."""
    weight: int
    """An estimate of the bytes that the messages take in memory."""

    @classmethod
    def of(cls, entries: Sequence[Entry]) -> "MessageEdits":
        edits = [edit for entry in entries for edit in entry.edits]
        weight = sum(entry.messages_weight for entry in entries)
        return cls(entries[0].version - 1, entries[0].first_slot, edits, weight)

    @classmethod
    def decode(cls, session: str, records: Sequence[tuple[int, bytes]]) -> "MessageEdits":
        """Parse only the messages of each commit, since this is most of the cost of a cold read."""
        first = Entry.decode(session, *records[0])
        try:
            lines = codec.unpack_lines([body for _, body in records])[1::2]
            # Each line is `[[slot, message], …]`. Without its outer brackets, the lines parse as a few long
            # lists of slots and messages in turn, which spares the garbage collector two lists a commit.
            text = b"[[%b]]" % b",".join([line[2:-3] for line in lines])
            flat = list(chain.from_iterable(from_json(text, cache_strings="keys")))
            messages = [RemoveMessage(m) if type(m) is str else adopt_message(m, Message) for m in flat[1::2]]
            if len(lines) == len(records):
                edits = zip(flat[::2], messages, strict=True)
                return cls(first.version - 1, first.first_slot, edits, _messages_weight(text, messages))
        except (ValueError, TypeError):
            pass
        return cls.of([Entry.decode(session, *record) for record in records])  # This names the damaged one.


def json_weight(text: bytes) -> int:
    """Estimate the bytes that JSON takes once it is parsed. Small objects take 20 times their text."""
    containers, keys, items = text.count(b"{") + text.count(b"["), text.count(b'":'), text.count(b",")
    return _text_weight(text) + 140 * containers + 50 * keys + 50 * items


def _messages_weight(text: bytes, messages: Sequence[Message | RemoveMessage]) -> int:
    """Like `json_weight`, but it counts calls and parts, since a message's text may hold any brackets."""
    nested = [
        m.content or m.tool_calls for m in messages if type(m) is Message and type(m.content) is not str
    ]
    return _text_weight(text) + 500 * (len(messages) + sum(map(len, nested)))


def _text_weight(text: bytes) -> int:
    """A string's widest character sets the width of all, and Python may keep its UTF-8 beside it."""
    return len(text) * (2 if text.isascii() else 5 if b"\xf0" in text else 3)


def unpack(body: bytes) -> tuple[Json, int]:
    """Return the stored value, and the size of its JSON."""
    text = codec.unpack(body)
    return from_json(text), len(text)


def message_mark(id: str) -> int:
    return _mark(b"m" + id.encode())


def key_mark(key: str) -> int:
    return _mark(b"k" + key.encode())


def note_mark(name: str) -> int:
    return _mark(b"n" + name.encode())


def _mark(text: bytes) -> int:
    return int.from_bytes(blake2b(text, digest_size=8).digest(), signed=True)
