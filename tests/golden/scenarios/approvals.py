"""Calls that wait for a decision."""

from datetime import UTC, datetime

from stateline import ModelError
from stateline.testing import ToolCall
from tests.golden.shop import Mood
from tests.golden.world import PAUSE, eventually


async def approved(w):
    agent = w.agent([ToolCall("refund"), ToolCall("charge")], '{"happy": true}', tools="refund charge")
    [call] = (await w.see(agent.run("Refund me", session_id="s"))).pending
    await w.see(agent.approve("s", call.id, by="ann", output=Mood))
    await w.see(agent.approve("s", call.id, by="ann"))
    await w.see(agent.deny("s", call.id))


async def approved_with_edited_arguments(w):
    agent = w.agent(ToolCall("refund", {"amount": 9}), ModelError("Down."), "Done.", tools="refund")
    [call] = (await w.see(agent.run("Refund me", session_id="s"))).pending
    await w.see(agent.approve("s", call.id, arguments={"amount": "x"}))
    for _ in range(2):
        await w.see(agent.approve("s", call.id, arguments={"amount": 2}))


async def approval_by_rule(w):
    calls = [ToolCall("pay", {"amount": amount}) for amount in (5, 500, 0, 6)]
    agent = w.agent(calls, "Done.", tools="pay")
    [call] = (await w.see(agent.run("Pay all", session_id="s"))).pending
    await w.see(agent.approve("s", call.id))


async def several_pending(w):
    agent = w.agent([ToolCall("refund", {"amount": amount}) for amount in (1, 2, 3)], "Done.", tools="refund")
    first, second, third = (await w.see(agent.run("Refund all", session_id="s"))).pending
    await w.see(agent.deny("s", second.id, reason="Too much.", by="bob"))
    await w.see(agent.approve("s", third.id))
    await w.see(agent.deny("s", first.id))


async def input_beside_an_approval(w):
    agent = w.agent(ToolCall("refund"), "Still waiting.", "Not allowed.", tools="refund")
    [call] = (await w.see(agent.run("Refund me", session_id="s"))).pending
    await w.see(agent.run("Any news?", session_id="s", config={"disabled_tools": ["refund"]}))
    await w.see(agent.approve("s", call.id))


async def decision_during_the_turn_that_asked(w):
    agent = w.agent([ToolCall("refund"), ToolCall("look")], "Done.", tools="refund look")
    turn = await w.start(agent, agent.run("Both", session_id="s"), until="look")
    [call] = (await agent.get_state("s")).pending
    decision = await w.send(agent, agent.approve("s", call.id))
    w.release("look")
    await w.see(turn)
    await w.see(decision)


async def decision_outlives_an_interrupt(w):
    agent = w.agent(ToolCall("refund"), ["Well", PAUSE], "Refunded.", "Yes?", tools="refund")
    [call] = (await w.see(agent.run("Refund me", session_id="s"))).pending
    turn = await w.start(agent, agent.run("Any news?", session_id="s"), until="model")
    decision = await w.send(agent, agent.approve("s", call.id))
    await w.see(agent.run("Listen", session_id="s", on_busy="interrupt"))
    await w.see(turn)
    await w.see(decision)


async def approvals_expire(w):
    agent = w.agent(ToolCall("offer"), ToolCall("offer"), ToolCall("offer"), "Too late.", tools="offer")

    async def let_one_expire():
        [call] = (await w.see(agent.run("Make an offer", session_id="s"))).pending
        await eventually(lambda: w.rows(due=True) and call.expires < datetime.now(UTC))
        return call

    await let_one_expire()
    await w.see(agent.recover())
    await w.see(agent.approve("s", (await let_one_expire()).id))
    await let_one_expire()
    await w.see(agent.run("Well?", session_id="s"))


async def cancel_denies_what_is_pending(w):
    agent = w.agent(ToolCall("refund"), ToolCall("refund"), tools="refund")
    first = await w.see(agent.run("Refund me", session_id="s"))
    await w.see(agent.run("And again", session_id="s"))
    await w.see(agent.cancel("s", turn=first.id))
    await w.see(agent.cancel("s"))
    await w.see(agent.approve("s", first.pending[0].id))
