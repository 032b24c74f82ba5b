"""The SQLite store. It uses WAL with `synchronous=FULL`, and concurrent writes share one commit."""

import contextlib
import functools
import os
import sqlite3
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from stateline.state.errors import StoreError
from stateline.stores.base import Row, Write
from stateline.stores.sql import INDEXES, SQLStore, batches, pending_migrations
from stateline.stores.sqlite_connection import Connection
from stateline.stores.sqlite_erase import delete_branches, wipe_file

Work = Callable[[sqlite3.Connection], object]

_APPLICATION_ID = 0x53544C4E  # "STLN"
_MIGRATIONS = [
    (
        f"PRAGMA application_id = {_APPLICATION_ID}",
        "CREATE TABLE stateline (format INTEGER NOT NULL, blanked INTEGER NOT NULL)",
        "INSERT INTO stateline VALUES (0, 0)",
        """CREATE TABLE branches (
            id INTEGER PRIMARY KEY, namespace TEXT NOT NULL, session TEXT NOT NULL, name TEXT NOT NULL,
            parent INTEGER, base INTEGER NOT NULL, owner TEXT, ttl REAL,
            version INTEGER NOT NULL, updated REAL NOT NULL, waiting INTEGER NOT NULL,
            wake_at REAL, holder TEXT, lease_until REAL, tip TEXT)""",
        """CREATE TABLE commits (
            branch INTEGER, version INTEGER NOT NULL, has_messages INTEGER NOT NULL,
            body BLOB NOT NULL, snapshot BLOB, UNIQUE (branch, version))""",
        """CREATE TABLE marks (
            branch INTEGER, mark INTEGER, version INTEGER, PRIMARY KEY (branch, mark, version)
        ) WITHOUT ROWID""",
        *INDEXES,
    )
]


class Refused(Exception):
    """Raised to roll a write back when one of its conditions does not hold."""


@dataclass
class _Job:
    work: Work
    outcome: bool | BaseException | None = None


