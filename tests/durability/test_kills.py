"""A worker is killed with SIGKILL in mid-turn."""

import pytest

from stateline import SessionBusyError, StoreError
from tests.agent.helpers import results
from tests.durability import faults
from tests.durability.shop import note, shop
from tests.durability.world import FOREVER


@pytest.mark.parametrize("on_busy", ["queue", "reject", "interrupt", "steer"])
async def test_a_new_message_after_a_kill_finds_the_outcome_unknown(world, on_busy):
    world.bury(await world.held("run", "a: book", hold="book"))
    assert (await world.call("run", "Hello?", on_busy=on_busy))["response"] == "Done."
    [result] = results(await world.state())
    assert "outcome unknown" in result
    assert (world.journal.effects(), await world.problems()) == (["a.book"], [])


async def test_a_waiting_caller_takes_over_when_the_lease_runs_out(world):
    worker = await world.held("run", "a: book", hold="book", settings={"lease_seconds": 0.5})
    worker.kill()
    assert (await world.call("run", "b: book"))["status"] == "done"
    assert ((await world.state()).memory.done, await world.problems()) == (["b.book"], [])


async def test_a_lease_is_respected_until_it_runs_out(world):
    (await world.held("run", "a: book", hold="book")).kill()
    assert await world.call("recover") == []
    with pytest.raises(SessionBusyError):
        await world.call("run", "b", on_busy="reject")


@pytest.mark.parametrize("finder", ["recover", "caller"])
async def test_queued_input_outlives_its_worker_and_its_callers(world, finder):
    worker = await world.held("run", "a: book", hold="book")
    callers = [await world.queued("run", f"{name}: book", memory=note(name)) for name in "bc"]
    world.bury(worker, *callers)
    if finder == "recover":
        assert [turn.status for turn in await world.agent.recover()] == ["done"] * 3
    await world.agent.run("d", session_id="s")
    memory = (await world.state()).memory
    assert await world.inputs() == ["a: book", "b: book", "c: book", "d"]
    assert (memory.done, memory.notes, await world.problems()) == (["b.book", "c.book"], ["b", "c"], [])


async def test_resume_runs_queued_input_that_a_failed_turn_left(world):
    async def fail(place):
        (await world.queued("run", "b: book")).kill()
        raise RuntimeError("The model is down.")

    async with shop(world.store, world.journal, pause=fail, lease_seconds=FOREVER) as agent:
        with pytest.raises(Exception, match="The model is down"):
            await agent.run("a", session_id="s")
    world.lapse()
    assert (await world.agent.resume("s")).state.memory.done == ["b.book"]


async def test_of_many_recovering_processes_one_finishes_the_turn(world):
    world.bury(await world.held("run", "a: book", hold="model"))
    workers = [world.start("recover") for _ in range(4)]
    assert sorted([len(await worker.result()) for worker in workers]) == [0, 0, 0, 1]
    assert (world.journal.effects(), await world.problems()) == (["a.book"], [])


@pytest.mark.parametrize(("kills", "runs", "result"), [(2, 3, "ok"), (3, 3, "outcome unknown")])
async def test_an_idempotent_tool_runs_again_with_its_key_at_most_three_times(world, kills, runs, result):
    world.bury(await world.held("run", "a: charge", hold="charge"))
    for _ in range(kills - 1):
        world.bury(await world.held("resume", "s", hold="charge"))
    assert (await world.call("resume", "s"))["status"] == "done"
    keys = [effect["key"] for effect in world.journal["effect"]]
    assert keys == [keys[0]] * runs
    assert result in results(await world.state())[0]
    assert await world.problems() == []


async def test_cancel_closes_a_dead_workers_turn_and_runs_nothing(world):
    world.bury(await world.held("run", "a: charge book", hold="charge"))
    assert await world.call("cancel", "s")
    assert await world.call("recover") == []
    charge, book = results(await world.state())
    assert "outcome unknown" in charge and "not run" in book
    assert (world.journal.effects(), await world.problems()) == (["a.charge"], [])


async def test_a_turn_that_the_store_could_not_close_gives_up_its_lease(world):
    store = faults.Faulty(world.store, 4, faults.stay_down)
    async with shop(store, world.journal, lease_seconds=FOREVER) as agent:
        with pytest.raises(StoreError):
            await agent.run("a: book", session_id="s")
        assert (await world.call("run", "Hello?"))["status"] == "done"
    assert (world.journal.effects(), await world.problems()) == (["a.book"], [])
