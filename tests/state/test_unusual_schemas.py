"""Schemas that are rare but legitimate lose no write."""

import dataclasses
from decimal import Decimal
from typing import Annotated, Generic, NamedTuple, TypeVar
from uuid import UUID

import pytest
from pydantic import Base64Str, BaseModel, Field, SecretStr, StringConstraints, create_model
from typing_extensions import TypeAliasType, TypedDict

from stateline.state.errors import SchemaError, StateValidationError
from stateline.state.reducers import Add
from stateline.state.values import DELETE
from tests.state.memory import Memory, model_of

T = TypeVar("T")
Count = Annotated[int, Add]
ByName = TypeAliasType("ByName", dict[str, T], type_params=(T,))


@dataclasses.dataclass
class Box(Generic[T]):
    v: T


class Slot(TypedDict, Generic[T]):
    v: T


class Cell(BaseModel, Generic[T]):
    v: T


Cells = TypeAliasType("Cells", Cell[T], type_params=(T,))


class Tally(BaseModel):
    n: Count = 0


class Point(NamedTuple):
    x: int = 0
    y: int = 0


class OwnInit(BaseModel):
    def __init__(self, **fields):
        super().__init__(**fields)


@pytest.mark.parametrize("generic", [ByName, Box, Slot, Cells])
def test_a_reducer_works_inside_the_argument_of_a_generic_type(generic):
    memory = Memory(model_of(generic[Tally]), x={"v": {"n": 1}})
    assert memory.update(x={"v": {"n": 2}}) == {"x": {"v": {"n": 3}}}


@pytest.mark.parametrize(
    ("kind", "config", "key", "stored"),
    [
        (float, {}, 1, "1.0"),
        (UUID, {}, UUID(int=7).hex, str(UUID(int=7))),
        (Annotated[str, StringConstraints(to_lower=True)], {}, "Jane", "jane"),
        (str, {"str_strip_whitespace": True}, "jane ", "jane"),
    ],
)
def test_a_key_that_validation_rewrites_finds_its_stored_entry(kind, config, key, stored):
    memory = Memory(model_of(dict[kind, Count], {}, **config))
    memory.update(x={key: 1})
    assert memory.update(x={key: 2}) == {"x": {stored: 3}}
    assert memory.update(x={key: DELETE}) == {"x": {}}


def test_an_invalid_key_is_named():
    with pytest.raises(StateValidationError, match=r"memory\.x\.one"):
        Memory(model_of(dict[int, int], {1: 1})).update(x={"one": 1})


def test_a_patch_keeps_the_other_fields_of_a_named_tuple():
    assert Memory(model_of(Point, Point(1, 2))).update(x={"x": 5}) == {"x": [5, 2]}


def test_a_model_with_its_own_init_refuses_an_unknown_key():
    with pytest.raises(StateValidationError, match=r"memory\.nmae"):
        Memory(create_model("Model", __base__=OwnInit, name=(str, ""))).update(nmae="Jo")


def test_an_alias_below_a_models_own_init_needs_validation_by_name():
    def model(**config):
        inner = model_of(str, Field("", alias="X"), **config)
        return create_model("Outer", __base__=OwnInit, inner=(inner, inner()))

    with pytest.raises(SchemaError, match=r"memory\.inner\.x has an alias.*validate_by_name=True on Model"):
        Memory(model())
    assert Memory(model(validate_by_name=True)).update(inner={"X": "Jo"}) == {"inner": {"x": "Jo"}}


def test_an_unchecked_assignment_leaves_the_other_fields_as_they_were():
    class Model(BaseModel, ser_json_bytes="base64", val_json_bytes="base64"):
        blob: bytes = b"abcd"
        text: Base64Str = "abcd"
        secret: SecretStr = SecretStr("hush")
        price: Decimal = Decimal(0)

    memory = Memory(Model)
    before, edited = memory.json, memory.load()
    edited.price = 5
    assert memory.set(edited) == before | {"price": "5"}
