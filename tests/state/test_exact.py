"""A value comes back from the memory as it was given, or is refused with its path."""

import array
import random
import re
from collections import ChainMap, Counter, OrderedDict, UserDict, UserList, defaultdict, deque, namedtuple
from collections.abc import Iterable
from dataclasses import dataclass
from datetime import date
from decimal import Decimal
from enum import Enum, IntEnum
from fractions import Fraction
from typing import Annotated, Any
from uuid import UUID

import numpy as np
import pytest
from pydantic import BaseModel, Field, create_model, field_validator

from stateline import Agent, Append, Context, Reducer, SchemaError, Sessions, StateValidationError, ToolResult
from stateline.log.update import Update
from stateline.state.changes import apply, diff
from stateline.state.schema import as_schema
from stateline.testing import ScriptedModel, ToolCall
from stateline.tools.result_text import result_text
from tests.state.memory import Memory, model_of


class Name(str):
    pass


class Cents(int):
    pass


class Money(float):
    def __init__(self, _):
        self.currency = "NOK"


class Cat(BaseModel):
    name: str = ""


class Dog(BaseModel):
    name: str = ""


@dataclass
class Line:
    price: Decimal
    note: Any = None


Pair = namedtuple("Pair", "a b")
Size, Level = Enum("Size", {"S": "s"}), IntEnum("Level", "LOW")

UNUSUAL = [
    *(deque([1]), deque([1], maxlen=3), defaultdict(list, a=[1]), defaultdict(lambda: 7, a=1), Counter(a=2)),
    *(OrderedDict(b=1, a=2), ChainMap({"a": 1}), UserDict(a=1), UserList([1]), Pair(1, 2), range(3)),
    *(Name("a"), Cents(5), Money(1.5), Decimal("1.10"), Fraction(1, 3), 1 + 2j, array.array("i", [1])),
    *(
        np.int64(3),
        np.float32(0.1),
        np.bool_(True),
        np.complex128(1j),
        np.array([1, 2]),
        np.datetime64("2030"),
    ),
    *(re.compile("a", re.IGNORECASE), {1: "a", "1": "b"}, {(1, 2): 3}, iter([1]), object()),
]


def writes(annotation, value, default=None):
    """Each way to write the value to a field `x`, or with no schema if `annotation` is None."""

    def assign(memory):
        draft = memory.load()
        (draft if annotation is None else vars(draft))["x"] = value
        memory.set(draft)

    def queue(memory):
        Memory(model).update(x=value)  # Input is checked before it is queued.
        memory.update(**Update.from_json(Update(memory={"x": value}).to_json()).memory)

    model = annotation and model_of(annotation | None, default)
    for write in (assign, queue, lambda m: m.update(x=value), lambda m: m.set({"x": value})):
        yield Memory(model), write


def name(value):
    return type(value).__name__


@pytest.mark.parametrize("value", UNUSUAL, ids=name)
def test_where_no_type_is_declared_an_unusual_value_is_refused_with_its_path(value):
    for annotation in (None, Any, dict[str, Any]):
        for given, path in (
            ({"k": value}, "k"),
            ({"k": [0, {"j": value}]}, "k.1.j"),
            ({"k": Line(1, value)}, "k.note"),
        ):
            for memory, write in writes(annotation, given):
                with pytest.raises(StateValidationError) as caught:
                    write(memory)
                assert caught.value.paths[0].startswith(f"memory.x.{path}")


@pytest.mark.parametrize(
    ("value", "stored"),
    [
        ((1, 2), [1, 2]),
        ({2, 1}, [1, 2]),
        ({1: "a"}, {"1": "a"}),
        (date(2030, 1, 2), "2030-01-02"),
        (UUID(int=0), str(UUID(int=0))),
        (b"abc", "abc"),
        (Size.S, "s"),
        (Level.LOW, 1),
        (Cat(name="Tom"), {"name": "Tom"}),
        (Line(Decimal("1.10")), {"price": "1.10", "note": None}),
        (np.float64(0.1), 0.1),
        (10**30, 10**30),
    ],
    ids=name,
)
def test_the_usual_conversions_to_json_need_no_declared_type(value, stored):
    for annotation in (None, Any):
        for memory, write in writes(annotation, value):
            write(memory)
            assert repr(memory.json["x"]) == repr(stored)


