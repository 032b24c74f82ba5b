"""The SQLite store. It uses WAL with `synchronous=FULL`, so every commit is synced before it returns."""

import functools
import os
import sqlite3
import time
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

from stateline.state.errors import EncryptionKeyError, NoDatabaseError, StoreError
from stateline.stores.base import Row, Write
from stateline.stores.rewriting import Rewrite
from stateline.stores.sql import INDEXES, UNSEALED, SQLStore, batches, pending_migrations
from stateline.stores.sql_backlog import ON_MOVE, TABLES, SQLBacklog
from stateline.stores.sqlite import appending, rewriting
from stateline.stores.sqlite.connection import Connection
from stateline.stores.sqlite.erasing import delete_branches, wipe_file
from stateline.stores.sqlite.index import SQLiteIndex, has_fts5

_APPLICATION_ID = 0x53544C4E  # "STLN"
_LONG_LOCK_SECONDS, _RENEWAL_SECONDS = 0.25, 0.5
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
    ),
    (
        *TABLES,
        f"""CREATE TRIGGER on_move AFTER UPDATE OF version ON branches WHEN new.version > old.version
            BEGIN {ON_MOVE}; END""",
    ),
]
_ADD_FOLLOWER = "INSERT OR IGNORE INTO followers VALUES (?, ?)"


class SQLiteStore(SQLStore):
    """A store in ":memory:", or in a file that any number of processes on one machine may share.

    `timeout` bounds the wait for another process's lock. With `create=False` the database must exist.
    """

    def __init__(self, path: str | os.PathLike[str], *, timeout: float = 20, create: bool = True) -> None:
        self._in_memory = path == ":memory:"
        self.path = ":memory:" if self._in_memory else os.path.abspath(os.path.expanduser(path))
        self._timeout, self._create, self._errors = timeout, create, _AsStoreErrors(self.path)
        self.checks_tips, self._renewals_due = True, 0.0
        # Reads have their own connection, so that they go on while a write waits for a lock or the disk.
        self._writer = Connection(self._connect_writer, keep_open=self._in_memory)
        self._reader = self._writer if self._in_memory else Connection(self._connect)

    def require_existing(self) -> None:
        """From now on, act as with `create=False`."""
        self._create = False

    @property
    def backlog(self) -> SQLBacklog:
        return SQLBacklog(self._query, self._change, self._upgrade, _ADD_FOLLOWER)

    @property
    def search_index(self) -> SQLiteIndex | None:
        if not has_fts5():
            return None
        return SQLiteIndex(self._query, self._change, self.backlog, self._transact, self._upgrade, self._wipe)

    def append(self, writes: Sequence[Write]) -> bool:
        began = time.monotonic()

        def work(db: sqlite3.Connection) -> bool:
            # A long lock kept live workers from renewing their leases too, so give them time to catch up.
            if (now := time.monotonic()) > began + _LONG_LOCK_SECONDS:
                self._renewals_due = now + _RENEWAL_SECONDS
            return appending.append(db, writes, may_take=now > self._renewals_due)

        return self._transact(work)

    def renew(self, leases: Mapping[tuple[int, str], float]) -> None:
        def work(db: sqlite3.Connection) -> bool:
            sql = "UPDATE branches SET lease_until = ? WHERE id = ? AND holder = ?"
            db.executemany(sql, [(time.time() + seconds, *lease) for lease, seconds in leases.items()])
            return True

        self._transact(work)

    def poll(self, branches: Sequence[int], wait: float) -> dict[int, int]:
        time.sleep(wait)
        sql = "SELECT id, version FROM branches WHERE id IN ({})"
        pages = (self._query(sql.format(placeholders), batch) for placeholders, batch in batches(branches))
        return dict(row for page in pages for row in page)

    def erase(self, rows: Sequence[Row]) -> bool:
        if not self._transact(lambda db: delete_branches(db, rows)):
            return False
        self._wipe()
        return True

    def rewrite(self, rewrites: Sequence[Rewrite], writes: Sequence[Write] = ()) -> bool:
        """Implements `Rewritable`."""
        return self._transact(
            lambda db: rewriting.rewrite(db, rewrites) and appending.append(db, writes, True)
        )

    def accept_only(self, start: bytes, but: Sequence[bytes]) -> None:
        """Refuse every writer's bodies from now on, unless they begin with `start` and with none of `but`."""

        def begins(prefix: bytes) -> str:
            return f"substr(new.body, 1, {len(prefix)}) = x'{prefix.hex()}'"

        def work(db: sqlite3.Connection) -> bool:
            self._migrate(db, len(_MIGRATIONS))
            db.execute("DROP TRIGGER IF EXISTS sealed_only")
            db.execute(f"""CREATE TRIGGER sealed_only BEFORE INSERT ON commits
                WHEN NOT {" OR ".join(map(begins, [start, *but]))}
                BEGIN SELECT RAISE(ABORT, '{UNSEALED}'); END""")
            return True

        self._transact(work)

    def vacuum(self) -> None:
        """Write the whole file anew, which leaves no stale copy of any row in it."""
        self._change("UPDATE stateline SET blanked = 1 << 60", ())
        self._wipe()

    def close(self) -> None:
        self._reader.close()
        self._writer.close()

    def _query(self, sql: str, args: Sequence[object]) -> list[Any]:
        with self._errors, self._reader.lock:
            return self._reader.get().execute(_dialect(sql), args).fetchall()

    def _change(self, sql: str, args: Sequence[object]) -> list[Any]:
        with self._errors, self._writer.lock:
            return self._writer.get().execute(_dialect(sql), args).fetchall()

    def _wipe(self) -> None:
        with self._errors, self._writer.lock:
            wipe_file(self._writer.get(), self.path, self._timeout)

    def _upgrade(self) -> None:
        self._transact(lambda db: self._migrate(db, len(_MIGRATIONS)))

    def _transact(self, work: Callable[[sqlite3.Connection], bool]) -> bool:
        with self._errors, self._writer.lock:
            return _transact(self._writer.get(), work)

    def _connect_writer(self) -> sqlite3.Connection:
        db = self._connect()
        try:
            db.executescript(appending.SETUP)
        except BaseException:
            db.close()
            raise
        return db

    def _connect(self) -> sqlite3.Connection:
        if sqlite3.sqlite_version_info < (3, 35):
            raise StoreError(
                f"Stateline needs SQLite 3.35 or later; this Python has {sqlite3.sqlite_version}."
            )
        if not self._in_memory:
            if os.path.isdir(self.path):
                raise StoreError(f"{self.path} is a folder, not a database file.")
            if not self._create and not os.path.exists(self.path):
                raise NoDatabaseError(f"There is no database at {self.path}.")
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
            if not 1 <= found <= len(_MIGRATIONS):
                _transact(db, self._migrate)
            self._use_wal(db)
        except BaseException:
            db.close()
            raise
        return db

    def _migrate(self, db: sqlite3.Connection, wanted: int = 1) -> bool:
        for statement in pending_migrations(self._read_format(db), wanted, _MIGRATIONS, self.path):
            db.execute(_dialect(statement))
        return True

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


