"""Forks, rewinds, rebases and copies of a branch that has open work."""

from stateline import ModelError
from stateline.testing import ToolCall
from tests.golden.shop import refunds
from tests.golden.world import PAUSE


async def _open_work(w, *replies):
    """Leave a pending, a running and a held-back call, and one queued input."""
    calls = [ToolCall("refund"), ToolCall("charge"), ToolCall("fetch")]
    agent = w.agent(calls, *replies, tools="refund charge fetch")
    await agent.sessions.create("s")
    await agent.session("s").fork("base")
    first = await w.start(agent, agent.run("One", session_id="s"), until="charge")
    return agent, first, await w.send(agent, agent.run("Two", session_id="s"))


async def fork_rebase_and_copy_with_open_calls(w):
    agent, first, second = await _open_work(w, "On the fork.", "On the rebase.", "On the copy.", "Second.")
    session = agent.session("s")
    await agent.update_state("s", branch="base", memory={"name": "Ann"})
    await session.fork("fork")
    await session.rebase("base", name="rebased")
    await agent.session("s", "base").rebase("main", name="onto-main")
    await session.copy(agent.sessions, id="twin")
    for id, branch in (("s", "fork"), ("s", "rebased"), ("twin", "main")):
        await w.see(agent.run("Go on", session_id=id, branch=branch))
    w.release("charge")
    await w.see(first)
    await w.see(second)


async def rewind_within_a_running_turn(w):
    agent, first, second = await _open_work(w, "Second.")
    await agent.session("s").rewind(3)
    await w.see(first)
    await w.see(second)


async def rewind_to_before_a_running_turn(w):
    agent, first, second = await _open_work(w, "Second.")
    await agent.session("s").reset()
    await w.see(first)
    await w.see(second)


async def rewind_to_a_call_that_has_ended(w):
    agent = w.agent("Bye.", ModelError("Down."), "Bye again.", **refunds())
    asked = await w.see(agent.run("Refund me", session_id="s"))
    await w.see(agent.approve("s", asked.pending[0].id))
    await agent.session("s").fork("fork", at=asked.state.version)
    for _ in range(2):
        await agent.session("s").rewind(asked.state.version)
        await w.see(agent.resume("s"))
        await w.see(agent.run("Go on", session_id="s"))


async def rewind_past_a_queued_decision(w):
    agent = w.agent(ToolCall("refund"), [PAUSE], tools="refund")
    [call] = (await w.see(agent.run("Refund me", session_id="s"))).pending
    turn = await w.start(agent, agent.run("Any news?", session_id="s"), until="model")
    decision = await w.send(agent, agent.approve("s", call.id))
    await agent.session("s").reset()
    await w.see(turn)
    await w.see(decision)
