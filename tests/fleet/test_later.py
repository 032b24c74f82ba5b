"""Questions, timers and durable handlers on a fleet."""

import asyncio

from tests.agent.helpers import results, with_clock
from tests.durability.audit import audit
from tests.durability.shop import note
from tests.fleet.site import Gate, idle, stop, until


async def test_a_question_is_answered_through_the_workers(site):
    site.worker()
    agent = await site.caller()
    [call] = (await agent.run("a: ask", session_id="s")).pending
    assert (call.kind, call.question) == ("answer", "a.ask?")
    assert await (await site.workflow("s")).result() is None  # A wait costs Temporal nothing.
    turn = await agent.answer("s", call.id, "yes")
    assert (turn.status, results(turn)) == ("done", ["ok a.ask.answered yes"])
    assert await agent.answer("s", call.id, "yes") == turn
    assert await audit(agent, site.journal) == []


async def test_an_early_answer_is_used_by_the_worker_that_takes_over(site):
    first = site.worker(site.agent(pause=(gate := Gate("ask"))))
    agent = with_clock(await site.caller(), early_answer=0)
    running = asyncio.create_task(agent.run("a: ask", session_id="s"))
    await gate.reached.wait()
    assert (await agent.answer("s", site.journal["effect"][0]["key"], "early")).status == "waiting"
    await stop(first)
    site.worker()
    assert results(await running) == ["ok a.ask.answered early"]
    assert (site.journal.effects(), await audit(agent, site.journal)) == (["a.ask", "a.ask.answered"], [])


async def test_temporal_alone_wakes_a_session_for_its_timers(site):
    site.worker()
    agent = await site.caller()
    await (await agent.sessions.create("s")).schedule("due", "b: mail", after=1, id="later")
    site.journal.add("ack", session="s", timers=["later"])
    await agent.run("a: remind", session_id="s")
    assert await (await site.workflow("s")).result() is None
    assert sorted(site.journal.effects()) == ["a-remind.book", "a.remind", "b.mail"]
    assert await audit(agent, site.journal) == []


async def test_workers_find_a_timer_that_temporal_was_not_told_of_and_fire_it_once(site):
    for _ in range(2):
        site.worker(recover_seconds=0.05)
    agent = await site.caller()
    await (await agent.sessions.create("s")).schedule("due", "a: book", after=0)
    await until(site.journal.effects)
    assert (await idle(agent, "s")).memory.done == ["a.book"] and await audit(agent, site.journal) == []


async def test_workers_deliver_the_commits_of_callers_and_of_workers(site):
    for _ in range(2):
        site.worker(site.agent(crm=True))
    agent = await site.caller()
    await until(agent.sessions.deliveries.names)
    await agent.run("a: book", session_id="s", memory=note("a"))
    await agent.update_state("s", memory=note("b"))
    await until(lambda: len(site.journal["heard"]) == 2)
    assert [event["noted"] for event in site.journal["heard"]] == [1, 2]
    assert await audit(agent, site.journal) == []
