"""Roles, sub-agents and guardrails on a fleet that has one slot."""

import asyncio

from stateline import RoleChanged
from tests.durability.audit import audit
from tests.durability.shop import FRAUD, SECRET
from tests.fleet.site import Gate, stop
from tests.support.marked import MARK, Desk, leaks


async def test_one_slot_runs_nested_sub_agents_and_another_worker_resumes_them(site):
    first = site.worker(site.agent(team=True, pause=(gate := Gate("charge"))), concurrency=1)
    agent = await site.caller(site.agent(team=True, pause=lambda place: 1 / 0))
    *events, turn = [event async for event in agent.stream(f"a: swap sub{SECRET}", session_id="s")]
    [call] = turn.pending
    assert RoleChanged("night") in events and call.via == ("sub", "deep")
    # The wait holds no slot, so another session has its turn meanwhile.
    assert (await agent.run(f"b: book{FRAUD}", session_id="other")).status == "blocked"
    assert (await agent.approve("s", call.id)).status == "done"

    running = asyncio.create_task(agent.run("c: again", session_id="s"))
    await gate.reached.wait()
    await stop(first)
    site.worker(site.agent(team=True), concurrency=1)
    assert [message.text for message in (await running).messages][-2:] == ["Done.", "Done."]
    assert site.journal.effects()[:3] == ["a-sub-deep.book", "a-sub-deep.pay", "c-again.book"]
    assert await audit(agent, site.journal) == []


async def test_a_marked_string_reaches_neither_the_store_nor_temporal(site, caplog):
    desk = Desk(2)
    worker, caller = [
        await site.enter_async_context(desk.agent(store=site.store, name=site.name)) for _ in range(2)
    ]
    site.worker(worker, concurrency=1)
    assert await leaks(desk, await site.caller(caller), caplog) == []
    for history in await site.histories("by_decisions"):
        assert not any(MARK.encode() in event.SerializeToString() for event in history.events)
