"""A live process keeps what it knows when its database fails."""

import asyncio
import contextlib
import sqlite3
from functools import partial

import pytest

from stateline import Agent, Context, StoreError, ToolExecutor, tool
from stateline.testing import FunctionModel, ToolCall
from tests.agent.helpers import Gate, commits, results, until, with_clock
from tests.support.flaky import Flaky


def call_then_answer(request):
    """Call each tool that the user names, and then answer."""
    last = request.messages[-1]
    return [ToolCall(name) for name in last.text.split()] if last.role == "user" else "Done."


def make(store, *tools, **options):
    return Agent(model=FunctionModel(call_then_answer), tools=tools, store=store, **options)


async def stored_results(agent):
    return results(await agent.get_state("s"))


async def test_an_outage_longer_than_the_lease_takes_no_live_turn_over(private_postgres, monkeypatch):
    started, finish = asyncio.Semaphore(0), asyncio.Event()

    async def charge():
        started.release()
        await finish.wait()
        return "charged"

    async def has_recovered(agent):
        with contextlib.suppress(StoreError):
            return [await agent.recover()]

    # The worker has no grace, so only its knowledge of its own leases protects them from it.
    worker = with_clock(make(private_postgres.url, charge, lease_seconds=0.6), outage_grace=0)
    replica = with_clock(make(private_postgres.url, charge), outage_grace=60)
    async with contextlib.AsyncExitStack() as stack:
        for agent in (worker, replica):
            await stack.enter_async_context(agent)
        turns = [asyncio.create_task(worker.run("charge", session_id=f"s{n}")) for n in range(4)]
        for _ in turns:
            await started.acquire()
        await replica.get_state("s0")
        # Without renewals, recovery is sure to find the leases lapsed when the database is back.
        monkeypatch.setattr(worker.sessions.store, "renew", lambda leases: None)
        await asyncio.to_thread(private_postgres.stop)
        for agent in (worker, replica):
            await stack.enter_async_context(agent.lifespan(recover_seconds=0.02))
        await asyncio.sleep(1.1)  # Every lease lapses.
        await asyncio.to_thread(private_postgres.start)
        for agent in (worker, replica):
            assert await until(partial(has_recovered, agent)) == [[]]
        finish.set()
        assert [results(turn) for turn in await asyncio.gather(*turns)] == [["charged"]] * 4
        for n in range(4):
            assert "recovery" not in [commit.author for commit in await commits(worker.session(f"s{n}"))]


@pytest.mark.parametrize("recovers", ["the worker", "a replica that saw the outage"])
async def test_a_lease_that_lapsed_in_an_outage_is_left_to_its_live_worker(
    sqlite_store, monkeypatch, recovers
):
    gate = Gate()

    async def charge():
        await gate.hold()
        return "charged"

    def down(*_):
        raise StoreError("The database is down.")

    async with make(sqlite_store, charge, lease_seconds=0.01) as worker, make(sqlite_store) as replica:
        monkeypatch.setattr(worker.sessions.store, "renew", lambda leases: None)
        running = await gate.after_starting(worker.run("charge", session_id="s"))
        with_clock(worker, outage_grace=0), with_clock(replica, outage_grace=60)
        with monkeypatch.context() as outage, pytest.raises(StoreError):
            outage.setattr(replica.sessions.store, "rows", down)
            await replica.recover()
        while not worker.sessions.store.row("default", "s", "main").lapsed:
            await asyncio.sleep(0.01)
        assert await (worker if recovers == "the worker" else replica).recover() == []
        gate.opened.set()
        assert results(await running) == ["charged"]


@pytest.mark.parametrize("failures", [1, 2, 4])
async def test_a_result_outlives_failed_writes(sqlite_store, failures):
    runs = []

    async def charge(ctx: Context):
        runs.append(flaky.fail(failures))
        ctx.memory["charge"] = "ch_1"
        return "charged"

    async with with_clock(make(sqlite_store, charge), lapse_check=0.01) as agent:
        flaky = Flaky(agent)
        with pytest.raises(StoreError):
            await agent.run("charge", session_id="s", key="k")
        turn = await agent.run("charge", session_id="s", key="k")
    assert (turn.status, results(turn), turn.state.memory) == ("done", ["charged"], {"charge": "ch_1"})
    assert (len(runs), flaky.failures) == (1, failures)


async def test_a_held_result_is_stored_with_no_caller_once_the_database_answers(sqlite_store):
    async def charge():
        flaky.fail()
        return "charged"

    async with make(sqlite_store, charge) as agent, make(sqlite_store, charge) as other:
        flaky = Flaky(agent)
        with pytest.raises(StoreError):
            await agent.run("charge", session_id="s")
        await until(partial(flaky.has_failed, flaky.failures + 1))
        flaky.mend()
        assert await until(partial(stored_results, other)) == ["charged"]
        assert results(await other.resume("s")) == ["charged"]