@pytest.mark.parametrize(
    ("annotation", "value", "default"),
    [
        (deque[int], deque([1]), None),
        (deque[int], deque([1], maxlen=3), deque(maxlen=3)),
        (Any, deque([1], maxlen=3), deque(maxlen=3)),
        (defaultdict[str, list[int]], defaultdict(list, a=[1]), None),
        (dict[str, int], defaultdict(int, a=1), defaultdict(int)),
        (dict[str, int], Counter(a=1), Counter()),
        (Counter[str], Counter(a=2), None),
        (OrderedDict[str, int], OrderedDict(b=1, a=2), None),
        (Pair, Pair(1, 2), None),
        (tuple[str, Decimal], ("1", Decimal("1.10")), None),
        (Decimal | int, Decimal("1.10"), None),
        (Fraction, Fraction(1, 3), None),
        (complex, 0.1 + 2j, None),
        (re.Pattern, re.compile("(?i)a"), None),
        (Cat | Dog, Cat(), None),
    ],
    ids=name,
)
def test_a_declared_type_comes_back_exactly(annotation, value, default):
    for memory, write in writes(annotation, value, default):
        write(memory)
        assert repr(memory.load().x) == repr(value)


@pytest.mark.parametrize(
    ("annotation", "value", "default"),
    [
        (deque[int], deque([1], maxlen=3), None),
        (deque[int], [1, 2, 3, 4], deque(maxlen=3)),
        (defaultdict[str, int], defaultdict(lambda: 100, a=1), None),
        (float, Decimal("1.000000000000000000001"), None),
        (float, 2**53 + 1, None),
        (float, Money(1.5), None),
        (str, Decimal(1), None),
        (str | Decimal, Decimal(1), None),
        (list[int] | set[int], {1}, None),
        (Cat | Dog, Dog(), None),
        (re.Pattern, re.compile("a", re.IGNORECASE), None),
        (dict[int, str], {1: "a", "1": "b"}, None),
    ],
    ids=name,
)
def test_a_value_that_its_declared_type_would_change_is_refused(annotation, value, default):
    for memory, write in writes(annotation, value, default):
        with pytest.raises(StateValidationError, match=r"memory\.x"):
            write(memory)


@pytest.mark.parametrize(
    ("annotation", "value"),
    [(int, Cents(5)), (str, Name("a")), (float, Decimal("0.5")), (dict[str, int], Counter(a=1))],
    ids=name,
)
def test_an_equal_value_becomes_the_declared_type(annotation, value):
    for memory, write in writes(annotation, value):
        write(memory)
        assert memory.load().x == value and type(memory.load().x) is not type(value)


def test_a_validator_may_rebuild_a_value_whose_type_is_not_declared():
    class Prices(BaseModel):
        x: dict[str, Any] = {}
        to_decimal = field_validator("x")(lambda x: {key: Decimal(price) for key, price in x.items()})

    memory = Memory(Prices, x={"tea": "1.10"})
    assert memory.set(memory.load()) == {"x": {"tea": "1.10"}}


@pytest.mark.parametrize(
    ("annotation", "default"),
    [(Any, Decimal(1)), (dict[str, deque[int]], {"a": deque(maxlen=2)}), (Iterable[int], ())],
)
def test_a_field_that_could_not_come_back_is_refused_where_it_is_declared(annotation, default):
    with pytest.raises(SchemaError, match=r"memory\.x"):
        as_schema(model_of(annotation, default))


class Shelf(BaseModel):
    recent: Annotated[deque[int], Append] = Field(default_factory=lambda: deque(maxlen=3))
    last: Annotated[deque[int], Reducer(lambda old, new: old + deque([new]))] = deque(maxlen=2)
    by_user: dict[str, deque[int]] = Field(default_factory=lambda: defaultdict(lambda: deque(maxlen=2)))
    scores: dict[str, int] = Field(default_factory=lambda: defaultdict(lambda: 100))
    ranked: OrderedDict[str, int] = OrderedDict()


def test_reducers_and_races_keep_a_deque_within_its_bound():
    memory = Memory(Shelf)
    for number in range(4):
        memory.update(recent=[number, number + 10], last=number)
    assert (memory.json["recent"], memory.json["last"]) == ([12, 3, 13], [2, 3])
    assert memory.race(lambda draft: draft.recent.append(7), recent=8) == []
    assert memory.json["recent"] == [13, 8, 7]


def test_a_new_order_survives_another_writers_change():
    memory = Memory(Shelf, ranked={"a": 1, "b": 2})
    assert memory.race(lambda draft: draft.ranked.move_to_end("a"), ranked={"b": 3, "c": 4}) == []
    assert list(memory.json["ranked"].items()) == [("b", 3), ("a", 1), ("c", 4)]


