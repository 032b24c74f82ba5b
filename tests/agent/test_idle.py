"""A process with nothing to do reads as little beside 100,000 sessions as beside 100."""

import contextlib

import pytest

from stateline import Agent, Event
from stateline.stores import PostgresStore, SQLiteStore
from stateline.testing import FunctionModel
from tests.stores.helpers import rows_read


def multiply(store, first, last):
    """Copy the row of the session "s". The copies have no commits, so a tick that read one would raise."""
    same = "namespace, name, base, ttl, version, updated, waiting, wake_at, tip"
    same += ", first_token" if isinstance(store, PostgresStore) else ""
    sql = f"""WITH RECURSIVE ids(n) AS (SELECT {first} UNION ALL SELECT n + 1 FROM ids WHERE n < {last})
              INSERT INTO {{s}}branches (id, session, {same})
              SELECT n, 's' || n, {same} FROM {{s}}branches CROSS JOIN ids
              WHERE namespace = 'default' AND session = 's' RETURNING 1"""
    assert len(store._change(sql, ())) == last - first + 1


@contextlib.contextmanager
def steps_taken(store):
    """SQLite counts no rows, but each row that it visits takes steps of its virtual machine."""
    steps, count, db = [], [], store._reader.get()
    db.set_progress_handler(lambda: steps.append(1), 1)
    yield count
    db.set_progress_handler(None, 0)
    count.append(len(steps))


@pytest.mark.both_databases
async def test_an_idle_tick_reads_no_more_beside_100_000_sessions_than_beside_100(store, store_kind):
    is_sqlite = store_kind == "sqlite"
    store = SQLiteStore(store) if is_sqlite else PostgresStore(store, pool_size=1)

    async def tick():
        with (steps_taken if is_sqlite else rows_read)(store) as count:
            for chore, _ in agent.lifespan()._chores:
                await chore()
        return count[0]

    async with Agent(model=FunctionModel(str), store=store, ttl=86400) as agent:
        agent.on(Event.INIT, durable="crm")(lambda event: None)
        await agent.deliver()
        await (await agent.sessions.create("s")).schedule("far", after=3600)
        assert await agent.deliver() == 1
        multiply(store, 2, 100)
        few = [await tick() for _ in range(12)][-1]  # By now Postgres has cached its plans.
        multiply(store, 101, 100_000)
        assert 0 < await tick() <= few
