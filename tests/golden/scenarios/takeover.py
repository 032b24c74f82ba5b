"""Turns whose worker died."""

from stateline import Event
from stateline.testing import ToolCall
from tests.golden.shop import Mood
from tests.golden.world import PAUSE

TOOLS = "charge fetch refund"


async def _die_in(w, first, second):
    """Leave one call running, and a second held back behind it."""
    agent = w.agent([ToolCall(first), ToolCall(second)], tools=TOOLS)
    await w.start(agent, agent.run("Both", session_id="s", key="k"), until=first)
    await w.kill(agent)


async def plain_tool_taken_over_by_resume(w):
    await _die_in(w, "charge", "fetch")
    await w.see(w.survivor("Done.", tools=TOOLS).resume("s"))


async def plain_tool_taken_over_by_a_message(w):
    await _die_in(w, "charge", "fetch")
    await w.see(w.survivor("Here.", tools=TOOLS).run("Hello?", session_id="s"))


async def plain_tool_taken_over_by_its_key(w):
    await _die_in(w, "charge", "refund")
    await w.see(w.survivor(tools=TOOLS).run("Both", session_id="s", key="k"))


async def idempotent_tool_taken_over_by_recover(w):
    await _die_in(w, "fetch", "charge")
    await w.see(w.survivor("Done.", tools=TOOLS).recover())


async def idempotent_tool_taken_over_by_a_message(w):
    await _die_in(w, "fetch", "charge")
    await w.see(w.survivor("Here.", tools=TOOLS).run("Hello?", session_id="s"))


async def idempotent_tool_runs_three_times_at_most(w):
    await _die_in(w, "fetch", "charge")
    for _ in range(2):
        agent = w.agent(tools=TOOLS)
        await w.start(agent, agent.resume("s"), until="fetch")
        await w.kill(agent)
    await w.see(w.survivor("Done.", tools=TOOLS).resume("s"))


async def idempotent_tool_disabled_before_its_retry(w):
    await _die_in(w, "fetch", "charge")
    agent = w.survivor("Done.", tools=TOOLS)
    await agent.update_state("s", config={"disabled_tools": ["fetch"]})
    await w.see(agent.resume("s"))


async def dead_turn_cancelled(w):
    await _die_in(w, "fetch", "charge")
    await w.see(w.survivor(tools=TOOLS).cancel("s"))


async def typed_turn_taken_over(w):
    agent = w.agent(["{", PAUSE])
    await w.start(agent, agent.run("Happy?", session_id="s", output=Mood), until="model")
    await w.kill(agent)
    await w.see(w.survivor("Yes!", '{"happy": true}').recover())


async def trigger_taken_over(w):
    dying, survivor = w.agent(), w.survivor("Here.")

    async def screen(event):
        await w.effect("screen", event.trigger_name)

    for agent in (dying, survivor):
        agent.on(Event.TRIGGER)(screen)
    await w.start(dying, dying.invoke("shipped", session_id="s"), until="screen")
    await w.kill(dying)
    await w.see(survivor.run("Hello?", session_id="s"))


async def _die_with_a_queue(w):
    agent = w.agent([PAUSE])
    await w.start(agent, agent.run("One", session_id="s"), until="model")
    await w.send(agent, agent.run("Two", session_id="s", memory={"total": 2}))
    await w.send(agent, agent.run("Three", session_id="s", on_busy="steer"))
    await w.kill(agent)


async def queue_taken_over_by_recover(w):
    await _die_with_a_queue(w)
    await w.see(w.survivor("First.", "Second.").recover())


async def queue_taken_over_by_resume(w):
    await _die_with_a_queue(w)
    agent = w.survivor("First.", "Second.")
    for _ in range(3):
        await w.see(agent.resume("s"))


async def queue_taken_over_by_a_message(w):
    await _die_with_a_queue(w)
    await w.see(w.survivor("Second.", "Fourth.").run("Four", session_id="s"))


async def approved_call_taken_over_by_a_message(w):
    agent = w.agent(ToolCall("refund"), tools=TOOLS)
    turn = await w.see(agent.run("Refund me", session_id="s"))
    await w.kill_after(turn.state.version + 1, agent, agent.approve("s", turn.pending[0].id))
    await w.see(w.survivor("Here.", tools=TOOLS).run("Hello?", session_id="s"))


async def frozen_worker_is_replaced(w):
    agent = w.agent(ToolCall("charge"), tools=TOOLS)
    turn = await w.start(agent, agent.run("Charge me", session_id="s"), until="charge")
    w.lapse_leases(-1)
    await w.see(w.agent("Done.", tools=TOOLS).resume("s"))
    w.release("charge")
    await w.see(turn)


async def turn_that_kills_its_workers(w):
    agent = w.agent()
    await w.kill_after(2, agent, agent.run("Poison", session_id="s"))
    for version in range(3, 27):
        agent = w.agent()
        await w.kill_after(version, agent, agent.resume("s"))
    survivor = w.survivor("Done.")
    await w.see(survivor.recover())
    await w.see(survivor.resume("s"))


async def queue_taken_over_after_a_migration(w):
    await _die_with_a_queue(w)
    agent = w.survivor("First.", migrations=[lambda memory: memory | {"name": "Migrated"}])
    await w.see(agent.resume("s"))
    await w.see(agent.resume("s"))
