"""Redacting one branch's log, in memory.

Commits hold differences, so a text may be split between two, or be a key in a path. So this redacts the
document at each version, and takes the differences anew. It can go on later, if the branch has grown.
"""

from collections.abc import Collection, Mapping, Sequence
from typing import NamedTuple

from pydantic_core import to_json

from stateline.log import codec
from stateline.log.commit import REDACTED, Doc, Entry
from stateline.log.head import Head
from stateline.log.reader import PAGE, Log
from stateline.log.update import ERASED_DIGEST
from stateline.sessions.redaction import places
from stateline.sessions.redaction.places import Redact, Rule, redacted
from stateline.sessions.redaction.text import MARK
from stateline.state.changes import Change, apply, diff, reorderings
from stateline.state.messages import Message
from stateline.state.shape import Shape
from stateline.state.values import Json, copy
from stateline.stores import Record
from stateline.stores.rewriting import snapshots_between


class Outdated(Exception):
    """What has been replayed is of no use, since another redaction or a new fork came after it."""


class Point(NamedTuple):
    """A branch at one version."""

    stored: Doc
    redacted: Doc
    """It is the very same object as `stored` if that has nothing to redact."""
    end_slot: int = 0
    is_changed: bool = False
    """A commit up to here was changed, on this branch or on one that it was forked from."""


_BLANK: Doc = {}
START = Point(_BLANK, _BLANK)


class Replay:
    """All calls block."""

    def __init__(self, log: Log, start: Point, redact: Redact, shape: Shape) -> None:
        self.log, self.version, self.point = log, log.branch.base, start
        self.records: dict[int, Record] = {}
        """The commits to replace, by version."""
        self.places = 0
        self.forks: dict[int, Point] = {}
        """The points at which other branches begin."""
        self.scopes: Mapping[str, ScopeReplay] = {}
        self._redact, self._shape, self._is_resumed = redact, shape, False

    def advance(self, upto: int, forks: Collection[int] = ()) -> None:
        log = self.log
        for after in range(self.version, upto, PAGE):
            last = min(after + PAGE, upto)
            snapshots = snapshots_between(log.store, log.branch.id, after, last)
            for entry in log.entries(after, last):
                if self._is_resumed and REDACTED in entry.note:
                    raise Outdated
                self._step(entry, entry.version in snapshots)
                if entry.version in forks:
                    self.forks[entry.version] = self.point
        self._is_resumed = True

    def _step(self, entry: Entry, has_snapshot: bool) -> None:
        before, doc = self.point, Head(self.log, doc=self.point.stored).doc_after([entry])
        memory = places.memory_rule(doc, self._shape)
        self._look_at(entry, doc, memory)
        done = redacted(self._redact, places.document_rule(memory), doc, before.stored, before.redacted)
        new = self._rewritten(entry, doc, done, memory)
        old_text, new_text = to_json(entry.to_json()), to_json(new.to_json())
        if is_changed := old_text != new_text:
            self.places += max(new_text.count(MARK.encode()) - old_text.count(MARK.encode()), 1)
            self._note_rewritten(new)
        # A digest would confirm a guess. A request may also have had the text where it changed nothing.
        if new.key and new.key[1] not in ("", ERASED_DIGEST):
            is_callers = not new.key[0].startswith("\0")
            if is_changed or (is_callers and done is not doc):
                new, is_changed = new._replace(key=(new.key[0], ERASED_DIGEST)), True
        if is_changed or (has_snapshot and done is not doc):
            record = new.encode()[1]
            self.records[entry.version] = record._replace(
                body=codec.FORMAT_2 * ("format" in done) + record.body,
                snapshot=codec.pack(to_json(done)) if has_snapshot else None,
            )
        self.version = entry.version
        self.point = Point(doc, done, entry.end_slot, before.is_changed or is_changed)

    def _rewritten(self, entry: Entry, doc: Doc, done: Doc, memory: Rule) -> Entry:
        """The commit keeps its nonce, and so the keys that durable handlers get for it."""
        stored, was = self.point.stored, self.point.redacted
        changes = list[Change]()
        for root, own in _by_root(entry.changes).items():
            if was.get(root) is not stored.get(root) or done.get(root) is not doc.get(root):
                old, new = ({root: each[root]} if root in each else {} for each in (was, done))
                may_reorder = root == "memory" and any(isinstance(value, dict) for _, _, value in own)
                own = diff(old, new)
                if may_reorder:  # A commit may have stored no more than a new order of keys.
                    own += reorderings(apply(old, own)[root], new[root], (root,))
            changes += own
        if _by_root(copy(changes)) == _by_root(entry.changes):  # Only their order differs.
            changes = list(entry.changes)
        edits = [(slot, self._message(m) if isinstance(m, Message) else m) for slot, m in entry.edits]
        note = dict(redacted(self._redact, places.NOTE, entry.note))
        if source := note.get("_source"):  # A merge stores how its source's memory differs from its own.
            theirs = apply(doc["memory"], source["changes"])
            clean = redacted(self._redact, memory, theirs, doc["memory"], done["memory"])
            if clean is not theirs or done["memory"] is not doc["memory"]:
                note["_source"] = source | {"changes": diff(done["memory"], clean)}
        if "_shared" in note:
            note["_shared"] = places.changes(
                self._redact, {"memory": memory}, self._shared_changes(entry, doc)
            )
        if "_sent" in note and done["memory"] is not doc["memory"]:  # These are digests of values.
            note["_sent"] = {}
        return entry._replace(changes=changes, edits=edits, note=note)

    def _message(self, message: Message) -> Message:
        packed = copy(message.pack())
        return message if (new := places.message(self._redact, packed)) is packed else Message.unpack(new)

    def _shared_changes(self, entry: Entry, doc: Doc) -> list[Json]:
        """The note repeats what the commit did to its scopes, so it must follow their rewritten commits."""
        changes: list[Json] = entry.note["_shared"]
        for kind, seen in doc.get("shared", {}).items() if entry.version > 1 else ():
            own = self.scopes[kind].rewritten.get(seen["version"]) if kind in self.scopes else None
            if own and own.time == entry.time:
                changes = [change for change in changes if change[1][1] not in seen["defaults"]]
                changes += (change for change in own.changes if change[1][0] == "memory")
        return changes

    def _look_at(self, entry: Entry, doc: Doc, memory: Rule) -> None:
        """Called before a commit is redacted."""

    def _note_rewritten(self, entry: Entry) -> None:
        """Called with each commit that was changed."""


