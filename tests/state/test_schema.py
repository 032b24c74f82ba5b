import dataclasses
import enum
import functools
import json
import operator
from collections import deque
from datetime import UTC, date, datetime, timedelta
from decimal import Decimal
from pathlib import Path
from typing import Annotated, Any, Generic, Literal, NamedTuple, NotRequired, TypeVar
from uuid import UUID, uuid4

import pydantic
import pytest
from pydantic import AfterValidator, AliasChoices, BaseModel, Field, RootModel, SecretBytes, SecretStr
from pydantic.alias_generators import to_camel
from pydantic_core import PydanticCustomError
from typing_extensions import TypeAliasType, TypedDict

from stateline.state.errors import SchemaError, StateValidationError
from stateline.state.reducers import Add, Append, Reducer
from stateline.state.schema import as_schema, migrated
from stateline.state.values import DELETE, same
from tests.state.memory import Memory, model_of

T = TypeVar("T")


class Colour(enum.Enum):
    RED = "red"


class Level(enum.IntEnum):
    LOW = 1


class Cents(int):
    pass


class Name(str):
    pass


class User(BaseModel):
    name: str = ""
    age: int = 0


class Login(BaseModel, frozen=True):
    password: SecretStr


class Tree(BaseModel):
    children: list["Tree"] = []
    by_name: dict[str, "Tree"] = {}


class Text(BaseModel):
    type: Literal["text"] = "text"
    text: str = ""


class Image(BaseModel):
    type: Literal["image"] = "image"
    width: int = 0


class Loose(BaseModel, extra="allow"):
    pass


class Camel(BaseModel, alias_generator=to_camel):
    first_name: str = ""
    zip_code: str = Field("", validation_alias=AliasChoices("zip", "postcode"))


class Point(NamedTuple):
    x: int
    y: int


class Address(TypedDict):
    city: str
    floor: NotRequired[int]


@dataclasses.dataclass(frozen=True)
class Box(Generic[T]):
    item: T
    key: SecretStr | None = None


@pydantic.dataclasses.dataclass
class Order:
    day: date


Part = Annotated[Text | Image, Field(discriminator="type")]
Nested = TypeAliasType("Nested", "list[Nested] | int")
NOW = datetime(2024, 5, 6, 7, 8, 9, tzinfo=UTC)
VALUES = [
    (User | None, User(name="Ann")),
    (User | None, None),
    (dict[str, User], {"a": User(age=3)}),
    (dict[int, str], {7: "a"}),
    (dict[Colour, int], {Colour.RED: 1}),
    (dict[UUID, date], {UUID(int=1): NOW.date()}),
    (Tree, Tree(children=[Tree(by_name={"a": Tree()})])),
    (list[Part], [Image(width=2), Text(text="a")]),
    (Camel, Camel(firstName="Ann", zip="1")),
    (Address, {"city": "Oslo"}),
    (Box[int], Box(1, SecretStr("k"))),
    (Order, Order(NOW.date())),
    (Point, Point(1, 2)),
    (RootModel[list[SecretStr]], RootModel[list[SecretStr]]([SecretStr("k")])),
    (Nested, [[1], 2]),
    (pydantic.JsonValue, {"a": [1, 1.0, True, None]}),
    (SecretStr, SecretStr("k")),
    (SecretBytes, SecretBytes(b"k")),
    (dict[str, list[SecretStr]], {"a": [SecretStr("k")]}),
    (deque[SecretStr], deque([SecretStr("k")])),
    (set[SecretStr], {SecretStr("k"), SecretStr("j")}),
    (set[Login], {Login(password="k"), Login(password="j")}),
    (set[Box[int]], {Box(1, SecretStr("k"))}),
    (set[str], set("stateline")),
    (set[frozenset[str]], {frozenset("state"), frozenset("line")}),
    (tuple[int, User], (1, User())),
    (Colour, Colour.RED),
    (Level, Level.LOW),
    (int, Cents(5)),
    (str, Name("Ann")),
    (int, 10**100),
    (datetime, NOW),
    (timedelta, timedelta(days=1, microseconds=5)),
    (Decimal, Decimal("1.10")),
    (bytes, "é".encode()),
    (UUID, UUID(int=7)),
    (Path, Path("a/b")),
    (pydantic.HttpUrl, pydantic.HttpUrl("https://example.com/a")),
]


@pytest.mark.parametrize("strict", [False, True])
@pytest.mark.parametrize(("annotation", "value"), VALUES, ids=[str(kind)[-40:] for kind, _ in VALUES])
def test_a_value_survives_every_way_of_writing_it(annotation, value, strict):
    memory = Memory(model_of(annotation, strict=strict, frozen=strict), x=value)
    stored = json.loads(json.dumps(memory.json))
    assert memory.load().x == value
    assert same(memory.update(x=value), stored)
    assert same(memory.set(memory.load()), stored)
    assert same(memory.set({"x": value}), stored)


