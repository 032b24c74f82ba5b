"""The SQL that SQLite and Postgres share."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from typing import Any

from stateline.state.errors import StoreError
from stateline.stores.base import Branch, Query, RestingRow, Row, Store

UNSEALED = (
    "The store is encrypted, and this process has no key, or its first key has been retired by rekey."
    " Nothing was written"
)
"""What the trigger of `accept_only` raises. It reaches old code too, so it is a whole message."""

STATUS = {
    "running": "holder IS NOT NULL",
    "waiting": "holder IS NULL AND waiting",
    "idle": "holder IS NULL AND NOT waiting",
}
# `{now}` is the database's clock, and `{s}` the tables' schema.
_SELECT = """
    SELECT id, namespace, session, name, parent, base, owner, ttl,
           version, updated, waiting, holder, lease_until <= {now}, tip, wake_at IS NOT NULL
    FROM """
ROWS = _SELECT + "{s}branches WHERE "
# This is a union, because the planner answers an OR by reading every row. It is not joined back to the table,
# because Postgres would plan that as a full scan while the table is small, and keep the plan as it grows.
_DUE = """(
    SELECT * FROM {s}branches WHERE namespace = ? AND holder IS NOT NULL AND lease_until <= {now}
    UNION SELECT * FROM {s}branches WHERE namespace = ? AND wake_at <= {now}) AS due WHERE TRUE"""
# This query does one index lookup per namespace. DISTINCT would read every row.
_NAMESPACES = """
    WITH RECURSIVE found(name) AS (
        SELECT min(namespace) FROM {s}branches
        UNION ALL SELECT (SELECT min(namespace) FROM {s}branches WHERE namespace > found.name)
        FROM found WHERE name IS NOT NULL)
    SELECT name FROM found WHERE name IS NOT NULL"""
# This query finds a table's next branch id and, if that branch has no row, its lowest version. It reads one
# snapshot, so a concurrent write or erasure cannot look like an orphan. SQLite's erased commits have no id.
_NEXT_ORPHAN = """
    SELECT found.id, CASE WHEN NOT EXISTS (SELECT 1 FROM {s}branches WHERE id = found.id)
                     THEN (SELECT min(version) FROM {s}TABLE WHERE branch = found.id) END
    FROM (SELECT min(branch) AS id FROM {s}TABLE WHERE branch > ?) AS found WHERE found.id IS NOT NULL"""

# This condition is always true. Only queries that repeat it can use the activity index. Otherwise Postgres
# would use that index to find a session while the table is small, and keep the plan as the table grows.
_BY_ACTIVITY = "base >= 0"

# Both databases have these indexes. Most are partial, so that an ordinary commit does not update them.
INDEXES = (
    "CREATE UNIQUE INDEX branches_by_name ON {s}branches (namespace, session, name)",
    "CREATE INDEX branches_by_activity ON {s}branches (namespace, name, updated, id) WHERE " + _BY_ACTIVITY,
    "CREATE INDEX branches_by_owner ON {s}branches (namespace, owner, name, updated, id)"
    " WHERE owner IS NOT NULL",
    "CREATE INDEX branches_by_parent ON {s}branches (parent) WHERE parent IS NOT NULL",
    "CREATE INDEX branches_waiting ON {s}branches (namespace, name, updated, id) WHERE waiting",
    "CREATE INDEX branches_running ON {s}branches (namespace, name) WHERE holder IS NOT NULL",
    "CREATE INDEX branches_by_wake ON {s}branches (namespace, wake_at) WHERE wake_at IS NOT NULL",
    "CREATE INDEX branches_by_expiry ON {s}branches (namespace, (updated + ttl)) WHERE ttl IS NOT NULL",
    "CREATE INDEX commits_with_snapshot ON {s}commits (branch, version) WHERE snapshot IS NOT NULL",
)


class SQLStore(ABC):
    """The methods of a `Store` that take one statement, and are the same in both databases."""

    @abstractmethod
    def _query(self, sql: str, args: Sequence[object]) -> list[Any]:
        """Run one statement and return its rows."""

    @abstractmethod
    def _change(self, sql: str, args: Sequence[object]) -> list[Any]:
        """Run one statement that writes, durably, and return its rows."""

    def set_owner(self, branch: int, owner: str) -> None:
        """Implements `Claimable`."""
        self._change(
            "UPDATE {s}branches SET owner = ? WHERE id = ? AND owner IS NULL RETURNING 1", (owner, branch)
        )

    def row(self, namespace: str, session: str, name: str) -> Row | None:
        found = self._query(ROWS + "namespace = ? AND session = ? AND name = ?", (namespace, session, name))
        return as_row(found[0]) if found else None

    def rows_named(self, names: Sequence[tuple[str, str, str]]) -> list[Row]:
        """Like `row` for several branches. Up to four are read as they stood at one moment."""
        one, found = ROWS + "namespace = ? AND session = ? AND name = ?", []
        for some in (names[start : start + 4] for start in range(0, len(names), 4)):
            found += self._query(
                " UNION ALL ".join([one] * len(some)), [part for name in some for part in name]
            )
        return [*map(as_row, found)]

    def rows(self, query: Query) -> list[Row]:
        sql = _SELECT + _DUE if query.due else ROWS + "namespace = ?"
        args: list[object] = [query.namespace] * sql.count("?")
        for column in ("session", "name"):
            if (value := getattr(query, column)) is not None:
                sql += f" AND {column} = ?"
                args.append(value)
        # `coalesce` hides a filter from the planner, which might search its index for the one session.
        narrowed = " AND {}" if query.session is None else " AND coalesce({}, FALSE)"
        if query.owner is not None:
            sql += narrowed.format("owner = ?")
            args.append(query.owner)
        if query.status:
            sql += narrowed.format(STATUS[query.status])
        if query.waiting:
            sql += narrowed.format("waiting")
        if query.expired:
            sql += narrowed.format("ttl IS NOT NULL AND updated + ttl <= {now}")
        if query.before:
            sql += " AND (updated, id) < (?, ?)"
            args += query.before
        selective = query.session is not None or query.due or query.expired or query.status == "running"
        # "+ 0" makes the planner use the selective filter's index, and not scan one that is already sorted.
        sql += " ORDER BY updated + 0" if selective else f" AND {_BY_ACTIVITY} ORDER BY updated"
        sql += " DESC, id DESC LIMIT ?"
        limit = 2**62 if query.limit is None else query.limit
        return [as_row(found) for found in self._query(sql, [*args, limit])]

    def namespaces(self) -> list[str]:
        return [name for (name,) in self._query(_NAMESPACES, ())]

    def read(
        self, branch: int, after: int, upto: int, *, limit: int, messages_only: bool = False
    ) -> list[tuple[int, bytes]]:
        sql = "SELECT version, body FROM {s}commits WHERE branch = ? AND version > ? AND version <= ?"
        sql += " AND has_messages" if messages_only else ""
        if limit >= upto - after:  # SQLite finds a row faster if it follows the one before.
            return self._query(sql + " ORDER BY version", (branch, after, upto))[::-1]
        return self._query(sql + " ORDER BY version DESC LIMIT ?", (branch, after, upto, limit))

    def snapshot(self, branch: int, upto: int) -> tuple[int, bytes] | None:
        sql = """SELECT version, snapshot FROM {s}commits
                 WHERE branch = ? AND version <= ? AND snapshot IS NOT NULL ORDER BY version DESC LIMIT 1"""
        return next(iter(self._query(sql, (branch, upto))), None)

    def find(self, branch: int, marks: Sequence[int], upto: int) -> dict[int, int]:
        sql = "SELECT mark, max(version) FROM {s}marks WHERE branch = ? AND version <= ? AND mark IN "
        return {
            mark: version
            for placeholders, batch in batches(marks)
            for mark, version in self._query(f"{sql}({placeholders}) GROUP BY mark", (branch, upto, *batch))
        }


def find_orphans(store: Store) -> Iterator[tuple[str, int, int]]:
    """Yield (table, branch id, first version) for commits and marks whose branch has no row.

    Each query covers one branch, so that none times out on a large database. Other stores yield nothing.
    """
    if isinstance(store, SQLStore):
        # A public way to run SQL would become part of the stores' API.
        query = store._query  # noqa: SLF001
        for table in ("commits", "marks"):
            branch = -(2**63)
            while found := query(_NEXT_ORPHAN.replace("TABLE", table), [branch]):
                [(branch, version)] = found
                if version is not None:
                    yield table, branch, version


def pending_migrations(
    found: int, wanted: int, migrations: Sequence[Sequence[str]], name: str
) -> Iterator[str]:
    """Yield the statements that bring a database of format `found` up to at least `wanted`.

    A store asks only for the format that it needs, so that older code can still open most databases.
    """
    if found > len(migrations):
        raise StoreError(
            f"{name} has format {found}, and this version reads up to {len(migrations)}. Upgrade Stateline."
        )
    for number, statements in enumerate(migrations[found:wanted], found + 1):
        yield from statements
        yield f"UPDATE {{s}}stateline SET format = {number}"


def as_row(found: Sequence[Any]) -> Row:
    version, updated, waiting, holder, lapsed, tip, wakes = found[8:]
    kind = Row if wakes else RestingRow
    return kind(Branch(*found[:8]), version, updated, bool(waiting), holder, bool(lapsed), tip)


def batches(values: Sequence[int]) -> Iterator[tuple[str, Sequence[int]]]:
    for start in range(0, len(values), 500):
        batch = values[start : start + 500]
        yield ", ".join("?" * len(batch)), batch
