"""Conditions on a tool node's result, whatever the tool returns and whatever becomes of the messages."""

import pytest

from stateline import Agent, Edge, Flow, Node, RemoveMessage, ToolResult, tool
from stateline.flows import holds
from stateline.testing import FunctionModel


def shop(pay, **fields):
    nodes = [Node("start", "trigger"), Node("pay", "tool", tool_name="pay", **fields)]
    nodes += [Node(name, "prompt", prompt=name) for name in ("sorry", "thanks")]
    edges = [Edge("start", "pay"), Edge("pay", "sorry", condition="has(tools.pay.error)")]
    flow = Flow("shop", nodes, [*edges, Edge("pay", "thanks")])
    return Agent(model=FunctionModel(lambda r: r.instructions), tools=[pay], flows=flow, store=":memory:")


@pytest.mark.parametrize(
    "result", ["Paid.", "", 5, True, None, [], [{"error": 1}], {"paid": 5}, {"error": None}]
)
async def test_a_result_of_any_type_has_no_error(result):
    assert (await shop(tool(name="pay")(lambda: result)).run("Pay")).response == "thanks"


@pytest.mark.parametrize(
    ("condition", "expected"),
    [
        ("!has(tools.text.error) && tools.text == 'has(tools.text.error)'", True),
        ("!has( tools['list'].error ) && size(tools.list) > 0", True),
        ("has(tools.list[0].id)", True),
        ("!has(tools.text.a.b)", True),
        ("tools.list.exists(item, has(item.id))", True),
        ("tools.text.total > 100", False),
        ("!has(tools.never_ran.error)", False),
    ],
)
def test_a_field_of_a_result_that_is_no_object_is_absent(condition, expected):
    assert holds(condition, {"tools": {"text": "has(tools.text.error)", "list": [{"id": 1}]}}) is expected


async def test_a_denial_still_counts_after_the_messages_are_removed():
    agent = shop(tool(name="pay", approval=True)(lambda: "Paid."), human_in_the_loop=True)
    [call] = (await agent.run("Pay", session_id="s")).pending
    state = (await agent.deny("s", call.id)).state
    await agent.update_state("s", messages=[RemoveMessage(message.id) for message in state.messages])
    assert (await agent.run("And now?", session_id="s")).response == "sorry"


@pytest.mark.parametrize("result", ["Checked.", {"score": 9}])
async def test_a_change_that_was_not_saved_can_be_tested_for_and_is_no_error(result):
    def check():
        return ToolResult(result, memory={"fraud": object()})

    nodes = [Node("start", "trigger"), Node("check", "tool", tool_name="check")]
    nodes += [Node(name, "prompt", prompt=name) for name in ("stop", "pay")]
    edges = [
        Edge("start", "check"),
        Edge("check", "stop", condition="'check' in unsaved && !has(tools.check.error)"),
        Edge("check", "pay"),
    ]
    model = FunctionModel(lambda request: request.instructions)
    agent = Agent(model=model, tools=[check], flows=Flow("f", nodes, edges), store=":memory:")
    assert (await agent.run("Pay")).response == "stop"
