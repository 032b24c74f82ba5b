"""Reading a branch's log, which continues in the branches that it was forked from. All calls block."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass

from stateline.log.commit import Entry, MessageEdits, key_mark, message_mark, note_mark, unpack
from stateline.state.errors import DamageError, SessionNotFoundError, StatelineError, StoreError
from stateline.state.scopes import HIDDEN, described
from stateline.state.values import Json
from stateline.stores import Branch, Query, Row, Store

PAGE = 256


@dataclass(frozen=True, slots=True, repr=False)
class Log:
    """Reads a branch's commits, including those that it inherited."""

    store: Store
    lineage: Sequence[Branch]
    """The branch, its parent, and so on."""

    @classmethod
    def of(cls, store: Store, branch: Branch, family: Mapping[int, Row] | None = None) -> "Log":
        """Pass the session's rows by id as `family`, if they are at hand."""
        if branch.parent is None:
            return cls(store, [branch])
        if family is None:
            # Most forks are of `main`, and then the session's other branches need not be listed.
            main = store.row(branch.namespace, branch.session, "main")
            if main and (main.branch.id, main.branch.parent) == (branch.parent, None):
                return cls(store, [branch, main.branch])
            family = {row.branch.id: row for row in store.rows(Query(branch.namespace, branch.session))}
        lineage = [branch]
        while (parent := lineage[-1].parent) is not None:
            if parent not in family:
                raise not_found(branch.session, branch.name)
            if len(lineage) == len(family):  # Its ancestors go in a circle.
                raise DamageError(branch.session, branch.base)
            lineage.append(family[parent].branch)
        return cls(store, lineage)

    @property
    def branch(self) -> Branch:
        return self.lineage[0]

    def segments(self, upto: int) -> Iterator[tuple[Branch, int]]:
        """Each branch that holds a part of the log, with the last version of its part. Newest first."""
        for branch in self.lineage:
            if upto > branch.base:
                yield branch, upto
            upto = min(upto, branch.base)

    def entries(self, after: int, upto: int) -> list[Entry]:
        """The commits in a range, oldest first."""
        found: list[tuple[int, bytes]] = []
        for branch, last in self.segments(upto):
            if last > after:
                found += self.store.read(branch.id, after, last, limit=last - after)
        if len(found) < upto - after:
            raise self.missing(min(set(range(after + 1, upto + 1)) - dict(found).keys()))
        return [Entry.decode(self.branch.session, *record) for record in reversed(found)]

    def entry(self, version: int) -> Entry:
        return self.entries(version - 1, version)[0]

    def scan(self, after: int, upto: int) -> Iterator[Entry]:
        """Like `entries`, but read a page at a time."""
        for start in range(after, upto, PAGE):
            yield from self.entries(start, min(start + PAGE, upto))

    def scan_back(self, upto: int, page: int = PAGE) -> Iterator[Entry]:
        """The commits up to a version, newest first."""
        for end in range(upto, 0, -page):
            yield from reversed(self.entries(max(end - page, 0), end))

    def with_messages(self, after: int, upto: int, limit: int) -> MessageEdits | None:
        """What the newest commits in a range that touch messages did to them, or None if none does."""
        found: list[tuple[int, bytes]] = []
        for branch, last in self.segments(upto):
            if len(found) < limit and last > after:
                own = self.store.read(branch.id, after, last, limit=limit - len(found), messages_only=True)
                # Check that the fork still exists, or an erased one would show its parent's messages.
                if not own and branch.parent is not None and not self._row(branch):
                    raise not_found(branch.session, branch.name)
                found += own
        return MessageEdits.decode(self.branch.session, found[::-1]) if found else None

    def snapshot(self, upto: int) -> tuple[int, Json, int]:
        """The version, document and size of the newest snapshot. Before the first, the document is empty."""
        for branch, last in self.segments(upto):
            if found := self.store.snapshot(branch.id, last):
                try:
                    return found[0], *unpack(found[1])
                except ValueError as error:
                    raise DamageError(branch.session, found[0]) from error
        return 0, {}, 0

    def keyed(self, key: str, upto: int) -> Entry | None:
        """The commit that used a key. Keys are not inherited."""
        versions = self.store.find(self.branch.id, [key_mark(key)], upto).values()
        return next((self.entry(version) for version in versions), None)

    def last_noted(self, name: str, upto: int) -> int | None:
        """The newest version that has the note `REDACTED`, or the note `SECRETS`."""
        for branch, last in self.segments(upto):
            for version in self.store.find(branch.id, [note_mark(name)], last).values():
                return version
        return None

    def last_edits(self, ids: Collection[str], upto: int) -> dict[str, int]:
        """The version that last wrote or removed each of these messages, if any did."""
        wanted = {message_mark(id): id for id in ids}
        versions: dict[str, int] = {}
        for branch, last in self.segments(upto):
            if wanted:
                found = self.store.find(branch.id, list(wanted), last)
                versions |= {wanted.pop(mark): version for mark, version in found.items()}
        return versions

    def first_edit(self, id: str, upto: int) -> int | None:
        """The version that first wrote a message, even one that has been replaced or removed since."""
        first = None
        while earlier := self.last_edits([id], upto):
            first, upto = earlier[id], earlier[id] - 1
        return first

    def missing(self, version: int) -> StatelineError:
        """Return the error that explains why a commit could not be found."""
        if not (row := self._row(self.branch)):
            return not_found(self.branch.session, self.branch.name)
        session = self.branch.session
        return lost(session) if row.version < version else DamageError(session, version)

    def _row(self, branch: Branch) -> Row | None:
        row = self.store.row(branch.namespace, branch.session, branch.name)
        return row if row and row.branch.id == branch.id else None


def lost(session: str) -> StoreError:
    return StoreError(
        f"The store has lost commits of {described(session)}, as after a restore or a failover. Try again."
    )


def not_found(session: str, branch: str = "main", hint: str = "") -> SessionNotFoundError:
    name = described(session).removeprefix("session ")
    is_fork = branch != "main" and name == repr(session)
    part = f"sub-session {branch[1:]!r}" if branch.startswith(HIDDEN) else f"branch {branch!r}"
    return SessionNotFoundError(name + (f", {part}{hint}" if is_fork else ""))
