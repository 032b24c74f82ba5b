"""What the contract cannot see of the Postgres store: its setup, its processes and its cost."""

import asyncio
import contextlib
import logging
import multiprocessing
import secrets
import subprocess
import sys
import traceback
from concurrent.futures import ThreadPoolExecutor

import pytest

from stateline import Sessions, StatelineError, StoreError
from stateline.stores import Branch, Lease, PostgresStore, Query, Write, open_store
from tests.stores.helpers import FORK, MAIN, add, connections, create, log, row, until
from tests.support import processes
from tests.support.postgres import with_params

FOREVER = 3600  # Longer than a test may take, so a call that waited it out would fail the test.


@pytest.fixture
def store(postgres_store):
    with contextlib.closing(PostgresStore(postgres_store)) as store:
        yield store


def told(error):
    return "".join(traceback.format_exception(error))


def test_the_schema_comes_from_the_argument_the_url_or_the_default(postgres):
    assert open_store("postgres://127.0.0.1/shop").schema == "stateline"
    assert open_store("postgresql://127.0.0.1/shop?schema=a%20b&sslmode=require").schema == "a b"
    store = PostgresStore("postgresql://ann:hunter2@127.0.0.1:1/shop?schema=a", schema="b")
    assert repr(store) == "PostgresStore('postgresql://ann@127.0.0.1:1/shop?schema=b')"


@pytest.mark.parametrize("schema", ["", "x" * 64, "é" * 32, "a\0b", "pg_mine", "$user"])
def test_a_name_that_postgres_would_misread_is_refused(postgres, schema):
    with pytest.raises(StoreError, match="schema's name"):
        PostgresStore(postgres.url, schema=schema)


def test_any_other_name_is_quoted(postgres, store):
    name = f"É\"; ' ? %s {{s}} $$ \\ {secrets.token_hex(4)}"
    odd = open_store(with_params(postgres.url, schema=name))
    create(odd)
    try:
        assert row(store) is None
        assert odd.erase([row(odd)])
    finally:
        postgres.sql('DROP SCHEMA "{}" CASCADE'.format(name.replace('"', '""')))


@pytest.mark.parametrize(
    "login", ["hunter2%zz@127.0.0.1", "a@hunter2@127.0.0.1", "1/hunter2@127.0.0.1", "hunter2", "hunter2@[::1"]
)
def test_a_broken_url_is_refused_without_its_password(postgres, login):
    with pytest.raises(StoreError, match="URL is not valid") as caught:
        open_store(f"postgresql://ann:{login}/shop")
    assert "hunter2" not in told(caught.value)


@pytest.mark.parametrize("server", ["postgres", "pgbouncer"])
@pytest.mark.parametrize("wrong", ["password", "user", "dbname", "sslmode"])
def test_a_wrong_login_fails_at_once_without_its_password(request, server, wrong, caplog):
    server = request.getfixturevalue(server)
    with server.connect() as db:
        if wrong == "password" and not db.pgconn.used_password:
            pytest.skip("this server asks for no password")
        password = "hunter2" if wrong == "password" else db.info.password or "hunter2"
    caplog.set_level(logging.DEBUG)
    caplog.set_level(logging.DEBUG, "psycopg")
    with pytest.raises(StoreError) as caught:
        row(
            PostgresStore(
                with_params(server.url, **{wrong: "nothing"} | {"password": password}), timeout=FOREVER
            )
        )
    assert password not in told(caught.value) + caplog.text


def test_a_role_needs_rights_on_its_schema_alone(postgres, postgres_store):
    name = open_store(postgres_store).schema
    store = PostgresStore(with_params(postgres_store, options=f"-c role={name}"), timeout=FOREVER)
    postgres.sql(f"CREATE ROLE {name}")
    try:
        with pytest.raises(StoreError, match="permission denied"):
            create(store)
        postgres.sql(f"CREATE SCHEMA {name} AUTHORIZATION {name}")
        create(store)
    finally:
        store.close()
        postgres.sql(f"DROP OWNED BY {name} CASCADE; DROP ROLE {name}")