class _AsStoreErrors:
    def __init__(self, path: str) -> None:
        self._path = path

    def __enter__(self) -> None:
        pass

    def __exit__(self, _: object, error: BaseException | None, __: object) -> None:
        if isinstance(error, (sqlite3.Error, OSError, OverflowError, ValueError)):
            code = getattr(error, "sqlite_errorcode", 0) & 0xFF
            kind = EncryptionKeyError if str(error) == UNSEALED else StoreError
            raise kind(f"{self._path}: {error}{_ADVICE.get(code, '.')}") from error


_ADVICE = {
    sqlite3.SQLITE_NOTADB: ", so it is not a Stateline database. Give Stateline a file of its own.",
    sqlite3.SQLITE_FULL: ". Free some space and write again.",
    sqlite3.SQLITE_IOERR: ". The disk may be full or failing.",
    sqlite3.SQLITE_CANTOPEN: ". Check that you may write to the file and its folder.",
    sqlite3.SQLITE_READONLY: ". Check that you may write to the file and its folder.",
    sqlite3.SQLITE_BUSY: ". Another program holds a transaction open on it.",
    sqlite3.SQLITE_CORRUPT: ". Restore it from a backup.",
}


@functools.lru_cache(512)
def _dialect(sql: str) -> str:
    return sql.format(s="", now="now()", skip_locked="")


def _transact(db: sqlite3.Connection, work: Callable[[sqlite3.Connection], bool]) -> bool:
    """Run `work` atomically and durably. If it returns False, roll it back."""
    db.execute("BEGIN IMMEDIATE")
    try:
        if done := work(db):
            db.execute("COMMIT")
        return done
    finally:
        if db.in_transaction:
            db.rollback()
