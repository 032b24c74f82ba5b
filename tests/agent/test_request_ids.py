from stateline import Agent, ToolExecutor, tool
from stateline.testing import ScriptedModel


async def test_a_reused_request_id_is_named_as_the_caller_gave_it():
    @tool(allow_execution_requests=True)
    def echo(n: int) -> int:
        return n

    executor = ToolExecutor(Agent(model=ScriptedModel([]), store=":memory:"))
    executor.register_tools([echo])
    await executor.agent.sessions.create("s")
    _, second = [
        await executor.execute_tool("echo", {"n": n}, session_id="s", request_id="r") for n in (1, 2)
    ]
    assert second.error == "The request_id 'r' was used for another request."
