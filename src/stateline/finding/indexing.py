"""Choosing between the index and a scan, and keeping the index up to date. Searches do that, not writes."""

import asyncio
import contextlib
import logging
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from typing import TypeVar

from stateline.finding.entries import change_of
from stateline.log.ledger import Ledger
from stateline.state.errors import StoreError
from stateline.state.limits import check_id
from stateline.stores import Row
from stateline.stores.index import IndexChange, IndexState, SearchIndex, more_to_erase
from stateline.threads import shared_lock

logger = logging.getLogger("stateline")
T = TypeVar("T")

OnProgress = Callable[[int, int], object]
"""It is called with the number of branches that are done, and the number that were behind."""

_BRANCHES_AT_ONCE = 250
_BYTES_AT_ONCE = 500_000
_STUCK_SECONDS = 10
_LOG_SECONDS = 5


def index_of(ledger: Ledger) -> SearchIndex | None:
    """The index to use, or None to scan."""
    return getattr(ledger.store, "search_index", None)


async def index_for(ledger: Ledger, may_build: bool) -> SearchIndex | None:
    """Building an index changes the database's format, so a caller that only reads uses one that exists."""
    if not (index := index_of(ledger)) or may_build:
        return index
    state = await ledger.readers.run(index.state, ledger.namespace)
    return index if state else None


class Index:
    """A handle on the search index, from `Sessions.index`. It does nothing on a store that has none."""

    def __init__(self, ledger: Ledger) -> None:
        self._ledger = ledger

    async def update(self, *, owner: str | None = None, progress: OnProgress | None = None) -> int:
        """Index what has been written, as each search does first. Return the number of branches."""
        ledger, owner = self._ledger, None if owner is None else check_id(owner, "owner")
        return (await _catch_up(ledger, index, owner, progress))[1] if (index := index_of(ledger)) else 0

    async def rebuild(self, *, progress: OnProgress | None = None) -> int:
        """Drop the index and build it again from the sessions. Return the number of branches."""
        await self.drop()
        return await self.update(progress=progress)

    async def drop(self) -> None:
        """Remove the index, so that it costs writes nothing. The next search builds it again."""
        if index := index_of(self._ledger):
            await self._ledger.appender.workers.run(index.drop, self._ledger.namespace)


async def with_index(
    ledger: Ledger, index: SearchIndex, owner: str | None, read: Callable[[IndexState], Awaitable[T]]
) -> T:
    """Catch up, and read. If the index was dropped meanwhile, the answer may lack some, so start again."""
    while True:
        state, _ = await _catch_up(ledger, index, owner)
        answer = await read(state)
        now = await ledger.readers.run(index.state, ledger.namespace)
        if now and now.generation == state.generation:
            return answer


@contextlib.asynccontextmanager
async def erasing_many(ledger: Ledger) -> AsyncIterator[None]:
    """Purge the index once after all these erasures, since a purge costs as much as the index is large."""
    token = more_to_erase.set(True)
    try:
        yield
    finally:
        more_to_erase.reset(token)
    await purge(ledger)


async def purge(ledger: Ledger) -> None:
    """Finish any erasure that was cut short. A store that is scanned today may have been indexed before."""
    if index := getattr(ledger.store, "search_index", None):
        await ledger.appender.workers.run(index.purge)


async def _catch_up(
    ledger: Ledger, index: SearchIndex, owner: str | None, progress: OnProgress | None = None
) -> tuple[IndexState, int]:
    """Index each commit that was made before this call: the owner's, or with no owner all."""
    namespace, read, progress = ledger.namespace, ledger.readers.run, progress or _logged_progress()
    state, done = None, 0
    await read(ledger.require_keys)
    async with shared_lock(index_of, ledger, owner):  # Searches at once would all do the same work.
        while True:
            known, state = state, await read(index.state, namespace)
            if not state:
                async with shared_lock(index_of, ledger):
                    await ledger.appender.workers.run(index.start, namespace)
                continue
            # Later rounds are for the forks that the first one queued, and not for newer commits.
            is_later = bool(known and known.generation == state.generation)
            behind = await read(lambda only: index.behind(namespace, owner, queued_only=only), is_later)
            if not behind:
                return state, done
            total = done + len(behind)
            for start in range(0, len(behind), _BRANCHES_AT_ONCE):
                await _index(ledger, index, some := behind[start : start + _BRANCHES_AT_ONCE])
                progress(done := done + len(some), total)


async def _index(ledger: Ledger, index: SearchIndex, branches: Sequence[int]) -> None:
    """Bring these branches up to the versions that they have now, or see another process do so."""
    lags = await ledger.readers.run(index.lags, branches)
    targets, moved = {row.branch.id: row.version for row, _ in lags}, time.monotonic()
    while lags:
        changes = await ledger.readers.run(_changes, ledger, lags)
        await ledger.appender.workers.run(index.apply, ledger.namespace, changes)
        before, lags = lags, await ledger.readers.run(index.lags, [row.branch.id for row, _ in lags])
        lags = [(row, delivered) for row, delivered in lags if delivered < targets[row.branch.id]]
        if [delivered for _, delivered in lags] != [delivered for _, delivered in before]:
            moved = time.monotonic()
        elif not await ledger.readers.run(index.state, ledger.namespace):
            return
        elif time.monotonic() > moved + _STUCK_SECONDS:
            session = lags[0][0].branch.session
            raise StoreError(f"Session {session!r} cannot be indexed: an open transaction has locked it.")
        else:
            await asyncio.sleep(0.005)


def _changes(ledger: Ledger, lags: Sequence[tuple[Row, int]]) -> list[IndexChange]:
    """The changes for as many of these as make one short transaction, since writers wait for it."""
    changes, size = [], 0
    for row, delivered in lags:
        changes.append(change := change_of(ledger.store, row, delivered))
        if (size := size + sum(len(entry.terms) for entry in change.entries)) > _BYTES_AT_ONCE:
            break
    return changes


def _logged_progress() -> OnProgress:
    return throttled(lambda done, total: logger.info("Indexed %d of %d branches.", done, total), _LOG_SECONDS)


def throttled(progress: OnProgress, seconds: float) -> OnProgress:
    """Report only once in so many seconds, so that a short build is silent."""
    last = time.monotonic()

    def report(done: int, total: int) -> None:
        nonlocal last
        if time.monotonic() >= last + seconds:
            last = time.monotonic()
            progress(done, total)

    return report
