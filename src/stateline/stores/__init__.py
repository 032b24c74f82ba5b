"""The SQLite and Postgres stores. Implement `Store` to keep sessions in another database."""

import os
import re
from typing import TYPE_CHECKING

from stateline.state.errors import StoreError
from stateline.state.lazy import lazily
from stateline.stores.backlog import Backlog, Lag
from stateline.stores.base import Branch, Claimable, Lease, Query, Record, Row, Store, Write
from stateline.stores.rewriting import Rewritable, Rewrite
from stateline.stores.sqlite import SQLiteStore

if TYPE_CHECKING:
    from stateline.stores.postgres import PostgresStore
else:
    __getattr__ = lazily(__name__, PostgresStore="postgres")

__all__ = [
    "Backlog",
    "Branch",
    "Claimable",
    "Lag",
    "Lease",
    "PostgresStore",
    "Query",
    "Record",
    "Rewritable",
    "Rewrite",
    "Row",
    "SQLiteStore",
    "Store",
    "Write",
    "open_store",
]

StoreLike = str | os.PathLike[str] | Store


def open_store(store: StoreLike, *, create: bool = True) -> Store:
    """Return the store for a path, ":memory:" or a URL. The store connects on first use."""
    if not isinstance(store, str | os.PathLike):
        if not isinstance(store, Store):
            raise StoreError(f"A store is a path, a URL or a Store, not {type(store).__name__}.")
        return store
    location = os.fspath(store).removeprefix("sqlite:///")
    if location.startswith(("postgresql://", "postgres://")):
        from stateline.stores.postgres import PostgresStore

        return PostgresStore(location, create=create)
    # Refuse a mistyped Postgres URL. As a path, it would create a local file with a password in its name.
    if re.search(r"postgres(ql)?:/|^\w+=\S* +\w+=", location, re.IGNORECASE):
        raise StoreError(
            "A Postgres store is text that starts with postgresql://, with no quote or space before it."
        )
    # The error names only the scheme, because the rest of the URL may hold a password.
    if scheme := re.search(r"([\w+]{2,})://", location):
        raise StoreError(
            f"There is no store for {scheme[1]}:// URLs. Use a path, sqlite:///PATH or postgresql://."
        )
    if not location:
        raise StoreError('The store\'s path is empty. Name a file, or ":memory:".')
    return SQLiteStore(location, create=create)
