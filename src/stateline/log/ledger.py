"""A `Ledger` is one namespace of a store as this process sees it. A `Ref` names one of its branches."""

import asyncio
import logging
import os
import time
import weakref
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import TypeVar

from stateline.clock import Clock
from stateline.log.appender import appender_of
from stateline.log.cache import Cache
from stateline.log.head import Head
from stateline.log.leases import Leases
from stateline.log.lines import Lines
from stateline.log.migrations import Versions
from stateline.log.reader import Log, not_found
from stateline.log.scope_reader import with_scopes
from stateline.log.scopes import HIDDEN, new_branch_id
from stateline.log.sharing import SessionVersions, SubSessionVersions
from stateline.log.subscriptions import Subscriptions
from stateline.log.transaction import WorkRules
from stateline.state.errors import SessionNotFoundError, StoreError, suggest
from stateline.stores import Branch, Lag, Query, Row, Store
from stateline.stores.encryption import require_keys
from stateline.stores.scanned_backlog import backlog_of
from stateline.threads import Workers

logger = logging.getLogger("stateline")
T = TypeVar("T")

_THREADS = 32
_REMEMBERED_BRANCHES = 20_000
_DISTRUST_WRITES = 50
_SUGGESTED_BRANCHES = 10
"""Only the most recently active are compared with a missing name, since a session may have thousands."""


class Ledger:
    def __init__(
        self, store: Store, namespace: str, versions: Versions, rules: WorkRules, cache_bytes: int
    ) -> None:
        self.store, self.namespace, self.versions, self.rules = store, namespace, versions, rules
        self.clock = Clock()
        self.initial: object = None
        """The memory that a new session starts with, unless its creator gives another."""
        self.ttl: float | None = None
        self.for_sub_agent: Callable[[Ledger, str], Ledger | None] = lambda parent, tool: None
        """Gives the ledger that has the schema of the sub-agent behind a tool, if this process knows it."""
        self.root = self
        """For a sub-agent's ledger, that of the outermost agent."""
        self._cache_bytes = cache_bytes
        self._start_afresh()
        _ledgers.add(self)

    def reset(self) -> None:
        """Forget all that belongs to one process and one store, but keep the handler of commits."""
        handler = self.subscriptions.handler
        self._start_afresh()
        self.subscriptions.handler = handler

    def _start_afresh(self) -> None:
        self.cache = Cache(self.store, self._cache_bytes)
        self.with_scopes = partial(with_scopes, self.cache, self.versions)
        self.subscriptions = Subscriptions(self.store, self.cache, self.with_scopes)
        self.leases = Leases(self.store)
        self.backlog = backlog_of(self.store)
        self.backlog_leases = Leases(self.backlog)
        # Reads and writes have separate threads, so that a locked database stalls only its own writes.
        self.readers, self.appender, self.lines = Workers(_THREADS), appender_of(self.store), Lines()
        self._branches: dict[tuple[str, str], Branch] = {}
        """The branches that this process wrote to lately, by session and name."""
        self._distrust = 0
        """How many more writes read the row first, because another process was seen to write too."""
        self._plain: Ledger | None = None
        self._beside: dict[Ledger, Ledger] = {}
        self._has_keys = False
        self._retries: set[asyncio.Task[None]] = set()

    @property
    def without_schema(self) -> "Ledger":
        """The same namespace, with each memory as it is stored."""
        if not self._plain:
            self._plain = Ledger(self.store, self.namespace, SessionVersions(None, ()), self.rules, 0)
        return self._plain

    def beside(self, other: "Ledger") -> "Ledger":
        """The ledger of a sub-agent's sessions: on this store and namespace, with that agent's schema."""
        if not (ledger := self._beside.get(other)):
            assert isinstance(self.versions, SessionVersions)
            versions = SubSessionVersions(other.versions, self.versions)
            ledger = Ledger(self.store, self.namespace, versions, other.rules, self._cache_bytes)
            ledger.for_sub_agent, ledger.root = other.for_sub_agent, self.root
            ledger = self._beside.setdefault(other, ledger)
        ledger.clock, ledger.initial = self.clock, other.initial
        return ledger

    def new_session(self, id: str, owner: str | None, ttl: float | None) -> Head:
        """The empty head of a session that is not stored yet."""
        return Head(
            Log(self.store, [Branch(new_branch_id(), self.namespace, id, "main", None, 0, owner, ttl)])
        )

    def remember(self, head: Head) -> None:
        """Cache a head that this process has just written."""
        if len(self._branches) >= _REMEMBERED_BRANCHES:
            self._branches.clear()
        branch = head.log.branch
        self._branches[branch.session, branch.name] = branch
        self.cache.put(head)

    def likely_head(self, session: str, name: str) -> Head | None:
        """The head that this process last wrote, if a write may build on it without reading the row first.

        That needs a store which refuses the write if the guess was wrong, even after a failover.
        """
        if self._distrust:
            self._distrust -= 1
            return None
        branch = self._branches.get((session, name))
        return self.cache.get(branch.id) if branch and getattr(self.store, "checks_tips", False) else None

    def distrust_cache(self) -> None:
        """A wrong guess costs a refused append, which is dearer than the read that a right one saves."""
        self._distrust = _DISTRUST_WRITES

    def require_keys(self) -> None:
        """Raise if the store is encrypted and this process lacks a key. Only the first call blocks."""
        if not self._has_keys:
            self.leases.note_outage(require_keys, self.store)
            self._has_keys = True

    async def rows(self, query: Query) -> list[Row]:
        def read() -> list[Row]:
            self.require_keys()
            return self.leases.note_outage(self.store.rows, query)

        return await self.readers.run(read)

    async def move(self, old: Lag, new: Lag, seconds: float = 0) -> bool:
        return await self.appender.workers.run(self.backlog.move, old, new, seconds)

    async def erase(self, rows: Sequence[Row]) -> bool:
        try:
            return await self.appender.workers.run(self.store.erase, rows)
        finally:
            for row in rows:
                self.cache.drop(row.branch.id)

    def keep_trying(self, write: Callable[[], Awaitable[object]]) -> asyncio.Task[None]:
        """Repeat a write in the background until the store answers, or the ledger is closed."""

        async def repeat() -> None:
            deadline, pause = time.monotonic() + self.clock.result_retry, 0.05
            while time.monotonic() < deadline:
                await asyncio.sleep(pause := min(2 * pause, 1))
                try:
                    await write()
                except StoreError:
                    continue
                except Exception as error:
                    logger.warning("A tool's result came too late to be stored: %r", error)
                return

        self._retries.add(task := asyncio.create_task(repeat()))
        task.add_done_callback(self._retries.discard)
        return task

    async def close(self) -> None:
        def close() -> None:
            self.subscriptions.settle()
            self.leases.settle()
            self.backlog_leases.settle()
            if self.root is self:
                self.store.close()

        for ledger in list(self._beside.values()):
            await ledger.close()
        # Tasks on another event loop end with that loop.
        if tasks := [task for task in self._retries if task.get_loop() is asyncio.get_running_loop()]:
            for task in tasks:
                task.cancel()
            await asyncio.wait(tasks)
        await self.readers.run(close)


