"""A store that seals what it is given before another store sees it."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from copy import copy

from stateline.stores.base import Query, Record, Row, Store, Write
from stateline.stores.encryption.backlog import EncryptedBacklog
from stateline.stores.encryption.keys import Keys, key_id, nonces, place
from stateline.stores.encryption.record import NAME, KeyRecord
from stateline.stores.rewriting import Rewritable, Rewrite

REFUSED = b""
"""What a body that is not authentic reads as. It fails to decode, so it is reported like any other damage."""

_Bodies = list[tuple[int, bytes]]


class EncryptedStore:
    """It has the optional abilities of the inner store, except for a search index."""

    def __init__(self, inner: Store, keys: Keys) -> None:
        self.inner, self.keys, self.record = inner, keys, KeyRecord(inner, keys)
        self._sealer = _Sealer(keys)
        for name in ("checks_tips", "require_existing", "rows_named", "set_owner"):
            if hasattr(inner, name):
                setattr(self, name, getattr(inner, name))
        if backlog := getattr(inner, "backlog", None):
            self.backlog = EncryptedBacklog(backlog, keys, self.record)
        if isinstance(inner, Rewritable):
            self.rewrite = _Rewriter(inner, self.record, self._sealer)

    def __repr__(self) -> str:
        return f"EncryptedStore({self.inner!r})"

    def append(self, writes: Sequence[Write]) -> bool:
        self.record.before_write()
        return self.inner.append(self._sealer.writes(writes))

    def row(self, namespace: str, session: str, name: str) -> Row | None:
        return None if namespace == NAME[0] else self.inner.row(namespace, session, name)

    def rows(self, query: Query) -> list[Row]:
        return self.inner.rows(query)

    def namespaces(self) -> list[str]:
        self.record.known()
        return self.record.namespaces()

    def read(self, branch: int, after: int, upto: int, *, limit: int, messages_only: bool = False) -> _Bodies:
        return self._opened(
            "commit",
            branch,
            lambda: self.inner.read(branch, after, upto, limit=limit, messages_only=messages_only),
        )

    def snapshot(self, branch: int, upto: int) -> tuple[int, bytes] | None:
        found = self._opened(
            "snapshot", branch, lambda: list(filter(None, [self.inner.snapshot(branch, upto)]))
        )
        return found[0] if found else None

    def find(self, branch: int, marks: Sequence[int], upto: int) -> dict[int, int]:
        # The first key's marks come last. A store may look in batches, and a rekey moves marks to that key.
        wanted = {mark: mark for mark in marks} if self.record.known().has_plain else {}
        for key in reversed(self.keys.values()):
            wanted |= {key.mark(branch, mark): mark for mark in marks}
        found = self.inner.find(branch, list(wanted), upto)
        return {wanted[mark]: found[mark] for mark in sorted(found, key=found.__getitem__)}

    def renew(self, leases: Mapping[tuple[int, str], float]) -> None:
        self.inner.renew(leases)

    def poll(self, branches: Sequence[int], wait: float) -> dict[int, int]:
        return self.inner.poll(branches, wait)

    def erase(self, rows: Sequence[Row]) -> bool:
        self.record.known()
        return self.inner.erase(rows)

    def close(self) -> None:
        self.inner.close()

    def _opened(self, kind: str, branch: int, read: Callable[[], _Bodies]) -> _Bodies:
        has_plain, bodies = self.record.known().has_plain, read()
        # A rekey may have finished since the record was read, and even since these bodies were.
        if has_plain and not all(key_id(body) for _, body in bodies) and not self.record.read()[1].has_plain:
            has_plain, bodies = False, read()
        return [
            (version, self._open(body, place(kind, branch, version), has_plain)) for version, body in bodies
        ]

    def _open(self, body: bytes, place: bytes, has_plain: bool) -> bytes:
        if not (id := key_id(body)):
            return body if has_plain else REFUSED
        if key := self.keys.get(id):
            return key.open(body, place) or REFUSED
        row, state = self.record.read()  # This raises if another process has brought a new key.
        if not row or id in state.retired:
            raise self.keys.lacking(id)
        return REFUSED


class _Sealer:
    def __init__(self, keys: Keys) -> None:
        self._key = keys.first

    def writes(self, writes: Sequence[Write]) -> list[Write]:
        fresh, sealed = nonces(2 * sum(len(write.records) for write in writes)), list(map(copy, writes))
        for write in sealed:
            numbered = enumerate(write.records, write.after + 1)
            write.records = [
                self._record(write.branch.id, version, record, fresh) for version, record in numbered
            ]
        return sealed

    def rewrite(self, rewrite: Rewrite) -> Rewrite:
        fresh, numbered = nonces(2 * len(rewrite.records)), rewrite.records.items()
        return rewrite._replace(
            records={at: self._record(rewrite.branch, at, r, fresh) for at, r in numbered}
        )

    def _record(self, branch: int, version: int, record: Record, fresh: Iterator[bytes]) -> Record:
        key, (body, marks, has_messages, snapshot) = self._key, record
        if snapshot is not None:
            snapshot = key.seal(snapshot, place("snapshot", branch, version), next(fresh))
        body = key.seal(body, place("commit", branch, version), next(fresh))
        return Record(body, [key.mark(branch, mark) for mark in marks], has_messages, snapshot)


class _Rewriter:
    """The `rewrite` of an encrypted store whose inner store has one."""

    def __init__(self, inner: Rewritable, record: KeyRecord, sealer: _Sealer) -> None:
        self._inner, self._record, self._sealer = inner, record, sealer

    def __call__(self, rewrites: Sequence[Rewrite], writes: Sequence[Write] = ()) -> bool:
        self._record.before_write()
        return self._inner.rewrite(list(map(self._sealer.rewrite, rewrites)), self._sealer.writes(writes))