def _by_root(changes: Sequence[Change]) -> dict[str, list[Change]]:
    grouped: dict[str, list[Change]] = {}
    for change in changes:
        grouped.setdefault(str(change[1][0]), []).append(change)
    return grouped


class ScopeReplay(Replay):
    """Of shared memory, only the texts that one session wrote are redacted, and those that grew from them."""

    def __init__(self, log: Log, redact: Redact, shape: Shape, session: str) -> None:
        super().__init__(log, START, lambda text: redact(text) if text in self._theirs else text, shape)
        self.rewritten: dict[int, Entry] = {}
        """The session's own commits that were changed, by version."""
        self._session, self._any, self._theirs = session, redact, set[str]()

    def _look_at(self, entry: Entry, doc: Doc, memory: Rule) -> None:
        is_own = entry.note.get("session") == self._session
        if is_own or self._theirs:
            old, new = self.point.stored.get("memory", {}), doc["memory"]
            came, gone = self._matches(memory, new, old), self._matches(memory, old, new)
            extended = {text for text in came if any(earlier in text for earlier in gone & self._theirs)}
            self._theirs |= came - gone if is_own else extended

    def _note_rewritten(self, entry: Entry) -> None:
        if entry.note.get("session") == self._session:
            self.rewritten[entry.version] = entry

    def _matches(self, rule: Rule, memory: Json, other: Json) -> set[str]:
        """The texts that match, in the parts of one memory that the other does not share."""
        found = set()

        def look(text: str) -> str:
            if self._any(text) != text:
                found.add(text)
            return text

        redacted(look, rule, memory, other, other)
        return found
