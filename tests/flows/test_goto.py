"""A `goto` takes the flow where it says, with the data that it was meant for."""

import asyncio

import pytest

from stateline import Agent, Context, Edge, Event, Flow, Node, ToolResult, VoiceSession, tool
from stateline.testing import FunctionModel
from tests.agent.helpers import Gate, Memory, commits, until


def agent_with(nodes, edges, *tools):
    flow = Flow("f", [Node("start", "trigger"), *nodes], [Edge(*edge) for edge in edges])
    return Agent(
        Memory,
        model=FunctionModel(lambda request: request.instructions),
        tools=tools,
        flows=flow,
        store=":memory:",
    )


@pytest.mark.parametrize(
    ("by", "expected"), [("the manager", 250), ("a handler", 9000), ("a handler, over another", 9000)]
)
async def test_it_runs_on_a_triggers_body_only_if_it_was_set_for_that_trigger(by, expected):
    paid = []

    def pay(amount: int):
        paid.append(amount)

    nodes = [
        Node("hold", "prompt", prompt="Held.", human_in_the_loop=True),
        Node("pay", "tool", tool_name="pay", parameters={"amount": "{trigger.amount}"}),
    ]
    agent = agent_with(nodes, [("start", "hold")], pay)
    await agent.invoke("start", {"amount": 250}, session_id="s")

    async def release(event=None):
        await agent.update_state("s", goto="pay")

    if by == "the manager":
        await release()
    else:
        await agent.update_state("s", goto="hold" if "another" in by else None)
        agent.on(Event.TRIGGER)(release)
    await agent.invoke("deposit", {"amount": 9000}, session_id="s")
    assert paid == [expected]


@pytest.mark.parametrize("memory", [{"count": -1}, {"count": object()}], ids=["invalid", "not JSON"])
async def test_a_tools_goto_holds_when_its_change_is_dropped(memory):
    charge = tool(lambda: ToolResult("Declined.", memory=memory, goto="sorry"), name="charge")
    nodes = [
        Node("charge", "tool", tool_name="charge"),
        *(Node(name, "prompt", prompt=name) for name in ("ship", "sorry")),
    ]
    turn = await agent_with(nodes, [("start", "charge"), ("charge", "ship")], charge).run("Buy")
    assert turn.response == "sorry" and "not saved" in turn.messages[2].text


async def test_a_correction_drops_the_goto_of_the_tool_that_it_interrupted():
    gate, paid = Gate(), []

    @tool(idempotent=True)
    async def look(ctx: Context[Memory]):
        ctx.memory.user.name = next(m.text for m in ctx.state.messages if m.id == "m")
        await gate.hold()
        ctx.goto("pay")

    def pay(ctx: Context[Memory]):
        paid.append(ctx.memory.user.name)

    agent = agent_with(
        [Node(name, "tool", tool_name=name) for name in ("look", "pay")], [("start", "look")], look, pay
    )
    voice = VoiceSession(agent, "s")
    misheard = await gate.after_starting(voice.hear("Tim", message_id="m"))

    async def asked_to_stop():
        return "cancelled" in (await commits(voice.session))[-1].note

    correction = asyncio.create_task(voice.correct("m", "Kim"))
    await until(asked_to_stop)
    gate.opened.set()
    await asyncio.gather(misheard, correction)
    assert paid == ["Kim"]
