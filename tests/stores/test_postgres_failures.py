"""Lost connections, lost replies and outages: each write lands once, and the caller learns the truth."""

import asyncio
import contextlib
import itertools
import time
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import pytest

from stateline import Agent, Context, StoreError
from stateline.stores import Lease, PostgresStore, Record, Write
from stateline.testing import FunctionModel, ToolCall
from tests.stores.helpers import FORK, MAIN, add, connections, create, log, row, until
from tests.stores.proxy import Proxy

APPEND = b'"upto"'  # In every append, prepared or not.
ERASE = b"stateline_erase("
BLOCKED = "wait_event_type = 'Lock'"


@pytest.fixture(params=["postgres", "pgbouncer"])
def proxy(request):
    server, location = (request.getfixturevalue(request.param + suffix) for suffix in ("", "_store"))
    with contextlib.closing(Proxy(server, location)) as proxy:
        yield proxy


direct = pytest.mark.parametrize("proxy", ["postgres"], indirect=True)


@pytest.fixture
def store(proxy):
    with contextlib.closing(PostgresStore(proxy.url)) as store:
        create(store)
        yield store


@contextlib.contextmanager
def patiently(store):
    """For the calls that must succeed, of a store whose time-out is short."""
    short, store._pool._timeout = store._pool._timeout, 60
    yield
    store._pool._timeout = short


@pytest.mark.parametrize("fault", ["reply", "client"])
@pytest.mark.parametrize(
    "writes",
    [
        [Write(MAIN, 1, [Record(b"a"), Record(b"b")])],
        [Write(MAIN, 1, [], lease=Lease(None, "worker", 60))],
        [Write(FORK, 1, [], create=True)],
        [Write(MAIN, 1, [Record(b"a")]), Write(FORK, 1, [], create=True)],
    ],
    ids=["records", "lease", "fork", "several"],
)
def test_an_interrupted_append_lands_once_and_says_so(store, proxy, writes, fault):
    proxy.once(APPEND, fault)
    assert store.append(writes)
    assert proxy.faults == 1
    assert [row(store, w.branch).version for w in writes] == [1 + len(w.records) for w in writes]


@pytest.mark.parametrize(("fault", "landed"), [("reply", True), ("client", False)])
def test_the_answer_is_true_when_a_rival_writes_before_the_retry(store, proxy, fault, landed):
    def faults():
        yield fault
        assert add(store, row(store).version)  # The same bytes, which must not pass for ours.

    script = faults()
    proxy.fault = lambda request: None if APPEND not in request or script.gi_running else next(script, None)
    assert add(store, 1) is landed
    assert row(store).version == 2 + landed


@direct
def test_a_retry_waits_for_a_first_try_that_is_still_in_flight(store, proxy, postgres):
    def faults():
        yield "client"
        proxy.deliver()
        until(lambda: connections(postgres, store, BLOCKED))

    # Or the first try would give up if the retry were slow to come.
    postgres.sql(f"ALTER FUNCTION {store.schema}.stateline_append SET lock_timeout = 0")
    script = faults()
    proxy.fault = lambda request: next(script, None) if APPEND in request else None
    with ThreadPoolExecutor() as pool, postgres.connect() as db:
        with db.transaction():
            db.execute(f"SELECT FROM {store.schema}.branches FOR UPDATE")
            landed = pool.submit(add, store, 1)
            until(lambda: connections(postgres, store, BLOCKED) >= 2)
        assert landed.result()
    assert log(store) == [b"first", b"next"]


@pytest.mark.parametrize("fault", ["reply", "client"])
def test_an_interrupted_erase_says_whether_it_erased(store, proxy, fault):
    stale = row(store)
    assert add(store, 1)
    proxy.once(ERASE, fault)
    assert not store.erase([stale])
    proxy.once(ERASE, fault)
    assert store.erase([row(store)])
    assert (proxy.faults, row(store), log(store)) == (2, None, [])


@pytest.mark.parametrize("moment", ["idle", "model call", "after each commit"])
async def test_a_turn_outlives_its_connections_and_runs_no_tool_again(proxy, moment):
    booked, tries = [], itertools.cycle(["reply", None])

    def book(ctx: Context):
        booked.append(ctx.idempotency_key)
        ctx.memory["booked"] = len(booked)

    def model(request):
        if moment == "model call":
            proxy.drop()
        return ToolCall("book") if request.messages[-1].role == "user" else "Done."

    async with Agent(model=FunctionModel(model), tools=[book], store=proxy.url) as agent:
        await agent.run("one", session_id="s")
        if moment == "idle":
            proxy.drop()
        elif moment == "after each commit":
            proxy.fault = lambda request: next(tries) if APPEND in request else None
        turn = await agent.run("two", session_id="s")
        state = await agent.get_state("s")
    assert (turn.status, state.status, state.memory, len(booked)) == ("done", "idle", {"booked": 2}, 2)
    assert [message.role for message in state.messages] == ["user", "assistant", "tool", "assistant"] * 2
    assert proxy.faults == (4 if moment == "after each commit" else 0)


@direct
def test_a_connection_that_died_in_silence_is_replaced_within_the_call(proxy, monkeypatch):
    store = PostgresStore(proxy.url, timeout=3600)
    assert row(store) is None
    proxy.mute()
    with monkeypatch.context() as patch:  # To a connection, half of the call's time has passed.
        later = SimpleNamespace(monotonic=lambda: time.monotonic() + 1800)
        patch.setattr("stateline.stores.postgres.connection.time", later)
        create(store)
    assert log(store) == [b"first"]


@direct
def test_a_server_that_does_not_answer_fails_the_call_and_not_the_next(store, proxy):
    store = PostgresStore(proxy.url, timeout=0.5)
    with patiently(store):
        assert row(store)
    proxy.silent = True
    with pytest.raises(StoreError, match="Gave up after 0.5 seconds"):
        add(store, 1)
    proxy.silent = False
    with patiently(store):
        assert add(store, 1)


async def test_an_outage_fails_calls_and_a_restart_is_ridden_out(private_postgres):
    hasty, patient = (
        PostgresStore(private_postgres.url, timeout=0.3),
        PostgresStore(private_postgres.url, timeout=60),
    )
    create(patient)
    with patiently(hasty):
        assert row(hasty)
    private_postgres.stop(crash=True)
    waiting = asyncio.create_task(asyncio.to_thread(add, patient, 1))
    with pytest.raises(StoreError, match="Check that the database is up") as caught:
        await asyncio.to_thread(add, hasty, 1, b"lost")
    assert caught.value.__cause__
    private_postgres.start()
    assert await waiting
    with patiently(hasty):
        assert log(hasty) == [b"first", b"next"]


@direct
def test_a_worker_that_freezes_after_sending_a_write_holds_no_lock(store, proxy, postgres_store):
    other = PostgresStore(postgres_store)
    # The server gets this one request, and hears no more from that worker.
    for version in range(1, 5):  # Once the statement is prepared, a write is one request.
        assert add(store, version)
    proxy.fault = lambda request: setattr(proxy, "silent", True) if APPEND in request else None
    with ThreadPoolExecutor() as pool:
        frozen = pool.submit(add, store, 5, b"frozen")
        until(lambda: row(other).version == 6)
        assert add(other, 6)
        proxy.fault, proxy.silent = lambda request: None, False
        proxy.drop()
        assert frozen.result()
    assert log(other)[-2:] == [b"frozen", b"next"]
