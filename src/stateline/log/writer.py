"""The one way to change a branch: prepare the commits, append them, and publish them.

An `intent` says what to change, by editing a `Transaction` on the newest head. The store appends the result
only if that head is still the newest. Otherwise the intent runs again, so it must have no other effect.
"""

import asyncio
import random
import time
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from operator import attrgetter
from typing import Generic, NamedTuple, TypeVar

from stateline.log.commit import Entry
from stateline.log.head import Head
from stateline.log.ledger import Ledger, Ref
from stateline.log.lines import Place
from stateline.log.prepare import Prepared, prepare
from stateline.log.reader import not_found
from stateline.log.scopes import public_name
from stateline.log.shared_transaction import ScopeTransaction, SharedTransaction
from stateline.log.sharing import ScopeVersions, SessionVersions
from stateline.log.transaction import Transaction
from stateline.otel import Attributes, span
from stateline.state.errors import ConflictError, SessionExistsError, SharedConflictError
from stateline.state.limits import check_addressable
from stateline.state.scopes import described
from stateline.stores import Row

T = TypeVar("T")
Intent = Callable[[Transaction], T]

_RACE_SECONDS = 60
_SLOW_INTENT_SECONDS = 1
_entries = attrgetter("entries")


class Written(NamedTuple, Generic[T]):
    head: Head
    entries: Sequence[Entry]
    """The new commits. There are none if the intent changed nothing."""
    result: T
    """What the intent returned."""


class Target(NamedTuple):
    """One branch of a write."""

    ref: Ref
    new: Callable[[], Head] | None = None
    """If the branch is missing, it is created from the head that this returns."""
    known: tuple[Row, Head] | None = None
    """The row and head as they probably are. The first try builds on them, on the event loop, without a read.

    So the intent may use only the transaction's own methods, which raise `WouldBlock` rather than block.
    """


def likely(ref: Ref) -> tuple[Row, Head] | None:
    """A value for `known`: the branch as this process left it, with no lease."""
    head = ref.ledger.likely_head(ref.session, ref.name)
    if head and ref.owner in (None, (branch := head.log.branch).owner) and ref.pinned in (None, branch):
        return Row(branch, head.version, 0), head
    return None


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
    targets = [Target(ref, new, known)]
    try:
        [written] = await write_together(
            targets, lambda txs: intent(txs[0]), on_written=on_written, announce=announce
        )
    except SharedConflictError as error:
        # A bare number stands for what that version saw. Make a version that sees the newer shared values,
        # or the caller would read the same number again and be refused again.
        if error.by_number:
            await write(ref, lambda tx: tx.note.update(saw={}))
        raise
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
    written: list[Written[T]] = []
    places = [ledger.lines.join({(ref.session, ref.name) for ref, _, _ in targets})]
    try:
        if places[0].ahead:
            await places[0].wait()
        if (quick := _prepare_on_loop(ledger, targets, intent)) and await _is_first(ledger, places, quick[0]):
            assumed = [scope for part in quick[0] for scope in (part.base.scopes or {}).values()]
            written = await _append(ledger, *quick, began, on_written, assumed)
            if not written:
                ledger.distrust_cache()
        while not written:
            # An intent may run the user's code, which may itself be waiting for a write to this branch.
            patience = asyncio.get_running_loop().call_later(_SLOW_INTENT_SECONDS, _leave, places)
            try:
                prepared = await ledger.readers.run(_prepare, targets, intent, since=began)
            finally:
                patience.cancel()
            if not await _is_first(ledger, places, prepared[0]):
                continue
            if written := await _append(ledger, *prepared, began, on_written):
                break
            if time.monotonic() > began + _RACE_SECONDS:
                name = described(targets[0].ref.session)
                raise ConflictError(f"Other writers kept winning the race for {name}.")
            await asyncio.sleep(random.uniform(0, pause))
            pause = min(pause * 2, 0.02)
    finally:
        _leave(places)
    for head, entries, _ in written if announce else ():
        await ledger.subscriptions.announce(head, entries)
    return written


async def _is_first(ledger: Ledger, places: list[Place], parts: Sequence[Prepared]) -> bool:
    """Join the lines of the scopes that the parts change. After a wait there, they must be prepared anew."""
    branches = [scope.write.branch for part in parts for scope in part.shared.values()]
    if len(places) > 1 or not branches:
        return True
    places.append(place := ledger.lines.join({(branch.session, branch.name) for branch in branches}))
    if not place.ahead:
        return True
    await place.wait()
    return False


def _leave(places: Sequence[Place]) -> None:
    for place in places:
        place.leave()


async def preview(ref: Ref, new: Callable[[], Head] | None, first_commits: Intent[object]) -> Head:
    """The branch's head. For a missing one, the head that these commits would give it, which has no `tip`."""

    def read() -> Head:
        if not new or ref.find_row():
            return ref.load_head()
        tx = _begin(ref.ledger, _unstored(head := new()), ref.ledger.with_scopes(head))
        first_commits(tx)
        return replace(prepare(tx, create=True).head(), tip="")

    return await ref.ledger.readers.run(read)


