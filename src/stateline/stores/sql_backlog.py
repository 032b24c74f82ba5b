"""The backlog of SQLite and Postgres. A trigger fills it, so it misses no writer, however old its code is."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from stateline.stores.backlog import Lag
from stateline.stores.base import Branch

Run = Callable[[str, Sequence[object]], list[Any]]

# A lag that may be delivered at once is due since long ago, so that a clock which steps back delays none.
LONG_AGO = 10**9

TABLES = (
    "CREATE TABLE {s}followers (namespace text, name text, PRIMARY KEY (namespace, name))",
    """CREATE TABLE {s}backlog (
        branch bigint, follower text, namespace text NOT NULL,
        delivered bigint NOT NULL, newest bigint NOT NULL, due_at double precision NOT NULL,
        holder text NOT NULL DEFAULT '', attempts integer NOT NULL DEFAULT 0, error text NOT NULL DEFAULT '',
        PRIMARY KEY (branch, follower))""",
    "CREATE INDEX backlog_by_time ON {s}backlog (namespace, follower, due_at)",
)
# The update locks the row, so a follower cannot end a lag while the append that extends it is uncommitted.
ON_MOVE = f"""
    INSERT INTO backlog (branch, follower, namespace, delivered, newest, due_at)
    SELECT new.id, name, namespace, old.version, new.version, new.updated - {LONG_AGO}
    FROM followers WHERE namespace = new.namespace
    ON CONFLICT (branch, follower) DO UPDATE SET newest = excluded.newest"""

_LAGS = """
    SELECT b.id, b.namespace, session, name, parent, base, owner, ttl,
           delivered, newest, l.holder, attempts, error
    FROM """
_UNCHANGED = "branch = ? AND follower = ? AND delivered = ? AND holder = ?"


class SQLBacklog:
    def __init__(self, query: Run, change: Run, upgrade: Callable[[], None], add_follower: str) -> None:
        self._query, self._change, self._upgrade, self._add_follower = query, change, upgrade, add_follower
        self._has_tables = False

    def follow(self, namespace: str, follower: str) -> None:
        if follower not in self.followers(namespace):
            self._upgrade()
            self._change(self._add_follower, (namespace, follower))

    def unfollow(self, namespace: str, follower: str) -> None:
        if self._exists():
            for table, name in (("followers", "name"), ("backlog", "follower")):
                sql = f"DELETE FROM {{s}}{table} WHERE namespace = ? AND {name} = ? RETURNING 1"
                self._change(sql, (namespace, follower))

    def followers(self, namespace: str) -> list[str]:
        sql = "SELECT name FROM {s}followers WHERE namespace = ?"
        return sorted(name for (name,) in self._query(sql, [namespace])) if self._exists() else []

    def lags(
        self,
        namespace: str,
        follower: str,
        *,
        session: str | None = None,
        due: bool = False,
        limit: int | None = None,
    ) -> list[Lag]:
        if not self._exists():
            return []
        # SQLite reads the tables of a CROSS JOIN in the order given.
        if session is None:
            sql, args = "{s}backlog l CROSS JOIN {s}branches b WHERE l.namespace = ?", [namespace]
        else:
            sql = "{s}branches b CROSS JOIN {s}backlog l WHERE b.namespace = ? AND session = ?"
            args = [namespace, session]
        sql += " AND b.id = l.branch AND follower = ?" + (" AND due_at <= {now}" if due else "")
        rows = self._query(f"{_LAGS}{sql} ORDER BY due_at LIMIT ?", [*args, follower, limit or 2**62])
        return [Lag(follower, Branch(*row[:8]), *row[8:]) for row in rows]

    def move(self, old: Lag, new: Lag, seconds: float = 0) -> bool:
        key, where = (old.branch.id, old.follower, old.delivered, old.holder), _UNCHANGED
        if not new.holder and new.delivered >= old.newest:
            sql = f"DELETE FROM {{s}}backlog WHERE {where} AND newest <= ? RETURNING 1"
            if self._change(sql, (*key, new.delivered)):
                return True
        if new.holder not in ("", old.holder):  # Pass over a row that an open transaction has locked.
            where = f"(branch, follower) IN (SELECT branch, follower FROM {{s}}backlog WHERE {where}"
            where += " AND due_at <= {now} {skip_locked})"
        sql = "UPDATE {s}backlog SET delivered = ?, holder = ?, attempts = ?, error = ?, due_at = {now} + ?"
        values = new.delivered, new.holder, new.attempts, new.error, float(seconds or -LONG_AGO)
        return bool(self._change(f"{sql} WHERE {where} RETURNING 1", (*values, *key)))

    def renew(self, leases: Mapping[tuple[int, str], float]) -> None:
        # One statement for all would lock rows in another order than a batch of appends does.
        sql = "UPDATE {s}backlog SET due_at = {now} + ? WHERE branch = ? AND holder = ? RETURNING 1"
        for lease, seconds in leases.items():
            self._change(sql, (float(seconds), *lease))

    def clear_errors(self, branch: Branch) -> None:
        if self._exists():
            sql = "UPDATE {s}backlog SET error = '' WHERE branch = ? AND error <> '' RETURNING 1"
            self._change(sql, [branch.id])

    def _exists(self) -> bool:
        """The tables come with format 2, which a database gets only once something follows it."""
        if not self._has_tables:
            self._has_tables = self._query("SELECT max(format) FROM {s}stateline", ())[0][0] >= 2
        return self._has_tables
