"""A session is erased during work on it, and another takes its id."""

import pytest

from stateline import Agent, Context, SessionNotFoundError, ToolExecutor, tool
from stateline.testing import ScriptedModel, ToolCall
from tests.agent.helpers import Memory

pytestmark = pytest.mark.both_databases


@tool(allow_execution_requests=True)
async def pay(ctx: Context[Memory]) -> str:
    ctx.memory.count = 5
    await ctx.agent.sessions.delete("s")
    await ctx.agent.sessions.create("s", owner="bob")
    return "Paid."


@pytest.fixture
async def agent(store):
    async with Agent(Memory, model=ScriptedModel([ToolCall("pay")]), tools=[pay], store=store) as agent:
        await agent.sessions.create("s", owner="ann")
        yield agent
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
