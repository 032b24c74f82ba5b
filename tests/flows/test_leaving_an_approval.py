"""A tool node's call does not run once the flow has left it, since the steps after it would not."""

import asyncio

import pytest

from stateline import Agent, ConflictError, Edge, Event, Flow, Node, tool
from stateline.testing import FunctionModel
from tests.agent.helpers import Gate, results, until


@pytest.fixture
def ran():
    return []


@pytest.fixture
async def agent(ran):
    tools = [
        tool(lambda: ran.append("charge"), name="charge", approval=True),
        tool(lambda: ran.append("book"), name="book"),
    ]
    steps = [Node("start", "trigger"), *(Node(name, "tool", tool_name=name) for name in ("charge", "book"))]
    booking = Flow("booking", steps, [Edge("start", "charge"), Edge("charge", "book")])
    labs = Flow(
        "labs", [Node("lab", "trigger"), Node("tell", "prompt", prompt="Tell.")], [Edge("lab", "tell")]
    )
    async with Agent(
        model=FunctionModel(lambda _: "Ok."), tools=tools, flows=[booking, labs], store=":memory:"
    ) as agent:
        yield agent


@pytest.fixture
async def call(agent):
    return (await agent.run("Book me", session_id="s")).pending[0].id


@pytest.mark.parametrize("by", ["trigger", "goto"])
async def test_a_call_that_awaits_approval_is_denied(agent, call, ran, by):
    if by == "trigger":
        turn = await agent.invoke("lab", session_id="s")
    else:
        await agent.update_state("s", goto="tell")
        turn = await agent.resume("s")
    assert (turn.response, turn.state.status) == ("Ok.", "idle")
    with pytest.raises(ConflictError, match="the flow moved on"):
        await agent.approve("s", call)
    assert ran == []


async def test_a_call_whose_approval_is_queued_behind_the_trigger_is_not_run(agent, call, ran):
    gate = Gate()

    @agent.on(Event.TRIGGER)
    async def hold(event):
        await gate.hold()

    async def queued():
        return not (await agent.get_state("s")).pending

    triggered = await gate.after_starting(agent.invoke("lab", session_id="s"))
    approved = asyncio.create_task(agent.approve("s", call))
    await until(queued)
    gate.opened.set()
    await triggered
    assert results(await approved) == ["The call was not run, because the flow moved on."]
    assert ran == []


async def test_a_trigger_without_a_node_leaves_the_flow_to_go_on(agent, call, ran):
    await agent.invoke("news", session_id="s")
    await agent.approve("s", call)
    assert ran == ["charge", "book"]
