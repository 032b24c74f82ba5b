"""The one way to change a branch: prepare the commits, append them, and publish them.

An `intent` says what to change, by editing a `Transaction` on the newest head. The store appends the result
only if that head is still the newest. Otherwise the intent runs again, so it must have no other effect.
"""

import asyncio
import random
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Generic, NamedTuple, TypeVar

from stateline.log.commit import Entry
from stateline.log.head import Head
from stateline.log.ledger import Ledger, Ref
from stateline.log.prepare import Prepared, prepare
from stateline.log.reader import not_found
from stateline.log.transaction import Transaction
from stateline.otel import Attributes, span
from stateline.state.errors import ConflictError, SessionExistsError
from stateline.state.limits import check_addressable
from stateline.stores import Row
from stateline.threads import shared_lock

T = TypeVar("T")
Intent = Callable[[Transaction], T]

_RACE_SECONDS = 60
_SLOW_INTENT_SECONDS = 1


class Written(NamedTuple, Generic[T]):
    head: Head
    entries: Sequence[Entry]
    """The new commits. There are none if the intent changed nothing."""
    result: T
    """What the intent returned."""


@dataclass(frozen=True, slots=True)
class Target:
    """One branch of a write."""

    ref: Ref
    new: Callable[[], Head] | None = None
    """If the branch is missing, it is created from the head that this returns."""
    known: tuple[Row, Head] | None = None
    """Pass the last known row and head to skip the first read. If they are stale, the write is retried."""


async def write(
    ref: Ref,
    intent: Intent[T],
    *,
    new: Callable[[], Head] | None = None,
    known: tuple[Row, Head] | None = None,
    on_written: Callable[[Written[T]], None] | None = None,
    announce: bool = True,
) -> Written[T]:
    """Commit what `intent` does to one branch. The options are those of `Target` and `write_together`."""
    [written] = await write_together(
        [Target(ref, new, known)], lambda txs: intent(txs[0]), on_written=on_written, announce=announce
    )
    return written


async def write_together(
    targets: Sequence[Target],
    intent: Callable[[Sequence[Transaction]], T],
    *,
    on_written: Callable[[Written[T]], None] | None = None,
    announce: bool = True,
) -> list[Written[T]]:
    """Commit what `intent` does to several branches of one ledger: to all of them, or to none.

    A cancel does not stop an append that has begun, and `on_written` is called even then. Pass
    `announce=False` to run the handlers yourself, by `Subscriptions.announce`.
    """
    ledger, began, pause = targets[0].ref.ledger, time.monotonic(), 0.001
    trust_known = any(target.known for target in targets)
    async with _Queue(targets) as queue:
        while True:
            # An intent may run the user's code, which may itself be waiting for a write to this branch.
            patience = asyncio.get_running_loop().call_later(_SLOW_INTENT_SECONDS, queue.leave)
            try:
                parts, result = await ledger.readers.run(_prepare, targets, intent, trust_known, since=began)
            finally:
                patience.cancel()
            # Only an append proves that a known head was current.
            unproven = trust_known and all(part.is_empty for part in parts)
            if not unproven and (written := await _append(ledger, parts, result, began, on_written)):
                break
            if time.monotonic() > began + _RACE_SECONDS:
                raise ConflictError(
                    f"Other writers kept winning the race for session {targets[0].ref.session!r}."
                )
            if not trust_known:
                await asyncio.sleep(random.uniform(0, pause))
            trust_known, pause = False, min(pause * 2, 0.02)
    for head, entries, _ in written if announce else ():
        await ledger.subscriptions.announce(head, entries)
    return written


