"""The Postgres store. Every call is one statement, which commits by itself and is safe to retry."""

import functools
import json
import secrets
import time
import weakref
from collections.abc import Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

from stateline.state.errors import MissingExtraError, StoreError
from stateline.stores.base import Record, Row, Write
from stateline.stores.postgres.index import PostgresIndex
from stateline.stores.postgres.rewriting import accept_only
from stateline.stores.postgres.schema import NEWEST_FORMAT, dialect, prepare, schema_key
from stateline.stores.rewriting import Rewrite
from stateline.stores.sql import SQLStore
from stateline.stores.sql_backlog import SQLBacklog

if TYPE_CHECKING:
    from stateline.stores.postgres.connection import Connection

# A branch that is past a write's version is left to the function, which can tell a retry from a lost race.
_APPEND = """
    SELECT CASE WHEN EXISTS (
        SELECT FROM json_to_recordset($2::json) AS w(id bigint, after bigint, after_tip text)
        WHERE (SELECT version < w.after OR (version = w.after AND tip <> w.after_tip)
               FROM {s}branches WHERE id = w.id))
    THEN false ELSE {s}stateline_append($1, $2::json) END"""
_RENEW = """
    UPDATE {s}branches SET lease_until = {now} + lease.seconds
    FROM unnest($1::bigint[], $2::text[], $3::float8[]) AS lease(branch, renewer, seconds)
    WHERE id = ANY ($1::bigint[]) AND id = lease.branch AND holder = lease.renewer RETURNING id"""


