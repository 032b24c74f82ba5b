from stateline import Agent, ToolExecutor, tool
from stateline.log.reader import Log
from tests.agent.helpers import Strict


async def test_a_tool_request_looks_up_each_of_its_keys_once(monkeypatch):
    executor = ToolExecutor(Agent(model=Strict([]), store=":memory:"))
    executor.register_tools([tool(lambda: "pong", name="ping", allow_execution_requests=True)])
    await executor.agent.sessions.create("s")
    keys, keyed = [], Log.keyed
    monkeypatch.setattr(Log, "keyed", lambda log, key, upto: keys.append(key) or keyed(log, key, upto))

    assert (await executor.execute_tool("ping", session_id="s", request_id="r")).result == "pong"
    assert len(keys) == len(set(keys)) == 2