def test_binary_data_is_stored_as_the_model_says_or_refused():
    config = {"ser_json_bytes": "base64", "val_json_bytes": "base64"}
    memory = Memory(model_of(dict[str, list[bytes]], **config), x={"a": [b"\xff", b"abcd"]})
    memory.set(memory.load())
    assert memory.load().x == {"a": [b"\xff", b"abcd"]}
    with pytest.raises(StateValidationError, match="memory.x.*base64"):
        Memory(model_of(bytes), x=b"\xff")


def test_aliases_are_taken_and_names_are_stored():
    memory = Memory(model_of(list[Camel]), x=[{"firstName": "Ann", "postcode": "1"}])
    assert memory.json == {"x": [{"first_name": "Ann", "zip_code": "1"}]}
    memory = Memory(Camel, zip="1")
    assert memory.update(firstName="Bo") == {"first_name": "Bo", "zip_code": "1"}
    assert memory.update(firstName=DELETE) == memory.set({"zip": "1"}) == {"first_name": "", "zip_code": "1"}


def test_a_set_is_stored_in_order():
    assert Memory(model_of(set[str]), x=["b", "c", "a", "b"]).json == {"x": ["a", "b", "c"]}


def test_computed_and_cached_values_are_not_stored():
    class Cart(BaseModel):
        prices: list[int] = [1]

        @pydantic.computed_field
        def total(self) -> int:
            return sum(self.prices)

        @functools.cached_property
        def first(self):
            return self.prices[0]

    memory = Memory(Cart)
    draft = memory.load()
    assert (draft.total, draft.first) == (1, 1)
    assert memory.set(draft) == {"prices": [1]}
    draft.prices.append("2")
    assert memory.set(draft) == {"prices": [1, 2]}


def test_a_default_factory_runs_once():
    memory = Memory(model_of(UUID, Field(default_factory=uuid4)))
    created = memory.json
    assert memory.update() == memory.set(memory.load()) == created


@pytest.mark.parametrize(
    ("annotation", "default", "stored"),
    [(Decimal, 0, "0"), (float, 0, 0.0), (set[str], [], []), (User, {}, {"name": "", "age": 0})],
)
def test_a_loosely_typed_default_settles(annotation, default, stored):
    assert same(Memory(model_of(annotation, default)).json, {"x": stored})


def test_an_invalid_default_is_the_schemas_fault():
    with pytest.raises(SchemaError, match="memory.x.*Defaults must be valid"):
        Memory(model_of(str, None))


def test_a_transforming_validator_must_reach_a_fixed_point():
    assert Memory(model_of(Annotated[str, AfterValidator(str.lower)]), x="A").json == {"x": "a"}
    with pytest.raises(SchemaError, match="memory.x changes each time"):
        Memory(model_of(Annotated[int, AfterValidator(lambda n: n * 2)]), x=1)


@pytest.mark.parametrize("beside", [int, Loose])
@pytest.mark.parametrize(
    ("annotation", "value", "path", "hint"),
    [
        (User, {"nmae": "a"}, "nmae", "name"),
        (User, {"nmae": DELETE}, "nmae", "name"),
        (User | str, {"nmae": "a"}, "nmae", "name"),
        (list[User], [{"nmae": "a"}], "0.nmae", "name"),
        (tuple[User, User], [{}, {"nmae": "a"}], "1.nmae", "name"),
        (dict[str, User | None], {"k": {"nmae": "a"}}, "k.nmae", "name"),
        (Part, {"type": "text", "txet": "a"}, "txet", "text"),
        (Address, {"city": "a", "flor": 1}, "flor", "floor"),
        (Box[int], {"item": 1, "keyy": None}, "keyy", "key"),
    ],
)
def test_a_misspelt_key_is_refused_with_a_hint(annotation, value, path, hint, beside):
    model = pydantic.create_model("Model", x=annotation, y=(beside | None, None))
    with pytest.raises(StateValidationError, match=f"^Validation.*memory.x.{path}: .*mean '{hint}'"):
        Memory(model, x=value)


def test_a_model_that_allows_extras_keeps_them():
    memory = Memory(model_of(tuple[int, Loose]), x=(1, {"a": {"b": 1}}))
    assert memory.set(memory.load()) == {"x": [1, {"a": {"b": 1}}]}


def test_an_error_names_each_path_as_it_is_in_the_memory():
    model = pydantic.create_model("Model", user=User, parts=list[Part], either=int | list[int], needed=int)
    with pytest.raises(StateValidationError) as caught:
        Memory(model, user={"age": "x"}, parts=[{"type": "text", "text": 1}], either="x")
    paths = {"memory.user.age", "memory.parts.0.text", "memory.either", "memory.needed"}
    assert set(caught.value.paths) == paths


@pytest.mark.parametrize("count", [100, 101, 5000])
def test_of_many_errors_the_first_hundred_are_named(count):
    keys = [f'}},{{"type":{n}' for n in range(count)]
    with pytest.raises(StateValidationError) as caught:
        Memory(model_of(dict[str, list[int]]), x={key: [1, "a"] for key in keys})
    assert caught.value.paths == [f"memory.x.{key}.1" for key in keys[:100]]
    assert "valid integer" in caught.value.redacted


