"""A connection pool that connects on demand and retries each call until a deadline.

psycopg's own pool connects on background threads, which turns a wrong password into a time-out and does not
survive `fork()`. This pool does not check a connection before use. A dead one costs a retry instead.
"""

import contextlib
import random
import re
import threading
import time
from collections.abc import Callable
from typing import Any, TypeVar

import psycopg
from psycopg.pq import TransactionStatus

from stateline.state.errors import EncryptionKeyError, StoreError
from stateline.stores.postgres.connection import Connection
from stateline.stores.postgres.rewriting import UNSEALED_STATE
from stateline.threads import asked_at

T = TypeVar("T")

_CONTENTION = ("40001", "40P01", "55P03")  # Serialization failure, deadlock, lock time-out.
_OUTAGE = ("08", "57P", "53300", "25P03")  # Connection, shutdown, too many clients, idle in a transaction.
# Match these errors by text, because libpq gives no code for a failure to connect, and PgBouncer only one.
_PERMANENT_ERROR = re.compile(
    r"authentication failed|no password|does not exist|no such (user|database)|permission denied|pg_hba"
    r"|not permitted|invalid .*value|unrecognized|unsupported|does not support|certificate"
)


class Pool:
    def __init__(
        self,
        params: dict[str, Any],
        location: str,
        prepare: Callable[[Connection], None],
        size: int,
        timeout: float,
    ) -> None:
        self._params, self._location, self._prepare = params, location, prepare
        self._size, self._timeout = size, timeout
        self.reset()

    def reset(self) -> None:
        self._idle: list[Connection] = []
        self._slots = threading.Semaphore(self._size)
        self._last_timeout: tuple[float, str] | None = None
        """The time and message of the last call that timed out. A successful call clears it."""

    def run(self, work: Callable[[Connection], T]) -> T:
        """Run `work`, which must be safe to repeat even while an earlier try is still running."""
        # Fail at once if this call was queued before the last timeout. Otherwise each would wait out its own.
        if (last := self._last_timeout) and asked_at.get() < last[0]:
            raise StoreError(last[1])
        deadline, pause = time.monotonic() + self._timeout, 0.005
        while True:
            try:
                return self._try(work, deadline)
            except (psycopg.Error, OSError, ValueError) as error:
                problem = f"{self._location}: {_summary(error)}."
                if getattr(error, "sqlstate", None) == UNSEALED_STATE:
                    raise EncryptionKeyError(problem) from error
                if not _is_transient(error):
                    raise StoreError(problem) from error
                if time.monotonic() + pause > deadline:
                    problem += f" Gave up after {self._timeout:g} seconds. Check that the database is up."
                    if getattr(error, "sqlstate", None) not in _CONTENTION:
                        self._last_timeout = time.monotonic(), problem
                    raise StoreError(problem) from error
            time.sleep(random.uniform(0, pause))
            pause = min(pause * 2, 0.25)

    def _try(self, work: Callable[[Connection], T], deadline: float) -> T:
        if not self._slots.acquire(timeout=max(deadline - time.monotonic(), 0)):
            raise psycopg.OperationalError(f"all {self._size} connections stayed busy")
        idle, db, reusable = self._idle, None, False
        try:
            try:
                db = idle.pop()
            except IndexError:
                db = self._open(deadline)
            else:  # A firewall may have dropped the idle connection silently, so leave time to reconnect.
                db.deadline = min(deadline, time.monotonic() + self._timeout / 2)
            result = work(db)
            reusable, self._last_timeout = True, None
            return result
        except psycopg.Error as error:
            if db and error.sqlstate in _CONTENTION:
                reusable = db.info.transaction_status == TransactionStatus.IDLE
            elif db:
                self.close()  # After a restart or a failover, the idle connections are dead too.
            raise
        finally:
            if db and reusable and idle is self._idle:
                idle.append(db)
            elif db:
                db.close()
            self._slots.release()

    def _open(self, deadline: float) -> Connection:
        db = Connection.open(self._params, deadline)
        try:
            self._prepare(db)
        except BaseException:
            db.close()
            raise
        return db

    def close(self) -> None:
        """Close idle connections now and busy ones after use. It takes no lock, as a finalizer calls it."""
        idle, self._idle = self._idle, []
        with contextlib.suppress(IndexError):
            while True:
                idle.pop().close()


def _is_transient(error: Exception) -> bool:
    if not isinstance(error, psycopg.Error):
        return False
    if error.sqlstate:
        return error.sqlstate.startswith(_CONTENTION + _OUTAGE)
    return isinstance(error, psycopg.OperationalError) and not _PERMANENT_ERROR.search(str(error))


def _summary(error: Exception) -> str:
    """Return only the error's first line, because the others may quote stored data."""
    return " ".join(str(error).partition("\n")[0].split()).rstrip(".")
