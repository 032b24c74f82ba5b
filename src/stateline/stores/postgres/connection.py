"""A Postgres connection that never waits past a deadline, and that a forked child leaves alone."""

import contextlib
import math
import os
import time
import weakref
from collections.abc import Sequence
from typing import Any, Self

import psycopg
from psycopg.abc import RV, PQGen

_CONNECT_SECONDS = 5  # For each host, so that a URL's next one gets its turn.


class Connection(psycopg.Connection[Any]):
    deadline = 0.0
    """On the monotonic clock. The server's own time limits are no help when it does not answer."""
    direct = False
    """Whether the server is at the other end, and not a pooler that would lose any session state."""

    @classmethod
    def open(cls, params: dict[str, Any], deadline: float) -> Self:
        seconds = min(max(math.ceil(deadline - time.monotonic()), 1), _CONNECT_SECONDS)
        defaults = {
            "connect_timeout": seconds,
            "keepalives_idle": 60,
            "fallback_application_name": "stateline",
        }
        options: dict[str, Any] = defaults | params | {"client_encoding": "UTF8"}
        db = cls.connect(autocommit=True, prepare_threshold=None, cursor_factory=psycopg.RawCursor, **options)
        _connections.add(db)
        db.deadline = deadline
        # A pooler greets its clients with a process id that it made up.
        db.direct = db.fetch("SELECT pg_backend_pid()") == [(db.info.backend_pid,)]
        if db.direct:
            db.prepare_threshold = 2
        return db

    def fetch(self, sql: str, args: Sequence[object] = ()) -> list[Any]:
        return self.execute(sql, args, binary=True).fetchall()

    def wait(self, gen: PQGen[RV], interval: float = 0.1, timeout: float | None = None) -> RV:
        if timeout is not None:
            return super().wait(gen, interval, timeout)
        try:
            return super().wait(gen, interval, max(self.deadline - time.monotonic(), 0.05))
        except psycopg.errors._WaitTimeout:
            self.close()
            raise psycopg.OperationalError("the server did not answer") from None

    def __del__(self, _: object = None) -> None:
        """No warning is due: psycopg closes the socket, and only in the process that opened it."""


_connections: weakref.WeakSet[Connection] = weakref.WeakSet()


def _in_child() -> None:
    """Let go of the parent's sockets without a goodbye, which would end its sessions."""
    for db in list(_connections):
        with contextlib.suppress(psycopg.Error, OSError):
            os.close(db.fileno())
    _connections.clear()


if hasattr(os, "fork"):
    os.register_at_fork(after_in_child=_in_child)
