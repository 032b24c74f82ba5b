"""The search index on SQLite: a table of entries, and FTS5 over their terms. The first search makes them."""

import functools
import json
import re
import sqlite3
from collections.abc import Callable, Sequence
from contextlib import closing

from stateline.stores.backlog import Backlog
from stateline.stores.index import (
    FOLLOWER,
    INDEXES_TABLE,
    IS_FOLLOWED,
    VALUES,
    IndexChange,
    IndexEntry,
    SearchIndex,
    queue,
)
from stateline.stores.sql_backlog import Run

Transact = Callable[[Callable[[sqlite3.Connection], bool]], bool]

_RANDOM = "abs(random() / 2)"
_LISTED = "SELECT value FROM json_each(?)"
_EXISTS = "SELECT 1 FROM sqlite_master WHERE name = 'entries'"
_DUE = "SELECT erasures FROM purges WHERE erasures > purged"
_MOST_LEVELS = 500
_TABLES = (
    f"CREATE TABLE {INDEXES_TABLE}",
    """CREATE TABLE entries (
        id INTEGER PRIMARY KEY, branch INTEGER, slot INTEGER NOT NULL, length INTEGER NOT NULL,
        version INTEGER NOT NULL, time REAL NOT NULL, guarded INTEGER NOT NULL,
        counts BLOB NOT NULL, terms TEXT NOT NULL)""",
    "CREATE UNIQUE INDEX entries_by_slot ON entries (branch, slot) WHERE branch IS NOT NULL",
    """CREATE VIRTUAL TABLE entry_terms USING fts5(
        terms, content = entries, content_rowid = id, tokenize = ascii, detail = none, columnsize = 0)""",
    "CREATE TABLE purges (erasures INTEGER NOT NULL, purged INTEGER NOT NULL)",
    "INSERT INTO purges VALUES (0, 0)",
    f"""CREATE TRIGGER on_claim AFTER UPDATE OF owner ON branches WHEN {IS_FOLLOWED}
        BEGIN {queue(_RANDOM, "id = new.id", "")}; END""",
    # A fork may have no commit of its own. A row that has a time is not new: an erasure is rewriting it.
    f"""CREATE TRIGGER on_fork AFTER INSERT ON branches
        WHEN new.parent IS NOT NULL AND new.updated = 0 AND {IS_FOLLOWED}
        BEGIN {queue(_RANDOM, "id = new.id", "")}; END""",
)


@functools.cache
def has_fts5() -> bool:
    with closing(sqlite3.connect(":memory:")) as db:
        return bool(db.execute("SELECT sqlite_compileoption_used('ENABLE_FTS5')").fetchone()[0])


class SQLiteIndex(SearchIndex):
    _AMONG, _IDS = "IN ({})", _LISTED
    _MATCHING = "SELECT rowid FROM entry_terms WHERE entry_terms MATCH ? ORDER BY rowid DESC LIMIT ?"
    _QUEUE = queue(_RANDOM, f"id IN ({_LISTED})")

    def __init__(
        self,
        query: Run,
        change: Run,
        backlog: Backlog,
        transact: Transact,
        upgrade: Callable[[], None],
        wipe: Callable[[], None],
    ) -> None:
        super().__init__(query, change, backlog)
        self._transact, self._upgrade, self._wipe = transact, upgrade, wipe

    def apply(self, namespace: str, changes: Sequence[IndexChange]) -> None:
        self._transact(lambda db: _is_ready(db, namespace) and _apply(db, namespace, changes))

    def purge(self) -> None:
        if self._exists() and self._query(_DUE, ()):
            self._wipe()

    def _exists(self) -> bool:
        return bool(self._query(_EXISTS, ()))

    def _create(self) -> None:
        def create(db: sqlite3.Connection) -> bool:
            for statement in () if exists(db) else _TABLES:
                db.execute(statement)
            return True

        self._upgrade()
        self._transact(create)

    def _clear_dropped(self, namespace: str, branches: Sequence[int]) -> None:
        self._transact(lambda db: not _is_ready(db, namespace) and erase_entries(db, namespace, branches))

    def _pattern(self, every: Sequence[str], some: Sequence[str]) -> str:
        either = " OR ".join(f'"{term}"' for term in some)
        return " AND ".join([f'"{term}"' for term in every] + [f"({either})"] * bool(some))


def exists(db: sqlite3.Connection) -> bool:
    return bool(db.execute(_EXISTS).fetchall())


def erase_entries(db: sqlite3.Connection, namespace: str, branches: Sequence[int]) -> bool:
    """Remove the branches' entries within a transaction, and note that FTS5's segments need a purge."""
    if ids := _entry_ids(db, branches):
        _remove(db, namespace, ids)
        db.execute("UPDATE purges SET erasures = erasures + 1")
    return True


