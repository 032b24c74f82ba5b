"""The search index of SQLite and Postgres. A store offers it as its attribute `search_index`.

The index follows the backlog. A change to a branch's entries lands together with the move of its lag, and
only if the lag is as it was read. So racing processes, erasure and kills need no lease.
It sees only terms, which are hashes, and knows nothing of words or values.
"""

import json
from abc import ABC, abstractmethod
from collections.abc import Sequence
from contextvars import ContextVar
from typing import NamedTuple

from stateline.stores.backlog import Backlog
from stateline.stores.base import Query, Row
from stateline.stores.sql import ROWS, STATUS, as_row
from stateline.stores.sql_backlog import LONG_AGO, Run

FOLLOWER = "\x1findex"
"""No durable handler can have this name, because of its control character."""
VALUES = -1
"""The slot of the entry that has a branch's memory and metadata."""

more_to_erase = ContextVar("more_to_erase", default=False)
"""While this is true, `erase` may leave terms in the index. The caller must then call `purge`."""

_PAGE = 2000
# `coalesce` hides this from the planner, which might read the whole backlog through its other index.
_OURS = f"coalesce(follower = '{FOLLOWER}', FALSE)"

INDEXES_TABLE = """indexes (
    namespace text PRIMARY KEY, generation bigint NOT NULL DEFAULT 0, ready boolean NOT NULL DEFAULT FALSE,
    messages bigint NOT NULL DEFAULT 0, words bigint NOT NULL DEFAULT 0)"""


class IndexEntry(NamedTuple):
    """The terms of one message, or of one branch's values."""

    branch: int
    slot: int
    terms: str
    """Distinct terms of one length, joined by spaces."""
    counts: bytes = b""
    """How often each of the first terms occurs. The terms after those are tags, such as the owner's."""
    length: int = 0
    version: int = 0
    """The commit that wrote the message."""
    time: float = 0
    guarded: bool = False
    """An end user may be shown less than the whole message."""


class IndexChange(NamedTuple):
    """What the commits up to version `upto` do to one branch's entries."""

    branch: int
    delivered: int
    """The lag's `delivered` when it was read. If it is negative, all the branch's entries are replaced."""
    upto: int
    cleared: Sequence[int] = ()
    """The slots whose entries go."""
    entries: Sequence[IndexEntry] = ()
    requeues_forks: bool = False


class IndexState(NamedTuple):
    generation: int
    """Each drop changes it."""
    messages: int
    words: int


def queue(random: str, where: str, schema: str = "{s}") -> str:
    """The SQL that has branches indexed from their start. A new negative number refuses changes in flight."""
    return f"""
        INSERT INTO {schema}backlog (branch, follower, namespace, delivered, newest, due_at)
        SELECT id, '{FOLLOWER}', namespace, -1 - {random}, version, updated - {LONG_AGO}
        FROM {schema}branches b WHERE {where}
        ON CONFLICT (branch, follower) DO UPDATE SET delivered = excluded.delivered"""


IS_FOLLOWED = f"EXISTS (SELECT 1 FROM followers WHERE namespace = new.namespace AND name = '{FOLLOWER}')"