class PostgresStore(SQLStore):
    """A store in a Postgres schema, which any number of machines may share, also through PgBouncer.

    `schema` overrides the URL's `?schema=`, and both default to "stateline". `timeout` bounds each call, with
    its retries. With `create=False` a missing schema is an error.
    """

    def __init__(
        self,
        url: str,
        *,
        schema: str | None = None,
        timeout: float = 10,
        pool_size: int = 10,
        create: bool = True,
    ) -> None:
        try:
            from stateline.stores.postgres.connection import reset_after_fork
            from stateline.stores.postgres.notify import Notifier
            from stateline.stores.postgres.pool import Pool
            from stateline.stores.postgres.url import describe, parse
        except ImportError as error:
            raise MissingExtraError("The Postgres store", "postgres") from error
        if not (timeout > 0 and pool_size > 0):
            raise StoreError("A store's timeout and pool_size must be above zero.")
        self.checks_tips = True
        params, self.schema = parse(url, schema)
        self._location = f"{describe(params)}?schema={self.schema}"
        self._on_connect = functools.partial(
            prepare, schema=self.schema, location=self._location, create=create
        )
        self._pool = Pool(params, self._location, self._on_connect, pool_size, timeout)
        self._notifier = Notifier(params, f"stateline_{schema_key(self.schema)}")
        weakref.finalize(self, self._pool.close)
        weakref.finalize(self, self._notifier.close)
        reset_after_fork.update((self._pool, self._notifier))

    def require_existing(self) -> None:
        """From now on, act as with `create=False`."""
        self._on_connect.keywords["create"] = False

    def __repr__(self) -> str:
        return f"PostgresStore({self._location!r})"

    @property
    def backlog(self) -> SQLBacklog:
        return SQLBacklog(self._query, self._change, self._upgrade, "SELECT {s}stateline_follow(?, ?)")

    @property
    def search_index(self) -> PostgresIndex:
        return PostgresIndex(self._query_afresh, self.backlog, self._upgrade)

    def append(self, writes: Sequence[Write]) -> bool:
        text = json.dumps([_encode_write(write) for write in writes], ensure_ascii=False)
        [(committed,)] = self._query(_APPEND, (secrets.randbits(63), text))
        if committed:
            self._notifier.notify(write.branch.id for write in writes)
        return bool(committed)

    def renew(self, leases: Mapping[tuple[int, str], float]) -> None:
        if leases:
            branches, holders = zip(*leases, strict=True)
            self._query(_RENEW, (list(branches), list(holders), [float(s) for s in leases.values()]))

    def poll(self, branches: Sequence[int], wait: float) -> dict[int, int]:
        if not branches:
            time.sleep(wait)
            return {}
        if wait > 0:
            self._notifier.wait(branches, wait)
        sql = "SELECT id, version FROM {s}branches WHERE id = ANY (?::bigint[])"
        return dict(self._query(sql, [list(branches)]))

    def erase(self, rows: Sequence[Row]) -> bool:
        sql = dialect("SELECT {s}stateline_erase(?::bigint[], ?::bigint[])", self.schema)
        ids, tries = [row.branch.id for row in rows], 0

        def work(db: "Connection") -> bool:
            nonlocal tries
            tries += 1
            [(erased,)] = db.fetch(sql, (ids, [row.version for row in rows]))
            # None means that no branch exists. On a retry, the first try is taken to have erased them.
            return tries > 1 if erased is None else bool(erased)

        if not rows:
            return True
        if erased := self._pool.run(work):
            self._notifier.notify(ids)
        return erased

    def rewrite(self, rewrites: Sequence[Rewrite], writes: Sequence[Write] = ()) -> bool:
        """Implements `Rewritable`."""
        encoded = [
            {"id": id, "version": version, "children": children, "versions": list(records)}
            | {"records": _encode_records(records.items())}
            for id, version, records, children in rewrites
        ]
        texts = json.dumps(encoded), json.dumps([_encode_write(write) for write in writes])
        self._upgrade()
        sql = "SELECT {s}stateline_rewrite(?, ?::json, ?::json)"
        [(done,)] = self._query(sql, (secrets.randbits(63), *texts))
        if done:
            self._notifier.notify(write.branch.id for write in writes)
        return bool(done)

    def accept_only(self, start: bytes, but: Sequence[bytes]) -> None:
        """Refuse every writer's bodies from now on, unless they begin with `start` and with none of `but`."""
        self._upgrade()
        self._pool.run(lambda db: db.execute(dialect(accept_only(start, but), self.schema), prepare=False))

    def close(self) -> None:
        self._notifier.close()
        self._pool.close()

    def _change(self, sql: str, args: Sequence[object]) -> list[Any]:
        return self._query(sql, args)

    def _upgrade(self) -> None:
        self._pool.run(
            lambda db: prepare(
                db, schema=self.schema, location=self._location, create=True, wanted=NEWEST_FORMAT
            )
        )

    def _query(self, sql: str, args: Sequence[object]) -> list[Any]:
        return self._pool.run(lambda db: db.fetch(dialect(sql, self.schema), args))

    def _query_afresh(self, sql: str, args: Sequence[object]) -> list[Any]:
        """Plan the statement anew. A plan that was cached while a table was small would read all of it."""
        text = dialect(sql, self.schema)
        return self._pool.run(lambda db: db.execute(text, args, binary=True, prepare=False).fetchall())


def _encode_records(records: Iterable[tuple[int, Record]]) -> list[dict[str, object]]:
    return [
        {
            "version": version,
            "has_messages": record.has_messages,
            "body": record.body.hex(),
            "snapshot": None if record.snapshot is None else record.snapshot.hex(),
            "marks": list(record.marks),
        }
        for version, record in records
    ]


def _encode_write(write: Write) -> dict[str, object]:
    """Encode a write for `stateline_append`. Seconds are sent as text, because JSON has no infinity."""
    branch, records = write.branch, _encode_records(enumerate(write.records, write.after + 1))
    fields: dict[str, object] = {
        "id": branch.id,
        "after": write.after,
        "after_tip": getattr(write, "after_tip", None),
        "upto": write.after + len(records),
        "waiting": write.waiting,
        "wake": write.wake and str(write.wake),
        "tip": write.tip,
        "records": records,
    }
    if write.create:
        fields |= branch._asdict() | {"creates": True, "ttl": branch.ttl and str(branch.ttl)}
    if lease := write.lease:
        fields |= {
            "leases": True,
            "lease_by": lease.by,
            "holder": lease.holder,
            "seconds": str(lease.seconds),
        }
    return fields
