"""A durable handler misses nothing, whatever becomes of its process, of the writers and of the clock."""

import asyncio
import contextlib
import itertools
import subprocess
import sys
import time
from collections import defaultdict

import pytest

from stateline import Event, StoreError
from stateline.stores import PostgresStore
from stateline.stores.encryption import unwrapped
from tests.agent.helpers import Gate, until, with_clock
from tests.durability import faults
from tests.durability.shop import note, shop
from tests.stores.helpers import connections

every_store = pytest.mark.parametrize("store_kind", ["sqlite", "postgres", "plain_sqlite", "plain_postgres"])
on_postgres = pytest.mark.parametrize("store_kind", ["postgres", "plain_postgres"])

COMMITS = 9
"""Three notes. Then a try that is taken, stores one event and fails, and one that stores the other two."""


@pytest.fixture
async def crm(world):
    """An agent with the durable handler, which the store knows already."""
    async with with_clock(shop(world.store, world.journal, crm=True), delivery_retry=0) as agent:
        await agent.deliver()
        yield agent


def heard(world):
    """What the CRM was told of each session's count of notes."""
    counts = defaultdict(list)
    for event in world.journal["heard"]:
        counts[event["session"]].append(event["noted"])
    return counts


async def write_notes(agent, id):
    for text in "abc":
        await agent.update_state(id, memory=note(text), key=text)


async def crash(store, journal, point):
    tries = itertools.count(1)

    async def fail_second(place):
        if next(tries) == 2:
            raise ValueError("The CRM is down.")

    store = faults.Faulty(store, point, faults.die)
    agent = shop(store, journal, pause=fail_second, crm=True, name=f"n{point}", lease_seconds=0.02)
    await write_notes(with_clock(agent, delivery_retry=0), f"s{point}")
    return [await agent.deliver(), await agent.deliver()]


@every_store
async def test_no_event_is_lost_or_misplaced_after_a_kill_at_any_commit(world):
    store, points = world.agent.sessions.store, range(2 * COMMITS + 1)
    # Each has a namespace of its own, so that no child delivers another's events.
    agents = [shop(store, world.journal, crm=True, name=f"n{point}") for point in points]
    for point, agent in enumerate(agents):
        await agent.deliver()
        await agent.sessions.create(f"s{point}")
    children = [world.spawn(crash, point) for point in points]
    assert [await child.result() for child in children] == [None] * 2 * COMMITS + [[1, 2]]

    for point, agent in enumerate(agents):
        await write_notes(agent, f"s{point}")
        while await agent.sessions.deliveries.list():
            await agent.deliver()
    # An event is repeated only if the kill came between the handler's effect and the commit after it.
    repeats = {8: [1, 1, 2, 3], 14: [1, 2, 2, 3], 16: [1, 2, 3, 3]}
    assert heard(world) == {f"s{point}": repeats.get(point, [1, 2, 3]) for point in points}
    assert len({event["key"] for event in world.journal["heard"]}) == 3 * len(points)


@contextlib.asynccontextmanager
async def open_transaction(world):
    """An agent whose writes stay uncommitted until the block ends."""
    store = PostgresStore(getattr(world.store, "location", world.store), pool_size=1)
    async with shop(store, world.journal) as agent:
        store._pool.run(lambda db: db.execute("BEGIN"))
        yield agent
        store._pool.run(lambda db: db.execute("COMMIT"))


@on_postgres
@pytest.mark.parametrize("is_behind", [False, True])
async def test_a_transaction_that_is_held_open_while_later_ones_commit_is_heard(world, crm, is_behind):
    for id in ("slow", "quick"):
        await crm.sessions.create(id)
    await crm.update_state("slow", memory=note("a"))
    if not is_behind:
        await crm.deliver()
    async with open_transaction(world) as writer:
        await writer.update_state("slow", memory=note("b"))
        await write_notes(crm, "quick")
        await crm.deliver()
        assert heard(world)["quick"] == [1, 2, 3] and 2 not in heard(world)["slow"]
    await crm.deliver()
    assert (heard(world)["slow"], await world.problems()) == ([1, 2], [])


