"""A backlog for a store that has none. It finds what is behind by reading every branch's row.

It keeps its own records as branches of another namespace. A follower's first has the versions at which it
began, and each of the others is its place in one branch. Their leases stand for holders and for pauses.
"""

import json
import secrets
from collections.abc import Mapping
from typing import Any

from stateline.stores.backlog import Backlog, Lag
from stateline.stores.base import Branch, Lease, Query, Record, Row, Store, Write
from stateline.stores.rewriting import Rewrite, rewritable

NAMESPACE_PREFIX = "stateline.backlog."
_START, _PAUSED = "start", "paused"


def backlog_of(store: Store) -> Backlog:
    return getattr(store, "backlog", None) or ScannedBacklog(store)


class ScannedBacklog:
    def __init__(self, store: Store) -> None:
        self._store = store
        self._read: dict[int, tuple[int, Any]] = {}
        """The last record that was read of each of its own branches, with the version."""
        self._held: dict[str, int] = {}

    def follow(self, namespace: str, follower: str) -> None:
        if not self._store.row(_own(namespace), _START, follower):
            versions = {row.branch.id: row.version for row in self._store.rows(Query(namespace))}
            self._append(None, Branch(secrets.randbits(63), _own(namespace), _START, follower), versions)

    def unfollow(self, namespace: str, follower: str) -> None:
        while not self._store.erase(self._store.rows(Query(_own(namespace), name=follower))):
            pass

    def followers(self, namespace: str) -> list[str]:
        return sorted(row.branch.name for row in self._store.rows(Query(_own(namespace), _START)))

    def lags(
        self,
        namespace: str,
        follower: str,
        *,
        session: str | None = None,
        due: bool = False,
        limit: int | None = None,
    ) -> list[Lag]:
        if not (start := self._store.row(_own(namespace), _START, follower)):
            return []
        if session is None:
            places = {r.branch.session: r for r in self._store.rows(Query(_own(namespace), name=follower))}
            rows = self._store.rows(Query(namespace))
            if erased := places.keys() - {_START, *(str(row.branch.id) for row in rows)}:
                self._store.erase([places[id] for id in erased])
                for id in erased:
                    self._read.pop(places[id].branch.id, None)
        else:
            rows = self._store.rows(Query(namespace, session))
            found = (self._store.row(_own(namespace), str(row.branch.id), follower) for row in rows)
            places = {place.branch.session: place for place in found if place}
        lags = []
        for row in reversed(rows):
            if place := places.get(str(row.branch.id)):
                delivered, *rest = self._record(place)
            else:
                delivered, rest = self._record(start).get(str(row.branch.id), row.branch.base), []
            if delivered < row.version and not (due and place and place.holder and not place.lapsed):
                lags.append(Lag(follower, row.branch, delivered, row.version, *rest))
        return sorted(lags, key=lambda lag: lag.attempts > 0)[:limit]

    def move(self, old: Lag, new: Lag, seconds: float = 0) -> bool:
        names = _own(old.branch.namespace), str(old.branch.id), old.follower
        place = self._store.row(*names)
        if (self._record(place)[:2] != [old.delivered, old.holder]) if place else not self._is_first(old):
            return False
        branch = place.branch if place else Branch(secrets.randbits(63), *names)
        by = place.holder if place and new.holder in ("", old.holder) else None
        lease = Lease(by, new.holder or (_PAUSED if seconds else None), seconds)
        self._held.pop(old.holder, None)
        moved = self._append(place, branch, [new.delivered, new.holder, new.attempts, new.error], lease)
        if moved and new.holder:
            self._held[new.holder] = branch.id
        return moved

    def renew(self, leases: Mapping[tuple[int, str], float]) -> None:
        held = self._held.copy()
        self._store.renew({(held[holder], holder): s for (_, holder), s in leases.items() if holder in held})

    def clear_errors(self, branch: Branch) -> None:
        """Each place is a log, so its earlier records have the earlier errors."""
        store, query = self._store, Query(_own(branch.namespace), str(branch.id))
        while True:
            rewrites = []
            for place, version, *_ in store.rows(query):
                moves = (
                    (at, json.loads(body)) for at, body in store.read(place.id, 0, version, limit=version)
                )
                if records := {at: Record(json.dumps([*m[:3], ""]).encode()) for at, m in moves if m[3]}:
                    rewrites.append(Rewrite(place.id, version, records))
                    self._read.pop(place.id, None)
            if not rewrites or rewritable(store, "clear a handler's errors").rewrite(rewrites):
                return

    def _is_first(self, lag: Lag) -> bool:
        """Whether a lag that has no place never moved. Otherwise its branch or its follower is gone."""
        branch = lag.branch
        row = self._store.row(branch.namespace, branch.session, branch.name)
        start = self._store.row(_own(branch.namespace), _START, lag.follower)
        return bool(start and row and row.branch.id == branch.id and not lag.holder)

    def _append(self, row: Row | None, branch: Branch, value: object, lease: Lease | None = None) -> bool:
        records = [Record(json.dumps(value).encode())]
        return self._store.append([Write(branch, row.version if row else 0, records, not row, lease)])

    def _record(self, row: Row) -> Any:
        id, version = row.branch.id, row.version
        if (known := self._read.get(id, (0, None)))[0] != version:
            found = self._store.read(id, version - 1, version, limit=1)
            if not found:  # It was erased just now.
                return {} if row.branch.session == _START else [2**62, ""]
            known = self._read[id] = version, json.loads(found[0][1])
        return known[1]


def _own(namespace: str) -> str:
    return NAMESPACE_PREFIX + namespace
