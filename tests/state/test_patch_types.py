"""A patch means the same whether it is applied at once, waits in the queue or arrives as JSON."""

from datetime import date
from decimal import Decimal
from typing import Annotated, Any

import pytest
from pydantic import BaseModel, computed_field

from stateline import Append, Reducer, Replace, Sessions, StateValidationError
from stateline.log.update import Update


class Item(BaseModel):
    id: str
    count: int = 1


class Memory(BaseModel):
    log: Annotated[list[dict[str, Any]], Append] = []
    chosen: Annotated[dict[str, Any], Replace] = {}
    by_id: Annotated[dict[str, Item], Reducer(lambda old, new: old | new)] = {}
    most: Annotated[Item, Reducer(lambda old, new: max(old, new, key=lambda item: item.count))] = Item(id="")
    last: Annotated[list[Item], Reducer(lambda old, new: [*old[-1:], new.model_copy()])] = []
    unique: Annotated[list[Item], Reducer(lambda old, new: list({i.id: i for i in old + new}.values()))] = []
    latest: Annotated[date, Reducer(max)] = date(2020, 1, 1)
    days: Annotated[set[date], Reducer(lambda old, new: {max(old | new)})] = {date(2020, 1, 1)}
    dearest: Annotated[Decimal, Reducer(max)] = Decimal(9)
    due: Annotated[date | None, Reducer(lambda old, new: None if new == "never" else new)] = date(2020, 1, 1)

    @computed_field
    @property
    def size(self) -> int:
        return len(self.log)


@pytest.fixture
async def sessions():
    async with Sessions(Memory, store=":memory:") as sessions:
        yield sessions


@pytest.mark.parametrize(
    "patch",
    [
        {"log": {"bought": Item(id="a")}},
        {"chosen": {"first": Item(id="a")}},
        {"by_id": {"a": Item(id="a")}},
        {"most": Item(id="a", count=2)},
        {"last": Item(id="a")},
        {"unique": [Item(id="a"), Item(id="a", count=2)]},
        {"log": [Item(id="a"), {"in": [Item(id="b")]}]},
        {"latest": date(2021, 1, 1)},
        {"days": {date(2021, 1, 1)}},
        {"dearest": Decimal(10)},
    ],
    ids=lambda patch: next(iter(patch)),
)
async def test_a_patch_that_was_queued_has_the_same_effect(sessions, patch):
    queued = Update.from_json(Update(memory=patch).to_json()).memory
    direct, waited = [await (await sessions.create()).update(memory=each) for each in (patch, queued)]
    assert waited.memory == direct.memory != Memory()


async def test_a_reducer_gets_text_as_the_declared_type_if_it_is_one(sessions):
    session = await sessions.create()
    memory = (await session.update(memory={"latest": "2021-02-03", "dearest": "10", "due": "never"})).memory
    assert (memory.latest, memory.dearest, memory.due) == (date(2021, 2, 3), 10, None)


async def test_writing_a_computed_field_says_how_to_leave_it_out(sessions):
    session = await sessions.create()
    with pytest.raises(StateValidationError, match=r"memory\.size: is computed.*round_trip"):
        await session.set(Memory().model_dump())
    await session.set(Memory().model_dump(round_trip=True))
