"""The appender sends all waiting writes to the store as one append, so that they share a sync."""

import asyncio
import os
import threading
import time
import weakref
from collections import defaultdict
from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

from stateline.log.commit import Entry
from stateline.log.head import Head
from stateline.stores import Store, Write
from stateline.stores.base import name_of, rows_named
from stateline.threads import Report, Uncancellable, Workers, asked_at, call_soon

_THREADS = 32
_BATCH = 256
_STALL_SECONDS = 1


class _Request(NamedTuple):
    writes: Sequence[Write]
    since: float
    stored: asyncio.Future[bool]
    assumed: Sequence[Head]


_Outcomes = list[tuple[_Request, bool | BaseException]]


class Appender:
    def __init__(self, store: Store) -> None:
        self._store, self._lock = store, threading.Lock()
        self.workers = Workers(_THREADS)
        """The threads that may wait for the database's write lock."""
        self._waiting: list[_Request] = []
        self._busy_since: float | None = None
        """When the batch that is being appended was taken, or None if the appender is idle."""

    def append(
        self, writes: Sequence[Write], since: float, assumed: Sequence[Head] = ()
    ) -> asyncio.Future[bool]:
        """Like `Store.append`. `since` is when the caller began its write. A cancel waits for the outcome.

        The writes are also refused if one of the `assumed` heads is found to be out of date just before.
        """
        request, now = _Request(writes, since, Uncancellable(), assumed), time.monotonic()
        with self._lock:
            if self._busy_since is None:
                self._busy_since = now
                self._waiting.append(request)
                self.workers.start(self._drain)
            elif now - self._busy_since < _STALL_SECONDS:
                self._waiting.append(request)
            else:  # The batch may be waiting for one locked row, which must not hold up other sessions.
                self.workers.start(lambda: partial(_report, self._check_and_send([request])))
        return request.stored

    def _drain(self) -> Report:
        outcomes: _Outcomes = []
        while True:
            with self._lock:
                batch = self._take_batch()
                self._busy_since = time.monotonic() if batch else None
            if not batch:
                return partial(_report, outcomes)
            _report(outcomes)
            outcomes = self._check_and_send(batch)

    def _take_batch(self) -> list[_Request]:
        """A batch names each branch once, since a store may check all of its writes before it makes any."""
        batch, later, names = list[_Request](), list[_Request](), set[tuple[str, ...]]()
        for request in self._waiting[:_BATCH]:
            own = {(w.branch.namespace, w.branch.session, w.branch.name) for w in request.writes}
            (batch if names.isdisjoint(own) else later).append(request)
            names |= own
        self._waiting[:_BATCH] = later
        return batch

    def _check_and_send(self, batch: list[_Request]) -> _Outcomes:
        """Read the assumed branches' rows. An append would lock them, and so make all sessions take turns."""
        if not (names := {name_of(head.log.branch) for request in batch for head in request.assumed}):
            return self._send(batch)
        asked_at.set(batch[-1].since)
        try:
            tips = {
                name: (r.branch.id, r.version, r.tip)
                for name, r in rows_named(self._store, list(names)).items()
            }
        except Exception:  # Each writer then reads for itself, and meets the error.
            tips = dict.fromkeys(names, (0, 0, ""))
        current, stale = list[_Request](), list[_Request]()
        for request in batch:
            assumed = (
                (h.log.branch, (h.log.branch.id, h.version, h.tip) if h.version else None)
                for h in request.assumed
            )
            (current if all(tips.get(name_of(b)) == tip for b, tip in assumed) else stale).append(request)
        return [*((request, False) for request in stale), *(self._send(current) if current else ())]

    def _send(self, batch: list[_Request]) -> _Outcomes:
        writes = sorted((write for request in batch for write in request.writes), key=_lock_order)
        asked_at.set(batch[-1].since)
        try:
            stored = self._store.append(writes)
        except BaseException as error:
            if len(batch) == 1:
                return [(batch[0], error)]
            for request in batch:  # One bad write must not fail its neighbours.
                self.workers.start(partial(self._send_again, request))
            return []
        if stored or len(batch) == 1:
            return [(request, stored) for request in batch]
        # The store refuses a batch whole. Halve it until the writes that lost their race are alone.
        return self._send(batch[: len(batch) // 2]) + self._send(batch[len(batch) // 2 :])

    def _send_again(self, request: _Request) -> Report:
        """Find the outcome of a write whose batch raised, and so may have been stored or not.

        The store's check of the head lets only one of the two tries be stored. If this one is refused,
        the log tells whether it lost to the first try or to another writer.
        """
        asked_at.set(request.since)
        outcome: bool | BaseException
        writes = sorted(request.writes, key=_lock_order)
        try:
            outcome = self._store.append(writes) or all(map(self._is_stored, writes))
        except BaseException as error:
            outcome = error
        return partial(_report, [(request, outcome)])

    def _is_stored(self, write: Write) -> bool:
        version, branch = write.after + 1, write.branch
        if write.records:  # Compare the time and the nonce, since a redaction may have changed the rest.
            ours = Entry.decode(branch.session, version, write.records[0].body)
            found = self._store.read(branch.id, write.after, version, limit=1)
            return [Entry.decode(branch.session, *record)[:3] for record in found] == [ours[:3]]
        row = self._store.row(branch.namespace, branch.session, branch.name)
        return bool(row and row.branch.id == branch.id)


def _lock_order(write: Write) -> tuple[object, ...]:
    """All writers lock in one order, so that none deadlock. Two that create a branch meet at its name."""
    return (0, name_of(write.branch)) if write.create else (1, write.branch.id)


_appenders: weakref.WeakValueDictionary[tuple[int, int], Appender] = weakref.WeakValueDictionary()


def appender_of(store: Store) -> Appender:
    """All ledgers on a store share its appender. A forked child lacks its threads, and gets another."""
    return _appenders.setdefault((os.getpid(), id(store)), Appender(store))


def _report(outcomes: _Outcomes) -> None:
    """Wake each event loop once for all of its writes."""
    by_loop: dict[asyncio.AbstractEventLoop, _Outcomes] = defaultdict(list)
    for outcome in outcomes:
        by_loop[outcome[0].stored.get_loop()].append(outcome)
    for loop, own in by_loop.items():
        call_soon(loop, _settle, own)


def _settle(outcomes: _Outcomes) -> None:
    for request, outcome in outcomes:
        if isinstance(outcome, BaseException):
            request.stored.set_exception(outcome)
        else:
            request.stored.set_result(outcome)
