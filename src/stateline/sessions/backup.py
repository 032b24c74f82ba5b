"""Whole sessions, with all their branches and commits, out of a store and into another.

Shared memory goes the same way, as a session with one branch.
"""

import contextlib
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from functools import partial
from itertools import chain
from typing import Any, NamedTuple

from stateline.log.commit import Entry
from stateline.log.head import Head
from stateline.log.ledger import Ledger
from stateline.log.prepare import encode
from stateline.log.reader import Log, not_found
from stateline.log.scopes import new_branch_id, unstored
from stateline.sessions import check
from stateline.sessions.archive import Outcome
from stateline.sessions.sessions import Sessions
from stateline.state import limits
from stateline.state.changes import Change
from stateline.state.errors import DamageError, SessionNotFoundError
from stateline.state.scopes import HIDDEN, KINDS, PerApp, PerOwner, log_name, scope_of
from stateline.state.values import Json, copy, new_id, same
from stateline.stores import Branch, Lease, Query, Record, Write
from stateline.stores.base import name_of
from stateline.turns.work import Work


class BranchLog(NamedTuple):
    name: str
    parent: str | None
    base: int
    entries: list[Entry]
    """The branch's own commits, without nonces."""


class Backup(NamedTuple):
    """A whole session, free of its store's ids: `merged` names a branch by its place here, from "1"."""

    id: str
    owner: str | None
    ttl: float | None
    branches: list[BranchLog]
    """Parents first."""


def back_up_with_shared(sessions: Sessions[Any], id: str) -> Iterator[Backup]:
    """The session, and then the shared memory that goes with it. This blocks."""
    own = back_up(sessions, limits.check_id(id, "session_id"))
    ids = [log_name(PerOwner.kind, own.owner)] if own.owner else []
    return chain([own], _each(sessions, [*ids, log_name(PerApp.kind)], None))


def back_up(sessions: Sessions[Any], id: str) -> Backup:
    """The session as it stood at one moment. This blocks."""
    store = sessions.store
    family = check.parents_first(store.rows(Query(sessions.name, id)))
    if not family:
        raise not_found(id)
    # A branch that was merged and then deleted has no place, and gets a number after the last.
    places: dict[str, str] = defaultdict(lambda: str(len(places) + 1))
    places |= {str(row.branch.id): str(place) for place, row in enumerate(family, 1)}
    names: dict[int | None, str | None] = {None: None}
    logs = []
    for branch, version, *_ in family:
        if branch.parent not in names:
            raise DamageError(id, branch.base)
        names[branch.id] = branch.name
        entries = list(Log(store, [branch]).scan(branch.base, version))
        entries = [_renamed(entry, places.__getitem__)._replace(nonce="") for entry in entries]
        logs.append(BranchLog(branch.name, names[branch.parent], branch.base, entries))
    return Backup(id, family[0].branch.owner, family[0].branch.ttl, logs)


def back_up_all(sessions: Sessions[Any], on_damage: Callable[[DamageError], None]) -> Iterator[Backup]:
    """Every session that can be read, oldest first. A missing database raises before any output."""
    ids = [id for id in check.session_ids(sessions.store, sessions.name) if not scope_of(id)[0]]

    def shared_ids() -> Iterator[str]:  # They are listed last, so that they hold all that the sessions saw.
        for kind in KINDS:
            rows = sessions.store.rows(Query(sessions.name, name=HIDDEN + kind))
            yield from (row.branch.session for row in reversed(rows))

    return _each(sessions, chain(ids, shared_ids()), on_damage)


def _each(
    sessions: Sessions[Any], ids: Iterable[str], on_damage: Callable[[DamageError], None] | None
) -> Iterator[Backup]:
    for id in ids:
        try:
            with contextlib.suppress(SessionNotFoundError):  # It was never written, or was erased meanwhile.
                yield back_up(sessions, id)
        except DamageError as error:
            if not on_damage:
                raise
            on_damage(error)


