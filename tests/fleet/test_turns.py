"""A connected agent behaves as any other."""

import asyncio
import contextlib

import pytest
from pydantic import BaseModel

from stateline import (
    Agent,
    Commit,
    ConflictError,
    Event,
    ModelError,
    SessionBusyError,
    SessionNotFoundError,
    StateValidationError,
    TextDelta,
    ToolFinished,
    ToolStarted,
)
from stateline.server import create_app
from stateline.testing import FunctionModel, ScriptedModel
from tests.durability.audit import audit
from tests.fleet.site import Gate, idle, queued, stop
from tests.server.conftest import client_of
from tests.server.shop import asking
from tests.server.test_ag_ui_waits import Page, Painter
from tests.support.serving import serving


async def test_turns_keys_owners_branches_and_validation(site):
    site.worker()
    agent = await site.caller()
    turn = await agent.run("a: book", session_id="s", owner="ann", key="k", memory={"city": "Rome"})
    assert (turn.status, turn.response) == ("done", "Done.")
    assert (turn.state.memory.done, turn.state.memory.city) == (["a.book"], "Rome")
    assert await agent.run("a: book", session_id="s", owner="ann", key="k", memory={"city": "Rome"}) == turn
    with pytest.raises(ConflictError):
        await agent.run("other", session_id="s", key="k")
    with pytest.raises(SessionNotFoundError):
        await agent.run("b: book", session_id="s", owner="bob")
    with pytest.raises(StateValidationError, match="city"):
        await agent.run("b: book", session_id="s", memory={"city": 7})
    assert (await agent.get_state("s")).version == turn.state.version
    assert await audit(agent, site.journal) == []

    await agent.session("s").fork("side")
    side = await agent.run("c: book", session_id="s", branch="side")
    assert side.state.memory.done == ["a.book", "c.book"]
    long = ["é/" * 127 + end for end in "xy"]
    turns = await asyncio.gather(*(agent.run("Hi", session_id=id) for id in long))
    assert [turn.state.session_id for turn in turns] == long


async def test_input_waits_in_order_for_the_first_worker(site):
    agent = await site.caller()
    sent = [asyncio.create_task(agent.run(f"m{n}: book", session_id="s")) for n in range(25)]
    await queued(agent, "s", 25)
    with pytest.raises(SessionBusyError):
        await agent.run("Now!", session_id="s", on_busy="reject")
    with pytest.raises(SessionBusyError):
        await agent.run("Now!", session_id="s", on_busy=lambda state, input: "reject")
    site.worker()
    assert [len(turn.state.memory.done) for turn in await asyncio.gather(*sent)] == list(range(1, 26))
    assert site.journal.effects() == [f"m{n}.book" for n in range(25)]


async def test_steering_interrupting_and_cancelling(site):
    site.worker(site.agent(pause=(gate := Gate("book"))))
    agent = await site.caller()

    async def held(session):
        gate.reached.clear()
        task = asyncio.create_task(agent.run(f"{session}: book", session_id=session))
        await gate.reached.wait()
        return task

    first = await held("a")
    assert await agent.cancel("a")
    assert (await first).status == "cancelled"

    first = await held("b")
    second = await agent.run("Stop", session_id="b", on_busy="interrupt")
    assert ((await first).status, second.status) == ("cancelled", "done")

    first = await held("c")
    steer = asyncio.create_task(agent.run("Also", session_id="c", on_busy="steer"))
    await queued(agent, "c", 2)
    gate.open.set()
    assert await first == await steer
    assert await audit(agent, site.journal) == []


async def test_a_stream_retells_the_commits(site):
    site.worker()
    agent = await site.caller()
    *events, turn = [event async for event in agent.stream("a: book", session_id="s")]
    started, finished = (event for event in events if isinstance(event, ToolStarted | ToolFinished))
    assert [type(event) for event in events] == [
        *(Commit, TextDelta, Commit, ToolStarted),
        *(Commit, ToolFinished, TextDelta, Commit),
    ]
    assert started == ToolStarted(finished.call_id, "book", {"tag": "a.book"})
    assert (finished.result, events[-2]) == ("ok a.book", TextDelta(turn.messages[-1].id, "Done."))


