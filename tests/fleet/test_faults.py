"""Temporal goes away, signals are lost, and workers stop."""

import asyncio
import socket
from dataclasses import replace

import httpx2
import pytest
from temporalio.client import Client

from stateline import StatelineError, StateValidationError
from stateline.server import create_app
from stateline.temporal import TemporalError, connect, run_worker
from stateline.temporal.activity import BranchRunner
from tests.durability.audit import audit
from tests.fleet.site import Gate, idle, queued, stop, unsignalled, until


@pytest.fixture
def runners(monkeypatch):
    """Those that this process's workers have begun. One is `stopping` once it has been told to stop."""
    begun, work = [], BranchRunner.work
    monkeypatch.setattr(BranchRunner, "work", lambda runner: begun.append(runner) or work(runner))
    return begun


async def test_a_worker_finds_input_whose_signal_was_never_sent(site):
    await unsignalled(site, "a: book", "s")
    site.worker(recover_seconds=0.1)
    assert (await idle(site.agent(), "s")).memory.done == ["a.book"]


async def test_a_connected_lifespan_hands_over_what_is_due_and_seldom_repeats_itself(site):
    await unsignalled(site, "a: book", "s")
    agent, told, rounds = await site.caller(), [], []
    wake, rows = agent.wiring.dispatch, agent.sessions.store.rows
    agent.wiring.dispatch = lambda *where: told.append(where) or wake(*where)
    agent.sessions.store.rows = lambda query: rounds.append(bool(told)) or rows(query)
    async with agent.lifespan(recover_seconds=0.01):
        await until(lambda: sum(rounds) > 100)
    assert 0 < len(told) < 20
    assert await agent.recover() == []
    assert site.journal.effects() == []
    site.worker()
    assert (await idle(agent, "s")).memory.done == ["a.book"]


async def test_an_outage_is_a_clear_error_and_loses_no_turn(private_site):
    site, gate = private_site, Gate("book")
    site.worker(site.agent(pause=gate), recover_seconds=0.2)
    agent = await site.caller()
    running = asyncio.create_task(agent.run("a: book", session_id="a"))
    await gate.reached.wait()

    site.temporal.stop()
    fleet = agent.wiring.dispatch.__self__
    agent.wiring.dispatch = replace(fleet, timeout=0.3).wake  # Only for the calls that must fail.
    with pytest.raises(TemporalError, match=rf"Temporal at {site.temporal.address}.* is stored.*`key`"):
        await agent.run("b: book", session_id="b", key="k")
    transport = httpx2.ASGITransport(create_app(agent))
    async with httpx2.AsyncClient(transport=transport, base_url="http://localhost") as http:
        refused = await http.post("/sessions/c/turns", json={"input": "Hi"})
    assert (refused.status_code, refused.json()["code"]) == (503, "temporal")
    assert (await agent.update_state("b", memory={"city": "Rome"})).memory.city == "Rome"
    gate.open.set()
    assert (await running).state.memory.done == ["a.book"]  # A running turn does not need Temporal.

    await asyncio.to_thread(site.temporal.start)  # With no memory of any workflow.
    agent.wiring.dispatch = fleet.wake
    assert (await idle(agent, "b")).memory.done == ["b.book"]
    assert (await idle(agent, "c")).messages[-1].text == "Done."
    assert (await agent.run("b: book", session_id="b", key="k")).status == "done"
    assert await audit(agent, site.journal) == []


async def test_a_turn_outlives_its_activity(site, runners):
    site.worker(site.agent(pause=(gate := Gate("book"))))
    agent = await site.caller(site.agent(lease_seconds=2))  # The caller's lease sets the heartbeat.
    first = asyncio.create_task(agent.run("a: book", session_id="s"))
    await gate.reached.wait()
    await (await site.workflow("s")).terminate()
    second = asyncio.create_task(agent.run("b: book", session_id="s"))
    await until(lambda: runners[0].stopping and len(runners) > 1)  # A failed heartbeat cancels the activity.
    gate.open.set()
    assert [turn.status for turn in await asyncio.gather(first, second)] == ["done", "done"]
    assert (await agent.get_state("s")).memory.done == ["a.book", "b.book"]


