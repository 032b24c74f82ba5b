"""Every statement that a store sends finds its rows through an index that leads straight to them."""

import contextlib
import re
import sqlite3
from functools import partial

from stateline.stores import Branch, Query, Record, SQLiteStore, Write
from stateline.stores.base import Lease
from stateline.stores.postgres import PostgresStore
from stateline.stores.sql import find_orphans
from tests.stores.helpers import FORK, MAIN, create, row, rows_read

SIZE = 2000
TABLES = "branches|commits|marks|backlog"
FILTERS = [{}, {"owner": "ann"}, {"expired": True}, {"waiting": True}, {"expired": True, "status": "idle"}]
FILTERS += [{"status": status} for status in ("idle", "running", "waiting")]


def fill(store):
    """Give `MAIN` a long log, beside many sessions that each filter selects."""
    records = [Record(b"x", [n], True, None if n % 10 else b"y") for n in range(SIZE)]
    writes = [Write(MAIN, row(store).version, records)]
    for n in range(10, SIZE):
        branch = Branch(n, "ns", f"s{n}", "main", owner="ann", ttl=0)
        lease = Lease(None, "w", 600) if n % 20 == 1 else None
        writes.append(Write(branch, 0, [Record(b"x", [n])], create=True, lease=lease, waiting=n % 3 == 2))
    assert store.append(writes)


def follow(store):
    """Start two followers, and have Postgres cache each statement's plan while the tables are small."""
    for name in ("crm", "audit"):
        store.backlog.follow("ns", name)
    for _ in range(12):
        for call in upkeep_calls(store).values():
            call()


def upkeep_calls(store):
    backlog = store.backlog

    def deliver():
        assert store.append([Write(MAIN, row(store).version, [Record(b"x")], wake=-1)])
        [lag] = backlog.lags("ns", "crm", session=MAIN.session)
        assert backlog.move(lag, held := lag._replace(holder="w"), 9)
        backlog.renew({(MAIN.id, "w"): 9})
        assert backlog.move(held, lag._replace(delivered=lag.newest))

    return {
        "follow": lambda: [backlog.follow("ns", "new"), backlog.unfollow("ns", "new")],
        "lags": partial(backlog.lags, "ns", "crm", limit=5),
        "due lags": partial(backlog.lags, "ns", "crm", due=True, limit=5),
        "deliver": deliver,
        "due rows": partial(store.rows, Query("ns", due=True)),
        "due and idle rows": partial(store.rows, Query("ns", name="main", due=True, status="idle")),
    }


def calls(store):
    def append(lease):
        assert store.append([Write(MAIN, row(store).version, [Record(b"x", [1])], lease=lease)])

    def erase():
        create(store, FORK)
        assert store.erase([row(store, FORK)])

    queries = [Query("ns", "s12", **filters) for filters in FILTERS]
    # A listing of expired or running sessions sorts all that it selects, so those are not here.
    pages = [{}, {"owner": "ann"}, {"status": "idle"}, {"status": "waiting"}, {"before": (1e12, 0)}]
    queries += [Query("ns", name="main", limit=5, **filters) for filters in pages]
    return {query: lambda query=query: store.rows(query) for query in queries} | {
        "row": lambda: row(store),
        "namespaces": store.namespaces,
        "read": lambda: store.read(MAIN.id, 0, SIZE // 2, limit=5),
        "read messages": lambda: store.read(MAIN.id, 0, SIZE // 2, limit=5, messages_only=True),
        "read a range": lambda: store.read(MAIN.id, 100, 105, limit=5),
        "snapshot": lambda: store.snapshot(MAIN.id, SIZE // 2),
        "find": lambda: store.find(MAIN.id, [7, 8], SIZE),
        "append": lambda: [append(lease) for lease in (None, *[Lease("w", "w", 9)] * 2, Lease("w", None))],
        "renew": lambda: store.renew({(MAIN.id, "w"): 1}),
        "poll": lambda: store.poll([MAIN.id], 0),
        "erase": erase,
        **upkeep_calls(store),
    }


def test_sqlite_plans(sqlite_store, monkeypatch):
    sent, steps, connect = set(), [], sqlite3.connect

    def traced(*args, **options):
        db = connect(*args, **options)
        db.set_trace_callback(sent.add)
        db.set_progress_handler(lambda: steps.append(1), 100)
        return db

    monkeypatch.setattr(sqlite3, "connect", traced)
    monkeypatch.setattr("stateline.stores.sqlite.erasing._MAX_BRANCHES_TO_REWRITE", 0)
    with contextlib.closing(SQLiteStore(sqlite_store)) as store:
        create(store)
        follow(store)
        fill(store)
        sent.clear()
        for name, call in calls(store).items():
            steps.clear()
            call()
            assert len(steps) * 100 < SIZE, name
        assert list(find_orphans(store)) == []
    with contextlib.closing(connect(sqlite_store)) as db:
        db.create_function("now", 0, float, deterministic=True)
        kinds = {re.sub(r"\d+", "", sql): sql for sql in sent if re.search(TABLES, sql)}
        plans = {sql: str(db.execute(f"EXPLAIN QUERY PLAN {sql}").fetchall()) for sql in kinds.values()}
    scans = [sql for sql, plan in plans.items() if re.search(rf"SCAN (TABLE )?({TABLES}|[bl]\b)", plan)]
    assert len(plans) > 25
    assert scans == ["SELECT 1 FROM branches LIMIT 1 OFFSET 0"]  # This scan ends at its offset.


def test_postgres_plans(postgres, postgres_store):
    def heavy(calls):
        read = {}
        for name, call in calls.items():
            with rows_read(store) as read[name]:
                call()
        assert read["due lags"][0] >= 5
        return {name: count for name, [count] in read.items() if count > 200}

    with contextlib.closing(PostgresStore(postgres_store, pool_size=1)) as store:
        create(store)
        follow(store)
        fill(store)
        assert heavy(upkeep_calls(store)) == {}
        postgres.sql(f"ANALYZE {', '.join(f'{store.schema}.{table}' for table in TABLES.split('|'))}")
        assert heavy(calls(store)) == {}