async def create(ledger: Ledger, head: Head, intent: Intent[T]) -> Written[T]:
    """Store the new branch that `head` belongs to, with what `intent` does as its first commits."""

    def first_commits() -> tuple[list[Prepared], T]:
        tx = _begin(ledger, _unstored(head), head)
        result = intent(tx)
        return [prepare(tx, create=True)], result

    branch = head.log.branch
    if written := await _append(ledger, *await ledger.readers.run(first_commits), time.monotonic(), None):
        await ledger.subscriptions.announce(*written[0][:2])
        return written[0]
    if branch.parent is None:
        raise SessionExistsError(f"Session {branch.session!r} exists already.")
    if await ledger.readers.run(Ref(ledger, branch.session, branch.name).find_row):
        raise SessionExistsError(f"Session {branch.session!r} already has a branch {branch.name!r}.")
    raise not_found(branch.session, head.log.lineage[1].name)


def _prepare(
    targets: Sequence[Target], intent: Callable[[Sequence[Transaction]], T], trust_known: bool
) -> tuple[list[Prepared], T]:
    txs, missing = [], []
    for target in targets:
        ref, row = target.ref, None
        if trust_known and target.known:
            row, head = target.known
        elif row := ref.find_row():
            head = ref.ledger.cache.current(row)
        elif target.new:
            head = target.new()
        else:
            raise ref.not_found()
        txs.append(_begin(ref.ledger, row or _unstored(head), head))
        missing.append(row is None)
    result = intent(txs)
    return [prepare(tx, create=create) for tx, create in zip(txs, missing, strict=True)], result


def _begin(ledger: Ledger, row: Row, head: Head) -> Transaction:
    return Transaction(row, head, ledger.versions, ledger.rules, ledger.clock.now())


def _unstored(head: Head) -> Row:
    check_addressable(head.log.branch.session, "session_id")
    check_addressable(head.log.branch.name, "branch")
    return Row(head.log.branch, head.version, 0)


async def _append(
    ledger: Ledger,
    parts: Sequence[Prepared],
    result: T,
    began: float,
    on_written: Callable[[Written[T]], None] | None,
) -> list[Written[T]]:
    """Store the prepared writes and publish them. Return an empty list if another writer came first."""
    written: list[Written[T]] = []

    def publish() -> None:
        for part in parts:
            written.append(Written(head := part.head(), part.entries, result))
            if not part.is_empty:
                ledger.cache.put(head)
                ledger.subscriptions.publish(head.log.branch.id, head, asyncio.get_running_loop())
            if on_written:
                on_written(written[-1])

    # All writers lock the rows in the same order, so that none deadlock.
    writes = sorted((part.write for part in parts if not part.is_empty), key=lambda write: write.branch.id)
    if not writes:
        publish()
        return written
    with span("commit", partial(_span_attributes, parts[0])) as current:
        appended = ledger.writers.run(ledger.store.append, writes, since=began)
        try:
            await appended
        finally:
            if appended.done() and not appended.exception() and appended.result():
                publish()
        if not written:
            current.set(lambda: {"stateline.commit.lost_race": True})
    return written


class _Queue:
    """Makes one event loop's writers of a branch take turns, in order of arrival.

    This spares them from racing each other. It is the store's check of the head that keeps the data safe.
    """

    def __init__(self, targets: Sequence[Target]) -> None:
        names = sorted({(target.ref.session, target.ref.name) for target in targets})
        self._locks = [shared_lock(targets[0].ref.ledger, *name) for name in names]
        self._held: list[asyncio.Lock] = []

    async def __aenter__(self) -> "_Queue":
        try:
            for lock in self._locks:
                await lock.acquire()
                self._held.append(lock)
        except BaseException:
            self.leave()
            raise
        return self

    async def __aexit__(self, *_: object) -> None:
        self.leave()

    def leave(self) -> None:
        while self._held:
            self._held.pop().release()


def _span_attributes(part: Prepared) -> Attributes:
    branch, last = part.write.branch, part.entries[-1] if part.entries else None
    return {
        "gen_ai.conversation.id": branch.session,
        "stateline.branch": branch.name,
        "stateline.commit.version": last and last.version,
        "stateline.commit.author": last and last.author,
    }
