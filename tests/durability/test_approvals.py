"""Approvals across restarts: each step is a new process."""

import pytest

from stateline import ConflictError
from tests.agent.helpers import results, until


async def ask(world, text="a: pay", **options):
    turn = await world.call("run", text, **options)
    assert turn["status"] == "waiting"
    return turn["pending"][0]["id"]


async def test_a_finished_call_is_not_run_again_when_its_sibling_is_approved(world):
    call = await ask(world, "a: book pay")
    assert (await world.call("approve", "s", call))["status"] == "done"
    assert (world.journal.effects(), await world.problems()) == (["a.book", "a.pay"], [])


async def test_processes_that_approve_at_once_run_the_call_once(world):
    call = await ask(world)
    workers = [world.start("approve", "s", call) for _ in range(3)]
    turns = [await worker.result() for worker in workers]
    assert turns == [await world.call("approve", "s", call)] * 3
    with pytest.raises(ConflictError, match="already decided"):
        await world.call("deny", "s", call)
    assert (world.journal.effects(), await world.problems()) == (["a.pay"], [])


async def test_of_an_approval_and_a_denial_at_once_one_wins(world):
    call, won = await ask(world), []
    for method, worker in {method: world.start(method, "s", call) for method in ("approve", "deny")}.items():
        try:
            await worker.result()
            won.append(method)
        except ConflictError as error:
            assert "already decided" in str(error)
    assert (won, world.journal.effects()) in [(["approve"], ["a.pay"]), (["deny"], [])]
    assert await world.problems() == []


async def test_three_decisions_in_reverse_order_each_reach_their_call(world):
    turn = await world.call("run", "a: pay pay pay")
    first, second, third = (call["id"] for call in turn["pending"])
    await world.call("approve", "s", third, arguments={"tag": "edited"})
    await world.call("deny", "s", second)
    assert (await world.call("approve", "s", first))["status"] == "done"
    edited, denied, approved = results(await world.state())
    assert "changed the arguments" in edited and "denied" in denied and approved == "ok a.pay"
    assert (world.journal.effects(), world.journal["problem"]) == (["edited", "a.pay"], [])


async def test_a_pending_call_outlives_a_kill_and_a_new_message(world):
    world.bury(await world.held("run", "a: pay mail", hold="mail"))
    await world.call("run", "Hello?")
    [call] = (await world.agent.sessions.approvals()).items
    assert (await world.call("approve", "s", call.id))["status"] == "done"
    assert (world.journal.effects(), await world.problems()) == (["a.mail", "a.pay"], [])


async def test_an_approved_call_is_not_run_again_after_a_kill(world):
    call = await ask(world)
    world.bury(await world.held("approve", "s", call, hold="pay"))
    assert (await world.call("approve", "s", call))["status"] == "done"
    assert "outcome unknown" in results(await world.state())[0]
    assert (world.journal.effects(), await world.problems()) == (["a.pay"], [])


async def test_a_call_approved_while_its_sibling_runs_is_answered_before_the_model_is_asked(world):
    worker = await world.held("run", "a: pay mail", hold="mail")
    approver = await world.queued("approve", "s", (await world.state()).pending[0].id)
    world.release("mail")
    assert [(await child.result())["status"] for child in (worker, approver)] == ["waiting", "done"]
    assert [m.text for m in (await world.state()).messages[2:]] == ["ok a.mail", "ok a.pay", "Done."]


@pytest.mark.parametrize(("method", "args"), [("resume", ["s"]), ("recover", []), ("run", ["Hello?"])])
async def test_a_denial_outlives_a_kill(world, method, args):
    worker = await world.held("run", "a: pay mail", hold="mail")
    denier = await world.queued("deny", "s", (await world.state()).pending[0].id)
    world.bury(worker, denier)
    await getattr(world.agent, method)(*args, **{"session_id": "s"} if method == "run" else {})
    await world.agent.run("Bye", session_id="s")
    assert any("denied" in result for result in results(await world.state()))
    assert (world.journal.effects(), await world.problems()) == (["a.mail"], [])


@pytest.mark.parametrize(("method", "args", "ttl"), [("cancel", ["s"], None), ("recover", [], 0.01)])
async def test_cancel_and_expiry_record_a_denial_after_a_restart(world, method, args, ttl):
    call = await ask(world, settings={"approval_ttl": ttl})

    async def denied():
        await world.call(method, *args)
        return results(await world.state())

    assert "denied" in (await until(denied))[0]
    with pytest.raises(ConflictError, match="already decided"):
        await world.call("approve", "s", call)
    assert (await world.call("run", "Hello?"))["status"] == "done"
    assert (world.journal.effects(), await world.problems()) == ([], [])


async def test_prune_spares_a_turn_and_an_approval_of_another_process(world):
    worker = await world.held("run", "a: book pay", hold="book", settings={"ttl": 0})
    assert await world.agent.sessions.prune() == 0
    world.release("book")
    [call] = (await worker.result())["pending"]
    assert await world.agent.sessions.prune() == 0
    assert (await world.call("approve", "s", call["id"]))["status"] == "done"
    assert await world.agent.sessions.prune() == 1
