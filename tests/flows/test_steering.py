"""Steering input joins before the next model call, even if that only chooses an edge or arguments."""

import asyncio

import pytest

from stateline import Agent, Edge, Flow, Node
from stateline.testing import ScriptedModel
from tests.agent.helpers import Gate, results, until


def book(city: str) -> str:
    return city


@pytest.mark.parametrize(("prompt", "choice"), [(None, []), ("They want to fly.", ['{"next": "book"}'])])
async def test_the_model_decides_with_the_steering_input(prompt, choice):
    gate, model = Gate(), ScriptedModel([*choice, '{"city": "Boston"}'])
    nodes = [Node("start", "trigger"), *(Node(name, "tool", tool_name=name) for name in ("hold", "book"))]
    flow = Flow("trip", nodes, [Edge("start", "hold"), Edge("hold", "book", prompt=prompt)])
    agent = Agent(model=model, tools=[gate.hold, book], flows=flow, store=":memory:")
    first = await gate.after_starting(agent.run("To Austin", session_id="s"))
    version = (await agent.get_state("s")).version
    second = asyncio.create_task(agent.run("No, Boston", session_id="s", on_busy="steer"))

    async def accepted():
        return (await agent.get_state("s")).version > version

    await until(accepted)
    gate.opened.set()
    assert (await first).id == (await second).id
    assert "No, Boston" in [message.text for message in model.requests[0].messages]
    assert results(await first)[-1] == "Boston"
