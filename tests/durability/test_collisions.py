"""Live processes meet on one session, and some are frozen with SIGSTOP."""

import pytest

from stateline import Event, SessionBusyError
from tests.agent.helpers import commits, results, with_clock
from tests.durability.shop import note, shop
from tests.durability.world import FOREVER, World


@pytest.mark.parametrize("on_busy", ["queue", "reject", "interrupt", "steer"])
async def test_processes_that_send_at_once_lose_no_accepted_message(world, on_busy):
    workers = {n: world.start("run", f"{n}: book mail", memory=note(n), on_busy=on_busy) for n in "abcd"}
    accepted = []
    for name, worker in workers.items():
        try:
            await worker.result()
            accepted.append(name)
        except SessionBusyError:
            assert on_busy == "reject"
    assert sorted(await world.inputs()) == [f"{name}: book mail" for name in accepted] != []
    assert (sorted((await world.state()).memory.notes), await world.problems()) == (accepted, [])


async def test_processes_that_send_one_key_at_once_share_one_turn(world):
    workers = [world.start("run", "a: book", key="k") for _ in range(4)]
    turns = [await worker.result() for worker in workers]
    assert turns == [turns[0]] * 4
    assert (world.journal.effects(), await world.problems()) == (["a.book"], [])


async def test_outside_writes_land_while_another_process_is_in_a_tool(world):
    worker = await world.held("run", "a: move", hold="move")
    await world.agent.update_state("s", memory=note("n"), messages={"role": "user", "content": "Also"})
    await world.agent.update_state("s", memory={"city": "Rome"})
    world.release("move")
    assert (await worker.result())["status"] == "done"
    state = await world.state()
    [result] = results(state)
    assert result.startswith("ok a.move") and "another writer changed city" in result
    assert (state.memory.notes, state.memory.city, state.memory.done) == (["n"], "Rome", ["a.move"])
    assert await world.problems() == []


async def test_a_tool_that_outlasts_the_lease_time_keeps_the_lease(world):
    worker = await world.held("run", "a: charge", hold="charge", settings={"lease_seconds": 1})
    for _ in range(2):
        world.lapse()
        await world.until(lambda: not world.row().lapsed)
    world.release("charge")
    assert (await worker.result())["status"] == "done"
    assert (world.journal.effects(), await world.problems()) == (["a.charge"], [])


@pytest.mark.parametrize(("method", "args"), [("cancel", ["s"]), ("run", ["Stop"])])
async def test_another_process_stops_a_running_tool(world, method, args):
    worker = await world.held("run", "a: book charge", hold="book")
    assert await world.call(method, *args, settings={"on_busy": "interrupt"})
    assert (await worker.result())["status"] == "cancelled"
    book, charge = results(await world.state())
    assert "outcome unknown" in book and "not run" in charge
    assert (world.journal.effects(), await world.problems()) == (["a.book"], [])


@pytest.mark.parametrize("place", ["model", "book"])
@pytest.mark.parametrize(("method", "args"), [("resume", ["s"]), ("run", ["Hello?"]), ("cancel", ["s"])])
async def test_a_frozen_workers_late_writes_are_refused(world, place, method, args):
    frozen = await world.held("run", "a: book", hold=place)
    frozen.freeze()
    world.lapse()
    await world.call(method, *args)
    before = await world.state()
    world.release(place)
    frozen.wake()
    assert (await frozen.result())["status"] == ("done" if method == "resume" else "cancelled")
    assert (await world.state(), await world.problems()) == (before, [])


async def test_a_frozen_worker_that_nobody_replaced_goes_on(world):
    frozen = await world.held("run", "a: book", hold="book")
    frozen.freeze()
    world.lapse()
    world.release("book")
    frozen.wake()
    assert (await frozen.result())["status"] == "done"
    assert (results(await world.state()), await world.problems()) == (["ok a.book"], [])


async def test_cancel_does_not_wait_for_a_frozen_workers_lease(world):
    with_clock(world.agent, cancel_wait=0.1)
    (await world.held("run", "a: book", hold="book")).freeze()
    assert await world.agent.cancel("s")
    assert await world.problems() == []


async def wake_beside_a_successor(world, *, unfenced):
    """A worker wakes with the model's answer in hand, while its successor is acting on the same answer."""
    frozen = await world.held("run", "a: mail", hold="model", unfenced=unfenced)
    frozen.freeze()
    world.lapse()
    successor = await world.held("resume", "s", hold="mail")
    world.release("model")
    frozen.wake()
    return frozen, successor


async def test_a_woken_worker_leaves_the_turn_to_its_successor(world):
    frozen, successor = await wake_beside_a_successor(world, unfenced=False)
    await world.until(lambda: world.journal["left"])
    world.release("mail")
    assert await frozen.result() == await successor.result()
    assert sum(commit.author == "model" for commit in await commits(world.agent.session("s"))) == 2
    assert await world.problems() == []


async def linger_in_a_handler(store, journal):
    agent = shop(store, journal, lease_seconds=FOREVER)

    @agent.on(Event.TOOL_RESULT)
    async def linger(event):
        journal.add("held", place="handler")
        try:
            await World.until(lambda: "a.move" in journal.effects())
            await agent.update_state("s", memory=note("seen"))  # This shows it the successor's head.
        finally:
            journal.add("left", place="handler")

    return (await agent.run("a: book charge move", session_id="s")).status


async def test_a_replaced_worker_does_not_run_its_successors_calls(world):
    replaced = world.spawn(linger_in_a_handler)
    await world.until(lambda: world.journal["held"])
    world.lapse()
    successor = await world.held("resume", "s", hold="move")
    await world.until(lambda: world.journal["left"])
    world.release("move")
    assert [await replaced.result(), (await successor.result())["status"]] == ["done", "done"]
    assert await world.problems() == []


async def test_without_fencing_the_checker_objects(world):
    await wake_beside_a_successor(world, unfenced=True)
    await world.until(lambda: len(world.journal.effects()) > 1)
    assert any(problem.startswith("repeated effect: a.mail") for problem in await world.problems())
