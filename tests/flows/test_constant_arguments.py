"""A tool node's constants are checked at load, and no more strictly than the tool checks them."""

import enum
from datetime import timedelta
from typing import Literal

import pytest
from pydantic import BaseModel

from stateline import Agent, SchemaError
from tests.agent.helpers import Strict


class Speed(enum.IntEnum):
    SLOW = 1
    FAST = 2


class Parcel(BaseModel):
    grams: int
    inner: "Parcel | None" = None


def ship(
    count: int = 1,
    order: str = "",
    gift: bool = False,
    by: Literal["air", "sea"] | None = None,
    speed: Speed = Speed.SLOW,
    parcels: list[Parcel] = (),
    waits: list[timedelta] = (),
    anything=None,
):
    return "Shipped."


def shop(folder, argument):
    (folder / "ship.yaml").write_text(f"""nodes:
  - {{name: start, type: trigger}}
  - name: ship
    type: tool
    tool_name: ship
    parameters:
      {argument}
edges:
  - {{source: start, target: ship}}
""")
    return Agent(model=Strict(["{}"]), tools=[ship], flows=folder / "ship.yaml", store=":memory:")


@pytest.mark.parametrize(
    ("argument", "line", "problem"),
    [
        ("count: many", 7, "count must be an integer, not 'many'"),
        ("count: 1.5", 7, "count must be an integer, not 1.5"),
        ("order:", 7, "order must be text, not None"),
        ("gift: perhaps", 7, "gift must be true or false"),
        ("by: [air]", 7, "by must be text or null"),
        ("by: Air", 7, "by must be one of 'air', 'sea', not 'Air' (did you mean 'air'?)"),
        ("speed: 3", 7, "speed must be one of 1, 2"),
        ("parcels: {grams: 1}", 7, "parcels must be a list"),
        ("parcels:\n      - grams: 1\n        inner: {grams: x}", 9, "parcels.0.inner.grams must be an"),
    ],
)
def test_a_constant_that_cannot_fit_is_refused_with_its_line(tmp_path, argument, line, problem):
    with pytest.raises(SchemaError, match=rf"ship\.yaml, line {line}: ") as refused:
        shop(tmp_path, argument)
    assert f"parameters.{problem}" in str(refused.value)


@pytest.mark.parametrize(
    "argument",
    ["count: '5'", "order: 7", "gift: no", "by:", "speed: '2'", "waits: [5]", "anything: [1, {a: b}]"],
)
async def test_a_constant_that_the_tool_takes_loads_and_runs(tmp_path, argument):
    assert (await shop(tmp_path, argument).run("Go")).messages[-1].text == "Shipped."


def test_a_placeholder_is_left_for_the_call(tmp_path):
    shop(tmp_path, "parcels: [{grams: '{trigger.grams}'}, '{trigger.parcel}']")
