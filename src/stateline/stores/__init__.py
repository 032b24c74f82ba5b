"""Where sessions are kept. Implement `Store` to keep them elsewhere."""

import os
import re

from stateline.state.errors import StoreError
from stateline.stores.base import Branch, Lease, Query, Record, Row, Store, Write
from stateline.stores.postgres import PostgresStore
from stateline.stores.sqlite import SQLiteStore

__all__ = [
    "Branch",
    "Lease",
    "PostgresStore",
    "Query",
    "Record",
    "Row",
    "SQLiteStore",
    "Store",
    "Write",
    "open_store",
]

StoreLike = str | os.PathLike[str] | Store


def open_store(store: StoreLike, *, create: bool = True) -> Store:
    """The store for a path, ":memory:" or a URL. It connects on first use."""
    if not isinstance(store, str | os.PathLike):
        if not isinstance(store, Store):
            raise StoreError(f"A store is a path, a URL or a Store, not {type(store).__name__}.")
        return store
    location = os.fspath(store).removeprefix("sqlite:///")
    if location.startswith(("postgresql://", "postgres://")):
        return PostgresStore(location, create=create)
    # Taken for a path, these would put the sessions on the local disk, and a password in a file's name.
    if re.search(r"postgres(ql)?:/|^\w+=\S* +\w+=", location, re.IGNORECASE):
        raise StoreError(
            "A Postgres store is text that starts with postgresql://, with no quote or space before it."
        )
    # Name only the scheme: the rest may hold a password.
    if scheme := re.search(r"([\w+]{2,})://", location):
        raise StoreError(
            f"There is no store for {scheme[1]}:// URLs. Use a path, sqlite:///PATH or postgresql://."
        )
    if not location:
        raise StoreError('The store\'s path is empty. Name a file, or ":memory:".')
    return SQLiteStore(location, create=create)
