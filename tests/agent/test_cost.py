"""What a turn asks of the database, counted in statements, rows and bytes."""

import gc
import sqlite3
import threading

import pytest

from stateline import Agent, Context
from stateline.stores.postgres import PostgresStore
from stateline.stores.postgres.connection import Connection
from stateline.testing import FunctionModel, ToolCall
from tests.agent.helpers import Memory
from tests.sessions.helpers import Counting, said

pytestmark = pytest.mark.both_databases


@pytest.fixture
def statements(monkeypatch):
    """The SQL that either database is sent, without the polls and renewals that a clock sets off."""
    sent, connect, fetch = [], sqlite3.connect, Connection.fetch

    def note(sql):
        if threading.current_thread().name == "stateline":
            sent.append(sql)

    def traced(*args, **options):
        db = connect(*args, **options)
        db.set_trace_callback(lambda sql: [sql] == sent[-1:] or note(sql))  # A trigger repeats its SQL.
        return db

    monkeypatch.setattr(sqlite3, "connect", traced)
    monkeypatch.setattr(Connection, "fetch", lambda db, sql, *args: note(sql) or fetch(db, sql, *args))
    return sent


async def count(ctx: Context[Memory]) -> str:
    ctx.memory.count += 1
    return "Counted."


def reply(request):
    return ToolCall("count") if request.messages[-1].role == "user" else "Done."


@pytest.mark.parametrize("length", [20, 2000])
async def test_a_turn_with_a_tool_costs_four_commits_at_any_length(store, statements, length):
    postgres = store.startswith("postgres")
    counting = Counting(PostgresStore(store, pool_size=1) if postgres else store)  # Connecting sends SQL too.
    async with Agent(Memory, model=FunctionModel(reply), tools=[count], store=counting) as agent:
        await agent.sessions.create("s", messages=[said(f"Message {n}") for n in range(length)])
        await agent.run("Count", session_id="s")
        counting.take()
        statements.clear()
        written = counting.written
        for _ in range(10):
            turn = await agent.run("Count", session_id="s")
        sent = len(statements)
    assert (turn.state.version, turn.state.memory.count) == (1 + 11 * 4, 11)
    assert counting.take() == (0, 0)
    assert counting.written - written < 10 * 1300
    # Nothing is read. A commit is one call on Postgres, and on SQLite one statement in a transaction.
    assert sent == 10 * 4 * (1 if postgres else 3)


@pytest.mark.parametrize("streamed", [False, True])
async def test_a_turn_is_freed_as_it_ends_and_leaves_no_cycle_for_the_collector(store, streamed):
    async def turn():
        if streamed:
            return [event async for event in agent.stream("Count", session_id="s")]
        return await agent.run("Count", session_id="s")

    async with Agent(Memory, model=FunctionModel(reply), tools=[count], store=store) as agent:
        await turn()
        gc.collect()
        gc.set_debug(gc.DEBUG_SAVEALL)
        try:
            await turn()
            await turn()
            gc.collect()
            # Earlier tests' threads leave garbage too, so count only what holds this agent's ledger or log.
            own = id(agent.sessions.ledger), id(agent.sessions.ledger.likely_head("s", "main").log)
            left = {type(each) for each in gc.garbage for held in gc.get_referents(each) if id(held) in own}
        finally:
            gc.set_debug(0)
            gc.garbage.clear()
    assert left == set()
