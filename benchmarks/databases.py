"""Empty databases that are removed after use, and their size."""

import contextlib
import secrets
import sqlite3
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit


class SQLite:
    name = "sqlite"
    pid = None

    def __init__(self, folder: Path | None = None) -> None:
        self.folder = folder
        self.version = sqlite3.sqlite_version

    @contextlib.contextmanager
    def fresh(self) -> Iterator[str]:
        with tempfile.TemporaryDirectory(prefix="stateline-benchmark-", dir=self.folder) as folder:
            yield str(Path(folder, "sessions.db").absolute())

    def size(self, location: str, free_pages: bool = True) -> int:
        """As after a checkpoint: the WAL is reused, and its size says nothing about what is stored."""
        with contextlib.closing(sqlite3.connect(location)) as db:
            pages, free, size = (
                db.execute(f"PRAGMA {name}").fetchone()[0]
                for name in ("page_count", "freelist_count", "page_size")
            )
        return size * (pages if free_pages else pages - free)


class Postgres:
    name = "postgres"

    def __init__(self, url: str, pid: int | None = None) -> None:
        """`pid` is the server's main process, if this run started it."""
        self.url, self.pid = url, pid
        self.version = _sql(url, "SHOW server_version")
        for setting in ("fsync", "synchronous_commit"):
            if _sql(url, f"SHOW {setting}") == "off":
                raise SystemExit(f"This Postgres has {setting} off, so its commits are not durable.")

    @contextlib.contextmanager
    def fresh(self) -> Iterator[str]:
        name = f"benchmark_{secrets.token_hex(6)}"
        _sql(self.url, f"CREATE DATABASE {name}")
        try:
            url = urlsplit(self.url)
            yield f"postgresql://{url.netloc}/{name}?{url.query}".removesuffix("?")
        finally:
            _sql(self.url, f"DROP DATABASE {name} WITH (FORCE)")

    def size(self, location: str, free_pages: bool = True) -> int:
        """Tables with their indexes, without the WAL. Postgres cannot leave their free space out."""
        return int(_sql(location, "SELECT sum(pg_total_relation_size(relid)) FROM pg_stat_user_tables"))


Database = SQLite | Postgres


@contextlib.contextmanager
def postgres(url: str | None) -> Iterator[Postgres]:
    """The server at `url`, or a throw-away one with Postgres's default settings."""
    if url:
        yield Postgres(url)
        return
    import pytest

    try:
        from tests.support.postgres import Cluster

        cluster = Cluster(fsync="on", shared_buffers="128MB")
    except pytest.skip.Exception as missing:
        raise SystemExit(f"Postgres {missing}. Pass --postgres URL, or --databases sqlite.") from None
    with cluster:
        yield Postgres(cluster.url, cluster.process.pid)


def _sql(url: str, statement: str) -> Any:
    import psycopg

    with psycopg.connect(url, autocommit=True) as db:
        cursor = db.execute(statement)
        return cursor.fetchone()[0] if cursor.description else None