def test_a_missing_extra_is_named(monkeypatch):
    monkeypatch.setitem(sys.modules, "psycopg", None)
    monkeypatch.delitem(sys.modules, "stateline.stores.postgres.notify", raising=False)
    with pytest.raises(StatelineError, match=r"\[postgres\]"):
        open_store("postgresql://127.0.0.1/shop")


def test_without_create_nothing_is_made(postgres, postgres_store, store):
    reader = open_store(postgres_store, create=False)
    with pytest.raises(StoreError, match="There is no Stateline database"):
        row(reader)
    assert postgres.sql("SELECT 1 FROM pg_namespace WHERE nspname = %s", store.schema) == []
    create(store)
    assert log(reader) == [b"first"]


def test_a_newer_format_is_refused_and_left_untouched(postgres, postgres_store, store):
    create(store)
    postgres.sql(f"UPDATE {store.schema}.stateline SET format = 99")
    with pytest.raises(StoreError, match="format 99.*Upgrade"):
        add(open_store(postgres_store), 1)
    assert postgres.sql(f"SELECT format, version FROM {store.schema}.stateline, {store.schema}.branches") == [
        (99, 1)
    ]


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
@pytest.mark.parametrize("location", ["postgres_store", "pgbouncer_store"])
def test_processes_that_start_on_one_new_schema_lose_nothing(request, location):
    location, context = request.getfixturevalue(location), multiprocessing.get_context("fork")
    together = context.Barrier(6)

    def start(number):
        store = open_store(location)
        together.wait()
        create(store, Branch(number, "ns", f"s{number}", "main"))

    children = [context.Process(target=start, args=[number], daemon=True) for number in range(6)]
    for child in children:
        child.start()
    for child in children:
        child.join()
    assert [child.exitcode for child in children] == [0] * 6
    assert len(open_store(location).rows(Query("ns"))) == 6


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_forked_child_uses_its_own_connections(store):
    def child():
        assert store._query("SELECT pg_backend_pid()", ()) != backend
        assert add(store, 1)
        store.close()

    create(store)
    backend = store._query("SELECT pg_backend_pid()", ())
    process = multiprocessing.get_context("fork").Process(target=child, daemon=True)
    process.start()
    process.join()
    assert (process.exitcode, log(store)) == (0, [b"first", b"next"])
    assert store._query("SELECT pg_backend_pid()", ()) == backend


@pytest.mark.filterwarnings("error")
def test_a_dropped_store_closes_its_connections(postgres, postgres_store):
    store = PostgresStore(postgres_store)
    create(store)
    name = store.schema
    until(lambda: connections(postgres, name) == 2)
    del store
    assert until(lambda: not connections(postgres, name))


def test_a_script_that_never_closes_its_store_exits_in_silence(postgres_store):
    code = """if True:
        import sys, stateline
        assert "psycopg" not in sys.modules
        sessions = stateline.Sessions(store=sys.argv[1])
        stateline.run_sync(sessions.create("s"))
        sessions.store.poll([1], 0.1)"""
    done = subprocess.run([sys.executable, "-Werror", "-c", code, postgres_store], capture_output=True)
    assert (done.returncode, done.stderr) == (0, b"")


def test_a_fork_that_races_the_erasure_of_its_parent_is_never_an_orphan(store):
    with ThreadPoolExecutor(2) as pool:
        for _ in range(30):
            create(store)
            erased = pool.submit(store.erase, [row(store)])
            forked = pool.submit(store.append, [Write(FORK, 1, [], create=True)])
            assert erased.result() != forked.result()
            assert store.erase(store.rows(Query("ns")))


def test_a_stricter_default_isolation_changes_no_answer(postgres_store):
    store = open_store(with_params(postgres_store, options="-c default_transaction_isolation=serializable"))
    create(store)
    with ThreadPoolExecutor(8) as pool:
        for version in range(1, 6):
            assert sum(pool.map(add, [store] * 8, [version] * 8)) == 1