async def test_closing_a_stream_cancels_its_turn_but_leaving_a_run_does_not(site):
    site.worker(site.agent(pause=(gate := Gate("book"))))
    agent = await site.caller()
    async with contextlib.aclosing(agent.stream("a: book", session_id="a")) as events:
        async for event in events:
            if isinstance(event, ToolStarted):
                break
    assert [turn.status async for turn in agent.session("a").turns()] == ["cancelled"]

    gate.reached.clear()
    run = asyncio.create_task(agent.run("b: book", session_id="b"))
    await gate.reached.wait()
    run.cancel()
    await asyncio.wait([run])
    gate.open.set()
    assert (await idle(agent, "b")).memory.done == ["b.book"]


async def test_approvals_are_decided_through_the_workers(site):
    site.worker()
    agent = await site.caller()
    [call] = (await agent.run("a: pay", session_id="s")).pending
    with pytest.raises(StateValidationError, match="cdp_url"):
        await agent.approve("s", call.id, cdp_url="ws://127.0.0.1:1")
    turn = await agent.approve("s", call.id, by="ann")
    assert (turn.status, turn.state.memory.done) == ("done", ["a.pay"])
    assert await agent.approve("s", call.id) == turn
    [call] = (await agent.run("b: pay", session_id="s")).pending
    assert "Too much" in (await agent.deny("s", call.id, reason="Too much")).messages[0].text
    assert site.journal.effects() == ["a.pay"]


class Verdict(BaseModel):
    stars: int


async def test_typed_output_travels_as_its_schema(site):
    model = ScriptedModel(['{"stars": "many"}', '{"stars": 4}', '{"value": [1, 2]}', "Plain."])
    site.worker(Agent(model=model, store=site.store, name=site.name))
    agent = await site.caller(Agent(model=ScriptedModel([]), store=site.store, name=site.name))
    assert (await agent.run("Rate it", session_id="s", output=Verdict)).output == Verdict(stars=4)
    assert (await agent.run("Count", session_id="s", output=list[int])).output == [1, 2]
    assert (await agent.run("Talk", session_id="s")).response == "Plain."


async def test_deps_of_a_call_are_refused_before_anything_is_stored(site):
    agent = await site.caller()
    with pytest.raises(StateValidationError, match="deps: cannot travel to a worker"):
        await agent.run("Hi", session_id="s", deps=object())
    assert (await agent.sessions.list()).items == []


async def test_each_handler_runs_once_and_a_trigger_runs_on_the_worker(site):
    seen, agents = [], {"worker": site.agent(), "caller": await site.caller()}
    for where, agent in agents.items():
        for kind in (Event.INIT, Event.TRIGGER, Event.TURN_END):
            agent.on(kind)(lambda event, told=(kind.name, where): seen.append(told))
    worker = site.worker(agents["worker"], drain_seconds=60)
    assert (await agents["caller"].invoke("paid", {"session_id": "s"})).status == "done"
    worker.cancel()
    await asyncio.wait([worker])
    assert seen == [("INIT", "caller"), ("TRIGGER", "worker"), ("TURN_END", "worker")]


async def test_a_failed_turn_raises_and_can_be_resumed(site):
    replies = [ModelError("The provider is down."), "Back."]

    def model(request):
        if isinstance(reply := replies.pop(0), Exception):
            raise reply
        return reply

    site.worker(Agent(model=FunctionModel(model), store=site.store, name=site.name))
    agent = await site.caller(Agent(model=ScriptedModel([]), store=site.store, name=site.name))
    with pytest.raises(ModelError, match="The provider is down"):
        await agent.run("Hi", session_id="s")
    assert (await agent.resume("s")).response == "Back."
    assert await agent.resume("s") is None


async def test_erasing_a_session_releases_its_caller(site):
    agent = await site.caller()
    run = asyncio.create_task(agent.run("Hi", session_id="s"))
    await queued(agent, "s")
    await agent.sessions.delete("s")
    with pytest.raises(SessionNotFoundError):
        await run
    site.worker()
    assert await (await site.workflow("s")).result() is None


async def test_a_worker_offers_a_pages_tools_and_goes_on_with_its_result(site):
    options = {"store": site.store, "name": site.name}
    async with (
        asking(model=Painter(), **options) as worker,
        asking(model=ScriptedModel([]), **options) as agent,
    ):
        working = site.worker(worker)
        async with serving(create_app(await site.caller(agent))) as url, client_of(url) as http:
            page = Page(http)
            assert (await page.say("paint:red").outcome())["pendingToolCallIds"] == ["call_0"]
            await page.result("call_0", "red").outcome()
        await stop(working)
    assert [message["content"] for message in [*page.messages.values()][-2:]] == ["red", "All done now."]
    assert ["paint" in offered for offered in worker.model.offered] == [True, True]
