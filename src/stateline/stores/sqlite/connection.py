"""A SQLite connection that threads can share and that is safe across `fork()`."""

import os
import sqlite3
import threading
import weakref
from collections.abc import Callable


class Connection:
    """A connection that opens on demand. Hold `lock` while using it."""

    def __init__(self, connect: Callable[[], sqlite3.Connection], *, keep_open: bool = False) -> None:
        self.lock = threading.Lock()
        self._connect, self._keep_open = connect, keep_open
        self._db: sqlite3.Connection | None = None
        with _registry_lock:
            _connections.add(self)

    def get(self) -> sqlite3.Connection:
        if self._db is None:
            self._db = self._connect()
        return self._db

    def close(self) -> None:
        with self.lock:
            self.close_locked()

    def close_locked(self) -> None:
        if self._db and not self._keep_open:  # Closing a database in memory would lose it.
            self._db.close()
            self._db = None

    def __del__(self) -> None:
        if self._db:
            self._db.close()


_connections: weakref.WeakSet[Connection] = weakref.WeakSet()
_registry_lock = threading.Lock()
_paused: list[Connection] = []


def _before_fork() -> None:
    """Close every connection. A child that inherited one would not hold its locks, and could corrupt data."""
    _registry_lock.acquire()
    for connection in list(_connections):
        connection.lock.acquire()
        _paused.append(connection)
        connection.close_locked()


def _after_fork() -> None:
    while _paused:
        _paused.pop().lock.release()
    _registry_lock.release()


if hasattr(os, "fork"):
    os.register_at_fork(before=_before_fork, after_in_parent=_after_fork, after_in_child=_after_fork)
