"""A flow with a real model. It is small, so this checks the protocol and not its wit."""

from typing import Literal

import pytest

from stateline import Agent, Flow
from stateline.models import OpenAIChat

pytestmark = pytest.mark.timeout(900)  # It may download and convert the model.

FLOW = """
nodes:
  - {name: start, type: trigger}
  - {name: weather, type: tool, tool_name: look_up, parameters: {topic: weather}}
  - {name: trains, type: tool, tool_name: look_up, parameters: {topic: trains}}
  - {name: other, type: tool, tool_name: look_up, parameters: {topic: other}}
edges:
  - {source: start, target: weather, prompt: They ask about the weather.}
  - {source: start, target: trains, prompt: They ask about trains.}
  - {source: start, target: other}
"""


async def test_an_edge_and_a_tools_arguments_are_json_schema_answers(local_model_url):
    ran = []

    def look_up(topic: str, city: Literal["Paris", "Oslo"]):
        ran.append((topic, city))

    async with Agent(
        model=OpenAIChat("smollm2", base_url=local_model_url),
        model_settings={"temperature": 0, "max_tokens": 40},
        tools=[look_up],
        flows=Flow.from_yaml(FLOW),
        store=":memory:",
    ) as agent:
        turn = await agent.run("What is the weather in Paris?", session_id="s")
        called = [node async for c in agent.session("s").history() for node in c.note.get("called", ())]
    [(topic, city)] = ran
    assert (turn.status, called) == ("done", [topic]) and city in ("Paris", "Oslo")
    # Each answer fitted at the first try, and neither is part of the conversation.
    assert (turn.usage.requests, turn.response) == (2, "")