async def create(ledger: Ledger, head: Head, intent: Intent[T]) -> Written[T]:
    """Store the new branch that `head` belongs to, with what `intent` does as its first commits."""

    def first_commits() -> tuple[list[Prepared], T]:
        ledger.require_keys()
        tx = _begin(ledger, _unstored(head), ledger.with_scopes(head))
        result = intent(tx)
        return [prepare(tx, create=True)], result

    branch, began = head.log.branch, time.monotonic()
    while True:
        parts, result = await ledger.readers.run(first_commits)
        if written := await _append(ledger, parts, result, began, None):
            await ledger.subscriptions.announce(*written[0][:2])
            return written[0]
        taken = await ledger.readers.run(Ref(ledger, branch.session, branch.name).find_row)
        if taken or not parts[0].shared:
            break
        if time.monotonic() > began + _RACE_SECONDS:
            raise ConflictError(f"Other writers kept winning the race for session {branch.session!r}.")
    if branch.parent is None:
        raise SessionExistsError(f"Session {branch.session!r} exists already.")
    if taken:
        raise SessionExistsError(f"Session {branch.session!r} already has a branch {branch.name!r}.")
    raise not_found(branch.session, head.log.lineage[1].name)


def _prepare_on_loop(
    ledger: Ledger, targets: Sequence[Target], intent: Callable[[Sequence[Transaction]], T]
) -> tuple[list[Prepared], T] | None:
    """Prepare the write on the known heads. Return None if it must be prepared on a thread instead."""
    txs = []
    try:
        for _, _, known in targets:
            # Another write of this process may have moved the branch while this one stood in line.
            if not known or (ledger.cache.get(known[0].branch.id) or known[1]).version != known[0].version:
                return None
            if known[1].scopes is None and ledger.versions.kinds(known[1]):
                return None
            txs.append(_begin(ledger, *known, may_block=False))
        result = intent(txs)
        parts = list(map(prepare, txs))
    except Exception:  # The heads may be out of date, so an error counts for nothing yet.
        return None
    return (parts, result) if all(map(_entries, parts)) else None


def _prepare(
    targets: Sequence[Target], intent: Callable[[Sequence[Transaction]], T]
) -> tuple[list[Prepared], T]:
    txs, missing = [], []
    for target in targets:
        ledger = target.ref.ledger
        if row := target.ref.find_row():
            if (cached := ledger.cache.get(row.branch.id)) and cached.version != row.version:
                ledger.distrust_cache()
            head = ledger.cache.current(row)
        elif target.new:
            head = target.new()
        else:
            raise target.ref.not_found()
        txs.append(_begin(ledger, row or _unstored(head), ledger.with_scopes(head)))
        missing.append(row is None)
    result = intent(txs)
    return [prepare(tx, create=create) for tx, create in zip(txs, missing, strict=True)], result


def _begin(ledger: Ledger, row: Row, head: Head, *, may_block: bool = True) -> Transaction:
    versions, rules, now = ledger.versions.of(row.branch), ledger.rules, ledger.clock.now()
    if isinstance(versions, ScopeVersions):
        return ScopeTransaction(row, head, versions, rules, now, may_block)
    if (
        (head.scopes or "shared" in head.doc)
        and isinstance(versions, SessionVersions)
        and versions.schema.declared
    ):
        return SharedTransaction(row, head, versions, rules, now, may_block)
    return Transaction(row, head, versions, rules, now, may_block)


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
    assumed: Sequence[Head] = (),
) -> list[Written[T]]:
    """Store the prepared writes and publish them. Return an empty list if another writer came first."""
    written: list[Written[T]] = []

    def publish() -> None:
        for part in parts:
            written.append(Written(head := part.head(), part.entries, result))
            for kind, scope in part.shared.items():
                _publish(ledger, (head.scopes or {})[kind], scope.entries)
            if not part.is_empty:
                _publish(ledger, head, part.entries)
            if on_written:
                on_written(written[-1])

    writes = [each.write for part in parts for each in (part, *part.shared.values()) if not each.is_empty]
    if not writes:
        publish()
        return written
    with span("commit", partial(_span_attributes, parts[0])) as current:
        appended, writing = ledger.appender.append(writes, began, assumed), ledger.subscriptions.writing
        for write in writes:
            writing[write.branch.id] = write.after + len(write.records)
        try:
            await appended
        finally:
            if appended.done() and not appended.exception() and appended.result():
                publish()
            for write in writes:
                writing.pop(write.branch.id, None)
        if not written:
            current.set(lambda: {"stateline.commit.lost_race": True})
    return written


def _publish(ledger: Ledger, head: Head, entries: Sequence[Entry]) -> None:
    ledger.remember(head)
    ledger.subscriptions.publish(head.log.branch.id, head, entries, asyncio.get_running_loop())


def _span_attributes(part: Prepared) -> Attributes:
    branch, last = part.write.branch, part.entries[-1] if part.entries else None
    session, name = public_name(branch.session, branch.name)
    return {
        "gen_ai.conversation.id": session or None,
        "stateline.branch": name,
        "stateline.commit.version": last and last.version,
        "stateline.commit.author": last and last.author,
    }