@dataclass(frozen=True, slots=True)
class Ref:
    """Names one branch of a ledger. The branch need not exist."""

    ledger: Ledger
    session: str
    name: str = "main"
    owner: str | None = None
    """If set, another owner's branch is reported as missing."""
    pinned: Branch | None = None
    """If set, a branch that took this one's name after it was erased is reported as missing."""

    @classmethod
    def to(cls, ledger: Ledger, branch: Branch) -> "Ref":
        return cls(ledger, branch.session, branch.name, pinned=branch)

    async def row(self) -> Row:
        return await self.ledger.readers.run(self.load_row)

    async def head(self) -> Head:
        return await self.ledger.readers.run(self.load_head)

    async def read(self, fn: Callable[[Head], T], at: int | None = None) -> T:
        """Call `fn` with the head, on a thread, so that it may read further back in the log."""
        return await self.ledger.readers.run(lambda: fn(self.load_head(at)))

    # The methods below block.

    def find_row(self) -> Row | None:
        ledger = self.ledger
        ledger.require_keys()
        row = ledger.leases.note_outage(ledger.store.row, ledger.namespace, self.session, self.name)
        is_anothers = row and self.owner not in (None, row.branch.owner)
        if is_anothers or (self.pinned and self.pinned.id != (row and row.branch.id)):
            error = not_found(self.session, self.name)
            if row and is_anothers and row.branch.owner is None:
                # A note shows in a traceback, and never in the reply to an end user.
                error.add_note("The session exists but has no owner. To give it one, `claim` it.")
            raise error
        if row and row.lapsed and ledger.leases.may_be_alive(row, ledger.clock.outage_grace):
            return row._replace(lapsed=False)
        return row

    def load_row(self) -> Row:
        if row := self.find_row():
            return row
        raise self.not_found()

    def load_head(self, at: int | None = None) -> Head:
        row = self.load_row()
        if at is None:
            return self.ledger.with_scopes(self.ledger.cache.current(row), refresh=True)
        if isinstance(at, int) and at == row.version:
            head = self.ledger.cache.current(row)
            # A redaction may have rewritten the shared memory that was cached with this head.
            return (self.ledger.with_scopes(head) if head.scopes else head).at(at)
        # The newest head is not loaded, so the versions before a damaged commit stay readable.
        return Head.load_earlier(Log.of(self.ledger.store, row.branch), at, row.version)

    def not_found(self) -> SessionNotFoundError:
        """The error suggests a branch with a similar name, among those that the owner may see."""
        if self.name == "main":
            return not_found(self.session)
        query = Query(self.ledger.namespace, self.session, owner=self.owner, limit=_SUGGESTED_BRANCHES)
        rows = self.ledger.store.rows(query)
        known = [row.branch.name for row in rows if not row.branch.name.startswith(HIDDEN)]
        return not_found(self.session, self.name, "" if self.name in known else suggest(self.name, known))


_ledgers: weakref.WeakSet[Ledger] = weakref.WeakSet()


def _after_fork() -> None:
    for ledger in _ledgers:  # A child has none of the parent's threads, and none of their leases.
        ledger.reset()


if hasattr(os, "fork"):
    os.register_at_fork(after_in_child=_after_fork)