def test_a_diff_gives_an_ordered_dict_its_order():
    draw = random.Random(0)
    for _ in range(300):
        old, new = (
            {key: draw.randrange(2) for key in draw.sample("abcdefghijkl", draw.randrange(12))} for _ in "12"
        )
        assert list(apply(old, diff(old, OrderedDict(new))).items()) == list(new.items())


@pytest.mark.parametrize("padding", [0, 70_000])
async def test_tools_edit_containers_as_plain_python_does(store, padding):
    def change(shelf, draw):
        key, number = draw.choice("abc"), draw.randrange(100)
        shelf.recent.append(number)
        shelf.by_user[key].append(number)
        shelf.scores[key * draw.randrange(1, 40)] -= 1
        shelf.ranked.setdefault(key, 0)
        shelf.ranked.move_to_end(key, last=number % 2)

    def edit(ctx: Context, seed: int):
        for shelf in (ctx.memory, ctx.memory.shelves[0]):
            for step in range(30):
                change(shelf, random.Random(seed * 30 + step))

    schema = create_model("Shop", __base__=Shelf, shelves=(list[Shelf], [Shelf()]), pad=(str, "x" * padding))
    script, expected = [*(ToolCall("edit", {"seed": seed}) for seed in range(6)), "ok"], Shelf()
    await Agent(schema, model=ScriptedModel(script), tools=[edit], store=store).run("go", session_id="s")
    for seed in range(180):
        change(expected, random.Random(seed))
    memory = (await Sessions(schema, store=store).open("s").get()).memory
    for shelf in (memory, memory.shelves[0]):
        assert all(getattr(shelf, field) == value for field, value in expected)
        assert (shelf.recent.maxlen, shelf.by_user["a"].maxlen, shelf.scores["new"]) == (3, 2, 100)


async def test_the_model_is_told_the_path_of_what_was_not_kept_or_shown(store):
    def count(ctx: Context):
        ctx.memory["words"] = Counter("aa")

    def fetch():
        return ToolResult({"rows": [1, object()]}, memory={"fetched": True}, end_turn=True)

    model = ScriptedModel([ToolCall("count"), ToolCall("fetch"), "ok"])
    turn = await Agent(model=model, tools=[count, fetch], store=store).run("go")
    counted, fetched = (message.text for message in turn.messages if message.role == "tool")
    assert "was not saved" in counted and "memory.words: this Counter would come back as dict" in counted
    assert fetched.startswith("The tool ran") and "result.rows.1 has the type object" in fetched
    assert (turn.response, turn.state.memory) == ("ok", {"fetched": True})


class Holder(BaseModel):
    held: Any


class Table(UserDict):
    pass


class Frame:
    def __len__(self):
        return 1000

    def __str__(self):
        return "0 1 ... 999"


class Described:
    def __str__(self):
        return "Described(x=1)"


@pytest.mark.parametrize(
    ("value", "text"),
    [
        (np.arange(2000), str(list(range(2000))).replace(" ", "")),
        ([np.int64(3), np.bool_(True), np.float32(0.5), np.array([np.nan])], '[3,true,0.5,["NaN"]]'),
        (np.array(["2030-01-02T03:04:05.000000006"], "datetime64[ns]"), '["2030-01-02T03:04:05.000000006"]'),
        ({np.int64(1): Table(a=range(2))}, '{"1":{"a":[0,1]}}'),
        ([{"a": 1}.keys(), {"a": 1}.values(), UserList([1]), array.array("i", [1])], '[["a"],[1],[1],[1]]'),
        ([Decimal("1.10"), Fraction(1, 3), 1j, Cents(5), Name("a")], '["1.10","1/3","1j",5,"a"]'),
        ([iter([1]), b"\xff", float("inf")], '[[1],"_w==","Infinity"]'),
        (ValueError("no stock"), '"no stock"'),
    ],
    ids=name,
)
def test_a_result_is_shown_as_its_data(value, text):
    assert result_text(value) == text


@pytest.mark.parametrize("value", [object(), Frame(), Described(), int, len], ids=name)
def test_a_result_with_no_json_form_is_named_by_its_path_and_never_by_its_repr(value):
    for holder, path in (
        ({"a": [value]}, "a.0"),
        (Line(Decimal(1), value), "note"),
        ([Holder(held=value)], "0.held"),
    ):
        text = result_text(holder)
        assert text.startswith("The tool ran") and f": result.{path} " in text and str(value) not in text


def test_a_result_loses_no_key():
    assert "result.a has two keys" in result_text({"a": {1: 1, "1": 2}})
