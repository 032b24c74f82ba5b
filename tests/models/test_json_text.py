"""An object or an array that a model sends as JSON text is accepted."""

import json
from typing import Any

import pytest
from pydantic import BaseModel, Json

from stateline import Agent, Edge, Flow, Node, tool
from stateline.testing import ScriptedModel, ToolCall
from stateline.tools.json_text import with_decoded_arguments


class Slot(BaseModel):
    day: str
    guests: list[str] = []


def received(kind, value):
    def take(given: kind): ...

    call = with_decoded_arguments(ToolCall("take", {"given": value}), tool(take).parameters)
    return json.loads(call.arguments)["given"]


@pytest.mark.parametrize(
    ("kind", "value", "expected"),
    [
        (Slot | None, '\n {"day": "[1]", "guests": "[\\"Ann\\"]"}', {"day": "[1]", "guests": ["Ann"]}),
        (list[Slot], ['{"day": "Mon"}'], [{"day": "Mon"}]),
        (dict[str, list[int]], {"a": "[1]"}, {"a": [1]}),
        (tuple[str, list[int]], ["[1]", "[1]"], ["[1]", [1]]),
    ],
)
def test_text_is_decoded_where_the_schema_takes_no_text(kind, value, expected):
    assert received(kind, value) == expected


@pytest.mark.parametrize(
    ("kind", "value"),
    [
        *((kind, "[1]") for kind in (str, str | list[int], Any, Json[list[int]], int, Slot)),
        *((list[float], text) for text in ("[1", "[NaN]", "[" * 5000 + "]" * 5000, '["\\ud800"]')),
        (dict[str, Any], {"a": "[1]"}),
        (Slot | dict[str, str], {"guests": "[]"}),
    ],
    ids=lambda value: str(value)[:20],
)
def test_any_other_text_stays_text(kind, value):
    assert received(kind, value) == value


async def test_the_rule_the_approver_and_the_tool_get_the_same_values():
    seen = []

    @tool(approval=lambda ctx, arguments: not seen.append(arguments["slot"]))
    def book(slot: Slot):
        seen.append(slot)

    twice_encoded = json.dumps(json.dumps({"slot": '{"day": "Mon"}'}))
    async with Agent(
        model=ScriptedModel([ToolCall("book", twice_encoded), "Done."]), tools=[book], store=":memory:"
    ) as agent:
        [pending] = (await agent.run("Book", session_id="s")).pending
        await agent.approve("s", pending.id)
    assert pending.arguments == {"slot": {"day": "Mon"}} and seen == [Slot(day="Mon")] * 2


async def test_a_flows_question_about_arguments_takes_such_text_too():
    seen = []

    def book(slot: Slot):
        seen.append(slot)

    flow = Flow("f", [Node("a", "trigger"), Node("b", "tool", tool_name="book")], [Edge("a", "b")])
    model = ScriptedModel([json.dumps({"slot": '{"day": "Mon"}'})])
    async with Agent(model=model, tools=[book], flows=flow, store=":memory:") as agent:
        await agent.run("Book")
    assert seen == [Slot(day="Mon")]
