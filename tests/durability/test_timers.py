"""Timers across processes and kills."""

import asyncio

import pytest

from stateline import Event
from stateline.agent.entry import client
from stateline.runtime.recovery import recover
from tests.agent.helpers import until
from tests.durability import faults
from tests.durability.shop import shop

COMMITS = 10
"""Four for the turn that sets the timer, one that fires it, and five for its own turn."""


async def crash(store, journal, point):
    agent, id = shop(faults.Faulty(store, point, faults.die), journal, lease_seconds=0.02), f"s{point}"
    await agent.run(f"{id}: remind", session_id=id)
    [turn] = await recover(client(agent, id))  # `agent.recover` would take the other children's sessions too.
    return turn.status


@pytest.mark.parametrize("store_kind", ["sqlite", "postgres", "plain_sqlite"])
async def test_a_timer_fires_once_despite_a_kill_at_any_commit(world):
    children = [world.spawn(crash, point) for point in range(2 * COMMITS + 1)]
    assert [await child.result() for child in children] == [None] * 2 * COMMITS + ["done"]
    await until(world.has_settled)
    await world.agent.recover()  # A turn that was recovered just now may have set its timer.

    states = [await world.agent.get_state(f"s{point}") for point in range(1, 2 * COMMITS)]
    fired = [sum(message.text.startswith("[Trigger due]") for message in state.messages) for state in states]
    # At points 3 and 4 the tool that sets the timer has no result, and so no timer.
    assert fired == [1, 1, 0, 0] + [1] * 15
    assert {(state.messages[-1].text, len(state.timers)) for state in states} == {("Done.", 0)}
    assert await world.problems() == []


async def fire(store, journal):
    agent = shop(store, journal)
    agent.on(Event.TRIGGER)(lambda event: journal.add("fired", session=event.session_id))
    await agent.sessions.list(limit=1)
    journal.add("ready")
    while len(journal["ready"]) < 4:
        await asyncio.sleep(0.005)
    async with agent.lifespan(recover_seconds=0.05):
        await asyncio.Event().wait()


async def test_four_processes_fire_each_of_many_timers_once(world):
    """The benchmark's section `background` does this with 10,000."""
    ids = sorted(f"s{number}" for number in range(80))

    async def schedule(id):
        await (await world.agent.sessions.create(id)).schedule("due", f"{id}: mail", after=0, id="t")
        world.journal.add("ack", session=id, timers=["t"])

    async def all_done():
        has_fired = len(world.journal.effects()) >= len(ids)
        return has_fired and not (await world.agent.sessions.list(status="running")).items

    await asyncio.gather(*map(schedule, ids))
    for _ in range(4):
        world.spawn(fire)
    await until(all_done)
    assert sorted(event["session"] for event in world.journal["fired"]) == ids
    assert (sorted(world.journal.effects()), await world.problems()) == ([f"{id}.mail" for id in ids], [])
