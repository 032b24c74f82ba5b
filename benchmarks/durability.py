"""Asks a framework's own SQLite connections how they sync, since the setting belongs to a connection."""

import contextlib
import sqlite3
from collections.abc import Iterator
from typing import Any
from unittest import mock

FULL = 2


@contextlib.contextmanager
def watch_sqlite() -> Iterator[set[tuple[str, int]]]:
    """Collects the journal mode and `synchronous` of each connection to a file that is opened meanwhile."""
    settings: set[tuple[str, int]] = set()
    connections: list[sqlite3.Connection] = []
    connect = sqlite3.connect

    def note(db: sqlite3.Connection) -> None:
        with contextlib.suppress(sqlite3.ProgrammingError):  # It was noted as it closed.
            journal, sync = (db.execute(f"PRAGMA {p}").fetchone()[0] for p in ("journal_mode", "synchronous"))
            if journal != "memory":
                settings.add((journal, sync))

    def watched(*args: Any, factory: type = sqlite3.Connection, **options: Any) -> sqlite3.Connection:
        class Watched(factory):
            def close(self) -> None:
                note(self)
                super().close()

        connections.append(connect(*args, **options | {"factory": Watched, "check_same_thread": False}))
        return connections[-1]

    with mock.patch("sqlite3.connect", watched):
        yield settings
    for db in connections:
        note(db)