@pytest.mark.parametrize("store_kind", ["postgres"])
async def test_a_delivery_that_ends_during_an_open_transaction_does_not_forget_it(world, crm, postgres):
    gate = Gate()
    await (await crm.sessions.create("s")).update(memory=note("a"))
    async with shop(world.store, world.journal, crm=True, pause=lambda place: gate.hold()) as slow:
        delivering = await gate.after_starting(slow.deliver())
        async with open_transaction(world) as writer:
            await writer.update_state("s", memory=note("b"))
            gate.opened.set()
            await world.until(
                lambda: connections(postgres, unwrapped(crm.sessions.store), "wait_event_type = 'Lock'")
            )
        await delivering
    await crm.deliver()
    assert heard(world) == {"s": [1, 2]}


@pytest.mark.parametrize("store_kind", ["postgres"])
async def test_a_new_name_does_not_start_while_an_earlier_append_is_uncommitted(world, crm):
    """Otherwise that commit would come after the name's start, and go unheard."""
    await crm.sessions.create("s")
    async with shop(PostgresStore(world.store, timeout=0.3), world.journal) as agent:
        agent.on(Event.STATE_CHANGED, durable="audit")(print)
        async with open_transaction(world) as writer:
            await writer.update_state("s", memory=note("a"))
            with pytest.raises(StoreError):
                await agent.deliver()
            assert await crm.sessions.deliveries.names() == ["crm"]


@every_store
async def test_nothing_is_missed_or_delayed_when_the_clock_steps_back(world, crm):
    for id in ("delivered", "behind"):
        await crm.deliver()
        await (await crm.sessions.create(id)).update(memory=note("a"))
    # A test cannot set a database's clock, so every time that it has stored moves a day ahead instead.
    sql = getattr(own := unwrapped(crm.sessions.store), "inner", own)
    assert sql._change("UPDATE {s}branches SET updated = updated + 86400 RETURNING 1", ())
    if sql is own:
        assert sql._change("UPDATE {s}backlog SET due_at = due_at + 86400 RETURNING 1", ())
    with_clock(crm, now=lambda: time.time() - 86400)

    await crm.sessions.create("new")
    for id in ("delivered", "behind", "new"):
        await crm.update_state(id, memory=note("b"))
    await crm.deliver()
    assert heard(world) == {"delivered": [1, 2], "behind": [1, 2], "new": [1]}


async def test_a_commit_of_the_command_line_is_heard(world, crm):
    await (await crm.sessions.create("s")).update(memory=note("a"))
    command = [sys.executable, "-m", "stateline", "rewind", "s", "1", "--store", world.store]
    subprocess.run(command, check=True, capture_output=True)
    await crm.deliver()
    assert (heard(world), await world.problems()) == ({"s": [1, 0]}, [])


@every_store
async def test_branches_that_always_fail_delay_no_other(world, monkeypatch):
    monkeypatch.setattr("stateline.runtime.deliveries.DELIVERING_AT_ONCE", 1)
    monkeypatch.setattr("stateline.runtime.upkeep._DELIVERY_PAGE", 8)
    agent, tried = with_clock(world.agent, delivery_retry=1e-6), []

    @agent.on(Event.INIT, durable="crm")
    async def refuse(event):
        tried.append(event.session_id)
        if event.session_id != "good":
            raise ValueError("No.")

    await agent.deliver()
    await asyncio.gather(*(agent.sessions.create(f"bad{number}") for number in range(12)))
    await agent.deliver()
    await agent.sessions.create("good")
    async with agent.lifespan():
        await until(lambda: asyncio.sleep(0, tried[12:]))
    assert tried[12] == "good"
