"""The one write path: catch up, apply the intent, and append if the head has not moved.

Everything here blocks. The public classes call it through `offload`, one thread hop per commit.
"""

import contextlib
import os
import random
import secrets
import threading
import time
import weakref
from collections.abc import Awaitable, Callable, Collection, Iterator, Sequence
from functools import partial
from typing import Generic, NamedTuple, TypeVar

from pydantic_core import to_json

from stateline.log import codec
from stateline.log.cache import Cache
from stateline.log.commit import Entry
from stateline.log.head import Head
from stateline.log.migrations import Versions
from stateline.log.reader import Log, not_found
from stateline.log.subscriptions import Monitor
from stateline.log.transaction import Transaction
from stateline.otel import Attributes, span
from stateline.state.errors import ConflictError, SessionExistsError, SessionNotFoundError, suggest
from stateline.state.limits import check_addressable
from stateline.stores import Branch, Query, Row, Store, Write
from stateline.threads import afterwards
from stateline.turns import work

T = TypeVar("T")
Intent = Callable[[Transaction], T]

_RACE_SECONDS = 60


class Written(NamedTuple, Generic[T]):
    head: Head
    entries: Sequence[Entry]
    result: T


class Ledger:
    """One namespace of a store, as one schema sees it."""

    def __init__(self, store: Store, namespace: str, versions: Versions, cache_bytes: int) -> None:
        self.store, self.namespace, self.versions = store, namespace, versions
        self.nodes: Collection[str] = ()
        """What `goto` may name, if that is known."""
        self.initial: object = None
        self.ttl: float | None = None
        """What an agent's sessions are created with, unless their creator says otherwise."""
        self.observer: Callable[[Head, Sequence[Entry]], Awaitable[object]] | None = None
        """Awaited by each writer after its commits have landed."""
        self._cache_bytes = cache_bytes
        self.reset()
        _ledgers.add(self)

    def reset(self) -> None:
        self.cache = Cache(self._cache_bytes)
        self.monitor = Monitor(self.store, _weakly(self._fetch))
        self._turnstiles: dict[tuple[str, str], threading.Lock] = {}

    def head(self, session: str, name: str, owner: str | None = None) -> Head:
        return self.current(self.row(session, name, owner))

    def row(self, session: str, name: str, owner: str | None = None) -> Row:
        if row := self._find(session, name, owner):
            return row
        raise self._not_found(session, name, owner)

    def _find(self, session: str, name: str, owner: str | None) -> Row | None:
        """Another owner's branch is not found, in the same words as one that does not exist."""
        row = self.store.row(self.namespace, session, name)
        if row and owner not in (None, row.branch.owner):
            raise not_found(session, name)
        return row

    def _not_found(self, session: str, name: str, owner: str | None) -> SessionNotFoundError:
        """It names the nearest branch. With an `owner`, only if the session is theirs."""
        if name == "main":
            return not_found(session)
        known = [row.branch.name for row in self.store.rows(Query(self.namespace, session, owner=owner))]
        return not_found(session, name, "" if name in known else suggest(name, known))

    def current(self, row: Row, cached: Head | None = None) -> Head:
        cached = cached or self.cache.get(row.branch.id)
        head = cached.following(row) if cached else Head.load(Log.of(self.store, row.branch), row.version)
        self.cache.put(head)
        return head

    def _fetch(self, branch: Branch) -> Head | None:
        cached = self.cache.get(branch.id)  # First, or a turn's next commit would put it ahead of the row.
        row = self.store.row(self.namespace, branch.session, branch.name)
        return self.current(row, cached) if row and row.branch.id == branch.id else None

    def new_branch(self, session: str, owner: str | None, ttl: float | None) -> Branch:
        return Branch(new_branch_id(), self.namespace, session, "main", None, 0, owner, ttl)

    def write(
        self,
        session: str,
        name: str,
        intent: Intent[T],
        *,
        create: Callable[[], Branch] | None = None,
        known: Row | None = None,
        owner: str | None = None,
    ) -> Written[T]:
        """Commit what `intent` does to the newest head. After a lost race it runs again.

        With `create`, a missing session is made: `intent` then starts from version 0.
        With a row that was `known` to be true, the first try reads nothing, and counts only if it appends.
        With an `owner`, the session must be theirs.
        """
        deadline, pause = time.monotonic() + _RACE_SECONDS, 0.001
        with self._turnstile(session, name):
            if known and (cached := self.cache.get(known.branch.id)) and cached.version == known.version:
                written = self.attempt(known, cached, intent)
                if written and written.entries:
                    return written
            while True:
                if row := self._find(session, name, owner):
                    written = self.attempt(row, self.current(row), intent)
                elif create:
                    head = Head(Log(self.store, [create()]))
                    written = self.attempt(Row(head.log.branch, 0, 0), head, intent, new=True)
                else:
                    raise self._not_found(session, name, owner)
                if written:
                    return written
                if time.monotonic() > deadline:
                    raise ConflictError(f"Other writers kept winning the race for session {session!r}.")
                time.sleep(random.uniform(0, pause))
                pause = min(pause * 2, 0.02)

    def start(self, head: Head, intent: Intent[T]) -> Written[T]:
        """Make the branch that `head` belongs to, with what `intent` does as its first commits."""
        branch = head.log.branch
        if written := self.attempt(Row(branch, head.version, 0), head, intent, new=True):
            return written
        if branch.parent is None:
            raise SessionExistsError(f"Session {branch.session!r} exists already.")
        if self.store.row(self.namespace, branch.session, branch.name):
            raise SessionExistsError(f"Session {branch.session!r} already has a branch {branch.name!r}.")
        raise not_found(branch.session, head.log.lineage[1].name)

    def attempt(self, row: Row, head: Head, intent: Intent[T], *, new: bool = False) -> Written[T] | None:
        """One try on this very head. None if it is no longer the branch's."""
        if new:
            check_addressable(row.branch.session, "session_id")
            check_addressable(row.branch.name, "branch")
        tx = Transaction(row, head, self.versions, self.nodes)
        result = intent(tx)
        encoded = [entry.encode() for entry in tx.finish()]
        if not encoded and not new:
            return Written(head, (), result)
        entries, records = [entry for entry, _ in encoded], [record for _, record in encoded]
        snapshot = b""
        # A fork copies nothing, so a snapshot that is due waits for its next write.
        if (
            records
            and not (new and head.version)
            and head.needs_snapshot(sum(entry.size for entry in entries))
        ):
            snapshot = to_json(head.doc_after(entries))
            records[-1] = records[-1]._replace(snapshot=codec.pack(snapshot))
        waiting = bool(work.calls(tx.doc, "pending"))
        wake = work.wake(tx.doc) if waiting else None
        tip = entries[-1].nonce if entries else head.tip
        write = Write(row.branch, head.version, records, new, tx.lease, waiting, wake, tip)
        with span("commit", partial(_described, row.branch, entries)) as current:
            if not self.store.append([write]):
                current.set(lambda: {"stateline.commit.lost_race": True})
                return None
        head = head.after(entries, len(snapshot))
        if entries and not (tx.misfit or self.versions.foreign(head.doc)):
            head.checked = head.doc["memory"]
        self.cache.put(head)
        self.monitor.publish(row.branch.id, head)
        if self.observer:
            afterwards(partial(self.observer, head, entries))
        return Written(head, entries, result)

    @contextlib.contextmanager
    def _turnstile(self, session: str, name: str) -> Iterator[None]:
        """Spares this process's writers from racing each other. The head check is what keeps data safe,
        so a writer that has waited long, perhaps on itself, goes ahead."""
        lock = self._turnstiles.setdefault((session, name), threading.Lock())
        entered = lock.acquire(timeout=1)
        try:
            yield
        finally:
            if len(self._turnstiles) > 1000:
                self._turnstiles = {
                    key: lock for key, lock in dict(self._turnstiles).items() if lock.locked()
                }
            if entered:
                lock.release()

    def erase(self, rows: Sequence[Row]) -> bool:
        try:
            return self.store.erase(rows)
        finally:
            for row in rows:
                self.cache.drop(row.branch.id)

    def close(self) -> None:
        self.monitor.settle()
        self.store.close()


def _described(branch: Branch, entries: Sequence[Entry]) -> Attributes:
    last = (
        {"stateline.commit.version": entries[-1].version, "stateline.commit.author": entries[-1].author}
        if entries
        else {}
    )
    return {"gen_ai.conversation.id": branch.session, "stateline.branch": branch.name, **last}


def new_branch_id() -> int:
    return secrets.randbits(63)


def _weakly(method: Callable[[Branch], Head | None]) -> Callable[[Branch], Head | None]:
    """Without a cycle, a dropped `Sessions` closes its connections at once."""
    ref = weakref.WeakMethod(method)
    return lambda branch: fetch(branch) if (fetch := ref()) else None


_ledgers: weakref.WeakSet[Ledger] = weakref.WeakSet()


def _after_fork() -> None:
    for ledger in _ledgers:  # A child has none of the parent's threads, and none of their leases.
        ledger.reset()


if hasattr(os, "fork"):
    os.register_at_fork(after_in_child=_after_fork)
