"""Appending on SQLite. A trigger does the work, so that a whole batch takes one statement.

Python gives up its interpreter lock for each statement, and a busy event loop is slow to give it back.
"""

import sqlite3
import time
from collections.abc import Sequence

from stateline.stores.base import Write

_COLUMNS = """branch, version, has_messages, body, snapshot, marks,
    after, after_tip, upto, tip, waiting, wake, leases, lease_by, holder, seconds, now, may_take"""
_WIDTH = _COLUMNS.count(",") + 1
_ROW = f"({', '.join('?' * _WIDTH)})"
_ROWS_PER_STATEMENT = 64
_NO_RECORD, _NO_CHANGE = (None,) * 5, (None,) * 12
_REFUSED = "refused"

# Each row of the view is one record. The first row of a write also has the change to the branch.
# Both are temporary, so they belong to the connection and are no part of the file's format.
SETUP = f"""
    CREATE TEMP VIEW appends ({_COLUMNS}) AS SELECT {", ".join(["NULL"] * _WIDTH)};
    CREATE TEMP TRIGGER on_append INSTEAD OF INSERT ON appends BEGIN
        SELECT RAISE(ABORT, '{_REFUSED}') WHERE new.after IS NOT NULL AND NOT EXISTS (
            SELECT 1 FROM branches WHERE id = new.branch AND version = new.after
                AND ifnull(tip = new.after_tip, 1)
                AND (NOT new.leases OR holder IS NULL OR holder = new.lease_by
                     OR (lease_until <= new.now AND new.may_take)));
        -- Most commits of a turn end here. This sets no indexed column, so SQLite writes two pages fewer.
        UPDATE branches SET version = new.upto, tip = new.tip, lease_until = new.now + new.seconds
        WHERE id = new.branch AND holder = new.holder AND holder = new.lease_by
            AND waiting = new.waiting AND wake_at IS NULL AND new.wake IS NULL;
        UPDATE branches SET
            version = new.upto, tip = new.tip, updated = new.now, waiting = new.waiting,
            wake_at = new.now + new.wake, holder = iif(new.leases, new.holder, holder),
            lease_until = iif(new.leases, new.now + new.seconds, lease_until)
        WHERE id = new.branch AND new.after IS NOT NULL AND changes() = 0;
        INSERT INTO commits SELECT new.branch, new.version, new.has_messages, new.body, new.snapshot
        WHERE new.body IS NOT NULL;
        INSERT INTO marks SELECT new.branch, value, new.version FROM json_each(new.marks);
    END"""

# This repeats a value, because Python 3.12.0 to 3.12.3 warn about numbered placeholders.
_CREATE = """
    INSERT OR IGNORE INTO branches
    (id, namespace, session, name, parent, base, owner, ttl, version, updated, waiting)
    SELECT ?, ?, ?, ?, ?, ?, ?, ?, ?, 0, 0 WHERE ? IS NULL OR EXISTS (SELECT 1 FROM branches WHERE id = ?)"""


def append(db: sqlite3.Connection, writes: Sequence[Write], may_take: bool) -> bool:
    """Append within a transaction. Return False if the caller must roll it back.

    `may_take` says whether a write may take a lease that has lapsed.
    """
    values: list[object] = []
    for write in writes:
        branch, lease = write.branch, write.lease
        if write.create and not db.execute(_CREATE, (*branch, branch.base, *[branch.parent] * 2)).rowcount:
            return False
        change: Sequence[object] = (
            *(write.after, getattr(write, "after_tip", None), write.after + len(write.records), write.tip),
            *(write.waiting, write.wake, lease is not None),
            *((lease.by, lease.holder, lease.holder and lease.seconds) if lease else (None, None, None)),
            *(time.time(), may_take),
        )
        if not write.records:
            values += branch.id, *_NO_RECORD, *change
        for version, (body, marks, has_messages, snapshot) in enumerate(write.records, write.after + 1):
            values += branch.id, version, has_messages, body, snapshot, str(list(marks)), *change
            change = _NO_CHANGE
    try:
        for start in range(0, len(values), _WIDTH * _ROWS_PER_STATEMENT):
            some = values[start : start + _WIDTH * _ROWS_PER_STATEMENT]
            db.execute(f"INSERT INTO appends VALUES {', '.join([_ROW] * (len(some) // _WIDTH))}", some)
    except sqlite3.IntegrityError as error:
        if str(error) != _REFUSED:
            raise
        return False
    return True