class SQLiteStore(SQLStore):
    """A store in ":memory:", or in a file that any number of processes on one machine may share.

    `timeout` bounds the wait for another process's lock. With `create=False` the database must exist.
    """

    def __init__(self, path: str | os.PathLike[str], *, timeout: float = 20, create: bool = True) -> None:
        self._in_memory = path == ":memory:"
        self.path = ":memory:" if self._in_memory else os.path.abspath(os.path.expanduser(path))
        self._timeout, self._create = timeout, create
        # Reads have their own connection, so that they go on while a write waits for a lock or the disk.
        self._writer = Connection(self._connect, keep_open=self._in_memory)
        self._reader = self._writer if self._in_memory else Connection(self._connect)

    def append(self, writes: Sequence[Write]) -> bool:
        return self._transact(lambda db: _append(db, writes))

    def renew(self, leases: Mapping[tuple[int, str], float]) -> None:
        sql = "UPDATE branches SET lease_until = {now} + ? WHERE id = ? AND holder = ?"
        self._transact(lambda db: [_run(db, sql, (leases[lease], *lease)) for lease in leases])

    def poll(self, branches: Sequence[int], wait: float) -> dict[int, int]:
        time.sleep(wait)
        sql = "SELECT id, version FROM branches WHERE id IN ({})"
        pages = (self._query(sql.format(placeholders), batch) for placeholders, batch in batches(branches))
        return dict(row for page in pages for row in page)

    def erase(self, rows: Sequence[Row]) -> bool:
        def work(db: sqlite3.Connection) -> None:
            if not delete_branches(db, rows):
                raise Refused

        if not self._transact(work):
            return False
        with self._as_store_errors(), self._writer.lock:
            wipe_file(self._writer.get(), self.path, self._timeout)
        return True

    def close(self) -> None:
        self._reader.close()
        self._writer.close()

    def _query(self, sql: str, args: Sequence[object]) -> list[Any]:
        with self._as_store_errors(), self._reader.lock:
            return _run(self._reader.get(), sql, args)

    def _transact(self, work: Work) -> bool:
        """Run `work` atomically and durably. Return False if it raised `Refused`."""
        job, jobs = _Job(work), self._writer.jobs
        jobs.append(job)
        with self._as_store_errors():
            with self._writer.lock:
                if job.outcome is None:  # Otherwise another thread has committed this job with its own.
                    self._commit([jobs.pop(0) for _ in range(len(jobs))])
            if isinstance(job.outcome, BaseException):
                raise job.outcome
        return bool(job.outcome)

    def _commit(self, jobs: list[_Job]) -> None:
        outcomes: list[bool | BaseException]
        try:
            db = self._writer.get()
            with _transaction(db):
                outcomes = [_run_job(db, job, alone=len(jobs) == 1) for job in jobs]
        except BaseException as error:
            outcomes = [error] * len(jobs)
        for job, outcome in zip(jobs, outcomes, strict=True):
            job.outcome = outcome

    def _connect(self) -> sqlite3.Connection:
        if sqlite3.sqlite_version_info < (3, 35):
            raise StoreError(
                f"Stateline needs SQLite 3.35 or later; this Python has {sqlite3.sqlite_version}."
            )
        if not self._in_memory:
            if os.path.isdir(self.path):
                raise StoreError(f"{self.path} is a folder, not a database file.")
            if not self._create and not os.path.exists(self.path):
                raise StoreError(f"There is no database at {self.path}.")
            Path(self.path).parent.mkdir(parents=True, exist_ok=True)
        db = sqlite3.connect(self.path, timeout=self._timeout, isolation_level=None, check_same_thread=False)
        try:
            # SQLite's own clock has only milliseconds, too coarse to order listings. With `deterministic`,
            # SQLite calls this function once per statement, and so can compare it with an index.
            db.create_function("now", 0, time.time, deterministic=True)
            found = self._read_format(db)  # Check the format first, so that no foreign file is changed.
            if not (found or self._create or self._in_memory):
                raise StoreError(f"There is no database at {self.path}: the file is empty.")
            db.execute("PRAGMA page_size = 2048")  # A commit writes six mostly unchanged pages.
            db.execute("PRAGMA synchronous = FULL")
            db.execute("PRAGMA fullfsync = ON")  # On macOS, a plain fsync leaves data in the drive's cache.
            db.execute("PRAGMA secure_delete = ON")
            if found != len(_MIGRATIONS):
                with _transaction(db):
                    for statement in pending_migrations(self._read_format(db), _MIGRATIONS, self.path):
                        db.execute(_dialect(statement))
            self._use_wal(db)
        except BaseException:
            db.close()
            raise
        return db

    def _read_format(self, db: sqlite3.Connection) -> int:
        sql = "SELECT application_id, (SELECT count(*) FROM sqlite_master) FROM pragma_application_id"
        application, tables = db.execute(sql).fetchone()
        if application == _APPLICATION_ID:
            if not (found := db.execute("SELECT format FROM stateline").fetchone()):
                raise StoreError(f"{self.path} has lost its format number. Restore it from a backup.")
            return int(found[0])
        # SQLite takes a file of one byte for an empty database.
        if application or tables or (not self._in_memory and os.path.getsize(self.path) == 1):
            raise StoreError(f"{self.path} is not a Stateline database. Give Stateline a file of its own.")
        return 0

    def _use_wal(self, db: sqlite3.Connection) -> None:
        deadline = time.monotonic() + self._timeout
        while True:
            try:
                db.execute("PRAGMA journal_mode = WAL")
                return
            except sqlite3.OperationalError as error:  # This pragma ignores the busy timeout, so retry it.
                if error.sqlite_errorcode & 0xFF != sqlite3.SQLITE_BUSY or time.monotonic() > deadline:
                    raise
                time.sleep(0.01)

    @contextlib.contextmanager
    def _as_store_errors(self) -> Iterator[None]:
        try:
            yield
        except (sqlite3.Error, OSError, OverflowError, ValueError) as error:
            code = getattr(error, "sqlite_errorcode", 0) & 0xFF
            raise StoreError(f"{self.path}: {error}{_ADVICE.get(code, '.')}") from error


