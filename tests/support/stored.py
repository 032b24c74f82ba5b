"""What a SQLite store holds, for tests that look for a leak. Its files alone hide what is compressed."""

import sqlite3
from contextlib import closing
from pathlib import Path

from stateline.log import codec


def stored_bytes(path):
    path = Path(path)
    with closing(sqlite3.connect(path)) as db:
        bodies = [body for row in db.execute("SELECT body, snapshot FROM commits") for body in row if body]
    return b"".join(
        [*map(codec.unpack, bodies), *(file.read_bytes() for file in path.parent.glob(f"{path.name}*"))]
    )
