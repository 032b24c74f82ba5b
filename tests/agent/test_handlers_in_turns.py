"""A turn waits for its handlers, whatever else is going on in it."""

import asyncio

import pytest

from stateline import Agent, Context, Event, tool
from stateline.agent.inputs import trigger_input
from stateline.testing import FunctionModel, ToolCall
from stateline.turns import admission
from tests.agent.helpers import DEAD, Gate, Memory, Strict, commits, results, transition, until, with_clock


async def stop(agent):
    """Gives the cancel's task, once the turn has been asked to stop."""

    async def asked():
        return any("cancelled" in commit.note for commit in await commits(agent.session("s")))

    cancel = asyncio.create_task(agent.cancel("s"))
    await until(asked)
    return cancel


async def test_a_stop_does_not_cut_a_handler_short():
    gate, agent = Gate(), with_clock(Agent(Memory, model=Strict([]), store=":memory:"), handler_grace=60)

    @agent.on(Event.INIT)
    async def load_profile(event):
        await gate.hold()
        await agent.update_state("s", memory={"count": 1})

    turn = await gate.after_starting(agent.run("Hi", session_id="s"))
    cancel = await stop(agent)
    gate.opened.set()
    assert await cancel and (await turn).status == "cancelled"
    assert (await agent.get_state("s")).memory.count == 1


async def test_a_handler_that_outlasts_a_stopped_turn_is_cancelled_with_a_warning(caplog):
    gate, agent = Gate(), with_clock(Agent(model=Strict([]), store=":memory:"), handler_grace=0.01)
    agent.on(Event.INIT)(lambda event: gate.hold())
    turn = await gate.after_starting(agent.run("Hi", session_id="s"))
    await (await stop(agent))
    assert (await turn).status == "cancelled" and "a handler outlasted" in caplog.text


async def test_the_next_call_is_judged_on_what_a_handler_wrote():
    handling, weather_recorded = asyncio.Event(), asyncio.Event()

    @tool(approval=lambda ctx, arguments: ctx.memory.total + arguments["price"] > 500)
    def pay(ctx: Context[Memory], price: int):
        return price

    async def weather():
        await handling.wait()

    calls = [ToolCall("pay", {"price": 400}), ToolCall("pay", {"price": 400}), ToolCall("weather")]
    agent = Agent(Memory, model=Strict([calls]), tools=[pay, weather], store=":memory:")

    @agent.on(Event.TOOL_RESULT)
    async def tally(event):
        if event.tool == "weather":
            weather_recorded.set()
            return
        handling.set()
        await weather_recorded.wait()
        await agent.update_state("s", memory={"total": int(event.result)})

    turn = await agent.run("Pay", session_id="s")
    assert (turn.status, results(turn).count("400")) == ("waiting", 1)


@pytest.mark.parametrize("signed", [False, True])
async def test_a_guard_screens_another_callers_trigger_that_its_own_turn_comes_upon(signed):
    agent, screened = Agent(model=FunctionModel(lambda _: "Ok."), store=":memory:"), []

    @agent.on(Event.TRIGGER)
    async def guard(event):
        screened.append(event.trigger_name)
        if event.trigger_name == "delay":
            await agent.run("A flight is delayed", session_id="ops")
        return event.body

    await agent.sessions.create("ops")
    transition(agent, lambda t: admission.admit(t, trigger_input("refund", signed), "queue", DEAD), "ops")
    await agent.invoke("delay", True, session_id="customer")
    assert screened == ["delay", "refund"]
    assert any("refund" in message.text for message in (await agent.get_state("ops")).messages) == signed
