"""A session is erased during work on it, and another takes its id."""

import asyncio

import pytest

from stateline import Agent, Context, SessionNotFoundError, ToolExecutor, tool
from stateline.testing import ScriptedModel, ToolCall
from tests.agent.helpers import Memory

pytestmark = pytest.mark.both_databases


async def replace_session(sessions):
    await sessions.delete("s")
    await sessions.create("s", owner="bob")


@tool(allow_execution_requests=True)
async def pay(ctx: Context[Memory]) -> str:
    ctx.memory.count = 5
    # The runtime may notice the erasure and cancel this tool, before the other session is there.
    ctx.deps.append(replacing := asyncio.create_task(replace_session(ctx.agent.sessions)))
    await asyncio.shield(replacing)
    return "Paid."


@pytest.fixture
async def agent(store):
    model, replacing = ScriptedModel([ToolCall("pay")]), []
    async with Agent(Memory, model=model, tools=[pay], store=store, deps=replacing) as agent:
        await agent.sessions.create("s", owner="ann")
        yield agent
        await asyncio.gather(*replacing)
        state = await agent.get_state("s")
        assert (state.owner, state.version) == ("bob", 1)


async def test_a_turn_finds_its_session_gone(agent):
    with pytest.raises(SessionNotFoundError):
        await agent.run("Pay", session_id="s")


async def test_a_tool_requests_answer_does_not_land_in_the_new_session(agent):
    executor = ToolExecutor(agent)
    executor.register_tools([pay])
    response = await executor.execute_tool("pay", session_id="s", request_id="r")
    assert response.error == "Session not found: 's'"
