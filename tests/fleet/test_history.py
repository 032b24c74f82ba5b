"""What Temporal is told, and how much of it."""

import asyncio
import contextlib
import shutil
from importlib import import_module

from temporalio.api.enums.v1 import EventType
from temporalio.service import RPCError
from temporalio.worker import Replayer

from stateline import StoreError
from stateline.temporal import workflow
from tests.fleet.site import idle, until


async def test_a_timer_expires_an_approval_and_the_workflow_then_ends(site):
    site.worker(site.agent(approval_ttl=2))
    agent = await site.caller()
    assert (await agent.run("a: pay", session_id="s")).status == "waiting"
    assert "expired" in (await idle(agent, "s")).messages[-1].text
    assert await (await site.workflow("s")).result() is None
    assert site.journal.effects() == []


async def test_no_content_or_error_text_reaches_temporal(site, monkeypatch):
    async def fail(place):
        if place == "mail":
            raise ValueError("topsecret tool")

    worker, broken = site.agent(pause=fail, approval_ttl=3600), True
    append = worker.sessions.store.append

    def flaky(writes):
        if broken:
            raise StoreError("topsecret store")
        return append(writes)

    monkeypatch.setattr(worker.sessions.store, "append", flaky)
    site.worker(worker)
    agent = await site.caller()
    options = {"memory": {"city": "topsecret"}, "key": "topsecret", "owner": "topsecret"}
    run = asyncio.create_task(agent.run("topsecret: mail book pay", session_id="s", **options))
    handle, described = await site.workflow("s"), []

    async def has_failed():
        with contextlib.suppress(RPCError):  # The workflow may not have started.
            described.append((await handle.describe()).raw_description)
            return any(one.HasField("last_failure") for one in described[-1].pending_activities)

    await until(has_failed)
    broken = False
    await agent.deny("s", (await run).pending[0].id, reason="topsecret")
    await handle.result()
    events = [event for history in await site.histories("s") for event in history.events]
    told = b"".join(message.SerializeToString() for message in (*events, described[-1]))
    assert site.name.encode() in told
    assert b"StoreError" in told
    assert b"topsecret" not in told


async def test_a_long_life_keeps_a_short_history_that_replays_in_the_strict_sandbox(
    site, tmp_path, monkeypatch
):
    site.worker(site.agent(approval_ttl=3600))
    agent = await site.caller()
    await agent.run("a: pay", session_id="s")  # Its timer keeps the workflow open.
    while len(histories := await site.histories("s")) < 2:
        for _ in range(5):
            assert (await agent.run("Hi", session_id="s")).status == "done"
    assert max(len(history.events) for history in histories) < workflow.MAX_EVENTS + 50
    kinds = {event.event_type for event in histories[1].events}
    assert {
        EventType.EVENT_TYPE_TIMER_STARTED,
        EventType.EVENT_TYPE_WORKFLOW_EXECUTION_CONTINUED_AS_NEW,
    } <= kinds

    # A copy, so that the sandbox does not import the package around it.
    shutil.copy(workflow.__file__, tmp_path / "branch_workflow.py")
    monkeypatch.syspath_prepend(tmp_path)
    replayer = Replayer(workflows=[import_module("branch_workflow").BranchWorkflow])
    assert (await replayer.replay_workflow(histories[1])).replay_failure is None
