"""Sealing a whole store under the first key. A commit keeps its bytes, so no running turn notices."""

import time
from functools import partial

from stateline.finding.indexing import OnProgress
from stateline.log.commit import Entry, unpack
from stateline.log.ledger import Ledger
from stateline.state.errors import ConflictError, DamageError, EncryptionKeyError
from stateline.state.scopes import described
from stateline.stores import Branch, Query, Record, Rewrite, Row
from stateline.stores.backlog import clear_errors
from stateline.stores.encryption import EncryptedStore
from stateline.stores.encryption.keys import VARIABLE, key_id
from stateline.stores.rewriting import rewritable, snapshots_between
from stateline.stores.scanned_backlog import NAMESPACE_PREFIX

_COMMITS_AT_ONCE = 256
_RACE_SECONDS = 60


async def rekey(ledger: Ledger, progress: OnProgress | None) -> int:
    store, run = ledger.store, ledger.appender.workers.run
    if not isinstance(store, EncryptedStore):
        raise EncryptionKeyError(
            f"A rekey needs the keys, newest first, in {VARIABLE} or `encryption_keys`."
            " `stateline keygen` makes one."
        )
    rewritable(store, "be rekeyed")
    begun = await run(store.record.begin_rekey)
    names = await run(store.namespaces)
    branches = [row.branch for name in names for row in await ledger.rows(Query(name))]
    count, damaged = 0, list[DamageError]()
    for done, branch in enumerate(branches, 1):
        try:
            count += await run(partial(_reseal, store, begun), branch)
        except DamageError as error:  # The other sessions are sealed even so.
            damaged.append(error)
        await run(clear_errors, ledger.backlog, branch)
        if progress:
            progress(done, len(branches))
    await run(_wipe, store)
    if damaged:  # Its old key must not be given up, and its plain text must not pass for gone.
        raise damaged[0]
    await run(store.record.finish_rekey, begun)
    return count


def _reseal(store: EncryptedStore, begun: Row, branch: Branch) -> int:
    """Return how many commits needed it. Those that are made after the first look have the first key."""
    after, end, size, count, moved = branch.base, None, _COMMITS_AT_ONCE, 0, time.monotonic()
    while (row := store.row(branch.namespace, branch.session, branch.name)) and row.branch.id == branch.id:
        if after >= (end := end or row.version):
            break
        records = _stale(store, branch, after, upto := min(after + size, end))
        # The branch's version shows that no redaction came between, and the record's that no rekey did.
        rewrites = [Rewrite(branch.id, row.version, records), Rewrite(begun.branch.id, begun.version, {})]
        if not records or store.rewrite(rewrites):
            after, count, moved = upto, count + len(records), time.monotonic()
            size = min(2 * size, _COMMITS_AT_ONCE)
            continue
        if not (now := store.record.read()[0]) or now.version != begun.version:
            raise store.record.interfered()
        if time.monotonic() > moved + _RACE_SECONDS:
            raise ConflictError(f"Other writers kept winning the race for {described(branch.session)}.")
        size = max(size // 4, 1)  # A smaller page is likelier to fit between two commits of a busy branch.
    return count


def _stale(store: EncryptedStore, branch: Branch, after: int, upto: int) -> dict[int, Record]:
    """The opened records of a range that the first key has not sealed. A snapshot has its commit's key."""
    id, limit = branch.id, upto - after
    stale = {
        at
        for at, body in store.inner.read(id, after, upto, limit=limit)
        if key_id(body) != store.keys.first.id
    }
    if not stale:
        return {}
    snapshots, records = snapshots_between(store, id, after, upto), {}
    for at, body in store.read(id, after, upto, limit=limit):
        if at not in stale:
            continue
        try:  # Sealing a damaged body would make it authentic.
            for text in (body, snapshots.get(at, body)):
                unpack(text)
        except ValueError as error:
            raise DamageError(branch.session, at) from error
        if branch.namespace.startswith(NAMESPACE_PREFIX):  # These are a scanned backlog's, and no commits.
            records[at] = Record(body)
        else:
            entry = Entry.decode(branch.session, at, body)
            records[at] = Record(body, entry.marks(), bool(entry.edits), snapshots.get(at))
    return records


def _wipe(store: EncryptedStore) -> None:
    store.record.drop_indexes()  # A process without a key may have searched since the switch.
    if vacuum := getattr(store.inner, "vacuum", None):
        vacuum()
    else:
        store.erase([])
