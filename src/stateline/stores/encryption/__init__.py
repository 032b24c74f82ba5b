"""Encryption at rest, as a wrapper around any store. docs/guides/security.md says what it protects."""

import os
from collections.abc import Sequence

from stateline.stores.base import Store
from stateline.stores.encryption.keys import VARIABLE, Keys, missing_key
from stateline.stores.encryption.record import NAME
from stateline.stores.encryption.store import EncryptedStore

KeysLike = str | Sequence[str] | None


def encrypted(store: Store, keys: KeysLike = None) -> Store:
    """The store under these keys. With None, those that it has already count, and then the environment's."""
    if keys is not None:
        return EncryptedStore(unwrapped(store), Keys.of(keys, "encryption_keys"))
    if isinstance(store, EncryptedStore) or not (text := os.environ.get(VARIABLE, "").strip()):
        return store
    return EncryptedStore(store, Keys.of(text, VARIABLE))


def encrypted_like(store: Store, other: Store) -> Store:
    return EncryptedStore(unwrapped(store), other.keys) if isinstance(other, EncryptedStore) else store


def unwrapped(store: Store) -> Store:
    return store.inner if isinstance(store, EncryptedStore) else store


def require_keys(store: Store) -> None:
    """Raise `EncryptionKeyError` unless this process has every key that the store needs. This blocks."""
    if isinstance(store, EncryptedStore):
        store.record.known()
    elif store.row(*NAME):
        raise missing_key()


__all__ = ["EncryptedStore", "KeysLike", "encrypted", "encrypted_like", "require_keys", "unwrapped"]