class SearchIndex(ABC):
    """The methods that are the same in both databases. All calls block."""

    _AMONG: str
    """The operator that tests a value against a subquery, in the form that makes the planner look each up."""
    _IDS: str
    """The subquery over a JSON list of ids."""
    _MATCHING: str
    """The subquery that takes a pattern and a limit, and gives the ids of the newest entries that match."""
    _QUEUE: str
    """The statement that queues a JSON list of branches."""

    def __init__(self, query: Run, change: Run, backlog: Backlog) -> None:
        self._query, self._change, self._backlog = query, change, backlog
        self._listed, self._matched = self._AMONG.format(self._IDS), self._AMONG.format(self._MATCHING)

    @abstractmethod
    def apply(self, namespace: str, changes: Sequence[IndexChange]) -> None:
        """Make each change whose lag is unchanged and move that lag, in one transaction."""

    @abstractmethod
    def purge(self) -> None:
        """Finish removing what erasures have left in the index. It is cheap if there is nothing."""

    @abstractmethod
    def _exists(self) -> bool: ...

    @abstractmethod
    def _create(self) -> None: ...

    @abstractmethod
    def _clear_dropped(self, namespace: str, branches: Sequence[int]) -> None:
        """Remove these branches' entries, unless a search has started the index again."""

    @abstractmethod
    def _pattern(self, every: Sequence[str], some: Sequence[str]) -> str:
        """The pattern for entries with all the terms `every`, and with one of `some` if there are any."""

    def state(self, namespace: str) -> IndexState | None:
        """Return None unless each of the namespace's commits is indexed or in the backlog."""
        sql = "SELECT generation, messages, words FROM {s}indexes WHERE namespace = ? AND ready"
        found = self._query(sql, [namespace]) if self._exists() else []
        return IndexState(*found[0]) if found else None

    def start(self, namespace: str) -> None:
        """Follow the namespace, and queue all its branches. It can be repeated, also in a race."""
        self._create()
        sql = """INSERT INTO {s}indexes (namespace) VALUES (?) ON CONFLICT (namespace)
                 DO UPDATE SET namespace = excluded.namespace RETURNING generation, ready"""
        [(generation, ready)] = self._change(sql, [namespace])
        if not ready:
            self._backlog.follow(namespace, FOLLOWER)
            for branches in self._pages(namespace):
                self._change(self._QUEUE + " RETURNING 1", [json.dumps(branches)])
            sql = "UPDATE {s}indexes SET ready = TRUE WHERE namespace = ? AND generation = ? RETURNING 1"
            self._change(sql, (namespace, generation))

    def drop(self, namespace: str) -> None:
        if not self._exists():
            return
        stop = "UPDATE {s}indexes SET ready = FALSE, generation = generation + 1 WHERE namespace = ?"
        self._change(stop + " RETURNING 1", [namespace])
        self._backlog.unfollow(namespace, FOLLOWER)
        self._change(stop + " RETURNING 1", [namespace])  # A `start` in between has lost its follower.
        for branches in self._pages(namespace):
            self._clear_dropped(namespace, branches)
        self.purge()

    def behind(self, namespace: str, owner: str | None, *, queued_only: bool = False) -> list[int]:
        """The branches that have commits to index, longest waiting first."""
        if owner is None:
            sql, args = "{s}backlog WHERE namespace = ? AND follower = ?", [namespace, FOLLOWER]
        else:
            owned = self._AMONG.format("SELECT id FROM {s}branches WHERE namespace = ? AND owner = ?")
            sql, args = f"{{s}}backlog WHERE branch {owned} AND {_OURS}", [namespace, owner]
        sql += " AND delivered < 0" if queued_only else ""
        return [id for (id,) in self._query(f"SELECT branch FROM {sql} ORDER BY due_at", args)]

    def lags(self, branches: Sequence[int]) -> list[tuple[Row, int]]:
        """The row and `delivered` of each of these branches that is still behind."""
        sql = f"SELECT branch, delivered FROM {{s}}backlog WHERE branch {self._listed} AND {_OURS}"
        delivered = dict(self._query(sql, [json.dumps(branches)]))
        rows = self.rows(list(delivered)) if delivered else {}  # Rows come second, so that none is older.
        return [(rows[id], delivered[id]) for id in branches if id in rows]

    def rows(self, branches: Sequence[int]) -> dict[int, Row]:
        found = self._query(f"{ROWS} id {self._listed}", [json.dumps(branches)])
        return {row.branch.id: row for row in map(as_row, found)}

    def count(self, every: Sequence[str], limit: int = 2**62) -> int:
        sql = f"SELECT count(*) FROM ({self._MATCHING}) AS matched"
        return int(self._query(sql, (self._pattern(every, ()), limit))[0][0])

    def measure(self, tag: str, limit: int) -> tuple[int, int]:
        """The number and the total length of the newest entries that have a tag."""
        sql = f"SELECT count(*), coalesce(sum(length), 0) FROM {{s}}entries WHERE id {self._matched}"
        [(count, length)] = self._query(sql, (self._pattern([tag], ()), limit))
        return int(count), int(length)

    def entries(self, every: Sequence[str], some: Sequence[str], limit: int) -> list[IndexEntry]:
        sql = f"SELECT {', '.join(IndexEntry._fields)} FROM {{s}}entries WHERE id {self._matched}"
        return [IndexEntry(*found) for found in self._query(sql, (self._pattern(every, some), limit))]

    def sessions(self, query: Query, needs: Sequence[tuple[Sequence[str], Sequence[str]]]) -> list[Row]:
        """Like `Store.rows` for a listing, but only the sessions that meet each need.

        A need is the terms that the session must have, or else those that a branch of its owner must have.
        """
        having = f"SELECT branch FROM {{s}}entries WHERE id {self._matched}"
        owners = f"SELECT owner FROM {{s}}branches WHERE id {self._AMONG.format(having)}"
        owned = f"""SELECT id FROM {{s}}branches
                    WHERE namespace = ? AND owner IS NOT NULL AND owner {self._AMONG.format(owners)}"""
        sets, args = [], list[object]()
        for own, shared in needs:
            sets.append(f"SELECT branch FROM ({having}{f' UNION ALL {owned}' if shared else ''}) AS need")
            args += self._pattern(own, ()), 2**62
            args += (query.namespace, self._pattern(shared, ()), 2**62) if shared else ()
        filters = ["namespace = ? AND name = ?", *([STATUS[query.status]] if query.status else [])]
        args += query.namespace, query.name
        if query.owner is not None:
            filters.append("owner = ?")
            args.append(query.owner)
        if query.before:
            filters.append("(updated, id) < (?, ?)")
            args += query.before
        # `coalesce` and "+ 0" keep the planner from the indexes that would lead it through every session.
        sql = f"""{ROWS} id {self._AMONG.format(" INTERSECT ".join(sets))}
                  AND coalesce({" AND ".join(filters)}, FALSE) ORDER BY updated + 0 DESC, id DESC LIMIT ?"""
        return [*map(as_row, self._query(sql, [*args, query.limit]))]

    def _pages(self, namespace: str) -> list[list[int]]:
        """The namespace's branches, in parts that are small enough not to hold up its writers."""
        ids = sorted(
            id for (id,) in self._query("SELECT id FROM {s}branches WHERE namespace = ?", [namespace])
        )
        return [ids[start : start + _PAGE] for start in range(0, len(ids), _PAGE)]
