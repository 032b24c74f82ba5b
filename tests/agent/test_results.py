import pytest

from stateline import Agent, Edge, Flow, Node
from tests.agent.helpers import Strict


@pytest.mark.parametrize("value", ["123e4", "12e3456", "NaN", 7, 2.5, 1e-7, 1e16, {"n": 1}])
async def test_a_flow_passes_a_result_on_unchanged(value):
    given = []

    def find():
        return value

    def use(it):
        given.append(it)

    nodes = [
        Node("start", "trigger"),
        Node("find", "tool", tool_name="find"),
        Node("use", "tool", tool_name="use", parameters={"it": "{tools.find}"}),
    ]
    flow = Flow("pass", nodes, [Edge("start", "find"), Edge("find", "use")])
    await Agent(model=Strict([]), tools=[find, use], flows=flow, store=":memory:").run("Go")
    assert given == [value]
