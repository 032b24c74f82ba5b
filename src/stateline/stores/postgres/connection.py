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

_CONNECT_SECONDS = 5  # This limit is per host, so that there is time to try the URL's next host.


class Connection(psycopg.Connection[Any]):
    deadline = 0.0
    """When to stop waiting, on the monotonic clock. Server-side timeouts cannot catch a silent server."""
    direct = False
    """True if the peer is Postgres itself, and false for a pooler, which keeps no session state."""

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
        # A pooler reports a made-up process id at login, which differs from the real backend's.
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
        except psycopg.errors._WaitTimeout:  # noqa: SLF001 (psycopg has no public name for it.)
            self.close()
            raise psycopg.OperationalError("the server did not answer") from None

    def __del__(self, _: object = None) -> None:
        """Skip psycopg's ResourceWarning. It still closes the socket, in the process that opened it."""


_connections: weakref.WeakSet[Connection] = weakref.WeakSet()
reset_after_fork: weakref.WeakSet[Any] = weakref.WeakSet()
"""The pools and notifiers, whose connections and threads a forked child must forget."""


def _after_fork_in_child() -> None:
    """Close the inherited sockets directly, because `close()` would end the parent's sessions too."""
    for db in list(_connections):
        with contextlib.suppress(psycopg.Error, OSError):
            os.close(db.fileno())
    _connections.clear()
    for owner in reset_after_fork:
        owner.reset()


if hasattr(os, "fork"):
    os.register_at_fork(after_in_child=_after_fork_in_child)
