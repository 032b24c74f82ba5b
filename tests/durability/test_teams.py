"""Kills, restarts and stops in a turn with a handoff and two nested sub-agents."""

import asyncio

import pytest

from stateline.stores import Query
from tests.agent.helpers import results, with_clock
from tests.durability import faults
from tests.durability.audit import audit, family
from tests.durability.shop import shop
from tests.durability.test_every_commit import by_new_message, by_recover, by_resume

COMMITS = 25
TEAM = {"team": True}


async def send(agent, id):
    turn = await agent.run(f"{id}: swap sub", session_id=id, key="k")
    return await agent.approve(id, turn.pending[0].id) if turn.pending else turn


async def crash(store, journal, point):
    """The sub-agents keep their long leases, so only the takeover of their parent can free them."""
    agent = shop(faults.Faulty(store, point, faults.die), journal, lease_seconds=0.02, **TEAM)
    return (await send(agent, f"s{point}")).status


def pytest_generate_tests(metafunc):
    if "shift" in metafunc.fixturenames:
        metafunc.parametrize("shift", range(4 if metafunc.config.getoption("--all-data") else 1))


async def test_a_team_recovers_from_a_kill_at_any_commit(world, store_kind, shift, some):
    """Each kill gets one of four ways of recovery. `--all-data` tries each, and every kill on Postgres."""
    points = range(2 * COMMITS) if store_kind == "sqlite" else some(range(2 * COMMITS), 3, 1)
    children = [world.spawn(crash, point) for point in (*points, 2 * COMMITS)]
    # The last point is past the last commit, which shows that none was missed.
    assert [await child.result() for child in children] == [None] * len(points) + ["done"]

    async def recover(point):
        id, way = f"s{point}", (send, by_resume, by_new_message, by_recover)[(point + shift) % 4]
        if way is by_recover:  # It would take every other session too, so it goes last.
            await others_done.wait()
        await (way if point else send)(agent, id)
        for call in (await agent.get_state(id)).pending:
            await agent.approve(id, call.id)
        states = [state for state, _, _ in await family(agent.session(id))]
        if way is by_new_message and len(states) < 3:  # The message came before the model had called them.
            return
        assert [state.role for state in states] == ["night", "main", "main"]
        for tool, result in zip(("book", "pay"), results(states[2]), strict=True):
            runs = world.journal.effects().count(f"{id}-sub-deep.{tool}")
            if "outcome unknown" in result:
                unknown.append(point)
            assert runs == 1 or (runs == 0 and "outcome unknown" in result)

    unknown, others_done = [], asyncio.Event()
    async with with_clock(shop(world.store, world.journal, **TEAM), lapse_check=0.02) as agent:
        tasks = {point: asyncio.create_task(recover(point)) for point in points}
        await asyncio.gather(*(task for point, task in tasks.items() if (point + shift) % 4 != 3))
        others_done.set()
        await asyncio.gather(*tasks.values())
        # Only a kill just after a tool's start is stored, or just before its result is, leaves it unknown.
        assert sorted(unknown) == [point for point in (13, 14, 37, 38) if point in points]
        assert await audit(agent, world.journal) == []


async def test_an_approval_two_levels_down_is_listed_once_and_decided_after_a_restart(world):
    turn = await world.call("run", "a: swap sub", settings=TEAM)
    [call] = (await world.agent.sessions.approvals()).items
    assert (turn["status"], turn["pending"], call.via) == ("waiting", [call.to_json()], ("sub", "deep"))
    assert [row.holder for row in world.agent.sessions.store.rows(Query("default"))] == [None] * 3
    approvers = [world.start("approve", "s", call.id, settings=TEAM) for _ in range(2)]
    first, second = [await approver.result() for approver in approvers]
    assert first == second and (first["status"], first["response"]) == ("done", "Done.")
    assert world.journal.effects() == ["a-sub-deep.book", "a-sub-deep.pay"]
    async with shop(world.store, world.journal, **TEAM) as agent:
        assert await audit(agent, world.journal) == []


@pytest.mark.parametrize("store_kind", ["sqlite"])
@pytest.mark.parametrize("how", ["cancel", "rewind", "delete", "fork"])
async def test_no_sub_agent_starts_a_call_once_its_parent_is_stopped_or_in_a_fork(world, how):
    """The worker is frozen between two calls below, and so hears of the stop only as it is to start one."""
    child = await world.held("run", "a: again", hold="book", settings=TEAM)
    child.freeze()
    async with with_clock(shop(world.store, world.journal, **TEAM), cancel_wait=0) as agent:
        session = agent.session("s")
        if how == "fork":
            fork = await session.fork("side")
            assert await agent.resume("s", branch="side") is None
            assert (await agent.run("Hello?", session_id="s", branch="side")).response == "Done."
            assert await fork.children() == []
        else:
            await {
                "cancel": agent.cancel,
                "delete": agent.sessions.delete,
                "rewind": lambda _: session.rewind(1),
            }[how]("s")
        world.release("book")
        child.wake()
        await asyncio.gather(child.result(), return_exceptions=True)
        await agent.recover()
    assert world.journal.effects() == ["a-again.book", *["a-again.charge"] * (how == "fork")]
    assert {row.status for row in world.agent.sessions.store.rows(Query("default"))} <= {"idle"}