def test_seconds_may_be_endless(store):
    branch = MAIN._replace(ttl=float("inf"))
    assert store.append([Write(branch, 0, [], True, Lease(None, "w", branch.ttl), wake=branch.ttl)])
    assert (row(store).branch, row(store).lapsed) == (branch, False)


def test_another_stores_commit_ends_a_poll(postgres, postgres_store, store):
    create(store)
    listener = PostgresStore(postgres_store)
    listener.poll([MAIN.id], 0.01)
    until(lambda: connections(postgres, store, "query LIKE 'LISTEN%%' AND state = 'idle'"))
    assert add(store, 1)
    assert until(lambda: listener.poll([MAIN.id], FOREVER)) == {MAIN.id: 2}


@pytest.mark.parametrize("location", ["postgres_store", "pgbouncer_store"])
async def test_watch_sees_every_commit_of_another_process(request, location):
    location = request.getfixturevalue(location)
    code = """
        sessions = Sessions(store=location)
        for n in range(20):
            await sessions.open("s").update(memory={"n": n})"""
    async with Sessions(store=location) as sessions:
        session = await sessions.create("s")
        writer = asyncio.create_task(asyncio.to_thread(processes.run, code, location=location))
        async with contextlib.aclosing(session.watch(after=1)) as commits:
            assert [(await anext(commits)).version for _ in range(20)] == list(range(2, 22))
        await writer


def test_no_session_state_is_left_behind_pgbouncer(pgbouncer, pgbouncer_store):
    store = PostgresStore(pgbouncer_store)
    create(store)
    for version in range(1, 10):
        assert add(store, version)
        store.poll([MAIN.id], 0.01)
    state = """SELECT name FROM pg_prepared_statements UNION ALL SELECT pg_listening_channels()
               UNION ALL SELECT name FROM pg_settings WHERE source = 'session'
               AND name <> 'application_name'"""
    assert [pgbouncer.sql(state) for _ in range(4)] == [[]] * 4


def test_no_call_reads_every_session(postgres, store):
    create(store)
    picks = [
        {},
        {"owner": "ann"},
        {"before": (25_000.0, 0)},
        {"due": True},
        {"expired": True},
        {"waiting": True},
    ]
    picks += [{"status": status} for status in ("idle", "running", "waiting")]
    queries = [Query("ns", name="main", limit=50, **pick) for pick in picks]
    queries += [Query("ns", session="s7"), Query("ns", due=True), Query("ns", waiting=True, limit=50)]
    calls = {query: lambda query=query: store.rows(query) for query in queries} | {
        "row": lambda: row(store),
        "append": lambda: add(store, row(store).version),
        "renew": lambda: store.renew({(MAIN.id, "w"): 1}),
        "poll": lambda: store.poll([MAIN.id], 0),
    }

    def rows_read(call):
        """The server counts them for the open transaction, and the pool has this one connection."""
        count = """SELECT sum(pg_stat_get_xact_tuples_returned(oid))
                   FROM pg_class WHERE relnamespace = ?::regnamespace"""
        store._pool.run(lambda db: db.execute("BEGIN"))
        [(before,)] = store._query(count, [store.schema])
        call()
        [(after,)] = store._query(count, [store.schema])
        store._pool.run(lambda db: db.execute("COMMIT"))
        return after - before

    for call in [*calls.values()] * 12:  # Plans made for a small table must not outlive it.
        call()
    postgres.sql(
        f"""INSERT INTO {store.schema}.branches
            (id, namespace, session, name, base, owner, version, updated, waiting, first_token)
            SELECT n, 'ns', 's' || n, 'main', 0, 'o' || n % 999, 1, n, false, 0
            FROM generate_series(2, 50000) n"""
    )
    # A turn's own calls cannot wait for autovacuum to gather statistics.
    assert 0 < max(rows_read(calls[name]) for name in ("row", "append", "renew", "poll")) < 200
    postgres.sql(f"ANALYZE {store.schema}.branches")
    assert [name for name, call in calls.items() if rows_read(call) > 200] == []
