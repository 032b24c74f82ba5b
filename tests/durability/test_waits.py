"""Kills around a question and its answer."""

import pytest

from stateline.agent.entry import client
from stateline.turns import admission
from tests.agent.helpers import DEAD, results, transition, until, with_clock
from tests.durability import faults
from tests.durability.shop import shop

every_store = pytest.mark.parametrize("store_kind", ["sqlite", "postgres", "plain_sqlite"])
on_sqlite = pytest.mark.parametrize("store_kind", ["sqlite"])


async def ask_and_answer(agent, id):
    turn = await agent.run(f"{id}: ask", session_id=id, key="k")
    return await agent.answer(id, turn.pending[0].id, "yes") if turn.pending else turn


async def crash(store, journal, point, is_early):
    async def answer_at_once(ctx, tag):
        await agent.answer(id, ctx.call_id, "early")
        journal.add("ack", session=id, answers={ctx.call_id: "early"})

    id, store = f"s{point}", faults.Faulty(store, point, faults.die)
    agent = shop(store, journal, lease_seconds=0.02, service=is_early and answer_at_once)
    return (await ask_and_answer(agent, id)).status


async def outcomes(world, commits, is_early):
    """Kill a process at each point, recover, and return what each session's call came to."""
    agent, points = world.agent, range(2 * commits)
    children = [world.spawn(crash, point, is_early) for point in range(2 * commits + 1)]
    # The last point is past the last commit, which shows that none was missed.
    assert [await child.result() for child in children] == [None] * 2 * commits + ["done"]
    # The log is the same after one commit as before the next, so each log is recovered in both ways.
    for point in points[::2]:
        await ask_and_answer(agent, f"s{point}")
    await until(world.has_settled)
    for call in (await agent.sessions.approvals()).items:
        assert (await agent.answer(call.session_id, call.id, "yes")).status == "done"
    assert await world.problems() == []
    texts = [results(await agent.get_state(f"s{point}"))[0] for point in points]
    return ["unknown" if "outcome unknown" in text else text.split()[-1] for text in texts]


@every_store
async def test_a_question_and_its_answer_outlive_a_kill_at_any_commit(world):
    # Only a kill while `answered` is marked as running leaves an unknown outcome.
    assert await outcomes(world, 8, False) == ["yes"] * 11 + ["unknown"] * 2 + ["yes"] * 3
    # At point 3 the call was marked as running, and its tool had yet to start.
    assert [world.journal.effects().count(f"s{point}.ask") for point in range(16)] == [1, 1, 1, 0] + [1] * 12


@every_store
async def test_an_early_answer_outlives_a_kill_at_any_commit(world):
    assert await outcomes(world, 6, True) == ["yes"] * 5 + ["early"] * 2 + ["unknown"] * 2 + ["early"] * 3


async def call_id(world):
    return f"{(await world.state()).messages[1].id}.0"


@pytest.mark.parametrize(("method", "args"), [("recover", []), ("run", ["Hello?"])])
async def test_a_call_whose_worker_died_in_its_tool_waits_for_its_answer(world, method, args):
    world.bury(await world.held("run", "a: ask", hold="ask"))
    await world.call(method, *args)
    [call] = (await world.state()).pending
    assert (call.id, call.kind, call.question) == (world.journal["effect"][0]["key"], "answer", "")
    assert (await world.call("answer", "s", call.id, "yes"))["status"] == "done"
    assert (world.journal.effects(), await world.problems()) == (["a.ask", "a.ask.answered"], [])


@pytest.mark.parametrize("tool", ["ask", "poll"])
async def test_another_processes_early_answer_is_used_after_the_worker_dies(world, tool):
    worker = await world.held("run", f"a: {tool}", hold=tool)
    world.bury(worker, await world.queued("answer", "s", await call_id(world), "early"))
    [turn] = await world.agent.recover()
    assert (turn.status, results(turn)) == ("done", [f"ok a.{tool}.answered early"])
    assert (world.journal.effects(), await world.problems()) == ([f"a.{tool}", f"a.{tool}.answered"], [])


@on_sqlite
async def test_an_answer_takes_over_from_a_worker_whose_lease_has_run_out(world):
    world.bury(await world.held("run", "a: ask", hold="ask"))
    turn = await with_clock(world.agent, early_answer=0).answer("s", await call_id(world), "late")
    assert (turn.status, results(turn), await world.problems()) == ("done", ["ok a.ask.answered late"], [])


@on_sqlite
async def test_an_answer_is_kept_while_an_idempotent_tool_is_about_to_run_again(world):
    world.bury(await world.held("run", "a: poll", hold="poll"))
    rules = client(world.agent, "s").spec.rules
    transition(world.agent, lambda t: admission.claim(t, rules, DEAD, None))
    turn = await world.agent.answer("s", await call_id(world), "yes")
    assert (results(turn), await world.problems()) == (["ok a.poll.answered yes"], [])


@pytest.mark.parametrize(("tool", "runs", "result"), [("ask", 1, "outcome unknown"), ("poll", 2, "ok")])
async def test_acting_on_an_answer_is_repeated_after_a_kill_only_if_idempotent(world, tool, runs, result):
    [call] = (await world.agent.run(f"a: {tool}", session_id="s")).pending
    world.bury(await world.held("answer", "s", call.id, "yes", hold="answered"))
    assert result in results(await world.agent.answer("s", call.id, "yes"))[0]
    assert world.journal.effects() == [f"a.{tool}", *[f"a.{tool}.answered"] * runs]
    assert await world.problems() == []
