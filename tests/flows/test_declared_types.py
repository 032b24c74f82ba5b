"""What a flow makes of values whose stored JSON hides their type."""

from decimal import Decimal

import pytest
from pydantic import BaseModel, Secret, SecretStr, computed_field

from stateline import Agent, Edge, Flow, Node, SchemaError
from stateline.testing import FunctionModel, ScriptedModel


class Line(BaseModel):
    price: Decimal
    code: SecretStr | None = None


class Memory(BaseModel):
    total: Decimal = Decimal("50.10")
    limit: Decimal | None = Decimal(100)
    tip: Decimal | None = None
    sku: str = "007"
    pin: Secret[int] = Secret[int](4711)
    lines: list[Line] = [Line(price=Decimal("9.5"), code=SecretStr("hunter2")), Line(price=Decimal(10))]

    @computed_field
    @property
    def count(self) -> int:
        return len(self.lines)


def branching(condition):
    nodes = [Node("start", "trigger"), *(Node(name, "prompt", prompt=name) for name in ("yes", "no"))]
    flow = Flow("f", nodes, [Edge("start", "yes", condition=condition), Edge("start", "no")])
    return Agent(Memory, model=FunctionModel(lambda r: r.instructions), flows=flow, store=":memory:")


@pytest.mark.parametrize(
    ("condition", "answer"),
    [
        ("memory.total <= 100", "yes"),
        ("memory.total > memory.limit", "no"),
        ("memory.total == 50.1", "yes"),
        ("double(memory.total) < 51.0", "yes"),
        ("memory.lines[0].price < memory.lines[1].price", "yes"),
        ("memory.lines.exists(line, line.price > 9.9)", "yes"),
        ("memory.tip > 0", "no"),
        ("memory.sku == '007' && memory.pin == 4711", "yes"),
    ],
)
async def test_a_decimal_is_a_number_in_a_condition(condition, answer):
    assert (await branching(condition).run("Go")).response == answer


def test_a_condition_on_a_computed_field_is_told_why_it_cannot_work():
    with pytest.raises(SchemaError, match="computed field is not stored"):
        branching("memory.count > 1")


async def test_no_prompt_shows_a_secret_and_a_decimal_keeps_its_digits():
    def note(text: str) -> str:
        return "Noted."

    prompt = "{memory.total} {memory.pin} {memory.lines.0.code} {memory}"
    nodes = [
        Node("start", "trigger"),
        Node("note", "tool", tool_name="note", prompt=prompt),
        Node("say", "prompt", prompt=prompt),
    ]
    flow = Flow("f", nodes, [Edge("start", "note"), Edge("note", "say", prompt=prompt)])
    model = ScriptedModel(['{"text": "x"}', '{"next": "say"}', "Done."])
    await Agent(Memory, model=model, tools=[note], flows=flow, store=":memory:").run("Go")
    seen = [f"{request.instructions} {request.messages[-1].text}" for request in model.requests]
    assert len(seen) == 3
    assert all("50.10 ********** **********" in s and "hunter2" not in s and "4711" not in s for s in seen)
