"""The one way to hear of commits.

The writer publishes this process's commits at once, and a thread polls the store for those of others.
"""

import asyncio
import contextlib
import logging
import time
from collections import deque
from collections.abc import Awaitable, Callable, Iterator, Sequence
from dataclasses import dataclass, field

from stateline.log.cache import Cache
from stateline.log.commit import Entry
from stateline.log.head import Head
from stateline.log.reader import not_found
from stateline.state.errors import StatelineError
from stateline.state.scopes import described
from stateline.stores import Branch, Store
from stateline.threads import POLL_SECONDS, Chore, call_soon

logger = logging.getLogger("stateline")

_RETRY_SECONDS = 1
_RECENT = 8


class Subscription:
    """Follows one branch. It keeps only the newest head and a few commits, however slow its reader is."""

    def __init__(self, head: Head, matters: Callable[[Head], bool] | None) -> None:
        self.head, self.erased = head, False
        self.recent: deque[Entry] = deque(maxlen=_RECENT)
        """The commits that lead up to `head`, as far as this process made them. They need not be read."""
        self.matters, self._loop = matters, asyncio.get_running_loop()
        self._moved = self._loop.create_future()

    async def wait(self, seconds: float | None = None) -> None:
        """Return after that many seconds, or once a commit or a `wake` has come since the last wait."""
        timer = None if seconds is None else self._loop.call_later(seconds, self.wake)
        try:
            await self._moved
        finally:
            self._moved = self._loop.create_future()
            if timer:
                timer.cancel()

    async def after(self, version: int) -> Head:
        """Wait for a head that is newer than that version. Raise if the branch is erased."""
        while self.head.version <= version:
            if self.erased:
                raise not_found(self.head.log.branch.session, self.head.log.branch.name)
            await self.wait()
        return self.head

    def wake(self) -> None:
        if not self._moved.done():
            self._moved.set_result(None)

    def deliver(self, head: Head | None, entries: Sequence[Entry], loop: object) -> None:
        """Take a head, or None if the branch was erased. `loop` is the caller's, who may be on any thread."""
        if loop is not self._loop:
            call_soon(self._loop, self.deliver, head, entries, self._loop)
        elif head is None:
            self.erased = True
            self.wake()
        elif head.version > self.head.version:
            if head.version - len(entries) != self.head.version:
                self.recent.clear()
            self.head = head
            self.recent += entries
            if not self.matters or self.matters(head):
                self.wake()


@dataclass(eq=False, repr=False)
class _Followed:
    """A branch that has subscribers."""

    branch: Branch
    version: int
    """The newest version that was published."""
    subscribers: set[Subscription] = field(default_factory=set)
    retry_at: float = 0


class Subscriptions(Chore):
    def __init__(self, store: Store, cache: Cache, with_scopes: Callable[[Head], Head]) -> None:
        super().__init__("stateline-monitor", "check for commits", pause=0)  # `Store.poll` does the waiting.
        self._store, self._cache, self._with_scopes = store, cache, with_scopes
        self.followed: dict[int, _Followed] = {}
        self.writing: dict[int, int] = {}
        """The version that this process is appending to each branch. The writer will publish it."""
        self.handler: Callable[[Head, Sequence[Entry]], Awaitable[None]] | None = None
        """Hears this process's commits on every branch. Whoever made a commit awaits it, by `announce`."""

    @contextlib.contextmanager
    def follow(self, head: Head, matters: Callable[[Head], bool] | None = None) -> Iterator[Subscription]:
        """Subscribe to the commits after a head. With `matters`, only heads that it accepts end a wait."""
        branch, subscription = head.log.branch, Subscription(head, matters)
        with self._lock:
            followed = self.followed.setdefault(branch.id, _Followed(branch, head.version))
            followed.version = min(followed.version, head.version)
            followed.subscribers.add(subscription)
            self._ensure_running()
        try:
            yield subscription
        finally:
            with self._lock:
                followed.subscribers.remove(subscription)
                if not followed.subscribers:
                    del self.followed[branch.id]
            # `matters` may lead back to the subscriber, and a cycle would keep it until a collection.
            subscription.matters = None

    def publish(
        self, branch: int, head: Head | None, entries: Sequence[Entry] = (), loop: object = None
    ) -> None:
        with self._lock:
            if not (followed := self.followed.get(branch)):
                return
            followed.version = head.version if head else followed.version
            subscribers = list(followed.subscribers)
        for subscription in subscribers:
            subscription.deliver(head, entries, loop)

    async def announce(self, head: Head, entries: Sequence[Entry]) -> None:
        if self.handler and entries:
            await self.handler(head, entries)

    def _has_work(self) -> bool:
        return bool(self.followed)

    def _tick(self) -> None:
        followed = dict(self.followed)
        versions = self._store.poll(list(followed), POLL_SECONDS)
        for id, one in followed.items():
            moved_or_gone = id not in versions or versions[id] > max(self.writing.get(id, 0), one.version)
            if moved_or_gone and id in self.followed and time.monotonic() >= one.retry_at:
                try:
                    self.publish(id, self._load(one.branch))
                except StatelineError as error:  # One unreadable branch must not hold up the others.
                    name = described(one.branch.session)
                    logger.warning("Could not read new commits of %s: %s", name, error)
                    one.retry_at = time.monotonic() + _RETRY_SECONDS

    def _load(self, branch: Branch) -> Head | None:
        # Take the cached head before reading the row, or a new commit could put it ahead of the row.
        cached = self._cache.get(branch.id)
        row = self._store.row(branch.namespace, branch.session, branch.name)
        return (
            self._with_scopes(self._cache.current(row, cached))
            if row and row.branch.id == branch.id
            else None
        )
