"""A tool node's call does not run once the flow has left it, since the steps after it would not."""

import asyncio

import pytest

from stateline import Agent, ConflictError, Edge, Event, Flow, Node, tool
from stateline.testing import FunctionModel, ToolCall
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


async def test_an_approval_does_not_beat_a_waiting_goto(agent, call, ran):
    await agent.update_state("s", goto="tell")
    turn = await agent.approve("s", call)
    assert (results(turn), turn.response, ran) == (
        ["The call was not run, because the flow moved on."],
        "Ok.",
        [],
    )


@pytest.mark.parametrize("first", ["approval", "message"])
async def test_the_call_of_a_node_that_was_renamed_is_not_run(agent, call, ran, first):
    renamed = Flow(
        "booking", [Node("start", "trigger"), Node("pay", "tool", tool_name="charge")], [Edge("start", "pay")]
    )
    new = Agent(model=agent.model, tools=agent.tools.values(), flows=renamed, store=agent.sessions.store)
    turn = await (new.approve("s", call) if first == "approval" else new.run("Hello?", session_id="s"))
    assert ran == [] and call not in [pending.id for pending in turn.pending]


async def test_talk_that_reaches_the_step_limit_leaves_no_call_behind(agent, call):
    agent.model = FunctionModel(lambda _: ToolCall("nothing"))
    turn = await agent.run("Hello?", session_id="s")
    assert (turn.status, turn.state.node, turn.pending) == ("step_limit", None, [])


async def test_an_approval_that_was_raised_aside_does_not_hold_the_flow_up(agent, call, ran):
    agent.tools["other"] = tool(lambda: "Done.", name="other", approval=True)
    agent.model = FunctionModel(lambda _: ToolCall("other"))
    assert len((await agent.run("And this?", session_id="s")).pending) == 2
    await agent.approve("s", call)
    assert ran == ["charge", "book"]


async def test_a_trigger_without_a_node_leaves_the_flow_to_go_on(agent, call, ran):
    await agent.invoke("news", session_id="s")
    await agent.approve("s", call)
    assert ran == ["charge", "book"]
