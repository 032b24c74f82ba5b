"""A flow need not go on as if a tool node's call had worked, and is warned if it would."""

import warnings

import pytest

from stateline import Agent, Edge, Flow, Node, ToolResult, tool
from stateline.testing import FunctionModel

FAILED = Edge("pay", "sorry", condition="failed")
PLAIN = Edge("pay", "thanks")


def shop(pay, *edges, **fields):
    nodes = [Node("start", "trigger"), Node("pay", "tool", tool_name="pay", **fields)]
    nodes += [Node(name, "prompt", prompt=name) for name in ("sorry", "thanks")]
    flow = Flow("shop", nodes, [Edge("start", "pay"), *edges])
    return Agent(model=FunctionModel(lambda r: r.instructions), tools=[pay], flows=flow, store=":memory:")


@pytest.mark.parametrize(
    ("pay", "response"),
    [
        (lambda: "Paid.", "thanks"),
        (lambda: "The call was denied at first, and then went through.", "thanks"),
        (lambda: ToolResult("Paid.", memory={"receipt": object()}), "thanks"),
        (lambda: 1 / 0, "sorry"),
        (lambda: ToolResult(error="Declined."), "sorry"),
        (lambda: "Error: declined.", "sorry"),
    ],
)
async def test_failed_holds_after_an_error(pay, response):
    assert (await shop(tool(name="pay")(pay), PLAIN, FAILED).run("Pay")).response == response


async def test_failed_holds_after_a_denial_and_for_a_disabled_tool():
    agent = shop(tool(name="pay", approval=True)(lambda: "Paid."), FAILED, PLAIN)
    [call] = (await agent.run("Pay", session_id="s")).pending
    assert (await agent.deny("s", call.id)).response == "sorry"
    assert (await agent.run("Pay", config={"disabled_tools": ["pay"]})).response == "sorry"


async def test_failed_is_about_the_latest_call_of_the_node_that_the_edge_leaves():
    tries = iter([ToolResult(error="Busy."), "Paid."])
    retry = Edge("pay", "pay", condition="failed")
    assert (await shop(tool(name="pay")(lambda: next(tries)), retry, PLAIN).run("Pay")).response == "thanks"
    later = Edge("sorry", "thanks", condition="failed")
    assert (await shop(tool(name="pay")(lambda: 1 / 0), FAILED, later).run("Pay")).response == "sorry"


@pytest.mark.parametrize(
    ("edges", "warns"),
    [
        ([PLAIN], True),
        ([Edge("pay", "thanks", prompt="The user is happy.")], True),
        ([Edge("pay", "sorry", condition="memory.total > 100"), PLAIN], True),
        ([FAILED, PLAIN], False),
        ([Edge("pay", "thanks", condition="!failed")], False),
        ([Edge("pay", "sorry", condition="has(tools.pay.error)"), PLAIN], False),
        ([Edge("pay", "sorry", condition=lambda state: False), PLAIN], False),
        ([], False),
    ],
)
def test_a_tool_node_with_no_branch_for_a_failure_is_warned_of(edges, warns):
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", UserWarning)
        shop(tool(name="pay")(lambda: "Paid."), *edges)
    found = [each for each in caught if each.category is UserWarning]
    assert [("condition: failed" in str(each.message), each.filename) for each in found] == [
        (True, __file__)
    ] * warns
