"""A store's record that it is encrypted. It is a sealed branch, so that any store can keep it."""

import json
import logging
import secrets
from typing import NamedTuple

from stateline.state.errors import EncryptionKeyError, StoreError
from stateline.stores.base import Branch, Record, Row, Store, Write
from stateline.stores.encryption.keys import SEALED, Keys, key_id, nonces, place

logger = logging.getLogger("stateline")

NAME = "\x1fencryption", "keys", "main"
"""The namespace, session and name of that branch. No caller's namespace may have a control character."""

_TRIES = 20


class Encryption(NamedTuple):
    keys: list[str]
    """The ids of the keys that data may be sealed with. A process needs them all."""
    retired: list[str]
    """The ids of the keys that must seal nothing more, because a `rekey` has begun to replace them."""
    has_plain: bool
    """Data from before encryption may be left. Otherwise a body that is not sealed is refused."""


_NOT_YET = Encryption([], [], True)


class KeyRecord:
    """All calls block. Reading never writes, so a look at a plain store does not encrypt it."""

    def __init__(self, store: Store, keys: Keys) -> None:
        self._store, self._keys = store, keys
        self._known: Encryption | None = None
        self._may_write = False

    def known(self) -> Encryption:
        return self._known or self.read()[1]

    def read(self) -> tuple[Row | None, Encryption]:
        """Read the record anew, and raise unless this process has the keys that it names."""
        row = self._store.row(*NAME)
        state = self._decode(row) if row else _NOT_YET
        for id in state.keys:
            if id not in self._keys:
                raise self._keys.lacking(id)
        if self._known and not self._known.has_plain:  # Putting an older record back must not undo that.
            state = state._replace(has_plain=False)
        self._known = state
        return row, state

    def before_write(self) -> None:
        """Record the first key before it seals anything. On a plain store, this switches encryption on."""
        if self._may_write:
            return
        _, state = self._register(retire_others=False)
        self._may_write = True
        if state.has_plain:
            logger.warning("The store may have text from before it was encrypted. Run `stateline rekey`.")

    def begin_rekey(self) -> Row:
        """Retire the other keys, so that nothing is sealed with them behind the rekey's back."""
        row, state = self._register(retire_others=True)
        self._guard(state)
        self._may_write = True
        return row

    def finish_rekey(self, begun: Row) -> None:
        only, (row, state) = [self._keys.first.id], self.read()
        if (state.keys, state.has_plain) == (only, False):
            return
        if not (
            row and row.version == begun.version and self._write(row, Encryption(only, state.retired, False))
        ):
            raise self.interfered()
        self.read()

    @staticmethod
    def interfered() -> EncryptionKeyError:
        return EncryptionKeyError(
            "Another process changed the store's keys during the rekey. Give all processes the same first"
            " key, and rekey again."
        )

    def namespaces(self) -> list[str]:
        return [name for name in self._store.namespaces() if name != NAME[0]]

    def drop_indexes(self) -> None:
        """The index's terms are unkeyed hashes of words, which a dictionary would reverse."""
        if index := getattr(self._store, "search_index", None):
            for namespace in self.namespaces():
                index.drop(namespace)

    def _register(self, *, retire_others: bool) -> tuple[Row, Encryption]:
        first = self._keys.first.id
        for _ in range(_TRIES):
            row, old = self.read()
            if first in old.retired and not retire_others:
                raise EncryptionKeyError(
                    f"The first key, with the id {first}, has been retired by `rekey`. Put the new key first."
                )
            new = old._replace(keys=sorted({*old.keys, first}))
            if retire_others:
                new = new._replace(retired=sorted({*old.retired, *old.keys} - {first}))
            if row and new == old:
                return row, new
            if not row:  # The record comes last, so that a process which dies here leaves all of it to do.
                self._guard(new)
                self.drop_indexes()
                new = new._replace(has_plain=bool(self.namespaces()))
            self._write(row, new)
        raise StoreError("The store's record of its keys cannot be written. Is the store encrypted twice?")

    def _guard(self, state: Encryption) -> None:
        """Have the database itself refuse the processes that were connected before this change."""
        if accept_only := getattr(self._store, "accept_only", None):
            accept_only(SEALED, [SEALED + bytes.fromhex(id) for id in state.retired])

    def _write(self, row: Row | None, state: Encryption) -> bool:
        branch, version = row[:2] if row else (Branch(secrets.randbits(63), *NAME), 0)
        if row and self._keys.first.id in self.known().retired:  # A rekey is going back to this key.
            self._guard(state)
        body = self._keys.first.seal(
            json.dumps(state).encode(), place("keys", branch.id, version + 1), *nonces(1)
        )
        return self._store.append([Write(branch, version, [Record(body)], create=not row)])

    def _decode(self, row: Row) -> Encryption:
        for version, body in self._store.read(row.branch.id, row.version - 1, row.version, limit=1):
            if (id := key_id(body)) and id not in self._keys:
                raise self._keys.lacking(id)
            if id and (text := self._keys[id].open(body, place("keys", row.branch.id, version))):
                return Encryption(*json.loads(text)[:3])
        raise StoreError("The store's record of its encryption keys is damaged. Restore it from a backup.")