async def restore(sessions: Sessions[Any], backup: Backup) -> Outcome:
    """Store a checked backup in one append. A session that has its id is left as it is."""

    def store() -> Outcome:
        sessions.ledger.require_keys()
        if sessions.store.append(list(_writes(backup, sessions.ledger))):
            return "imported"
        return "unchanged" if same(_content(backup), _content(back_up(sessions, backup.id))) else "conflict"

    is_shared = scope_of(backup.id)[0]
    return await sessions.ledger.appender.workers.run(
        partial(_extend, sessions, backup) if is_shared else store
    )


def _extend(sessions: Sessions[Any], backup: Backup) -> Outcome:
    """Add the commits that a shared memory lacks. Each session's export brings it, as long as it was then."""
    ledger, entries = sessions.ledger, backup.branches[0].entries
    while True:
        head = unstored(ledger.store, ledger.namespace, *scope_of(backup.id))
        if row := ledger.store.row(*name_of(head.log.branch)):
            head = ledger.cache.current(row)
        branch, version = head.log.branch, head.version
        for stored, given in zip(head.log.scan(0, min(version, len(entries))), entries, strict=False):
            if not same(copy(stored._replace(nonce="").to_json()), copy(given.to_json())):
                return "conflict"
        if len(entries) <= version:
            return "unchanged"
        records = list[Record]()
        for entry in entries[version:]:
            prepared = encode(head, [entry])
            head = prepared.head()
            records += prepared.write.records
        if ledger.store.append([Write(branch, version, records, create=not row, tip=head.tip)]):
            return "imported"


def _writes(backup: Backup, ledger: Ledger) -> Iterator[Write]:
    """One write for each branch, with the records and snapshots that a live session would have."""
    ids: dict[str, int] = defaultdict(new_branch_id)  # Caches rely on no id being used twice.
    forks = {log.base for log in backup.branches}
    heads: dict[str | None, dict[int, Head]] = {None: {0: Head(Log(ledger.store, []))}}
    named: dict[str | None, int] = {}
    for place, (name, parent, base, entries) in enumerate(backup.branches, 1):
        id = named[name] = ids[str(place)]
        branch = Branch(
            id, ledger.namespace, backup.id, name, named.get(parent), base, backup.owner, backup.ttl
        )
        heads[name] = dict(heads[parent])
        head, records = replace(heads[name][base], log=Log(ledger.store, [branch])), list[Record]()
        for entry in entries:
            prepared = encode(head, [_renamed(entry, lambda old: str(ids[old]))])
            head = prepared.head()
            records += prepared.write.records
            if head.version in forks:
                heads[name][head.version] = head
        work = Work(head.doc)
        # An open turn gets a lease that has lapsed, which is what `recover` looks for.
        lease = Lease(None, new_id(), 0) if work.status == "running" else None
        wake = work.wake_at and work.wake_at - ledger.clock.now()
        yield Write(branch, base, records, True, lease, bool(work.waiting), wake, head.tip)


def _renamed(entry: Entry, rename: Callable[[str], str]) -> Entry:
    """The commit with other branch ids in its changes to `merged`."""
    changes = []
    for op, path, value in entry.changes:
        if path[0] == "merged" and len(path) > 1:
            changes.append(Change(op, ("merged", rename(str(path[1])), *path[2:]), value))
        elif path[0] == "merged" and isinstance(value, dict):
            # Write one change for each key, since their order matters and an editor may sort keys.
            changes.append(Change(op, ("merged",), {}))
            changes += [Change("set", ("merged", rename(id)), version) for id, version in value.items()]
        else:
            changes.append(Change(op, tuple(path), value))
    return entry._replace(changes=changes)


def _content(backup: Backup) -> Json:
    logs = [(*log[:3], [entry.to_json() for entry in log.entries]) for log in backup.branches]
    return copy([*backup[:3], logs])
