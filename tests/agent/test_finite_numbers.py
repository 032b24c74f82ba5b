"""NaN and infinity pass comparisons that guard a call, so they are refused even when they come as text."""

import json
import math
from dataclasses import dataclass
from decimal import Decimal
from typing import Annotated, NamedTuple

import pytest
from pydantic import BaseModel, BeforeValidator, Field, RootModel
from typing_extensions import TypedDict

from stateline import Agent, Sessions, StateValidationError, ToolExecutor, tool
from stateline.testing import ScriptedModel, ToolCall
from tests.agent.helpers import results

TEXTS = ["nan", "NaN", "inf", "-Infinity", "1e999"]


class Line(BaseModel):
    price: float
    cap: float = math.inf


@dataclass
class Item:
    price: float
    cap: float = math.inf


class Row(TypedDict):
    price: float


class Pair(NamedTuple):
    price: float
    cap: float = math.inf


class Order(BaseModel):
    item: Item
    items: list[Item] = []


class Aliased(BaseModel):
    item: Item = Field(alias="Item")


@dataclass
class Renamed:
    price: Annotated[float, Field(alias="Price")]


SHAPES = {
    "float": (float, "%s"),
    "optional": (float | None, "%s"),
    "union": (int | float, "%s"),
    "list": (list[float], "[1, %s]"),
    "set": (set[float], "[1, %s]"),
    "dict": (dict[str, float], '{"a": %s}'),
    "dict by number": (dict[int, float], '{"1": %s}'),
    "dict from a validator": (Annotated[dict[str, float], BeforeValidator(lambda text: {"a": text})], "%s"),
    "key": (dict[float, int], "{%s: 1}"),
    "model": (Line, '{"price": %s}'),
    "root model": (RootModel[list[float]], "[%s]"),
    "dataclass": (Item, '{"price": %s}'),
    "typed dict": (Row, '{"price": %s}'),
    "named tuple": (Pair, "[%s]"),
    "nested": (Order, '{"item": {"price": 1}, "items": [{"price": %s}]}'),
    "aliased": (Aliased, '{"Item": {"price": %s}}'),
    "renamed": (Renamed, '{"Price": %s}'),
    "union of models": (list[Row | Line], '[{"price": %s}]'),
}


async def outcomes(fn, *arguments):
    """The results of calls with these arguments, in order."""
    model = ScriptedModel([[ToolCall(fn.__name__, each) for each in arguments], "Done."])
    turn = await Agent(model=model, tools=[fn], store=":memory:").run("Go")
    return [m.text for m in sorted(turn.messages, key=lambda m: m.id) if m.role == "tool"]


@pytest.mark.parametrize("shape", SHAPES)
async def test_text_that_is_no_finite_number_is_refused_wherever_a_float_is(shape):
    kind, template = SHAPES[shape]

    async def pay(value: kind):
        return "paid"

    calls = [{"value": json.loads(template % f'"{text}"')} for text in ("1.5", *TEXTS)]
    finite, *others = await outcomes(pay, *calls)
    assert finite == "paid"
    assert [text.endswith("must be a finite number") for text in others] == [True] * len(TEXTS)


async def test_a_decimal_must_be_finite_even_if_its_field_allows_more():
    async def pay(plain: Decimal = Decimal(0), lax: Annotated[Decimal, Field(allow_inf_nan=True)] = 0):
        return str(plain + lax > 100)

    for name in ("plain", "lax"):
        *refused, huge = await outcomes(pay, *({name: text} for text in TEXTS))
        assert all("finite number" in text for text in refused)
        assert huge == "True"  # As a decimal, 1e999 is finite, and compares as it should.


async def test_a_default_of_infinity_and_the_text_nan_still_work():
    async def pay(name: str, either: float | str, cap: float = math.inf):
        return f"{name!r} {either!r} {cap}"

    assert await outcomes(pay, {"name": "nan", "either": "inf"}) == ["'nan' 'inf' inf"]


async def test_nan_passes_no_approval_rule_by_any_way_in():
    @tool(approval=lambda ctx, arguments: arguments["amount"] > 100, allow_execution_requests=True)
    async def pay(amount: float):
        return "paid"

    model = ScriptedModel([ToolCall("pay", {"amount": "nan"}), ToolCall("pay", {"amount": 500})])
    agent, nan = Agent(model=model, tools=[pay], store=":memory:"), {"amount": "nan"}
    turn = await agent.run("Go", session_id="s")
    assert results(turn) == ["Error: Invalid arguments: amount: must be a finite number"]
    with pytest.raises(StateValidationError, match="finite"):
        await agent.approve("s", turn.pending[0].id, arguments=nan)
    (executor := ToolExecutor(agent)).register_tools([pay])
    assert "finite" in (await executor.execute_tool("pay", nan, session_id="s", request_id="r")).error


@pytest.mark.parametrize(("output", "template"), [(Line, '{"price": %s}'), (float, '{"value": %s}')])
async def test_a_typed_answer_that_is_not_finite_is_asked_for_again(output, template):
    model = ScriptedModel([template % text for text in ('"nan"', '"1e999"', "2")])
    turn = await Agent(model=model, store=":memory:").run("Go", output=output)
    assert turn.output == (2 if output is float else Line(price=2))
    assert "must be a finite number" in model.requests[1].messages[-1].text


async def test_the_memory_takes_no_such_text_for_a_number():
    class Memory(BaseModel):
        total: float = 0

    session = await Sessions(Memory, store=":memory:").create("s")
    for text in TEXTS:
        with pytest.raises(StateValidationError):
            await session.update(memory={"total": text})