def start_over(db: sqlite3.Connection, namespace: str, branch: int) -> None:
    """Within a transaction, remove a branch's entries and have the next search index it again."""
    if exists(db):
        erase_entries(db, namespace, [branch])
        db.execute(queue(_RANDOM, f"id = ? AND {IS_FOLLOWED.replace('new.', 'b.')}", ""), [branch])


def purge_segments(db: sqlite3.Connection) -> int:
    """Rewrite FTS5's segments, which keep deleted terms. Return the number to give to `note_purged`, or 0."""
    if not (exists(db) and (due := db.execute(_DUE).fetchall())):
        return 0
    db.execute("INSERT INTO entry_terms (entry_terms) VALUES ('optimize')")
    if not _is_one_clean_segment(db):
        db.execute("INSERT INTO entry_terms (entry_terms) VALUES ('rebuild')")
    return int(due[0][0])


def note_purged(db: sqlite3.Connection, erasures: int) -> None:
    db.execute("UPDATE purges SET purged = max(purged, ?)", [erasures])


def _is_one_clean_segment(db: sqlite3.Connection) -> bool:
    """Check the outcome of `optimize` in FTS5's structure record, whose layout its manual describes.

    A segment below the last level may keep the markers of deleted terms. And in SQLite 3.40 each `optimize`
    adds two levels, until the table reads as corrupt at 2,000.
    """
    [(record,)] = db.execute("SELECT block FROM entry_terms_data WHERE id = 10").fetchall()
    # After a header, a level has two numbers. The second counts its segments, which have three each.
    levels = re.findall(rb"[\x80-\xff]*[\x00-\x7f]", record[4:])[3:-3]
    return len(levels) < 2 * _MOST_LEVELS and levels == [b"\0"] * (len(levels) - 1) + [b"\1"]


def _is_ready(db: sqlite3.Connection, namespace: str) -> bool:
    return bool(db.execute("SELECT 1 FROM indexes WHERE namespace = ? AND ready", [namespace]).fetchall())


def _apply(db: sqlite3.Connection, namespace: str, changes: Sequence[IndexChange]) -> bool:
    lag = f"follower = '{FOLLOWER}' AND branch = ?"
    move = f"UPDATE backlog SET delivered = ? WHERE {lag} AND delivered = ?"
    made = [c for c in changes if db.execute(move, (c.upto, c.branch, c.delivered)).rowcount]
    db.executemany(f"DELETE FROM backlog WHERE {lag} AND newest <= delivered", [(c.branch,) for c in made])
    db.executemany(queue(_RANDOM, "parent = ?", ""), [(c.branch,) for c in made if c.requeues_forks])

    old = _entry_ids(db, [c.branch for c in made if c.delivered < 0])
    find = "SELECT id FROM entries WHERE branch = ? AND slot = ?"
    old += [id for c in made for slot in c.cleared for (id,) in db.execute(find, (c.branch, slot))]
    _remove(db, namespace, old)

    # FTS5 writes a segment for each statement, so it gets all the new entries in one.
    [(last,)] = db.execute("SELECT ifnull(max(id), 0) FROM entries").fetchall()
    new = [entry for change in made for entry in change.entries]
    columns = IndexEntry._fields
    db.executemany(
        f"INSERT INTO entries ({', '.join(columns)}) VALUES ({', '.join('?' * len(columns))})", new
    )
    db.execute("INSERT INTO entry_terms (rowid, terms) SELECT id, terms FROM entries WHERE id > ?", [last])
    _add_to_totals(db, namespace, sum(e.slot != VALUES for e in new), sum(e.length for e in new))
    return True


def _entry_ids(db: sqlite3.Connection, branches: Sequence[int]) -> list[int]:
    sql = f"SELECT id FROM entries WHERE branch IN ({_LISTED}) AND branch IS NOT NULL"
    return [id for (id,) in db.execute(sql, [json.dumps(branches)])]


def _remove(db: sqlite3.Connection, namespace: str, ids: Sequence[int]) -> None:
    """Blank the entries, as commits are blanked and for the same reason. `VACUUM` deletes them."""
    if not ids:
        return
    chosen, args = f"id IN ({_LISTED})", [json.dumps(ids)]
    sizes = f"SELECT sum(slot <> {VALUES}), sum(length), sum(length(terms)) FROM entries WHERE {chosen}"
    [(messages, words, size)] = db.execute(sizes, args).fetchall()
    _add_to_totals(db, namespace, -messages, -words)
    db.execute("UPDATE stateline SET blanked = blanked + ?", [size])
    db.execute(
        "INSERT INTO entry_terms (entry_terms, rowid, terms)"
        f" SELECT 'delete', id, terms FROM entries WHERE {chosen} ORDER BY id",
        args,
    )
    db.execute(f"UPDATE entries SET branch = NULL, terms = '', counts = x'', time = 0 WHERE {chosen}", args)


def _add_to_totals(db: sqlite3.Connection, namespace: str, messages: int, words: int) -> None:
    sql = "UPDATE indexes SET messages = messages + ?, words = words + ? WHERE namespace = ?"
    db.execute(sql, (messages, words, namespace))