_ADVICE = {
    sqlite3.SQLITE_NOTADB: ", so it is not a Stateline database. Give Stateline a file of its own.",
    sqlite3.SQLITE_FULL: ". Free some space and write again.",
    sqlite3.SQLITE_IOERR: ". The disk may be full or failing.",
    sqlite3.SQLITE_CANTOPEN: ". Check that you may write to the file and its folder.",
    sqlite3.SQLITE_READONLY: ". Check that you may write to the file and its folder.",
    sqlite3.SQLITE_BUSY: ". Another program holds a transaction open on it.",
    sqlite3.SQLITE_CORRUPT: ". Restore it from a backup.",
}


# These statements repeat their values, because Python 3.12.0 to 3.12.3 warn about numbered placeholders.
_CREATE = """
    INSERT OR IGNORE INTO branches
    (id, namespace, session, name, parent, base, owner, ttl, version, updated, waiting)
    SELECT ?, ?, ?, ?, ?, ?, ?, ?, ?, 0, 0 WHERE ? IS NULL OR EXISTS (SELECT 1 FROM branches WHERE id = ?)"""
_UPDATE = """
    UPDATE branches SET version = ?, tip = ?, updated = ?, waiting = ?, wake_at = ?
    WHERE id = ? AND version = ?"""
_UPDATE_WITH_LEASE = """
    UPDATE branches SET version = ?, tip = ?, updated = ?, waiting = ?, wake_at = ?,
                        holder = ?, lease_until = ?
    WHERE id = ? AND version = ? AND (holder IS NULL OR holder = ? OR lease_until <= ?)"""
# Most commits of a turn use this statement. It sets no indexed column, so SQLite writes two pages fewer.
_UPDATE_WITHIN_LEASE = """
    UPDATE branches SET version = ?, tip = ?, lease_until = ?
    WHERE id = ? AND version = ? AND holder = ? AND waiting = ? AND wake_at IS NULL"""


def _update_row(db: sqlite3.Connection, write: Write) -> int:
    """Move the branch's head, and return the number of rows that met the write's conditions."""
    now, lease = time.time(), write.lease
    old, new = (write.branch.id, write.after), (write.after + len(write.records), write.tip)
    activity = now, write.waiting, None if write.wake is None else now + write.wake
    if not lease:
        return db.execute(_UPDATE, (*new, *activity, *old)).rowcount
    until = None if lease.holder is None else now + lease.seconds
    within = lease.by == lease.holder and write.wake is None
    if within and db.execute(_UPDATE_WITHIN_LEASE, (*new, until, *old, lease.by, write.waiting)).rowcount:
        return 1
    values = *new, *activity, lease.holder, until, *old, lease.by, now
    return db.execute(_UPDATE_WITH_LEASE, values).rowcount


def _append(db: sqlite3.Connection, writes: Sequence[Write]) -> None:
    for write in writes:
        branch, id, parent = write.branch, write.branch.id, write.branch.parent
        if write.create and not db.execute(_CREATE, (*branch, branch.base, parent, parent)).rowcount:
            raise Refused
        if not _update_row(db, write):
            raise Refused
        for version, (body, marks, has_messages, snapshot) in enumerate(write.records, write.after + 1):
            values = id, version, has_messages, body, snapshot
            db.execute("INSERT INTO commits VALUES (?, ?, ?, ?, ?)", values)
            db.executemany("INSERT INTO marks VALUES (?, ?, ?)", [(id, mark, version) for mark in marks])


@functools.lru_cache(256)
def _dialect(sql: str) -> str:
    return sql.format(s="", now="now()")


def _run(db: sqlite3.Connection, sql: str, args: Sequence[object]) -> list[Any]:
    return db.execute(_dialect(sql), args).fetchall()


def _run_job(db: sqlite3.Connection, job: _Job, *, alone: bool) -> bool | Exception:
    """Run one job of a transaction. If the job fails, roll it back and keep the other jobs' writes."""
    if not alone:
        db.execute("SAVEPOINT job")
    try:
        job.work(db)
    except Exception as error:
        if not db.in_transaction:  # SQLite has rolled back every job, as it may on a full disk.
            raise
        db.execute("ROLLBACK" if alone else "ROLLBACK TO job")
        return False if isinstance(error, Refused) else error
    return True


@contextlib.contextmanager
def _transaction(db: sqlite3.Connection) -> Iterator[None]:
    db.execute("BEGIN IMMEDIATE")
    try:
        yield
        db.commit()
    except BaseException:
        db.rollback()
        raise
