"""Rewriting on SQLite. An old record is blanked as an erased one is, and the new one gets a new row."""

import json
import sqlite3
from collections.abc import Sequence

from stateline.stores.rewriting import Rewrite
from stateline.stores.sqlite import index

_CHOSEN = "branch = ? AND version IN (SELECT value FROM json_each(?))"
_STATE = """SELECT namespace, version, (SELECT count(*) FROM branches WHERE parent = b.id)
            FROM branches b WHERE id = ?"""


def rewrite(db: sqlite3.Connection, rewrites: Sequence[Rewrite]) -> bool:
    """Replace records within a transaction. Return False if the caller must roll it back."""
    for id, expected, records, children in rewrites:
        namespace, version, count = next(iter(db.execute(_STATE, [id]).fetchall()), ("", None, None))
        if version != expected or children not in (None, count):
            return False
        chosen = id, json.dumps(list(records))
        size = f"SELECT total(length(body) + ifnull(length(snapshot), 0)) FROM commits WHERE {_CHOSEN}"
        db.execute(f"UPDATE stateline SET blanked = blanked + ({size})", chosen)
        db.execute(f"UPDATE commits SET branch = NULL, body = x'', snapshot = NULL WHERE {_CHOSEN}", chosen)
        db.execute(f"DELETE FROM marks WHERE {_CHOSEN}", chosen)
        for at, (body, marks, has_messages, snapshot) in sorted(records.items()):
            db.execute("INSERT INTO commits VALUES (?, ?, ?, ?, ?)", (id, at, has_messages, body, snapshot))
            db.executemany("INSERT INTO marks VALUES (?, ?, ?)", [(id, mark, at) for mark in marks])
        index.start_over(db, namespace, id)
    return True
