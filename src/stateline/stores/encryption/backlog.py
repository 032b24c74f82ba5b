"""The backlog of an encrypted store. A lag has one text, its handler's error, which may quote a message."""

import base64
import contextlib
from collections.abc import Mapping
from typing import Any

from stateline.stores.backlog import Backlog, Lag, clear_errors
from stateline.stores.base import Branch
from stateline.stores.encryption.keys import Keys, key_id, nonces, place
from stateline.stores.encryption.record import KeyRecord

_SEALED = "sealed:"


class EncryptedBacklog:
    def __init__(self, inner: Backlog, keys: Keys, record: KeyRecord) -> None:
        self._inner, self._keys, self._record = inner, keys, record

    def follow(self, namespace: str, follower: str) -> None:
        self._inner.follow(namespace, follower)

    def unfollow(self, namespace: str, follower: str) -> None:
        self._inner.unfollow(namespace, follower)

    def followers(self, namespace: str) -> list[str]:
        return self._inner.followers(namespace)

    def lags(self, namespace: str, follower: str, **filters: Any) -> list[Lag]:
        lags = self._inner.lags(namespace, follower, **filters)
        return [lag._replace(error=self._opened(lag)) if lag.error else lag for lag in lags]

    def move(self, old: Lag, new: Lag, seconds: float = 0) -> bool:
        if new.error:
            self._record.before_write()
            sealed = self._keys.first.seal(new.error.encode(), place("error", new.branch.id, 0), *nonces(1))
            new = new._replace(error=_SEALED + base64.b64encode(sealed).decode())
        return self._inner.move(old, new, seconds)

    def renew(self, leases: Mapping[tuple[int, str], float]) -> None:
        self._inner.renew(leases)

    def clear_errors(self, branch: Branch) -> None:
        clear_errors(self._inner, branch)

    def _opened(self, lag: Lag) -> str:
        """An error that cannot be opened reads as none, since it must not hold up the deliveries."""
        if not lag.error.startswith(_SEALED):
            return lag.error if self._record.known().has_plain else ""
        with contextlib.suppress(ValueError):
            body = base64.b64decode(lag.error.removeprefix(_SEALED))
            if key := self._keys.get(key_id(body) or ""):
                return (key.open(body, place("error", lag.branch.id, 0)) or b"").decode()
        return ""
