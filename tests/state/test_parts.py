"""Validating a memory in parts must be the same as validating all of it."""

import random
from collections import Counter
from typing import Annotated

import pytest
from pydantic import AfterValidator, BaseModel
from pydantic_core import to_json

from stateline import Sessions, StatelineError, StateValidationError
from stateline.state import limits, parts
from stateline.state.schema import ModelSchema, Schema
from stateline.state.values import same
from tests.state import schemas

SEEDS = 150


def outcome(check, *args):
    try:
        return check(*args)
    except StatelineError as error:
        return type(error), str(error)


def compare(seed):
    """Make random edits under one random schema. Count how they end, and where the two checks differ."""
    draw, seen = random.Random(seed), Counter()
    root = schemas.model(draw, 4)
    schema = ModelSchema(root.annotation) if seed % 20 else Schema()
    tries = (outcome(schema.check, root.make(draw)) for _ in range(5))
    old = next((memory for memory in tries if isinstance(memory, dict)), None)
    for _ in range(25 if old else 0):
        new = schemas.edited(draw, old, root.make(draw))
        whole = outcome(schema.check, new)
        partial = outcome(lambda: schema.check_change(old, new, limits.MEMORY_BYTES))  # noqa: B023
        if not isinstance(whole, dict):
            seen["refused" if partial == whole else "different"] += 1
            continue
        stored, added = partial
        seen["accepted" if same(stored, whole) else "different"] += 1
        if isinstance(added, int):
            assert len(to_json(whole)) <= len(to_json(old)) + added
            seen["in parts"] += added < len(to_json(whole))
        old = whole
    return seen


def test_partial_validation_accepts_refuses_and_stores_what_whole_validation_does():
    seen = sum(map(compare, range(SEEDS)), Counter())
    assert not seen["different"]
    assert min(seen["accepted"], seen["refused"], seen["in parts"]) > 2 * SEEDS


def test_the_comparison_notices_a_rule_that_is_overlooked(monkeypatch):
    part = parts.Analysis.part

    def past_validators(self, schema=None, **options):
        is_wrapped = schema and schema["type"] == "function-after"
        return part(self, schema["schema"] if is_wrapped else schema, **options)

    monkeypatch.setattr(parts.Analysis, "part", past_validators)
    assert any(compare(seed)["different"] for seed in range(SEEDS))


def test_a_validator_sees_unchanged_items_again_since_its_answer_may_have_changed():
    banned = set()

    class Basket(BaseModel):
        items: list[Annotated[str, AfterValidator(lambda item: item if item not in banned else int(item))]]

    schema, old = ModelSchema(Basket), {"items": ["tea"]}
    banned.add("tea")
    with pytest.raises(StateValidationError, match=r"memory\.items\.0"):
        schema.check_change(old, {"items": [*old["items"], "milk"]}, limits.MEMORY_BYTES)


class Ticket(BaseModel):
    status: int = 0
    subject: str = "x" * 100


class Desk(BaseModel):
    tickets: dict[str, Ticket] = {}


async def test_a_patch_of_a_large_memory_validates_only_what_it_changes(monkeypatch):
    sizes, validate = [], ModelSchema._validate
    async with Sessions(Desk, store=":memory:") as sessions:
        session = await sessions.create("s", memory={"tickets": {f"t{n}": {} for n in range(2000)}})
        monkeypatch.setattr(
            ModelSchema, "_validate", lambda s, text: sizes.append(len(text)) or validate(s, text)
        )
        state = await session.update(memory={"tickets": {"t7": {"status": "3"}}})
        assert 0 < max(sizes) < 200
        assert state.memory.tickets["t7"] == Ticket(status=3) and len(state.memory.tickets) == 2000
        with pytest.raises(StateValidationError, match=r"memory\.tickets\.t9\.status"):
            await session.update(memory={"tickets": {"t9": {"status": "open"}}})


async def test_small_patches_cannot_take_a_large_memory_past_the_limit(monkeypatch):
    monkeypatch.setattr(limits, "MEMORY_BYTES", 2**20)
    async with Sessions(store=":memory:") as sessions:
        session = await sessions.create("s")
        for number in range(10):
            await session.update(memory={f"k{number}": "x" * 100_000})
        with pytest.raises(StateValidationError, match="larger than the limit"):
            await session.update(memory={"last": "x" * 100_000})
