"""What a SQLite store holds, for tests that look for a leak. Its files alone hide what is compressed."""

import os
import sqlite3
from contextlib import closing
from pathlib import Path

from stateline.log import codec
from stateline.stores.encryption.keys import VARIABLE, Keys, key_id, place


def stored_bytes(path):
    path = Path(path)
    with closing(sqlite3.connect(path)) as db:
        rows = db.execute("SELECT branch, version, body, snapshot FROM commits").fetchall()
    bodies = [
        _opened(body, place(kind, branch, version))
        for branch, version, *own in rows
        for kind, body in zip(("commit", "snapshot"), own, strict=True)
        if body
    ]
    return b"".join(
        [
            *map(codec.unpack, filter(None, bodies)),
            *(file.read_bytes() for file in path.parent.glob(f"{path.name}*")),
        ]
    )


def _opened(body, place):
    """With `--encrypted`, a leak is looked for behind the encryption."""
    return Keys.of(os.environ[VARIABLE], VARIABLE).first.open(body, place) if key_id(body) else body