def test_unchecked_edits_of_an_instance_are_caught():
    class Admin(User):
        level: int = 1

    memory = Memory(model_of(User, User(), validate_assignment=True))
    draft = memory.load()
    draft.x.age = "old"
    for bad in (draft, memory.load().model_copy(update={"x": 1}), memory.schema.model(x=Admin())):
        with pytest.raises(StateValidationError, match="memory.x"):
            memory.set(bad)


@pytest.mark.parametrize("annotation", [float, Any, list[float] | float])
@pytest.mark.parametrize("number", [float("nan"), float("inf")])
def test_nan_and_infinity_are_refused(annotation, number):
    memory = Memory(model_of(annotation, 0.0))
    with pytest.raises(StateValidationError, match="memory.x: .*NaN"):
        memory.update(x=number)
    with pytest.raises(StateValidationError, match="memory.x: .*NaN"):
        memory.set(memory.schema.model(x=number))


def test_text_that_would_parse_as_nan_is_refused_only_as_a_number():
    assert Memory(model_of(str), x="NaN").json == {"x": "NaN"}
    with pytest.raises(StateValidationError, match="memory.x: .*NaN"):
        Memory(model_of(float), x="NaN")


def test_a_lone_surrogate_is_replaced_on_entry():
    memory, dirty = Memory(model_of(dict[str, str], {})), {"k\ud800": "\ud83d\ude00\udc00"}
    draft = memory.load()
    draft.x = dirty
    assert (
        memory.update(x=dirty) == memory.set(draft) == Memory(x=dirty).json == {"x": {"k\ufffd": "😀\ufffd"}}
    )


def raising(error):
    def validator(value):
        raise error

    return Annotated[str, AfterValidator(validator)]


@pytest.mark.parametrize(
    ("annotation", "value"),
    [
        (raising(ValueError("hunter2")), "a"),
        (raising(KeyError("hunter2")), "a"),
        (raising(PydanticCustomError("mine", "Input hunter2 is wrong")), "a"),
        (Part, {"type": "hunter2"}),
    ],
)
def test_the_redacted_text_quotes_no_value(annotation, value):
    with pytest.raises(StateValidationError, match="hunter2") as caught:
        Memory(model_of(annotation), x=value)
    assert "hunter2" not in caught.value.redacted


def test_the_redacted_text_keeps_what_is_safe():
    with pytest.raises(StateValidationError) as caught:
        Memory(model_of(Annotated[set[int], Field(max_length=1)]), x=[1, 2])
    assert "memory.x: Set should have at most 1 item" in caught.value.redacted


@pytest.mark.parametrize("model", [None, model_of(dict[str, list[int]])])
def test_a_memory_shares_nothing_with_its_callers(model):
    given = {"a": [1]}
    memory = Memory(model, x=given)
    given["a"].append(2)
    dict(memory.load())["x"]["a"].append(3)
    assert memory.json == {"x": {"a": [1]}}


@pytest.mark.parametrize("model", [None, User])
def test_a_memory_is_an_object(model):
    with pytest.raises(StateValidationError, match="must be an object, not list"):
        Memory(model).set([])


@pytest.mark.parametrize(
    ("schema", "text"),
    [
        (User(), "model class"),
        (dict, "model class"),
        (RootModel[int], "named fields"),
        (model_of("Undefined"), "not fully defined"),
        (model_of(list[model_of(int, Field(exclude=True))]), "Model.x is excluded"),
        (model_of(Annotated[str, Add]), "memory.x .*number"),
        (model_of(dict[str, Annotated[str, Append]]), r"memory.x.\* .*list"),
        (model_of(Annotated[int, Add, Reducer(max)]), "one reducer"),
        (model_of(Annotated[int, Reducer]), "one reducer"),
        (model_of(Annotated[list[int], operator.add]), r"Reducer\(fn\)"),
    ],
)
def test_a_wrong_declaration_is_refused_at_once(schema, text):
    with pytest.raises(SchemaError, match=text):
        as_schema(schema)


def test_migrations_run_in_order_from_the_stored_version():
    steps = [lambda old: {"n": old["n"] + 1}, lambda old: {"n": old["n"] * 10}]
    assert [migrated({"n": 1}, version, steps)["n"] for version in (1, 2, 3)] == [20, 10, 1]
    with pytest.raises(SchemaError, match="schema 1 to 2.*KeyError"):
        migrated({}, 1, steps)
    with pytest.raises(SchemaError, match="must return a dict"):
        migrated({}, 1, [lambda old: None])


def test_an_error_in_a_union_is_about_the_member_that_fits_best():
    with pytest.raises(StateValidationError) as caught:
        Memory(model_of(Text | User), x={"name": "Ann", "age": "old"})
    assert caught.value.paths == ["memory.x.age"]
