"""A branch at one version: a JSON document, and the messages beside it."""

import os
import threading
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import chain
from operator import attrgetter
from typing import Any

from pydantic_core import to_json

from stateline.log.commit import REDACTED, Doc, Entry, MessageEdits, json_weight
from stateline.log.reader import PAGE, Log
from stateline.state.changes import apply
from stateline.state.errors import DamageError, SessionNotFoundError
from stateline.state.limits import check_count
from stateline.state.messages import Message
from stateline.state.scopes import described
from stateline.state.transcript import Gap, Slotted, Transcript
from stateline.state.unknown import Split
from stateline.state.values import Json
from stateline.stores import Row

_SNAPSHOT_AFTER = 4 * 1024
_extending = threading.Lock()
_size, _changes = attrgetter("size"), attrgetter("changes")


@dataclass(slots=True, eq=False, repr=False)
class Head:
    """A branch's state after one commit."""

    log: Log
    version: int = 0
    doc: Doc = field(default_factory=dict)
    """It is never mutated, since versions share its parts."""
    transcript: Transcript = field(default_factory=Transcript)
    snapshot_size: int = 0
    replay_size: int = 0
    """The bytes of the commits since the last snapshot."""
    tip: str = ""
    """The nonce of the last commit."""
    checked: Json = None
    """The memory after validation by this code's schema, or None if it has not been validated yet."""
    scratch: dict[object, Any] = field(default_factory=dict)
    """A cache for what other layers derive from the branch. Later versions share it.

    A value that may be large has a `weight` attribute, with the bytes that it takes.
    """
    on_growth: Callable[["Head"], object] | None = None
    """Called after older messages were read in, which may be long after the head was cached."""
    doc_weight: int = 0
    """An upper estimate of the bytes that the document takes in memory, or 0 if it is yet to be weighed."""
    scopes: Mapping[str, "Head"] | None = None
    """The heads of the shared memory that goes with this one, by kind. None means those that it last saw."""
    split: Split | None = None
    """Set along with `checked`, if the stored memory has fields that this code does not know."""

    @classmethod
    def load(cls, log: Log, version: int, tip: str = "") -> "Head":
        """Pass the commit's nonce as `tip`, if it is known, and a large rewind's commit need not be read."""
        base, doc, size = log.snapshot(version)
        if tip and base == version and (gaps := doc.get("gaps")) and (gap := Gap(*gaps[-1])).version == base:
            return cls(log, version, doc, Transcript(gap.end_after, gap.end_after, version), size, tip=tip)
        entries = log.entries(min(base, version - 1), version)
        replay = entries if base < version else []
        end = entries[-1].end_slot
        head = cls(
            log,
            version,
            _applied(log, doc, replay),
            Transcript(end, end, version),
            size,
            tip=entries[-1].nonce,
        )
        head.snapshot_size, head.replay_size = head._sizes_after(replay)
        head._prepend(MessageEdits.of(entries), head.transcript)
        return head

    @classmethod
    def load_earlier(cls, log: Log, version: int, newest: int) -> "Head":
        if not 1 <= check_count(version, "version") <= newest:
            name = described(log.branch.session).removeprefix("session ")
            raise SessionNotFoundError(f"{name} has versions 1 to {newest}, not {version}")
        return cls.load(log, version)

    def after(self, entries: Sequence[Entry], snapshot_size: int = 0) -> "Head":
        """The head after these stored commits. `snapshot_size` is that of the last one's snapshot, if any."""
        doc, transcript, doc_weight = self.doc_after(entries), self.transcript, self.doc_weight
        for entry in entries:
            doc_weight += entry.changes_weight
            if entry.edits:
                transcript = transcript.after(entry.edits, entry.messages_weight)
        kept = doc["memory"] is self.doc.get("memory") and doc["schema"] is self.doc["schema"]
        kept = kept and self.scopes is None and "shared" not in doc
        kept = kept and doc.get("deferred") is self.doc.get("deferred")
        version, checked = self.version + len(entries), self.checked if kept else None
        sizes = (snapshot_size, 0) if snapshot_size else self._sizes_after(entries)
        tip = entries[-1].nonce if entries else self.tip
        head = Head(self.log, version, doc, transcript, *sizes, tip, checked, self.scratch)
        head.split = None if checked is None else self.split
        if self.doc_weight and not snapshot_size:
            head.doc_weight = doc_weight
        return head

    def following(self, row: Row) -> "Head":
        """The head that a row of this branch names. Only the commits that this one lacks are read.

        If the store has lost commits that this head holds, as after a failover, it is loaded afresh.
        So it is after a redaction, which has rewritten them.
        """
        if (row.version, row.tip) == (self.version, self.tip):
            return self
        if 0 < row.version - self.version <= 4 * PAGE:
            own, *newer = self.log.entries(self.version - 1, row.version)
            if own.nonce == self.tip and not any(REDACTED in entry.note for entry in newer):
                return self.after(newer)
        return Head.load(self.log, row.version, row.tip)

    def _sizes_after(self, entries: Sequence[Entry]) -> tuple[int, int]:
        added = sum(map(_size, entries))
        if entries and entries[0].version == 1:  # Apart from its messages, the first commit is a snapshot.
            size = len(to_json(entries[0].changes)) if entries[0].edits else entries[0].size
            return size, added - size
        return self.snapshot_size, self.replay_size + added

    def doc_after(self, entries: Sequence[Entry]) -> Doc:
        return _applied(self.log, self.doc, entries)

    def at(self, version: int | None) -> "Head":
        """This branch at an earlier version."""
        if version is None:
            return self
        if check_count(version, "version") == self.version:
            return replace(self, scopes=None, checked=None) if self.unseen_scopes() else self
        return Head.load_earlier(self.log, version, self.version)

    def unseen_scopes(self) -> dict[str, int]:
        """The versions of those of its scopes that are not as its last commit saw them, by kind."""
        seen = self.doc.get("shared", {})
        return {
            kind: scope.version
            for kind, scope in (self.scopes or {}).items()
            if kind not in seen or seen[kind]["version"] != scope.version
        }

    def messages(self, last: int | None = None) -> list[Message]:
        """The newest messages. It reads only as far back as it must."""
        held = self.transcript.end - self.transcript.start
        page = self.version if last is None else max(last - held, 1)
        while (found := self.transcript.last(last)) is None:
            self._read_back(page)
            page *= 2
        return found

    def messages_since(self, slot: int) -> list[Message]:
        return self._read_back_to(slot).since(slot)

    def slotted_since(self, slot: int) -> list[Slotted]:
        """The messages from `slot` on, each with its slot."""
        return self._read_back_to(slot).numbered(slot)

    def locate(self, ids: Collection[str]) -> dict[str, Slotted]:
        """The slot and content of each of these messages that exists."""
        versions = self.log.last_edits(ids, self.version)
        found = self.transcript.find(versions)
        for version in {version for id, version in versions.items() if id not in found}:
            for slot, message in self.log.entry(version).edits:
                if isinstance(message, Message) and versions.get(message.id) == version:
                    found[message.id] = slot, message
        return found

    def _read_back_to(self, slot: int) -> Transcript:
        while (transcript := self.transcript).start > slot:
            self._read_back(transcript.start - slot)
        return transcript

    def _read_back(self, limit: int) -> None:
        transcript = self.transcript  # Another thread may be reading back too.
        if not transcript.start:
            return
        gaps = (Gap(*fields) for fields in reversed(self.doc.get("gaps", ())))
        gap, after = next((gap for gap in gaps if gap.before < transcript.unread), None), 0
        if gap and transcript.unread > gap.version:
            after = gap.version
        elif gap:
            limit = 1  # Read the rewind's own commit, which is large, only for the messages that it added.
        if gap and not after and transcript.start <= gap.end:
            self._extend(transcript, transcript.across(gap))
        elif edits := self.log.with_messages(after, transcript.unread, limit):
            self._prepend(edits, transcript)
        elif after:
            self._extend(transcript, replace(transcript, unread=after))
        else:
            raise self.log.missing(transcript.unread)
        if self.on_growth:
            self.on_growth(self)

    def _prepend(self, edits: MessageEdits, transcript: Transcript) -> None:
        try:
            self._extend(transcript, transcript.before(*edits))
        except KeyError:
            raise self.log.missing(transcript.unread) from None

    def _extend(self, old: Transcript, new: Transcript) -> None:
        """If another thread came first, keep its transcript. That thread relies on what it has read."""
        with _extending:
            if self.transcript is old:
                self.transcript = new

    def needs_snapshot(self, added: int) -> bool:
        """Snapshots bound the cost of a load, and take at most a fraction of the log's own bytes."""
        return self.version > 0 and self.replay_size + added >= max(8 * self.snapshot_size, _SNAPSHOT_AFTER)

    @property
    def size(self) -> int:
        """An upper bound on the bytes of the memory. The logs since their last snapshots hold all of it."""
        size = self.snapshot_size + self.replay_size
        for scope in self.scopes.values() if self.scopes else ():
            size += scope.snapshot_size + scope.replay_size
        return size

    @property
    def weight(self) -> int:
        """An estimate of the bytes that this head takes in memory."""
        self.doc_weight = self.doc_weight or json_weight(to_json(self.doc))
        copies = 1 if self.checked is self.doc.get("memory") else 2  # Validation may make a second one.
        derived: int = sum(getattr(value, "weight", 0) for value in list(self.scratch.values()))
        if self.scopes and "owner" in self.scopes:  # This head keeps it alive after the cache has let it go.
            derived += self.scopes["owner"].doc_weight
        return 3000 + copies * self.doc_weight + self.transcript.weight + derived


def _applied(log: Log, doc: Doc, entries: Sequence[Entry]) -> Doc:
    try:
        result: Doc = apply(doc, chain.from_iterable(map(_changes, entries)))
    except (LookupError, TypeError, ValueError, AttributeError) as error:
        raise DamageError(log.branch.session, entries[0].version) from error
    return result


if hasattr(os, "fork"):  # A child must not inherit the lock while another thread holds it.
    os.register_at_fork(
        before=_extending.acquire, after_in_parent=_extending.release, after_in_child=_extending.release
    )
