"""Input and cancels that arrive during a turn."""

import asyncio

from stateline import Event, ModelError
from stateline.testing import ToolCall
from tests.golden.shop import Mood
from tests.golden.world import PAUSE


async def queued_input(w):
    agent = w.agent(ToolCall("look"), "First.", '{"happy": true}', "Third.", tools="look")
    first = await w.start(agent, agent.run("One", session_id="s"), until="look")
    await w.see(agent.run("Now!", session_id="s", on_busy="reject"))
    second = await w.send(agent, agent.run("Two", session_id="s", memory={"total": 2}, key="k", output=Mood))
    third = await w.send(agent, agent.invoke("three", session_id="s", on_busy=lambda state, input: "queue"))
    w.release("look")
    for turn in (first, second, third, agent.run("Two", session_id="s", memory={"total": 2}, key="k")):
        await w.see(turn)


async def queued_behind_a_failure(w):
    agent = w.agent([PAUSE, ModelError("Down.")], "Second.")
    first = await w.start(agent, agent.run("One", session_id="s"), until="model")
    second = await w.send(agent, agent.run("Two", session_id="s"))
    w.release("model")
    await w.see(first)
    await w.see(second)
    await w.see(agent.resume("s"))


async def waiting_input_no_longer_fits(w):
    agent = w.agent(ToolCall("charge", {"amount": 900}), "Done.", tools="charge")
    first = await w.start(agent, agent.run("One", session_id="s"), until="charge")
    second = await w.send(agent, agent.run("Two", session_id="s", memory={"total": 200}))
    third = await w.send(agent, agent.run("Three", session_id="s", memory={"total": 300}, on_busy="steer"))
    w.release("charge")
    for turn in (first, second, third):
        await w.see(turn)


async def steering(w):
    agent = w.agent(ToolCall("look"), ["Nearly", PAUSE, " done."], "Done.", tools="look", on_busy="steer")
    turns = [await w.start(agent, agent.run("One", session_id="s"), until="look")]
    turns.append(await w.send(agent, agent.run("Two", session_id="s", memory={"total": 2})))
    turns.append(await w.send(agent, agent.run("Three", session_id="s")))
    await w.proceed("look", until="model")
    turns.append(await w.send(agent, agent.run("Four", session_id="s")))
    w.release("model")
    for turn in turns:
        await w.see(turn)


async def interrupt_in_the_model(w):
    agent = w.agent(["Let me", PAUSE, " think."], "Third.")
    first = await w.start(agent, agent.run("One", session_id="s"), until="model")
    second = await w.send(agent, agent.run("Two", session_id="s"))
    await w.see(agent.run("Three", session_id="s", on_busy="interrupt"))
    await w.see(first)
    await w.see(second)


async def interrupt_in_a_tool(w):
    """One running tool finishes within its grace, one does not, and a third call has not begun."""
    calls = [ToolCall("refund"), ToolCall("charge"), ToolCall("look"), ToolCall("fetch")]
    agent = w.agent(calls, "Second.", tools="refund charge look fetch")
    first = await w.start(agent, agent.run("One", session_id="s"), until="charge look")
    w.effects.sort()  # The calls may begin in any order.
    second = await w.send(agent, agent.run("Two", session_id="s", on_busy="interrupt"))
    w.release("charge")
    await w.see(first)
    await w.see(second)


async def interrupt_waits_for_a_trigger(w):
    agent = w.agent("Heard all.")

    @agent.on(Event.TRIGGER)
    async def screen(event):
        await w.effect("screen", event.trigger_name)

    first = await w.start(agent, agent.invoke("one", session_id="s"), until="screen")
    second = await w.send(agent, agent.invoke("two", session_id="s"))
    third = await w.send(agent, agent.run("Three", session_id="s", on_busy="interrupt"))
    w.release("screen")
    for turn in (first, second, third):
        await w.see(turn)


async def cancel_in_a_tool(w):
    agent = w.agent([ToolCall("refund"), ToolCall("charge"), ToolCall("fetch")], tools="refund charge fetch")
    turn = await w.start(agent, agent.run("One", session_id="s"), until="charge")
    await w.see(w.agent().cancel("s"))
    await w.see(turn)


async def cancel_in_mid_stream(w):
    agent = w.agent(["Let me", PAUSE, " think."], ["Well,", PAUSE, " no."], "Third.")
    turn = await w.start(agent, agent.run("One", session_id="s"), until="model")
    await w.see(agent.cancel("s"))
    await w.see(turn)
    task = await w.start(agent, agent.run("Two", session_id="s"), until="model")
    task.cancel()
    await asyncio.wait([task])
    await w.see(agent.run("Three", session_id="s"))


async def cancel_of_a_queued_turn(w):
    agent = w.agent([PAUSE, "First."])
    first = await w.start(agent, agent.run("One", session_id="s"), until="model")
    second = await w.send(agent, agent.run("Two", session_id="s"))
    [id] = [commit.note["queued"] async for commit in agent.session("s").history() if "queued" in commit.note]
    await w.see(agent.cancel("s", turn=id))
    w.release("model")
    await w.see(first)
    await w.see(second)


async def cancel_before_a_call_begins(w):
    agent = w.agent(["One moment.", ToolCall("charge")], tools="charge")

    @agent.on(Event.AI_MESSAGE)
    async def stop(event):
        await w.see(agent.cancel("s"))

    await w.see(agent.run("Charge me", session_id="s"))
