"""Erasure on SQLite, which leaves no copy of an erased session's text in the file or in its WAL."""

import sqlite3
import time
from collections.abc import Sequence

from stateline.state.errors import StoreError
from stateline.stores.base import Row
from stateline.stores.index import more_to_erase
from stateline.stores.sqlite import index

_MAX_BRANCHES_TO_REWRITE = 2000


def delete_branches(db: sqlite3.Connection, rows: Sequence[Row]) -> bool:
    """Erase branches within a transaction. Return False if the caller must roll it back."""
    ids = [(row.branch.id,) for row in rows]
    sql = "DELETE FROM branches WHERE id = ? AND version = ?"
    if not all(db.execute(sql, (row.branch.id, row.version)).rowcount for row in rows):
        return False
    if any(db.execute("SELECT id FROM branches WHERE parent = ? LIMIT 1", id).fetchall() for id in ids):
        return False
    db.executemany("DELETE FROM marks WHERE branch = ?", ids)
    if db.execute("SELECT format >= 2 FROM stateline").fetchone()[0]:
        db.executemany("DELETE FROM backlog WHERE branch = ?", ids)
    if index.exists(db):
        for namespace in {row.branch.namespace for row in rows}:
            own = [row.branch.id for row in rows if row.branch.namespace == namespace]
            index.erase_entries(db, namespace, own)
    _rewrite_branches(db)
    # Blank the commits instead of deleting them. A delete makes SQLite move nearby rows between
    # pages, which leaves stale copies that `secure_delete` would miss when those rows are erased.
    size = "SELECT total(length(body) + ifnull(length(snapshot), 0)) FROM commits WHERE branch = ?"
    db.executemany(f"UPDATE stateline SET blanked = blanked + ({size})", ids)
    db.executemany("UPDATE commits SET branch = NULL, body = x'', snapshot = NULL WHERE branch = ?", ids)
    return True


def wipe_file(db: sqlite3.Connection, path: str, timeout: float) -> None:
    """Finish an erasure after its transaction has committed."""
    purged = 0 if more_to_erase.get() else index.purge_segments(db)
    _vacuum_if_due(db)
    _truncate_wal(db, path, timeout)
    if purged:  # This comes last, so that a purge that was killed is repeated whole.
        index.note_purged(db, purged)


def _rewrite_branches(db: sqlite3.Connection) -> None:
    """Rewrite the table if it is small, to wipe the stale copies of ids and owners from its pages."""
    if not db.execute("SELECT 1 FROM branches LIMIT 1 OFFSET ?", [_MAX_BRANCHES_TO_REWRITE]).fetchall():
        rows = db.execute("SELECT * FROM branches").fetchall()
        db.execute("DELETE FROM branches")
        for row in rows:
            db.execute(f"INSERT INTO branches VALUES ({', '.join('?' * len(row))})", row)


def _vacuum_if_due(db: sqlite3.Connection) -> None:
    """Run VACUUM once a third of the file is erased data, which bounds the waste and spreads the cost."""
    size = "(SELECT page_count * page_size FROM pragma_page_count, pragma_page_size)"
    if db.execute(f"SELECT blanked * 3 > {size} FROM stateline").fetchone()[0]:
        # The delete leaves stale copies. Set the count high, so that if VACUUM fails, each erase retries.
        db.execute("UPDATE stateline SET blanked = 1 << 60")
        db.execute("DELETE FROM commits WHERE branch IS NULL")
        if index.exists(db):
            db.execute("DELETE FROM entries WHERE branch IS NULL")
        db.execute("VACUUM")
        db.execute("UPDATE stateline SET blanked = 0")


def _truncate_wal(db: sqlite3.Connection, path: str, timeout: float) -> None:
    deadline = time.monotonic() + min(timeout, 3)
    db.execute("PRAGMA busy_timeout = 200")  # A waiting checkpoint blocks other writers.
    try:
        while db.execute("PRAGMA wal_checkpoint(TRUNCATE)").fetchone()[0]:
            if time.monotonic() > deadline:
                raise StoreError(
                    f"The change is stored, but an open reader keeps the old text in {path}-wal."
                    " Close the reader, and then redact, rekey or delete again."
                )
            time.sleep(0.01)
    finally:
        db.execute(f"PRAGMA busy_timeout = {int(timeout * 1000)}")