@pytest.mark.parametrize("failures", [1, 3])
async def test_a_failed_write_does_not_stop_the_other_tools(sqlite_store, failures):
    gate = Gate()

    async def quick():
        await gate.reached.wait()
        flaky.fail(failures)
        return "quick"

    async def slow():
        await gate.hold()
        return "slow"

    async with with_clock(make(sqlite_store, quick, slow), lapse_check=0.01) as agent:
        flaky = Flaky(agent)
        running = await gate.after_starting(agent.run("quick slow", session_id="s", key="k"))
        await until(partial(flaky.has_failed, min(failures, 2)))
        gate.opened.set()
        with pytest.raises(StoreError):
            await running
        turn = await agent.run("quick slow", session_id="s", key="k")
    assert (turn.status, results(turn)) == ("done", ["quick", "slow"])


@pytest.mark.parametrize("commit", ["input", "call", "result", "answer"])
async def test_a_commit_that_raised_but_landed_is_not_made_twice(sqlite_store, commit):
    runs = []

    async def charge(ctx: Context):
        runs.append(1)
        ctx.memory["charges"] = ctx.memory.get("charges", 0) + 1
        return "charged"

    async with with_clock(make(sqlite_store, charge, lease_seconds=0.2), lapse_check=0.01) as agent:
        Flaky(agent).fail(1, after=["input", "call", "result", "answer"].index(commit), landing=True)
        with pytest.raises(StoreError):
            await agent.run("charge", session_id="s", key="k")
        turn = await agent.run("charge", session_id="s", key="k")
    assert [message.role for message in turn.state.messages] == ["user", "assistant", "tool", "assistant"]
    if commit == "call":  # The worker knows that it never started the tool.
        assert (runs, results(turn)) == ([], ["The call was not run, because the turn failed."])
    else:
        assert (runs, results(turn), turn.state.memory) == ([1], ["charged"], {"charges": 1})


@pytest.mark.parametrize(("failures", "landing"), [(1, False), (3, False), (1, True)])
async def test_the_executor_keeps_an_answer_through_failed_writes(sqlite_store, failures, landing):
    runs = []

    @tool(allow_execution_requests=True)
    async def charge(ctx: Context):
        runs.append(flaky.fail(failures, landing=landing))
        ctx.memory["charges"] = len(runs)
        return "charged"

    async with make(sqlite_store) as agent:
        await agent.sessions.create("s")
        flaky, executor = Flaky(agent), ToolExecutor(agent)
        executor.register_tools([charge])
        request = partial(executor.execute_tool, "charge", session_id="s", request_id="r")
        assert isinstance((await request()).cause, StoreError)
        assert (await request()).result == "charged"
        assert (await agent.get_state("s")).memory == {"charges": 1}


async def test_the_executor_keeps_an_answer_whose_caller_left_as_the_write_failed(sqlite_store):
    @tool(allow_execution_requests=True)
    async def charge():
        flaky.fail(1)
        asyncio.get_running_loop().call_soon(first.cancel)
        return "charged"

    async with make(sqlite_store) as agent:
        await agent.sessions.create("s")
        flaky, executor = Flaky(agent), ToolExecutor(agent)
        executor.register_tools([charge])
        request = partial(executor.execute_tool, "charge", session_id="s", request_id="r")
        first = asyncio.create_task(request())
        with pytest.raises(asyncio.CancelledError):
            await first
        assert (await request()).result == "charged"


async def test_a_held_result_is_stored_while_another_tool_still_runs(sqlite_store):
    gate = Gate()

    async def quick():
        await gate.reached.wait()
        flaky.fail(2)
        return "quick"

    async def slow():
        await gate.hold()

    async with make(sqlite_store, quick, slow) as agent:
        flaky = Flaky(agent)
        running = await gate.after_starting(agent.run("quick slow", session_id="s"))
        try:
            assert await asyncio.wait_for(until(partial(stored_results, agent)), 4) == ["quick"]
        finally:
            gate.opened.set()
            await asyncio.gather(running, return_exceptions=True)


async def test_a_lock_longer_than_the_lease_takes_no_live_turn_over(sqlite_store):
    started, finish = asyncio.Semaphore(0), asyncio.Event()

    async def charge():
        started.release()
        await finish.wait()
        return "charged"

    async with make(sqlite_store, charge, lease_seconds=0.6) as worker, make(sqlite_store, charge) as replica:
        found = []
        async with replica.lifespan(recover_seconds=0.05):
            for trial in range(2):
                finish.clear()
                turns = [
                    asyncio.create_task(worker.run("charge", session_id=f"s{trial}{n}")) for n in range(4)
                ]
                for _ in turns:
                    await started.acquire()
                with contextlib.closing(sqlite3.connect(sqlite_store, isolation_level=None)) as db:
                    db.execute("BEGIN IMMEDIATE")
                    await asyncio.sleep(1.2 + trial * 0.03)
                await asyncio.sleep(0.5)
                finish.set()
                found += [results(turn)[0] for turn in await asyncio.gather(*turns)]
    assert found.count("charged") == 8
