"""With `owner`, no call reaches another owner's session."""

import pytest

from stateline import Agent, SessionNotFoundError, ToolExecutor, tool
from stateline.testing import ScriptedModel, ToolCall


@tool(approval=True, allow_execution_requests=True)
def pay() -> str:
    return "paid"


@pytest.fixture
async def agent():
    async with Agent(model=ScriptedModel([ToolCall("pay"), "Done."]), tools=[pay], store=":memory:") as agent:
        await agent.run("Pay", session_id="s", owner="ann")
        yield agent


@pytest.mark.parametrize(
    ("method", "status"), [("approve", "idle"), ("deny", "idle"), ("cancel", "idle"), ("resume", "waiting")]
)
async def test_only_the_owner_decides_cancels_or_resumes(agent, method, status):
    before = await agent.get_state("s")
    arguments = ["s", before.pending[0].id] if method in ("approve", "deny") else ["s"]
    with pytest.raises(SessionNotFoundError):
        await getattr(agent, method)(*arguments, owner="bob")
    assert await agent.get_state("s") == before
    await getattr(agent, method)(*arguments, owner="ann")
    assert (await agent.get_state("s")).status == status


async def test_only_the_owner_requests_a_tool(agent):
    executor, before = ToolExecutor(agent), await agent.get_state("s")
    executor.register_tools([pay])
    refused = await executor.execute_tool("pay", session_id="s", request_id="1", owner="bob")
    assert isinstance(refused.cause, SessionNotFoundError) and await agent.get_state("s") == before
    assert (await executor.execute_tool("pay", session_id="s", request_id="1", owner="ann")).pending
