"""A `Store` in memory, on a clock that it is given."""

import math
import threading
from typing import NamedTuple

from stateline.stores import Row


class Stored(NamedTuple):
    row: Row
    records: tuple = ()
    lease_until: float = math.inf
    wake_at: float = math.inf


class MemoryStore:
    def __init__(self, now):
        self.now, self.branches = now, {}
        self.rows_read = 0
        """How many commits and marks it has been asked for."""
        self._lock = threading.Lock()  # Only the store contract uses threads.

    def append(self, writes):
        with self._lock:
            staged = dict(self.branches)
            for write in writes:
                if not (stored := self._written(staged, write)):
                    return False
                staged[write.branch.id] = stored
            self.branches = staged
            return True

    def _written(self, branches, write):
        """Return the branch as the write leaves it, or None if the write's conditions fail."""
        branch, lease, now = write.branch, write.lease, self.now()
        old = branches.get(branch.id)
        if write.create:
            if self._named(branches, *branch[1:4]) or branch.parent not in (None, *branches):
                return None
            old = Stored(Row(branch, write.after, now))
        if not old or old.row.version != write.after:
            return None
        holder, until = old.row.holder, old.lease_until
        if lease:
            if holder not in (None, lease.by) and until > now:
                return None
            holder, until = lease.holder, now + lease.seconds if lease.holder else math.inf
        row = Row(
            old.row.branch, write.after + len(write.records), now, write.waiting, holder, False, write.tip
        )
        wake_at = math.inf if write.wake is None else now + write.wake
        return Stored(row, (*old.records, *write.records), until, wake_at)

    @staticmethod
    def _named(branches, *name):
        return next((stored for stored in branches.values() if stored.row.branch[1:4] == name), None)

    def row_of(self, id):
        stored = self.branches[id]
        return stored.row._replace(lapsed=True) if stored.lease_until <= self.now() else stored.row

    def row(self, namespace, session, name):
        stored = self._named(self.branches, namespace, session, name)
        return stored and self.row_of(stored.row.branch.id)

    def rows(self, query):
        def matches(row):
            branch, now = row.branch, self.now()
            return (
                branch.namespace == query.namespace
                and query.session in (None, branch.session)
                and query.name in (None, branch.name)
                and query.owner in (None, branch.owner)
                and query.status in (None, row.status)
                and (row.waiting or not query.waiting)
                and (not query.due or row.lapsed or self.branches[branch.id].wake_at <= now)
                and (not query.expired or (branch.ttl is not None and row.updated + branch.ttl <= now))
                and (not query.before or (row.updated, branch.id) < query.before)
            )

        found = filter(matches, map(self.row_of, self.branches))
        return sorted(found, key=lambda row: (row.updated, row.branch.id), reverse=True)[: query.limit]

    def namespaces(self):
        return sorted({stored.row.branch.namespace for stored in self.branches.values()})

    def _records(self, branch, after, upto):
        """Yield a branch's own records in a range with their versions, newest first."""
        if stored := self.branches.get(branch):
            base = stored.row.branch.base
            for version in range(min(upto, stored.row.version), max(after, base), -1):
                yield version, stored.records[version - base - 1]

    def read(self, branch, after, upto, *, limit, messages_only=False):
        records = self._records(branch, after, upto)
        found = [(version, r.body) for version, r in records if r.has_messages or not messages_only][:limit]
        self.rows_read += len(found)
        return found

    def snapshot(self, branch, upto):
        return next(
            ((v, r.snapshot) for v, r in self._records(branch, 0, upto) if r.snapshot is not None), None
        )

    def find(self, branch, marks, upto):
        self.rows_read += len(marks)
        found = {}
        for version, record in self._records(branch, 0, upto):
            for mark in record.marks:
                if mark in marks:
                    found.setdefault(mark, version)
        return found

    def renew(self, leases):
        with self._lock:
            for (id, holder), seconds in leases.items():
                if (stored := self.branches.get(id)) and stored.row.holder == holder:
                    self.branches[id] = stored._replace(lease_until=self.now() + seconds)

    def poll(self, branches, wait):
        return {id: self.branches[id].row.version for id in branches if id in self.branches}

    def erase(self, rows):
        with self._lock:
            doomed = {row.branch.id: row.version for row in rows}
            kept = {id: stored for id, stored in self.branches.items() if id not in doomed}
            if self.poll(doomed, 0) != doomed or any(s.row.branch.parent in doomed for s in kept.values()):
                return False
            self.branches = kept
            return True

    def close(self):
        pass
