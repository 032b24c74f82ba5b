"""A fault before and after each commit of a turn with four kinds of tool, and of its approval."""

import pytest

from stateline import StoreError
from tests.agent.helpers import until
from tests.durability import faults
from tests.durability.shop import TOOLS, note, shop

COMMITS = 10


async def send(agent, id):
    turn = await agent.run(f"{id}: {' '.join(TOOLS)}", session_id=id, memory=note(id), key="k")
    return await agent.approve(id, turn.pending[0].id) if turn.pending else turn


async def crash(store, journal, point):
    agent = shop(faults.Faulty(store, point, faults.die), journal, lease_seconds=0.02)
    return (await send(agent, f"s{point}")).status


async def by_resume(agent, id):
    await agent.resume(id)


async def by_recover(agent, id):
    async def recovered():
        await agent.recover()
        return (await agent.get_state(id)).status != "running"

    await until(recovered)


async def by_new_message(agent, id):
    assert (await agent.run("Hello?", session_id=id)).response == "Done."


async def recover(world, way, id):
    """Recover the session, approve what is pending, and check that it takes another turn."""
    agent = world.agent
    if way is send or agent.sessions.store.row("default", id, "main"):
        await way(agent, id)
        state = await agent.get_state(id)
        assert state.status != "running"
        for call in state.pending:
            await agent.approve(id, call.id)
        world.journal.add("ack", session=id, notes=[id])
    turn = await agent.run(f"{id}-next: book", session_id=id)
    assert (turn.status, turn.state.memory.done[-1]) == ("done", f"{id}-next.book")
    return turn.state.memory


@pytest.mark.parametrize("way", [by_resume, by_recover, send, by_new_message])
async def test_a_session_recovers_from_a_kill_at_any_commit(world, way):
    children = [world.spawn(crash, point) for point in range(2 * COMMITS + 1)]
    # The last point is past the last commit, which shows that none was missed.
    assert [await child.result() for child in children] == [None] * 2 * COMMITS + ["done"]
    for point in range(2 * COMMITS):
        memory = await recover(world, way, f"s{point}")
        if point and way is not by_new_message:  # The turn went on, so nothing that was safe to do is left.
            assert f"s{point}.charge" in memory.done
    assert await world.problems() == []


@pytest.mark.parametrize(("fault", "way"), [(faults.fail_once, send), (faults.stay_down, by_new_message)])
async def test_a_session_recovers_from_a_store_error_at_any_commit(world, way, fault):
    for point in range(2 * COMMITS):
        store = faults.Faulty(world.store, point, fault)
        async with shop(store, world.journal, lease_seconds=0.02) as agent:
            with pytest.raises(StoreError):
                await send(agent, f"s{point}")
        await recover(world, way, f"s{point}")
    assert await world.problems() == []
