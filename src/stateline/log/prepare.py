"""Turning commits into the `Write` that a store takes. Nothing here reads or writes the store."""

import os
from binascii import b2a_base64
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field

from pydantic_core import to_json

from stateline.log import codec
from stateline.log.commit import Entry
from stateline.log.head import Head
from stateline.log.sharing import LAST_VALID
from stateline.log.transaction import Transaction
from stateline.state.unknown import Split
from stateline.stores.base import Write, WriteAfterTip


@dataclass(slots=True, eq=False, repr=False)
class Prepared:
    """One branch's encoded commits, and what is needed to publish them once they are stored."""

    base: Head
    entries: list[Entry]
    write: Write
    snapshot_size: int = 0
    validated: bool = False
    """The memory after these commits has passed this code's schema."""
    shared: Mapping[str, "Prepared"] = field(default_factory=dict)
    """The writes to shared memory that go with this one, by kind."""
    fields: Collection[str] = ()
    """If the memory has shared fields, the names of all its fields in order."""
    split: Split | None = None
    """The memory after these commits, if it has unknown fields."""

    @property
    def is_empty(self) -> bool:
        return not (self.entries or self.write.create)

    def head(self) -> Head:
        """The head once the write is stored."""
        head = self.base.after(self.entries, self.snapshot_size) if self.entries else self.base
        if self.validated:
            head.split, head.checked = self.split, self.split.known if self.split else head.doc["memory"]
        if self.base.scopes and self.entries:
            head.scopes = {**self.base.scopes, **{kind: part.head() for kind, part in self.shared.items()}}
            if self.validated and self.split:
                head.scratch[LAST_VALID] = head.checked
            elif self.validated:  # Join the stored values themselves, so that the next write can skip them.
                values = head.checked
                for scope in head.scopes.values():
                    values = scope.checked | values  # A sub-agent's own field may have a shared one's name.
                head.scratch[LAST_VALID] = head.checked = {name: values[name] for name in self.fields}
        return head


def prepare(tx: Transaction, *, create: bool = False) -> Prepared:
    """Encode a transaction's commits, with the lease and the other values of the branch's row."""
    prepared = encode(tx.head, tx.finish(), create=create)
    waiting, wake_at = tx.rules.attention(tx.doc)
    prepared.write.lease, prepared.write.waiting = tx.lease, waiting
    prepared.write.wake = None if wake_at is None else wake_at - tx.now
    prepared.validated = bool(prepared.entries) and not (tx.mismatch or tx.versions.foreign(tx.doc))
    if tx.carried and (split := tx.split()).has_unknown:
        prepared.split = split
    if prepared.validated and tx.head.scopes:
        prepared.fields = tx.doc["memory"].keys()
        prepared.shared = {kind: prepare(own, create=not own.head.version) for kind, own in tx.scopes.items()}
    return prepared


def encode(head: Head, entries: Sequence[Entry], *, create: bool = False) -> Prepared:
    """Give each commit a nonce and encode it. The last one gets a snapshot if one is due."""
    encoded, records, size, tip = [], [], 0, head.tip
    is_format_2 = "format" in head.doc
    for version, time, _, *rest in entries:
        tip = b2a_base64(os.urandom(3), newline=False).decode()
        entry, record = Entry._make([version, time, tip, *rest]).encode()
        if is_format_2 := is_format_2 or any(path[0] == "format" for _, path, _ in entry.changes):
            record = record._replace(body=codec.FORMAT_2 + record.body)
        encoded.append(entry)
        records.append(record)
        size += entry.size
    snapshot = b""
    is_fork = create and head.version  # A fork copies nothing, so its snapshot waits for its next write.
    if records and not is_fork and head.needs_snapshot(size):
        snapshot = to_json(head.doc_after(encoded))
        records[-1] = records[-1]._replace(snapshot=codec.pack(snapshot))
    write = WriteAfterTip(head.log.branch, head.version, records, create, tip=tip, after_tip=head.tip)
    return Prepared(head, encoded, write, len(snapshot))