async def test_a_stopping_worker_finishes_its_turn_and_begins_no_other(site, runners):
    worker = site.worker(site.agent(pause=(gate := Gate("book"))), drain_seconds=60)
    agent = await site.caller()
    first, second = (asyncio.create_task(agent.run(f"{m}: book", session_id="s")) for m in "ab")
    await gate.reached.wait()
    await queued(agent, "s", 2)
    worker.cancel()
    await until(lambda: runners[0].stopping)
    gate.open.set()
    await asyncio.wait([worker])
    assert ((await first).status, site.journal.effects()) == ("done", ["a.book"])
    site.worker()
    assert (await second).state.memory.done == ["a.book", "b.book"]


async def test_a_turn_that_outlasts_the_drain_moves_without_waiting_for_its_lease(site):
    worker = site.worker(site.agent(pause=(gate := Gate("charge")), lease_seconds=3600))
    agent = await site.caller()
    run = asyncio.create_task(agent.run("a: charge", session_id="s"))
    await gate.reached.wait()
    await stop(worker)
    site.worker()
    assert ((await run).status, (await run).state.memory.done) == ("done", ["a.charge"])
    assert site.journal.effects() == ["a.charge", "a.charge"]
    assert await audit(agent, site.journal) == []


async def test_a_worker_prunes(site):
    agent = site.agent()
    await agent.sessions.create("old", ttl=0)
    await agent.sessions.create("kept")
    site.worker()

    async def pruned():
        return len((await agent.sessions.list()).items) == 1

    await until(pruned)
    assert (await agent.get_state("kept")).version == 1


async def test_a_worker_leaves_another_agents_turns_alone(site, caplog):
    wrong = site.worker(site.agent(name="stranger"), task_queue=site.name)
    run = asyncio.create_task((await site.caller(task_queue=site.name)).run("Hi", session_id="s"))
    await until(lambda: "a task queue of its own" in caplog.text)
    await stop(wrong)
    site.worker(task_queue=site.name)
    assert (await run).status == "done"


async def test_a_ready_client_and_another_namespace(site):
    site.worker(namespace="other")
    agent, client = site.agent(), await Client.connect(site.temporal.address, namespace="other")
    with pytest.raises(StateValidationError, match="namespace: is the client's own"):
        await connect(agent, client, namespace="default")
    await connect(agent, client)
    turn = await agent.run("Hi", session_id="s")
    assert turn.status == "done"
    assert any(["queued" in commit.note async for commit in agent.session("s").history()])


@pytest.mark.parametrize("start", [connect, run_worker])
async def test_wrong_settings_are_named(site, start):
    agent, address = site.agent(), site.temporal.address
    with socket.socket() as closed, socket.create_server(("127.0.0.1", 0)) as silent:
        closed.bind(("127.0.0.1", 0))
        for where, options, text in [
            ("http://ann:hunter2@127.0.0.1:1", {}, "must be HOST:PORT"),
            (None, {}, "must be HOST:PORT"),
            (address, {"namespace": "nowhere"}, "nowhere is not found"),
            (address, {"task_queue": ""}, "task_queue"),
            (address, {"timeout": 0}, "timeout"),
            (address, {"api_key": "hunter2"}, "Could not connect"),  # A key turns TLS on.
            (f"127.0.0.1:{closed.getsockname()[1]}", {}, "Could not connect to Temporal at 127.0.0.1"),
            (f"127.0.0.1:{silent.getsockname()[1]}", {"timeout": 0.3}, "did not answer within 0.3 s"),
        ]:
            with pytest.raises(StatelineError, match=text) as caught:
                await start(agent, where, **options)
            assert "hunter2" not in str(caught.value)
    with pytest.raises(TypeError, match="did you mean 'task_queue'"):
        await start(agent, address, taskqueue="q")
    assert (await agent.run("Hi")).status == "done"  # It still runs its own turns.
