import pytest

from stateline import Agent
from stateline.testing import ScriptedModel


@pytest.mark.parametrize(
    ("kind", "replies", "value"),
    [
        (int, ["3"], 3),
        (list[str], ['```json\n["a"]\n```'], ["a"]),
        (list[int], ['["a"]', '1, "value": [3]', "[2]"], [2]),
    ],
)
async def test_an_answer_that_is_no_object_needs_no_wrapper(kind, replies, value):
    agent = Agent(model=ScriptedModel(replies), store=":memory:")
    assert (await agent.run("Go", output=kind)).output == value
