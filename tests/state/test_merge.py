import asyncio
import dataclasses
import enum
from datetime import timedelta
from decimal import Decimal
from typing import Annotated, Any, Generic, Literal, NotRequired, TypeVar

import pytest
from pydantic import BaseModel, Field, RootModel
from typing_extensions import TypedDict

from stateline.state.errors import SchemaError, StateValidationError
from stateline.state.merge import ThreeWay, patched
from stateline.state.reducers import Add, Append, Reducer, Replace
from stateline.state.schema import MEMORY, as_schema
from stateline.state.shape import FREE
from stateline.state.values import DELETE, same
from tests.state.memory import Memory, model_of

T = TypeVar("T")


class User(BaseModel):
    name: str | None = "guest"
    city: str = ""


class Stats(BaseModel):
    count: Annotated[int, Add] = 0


class Inherited(Stats):
    pass


class Page(BaseModel, Generic[T]):
    count: Annotated[T, Add] = 0


class Node(BaseModel):
    count: Annotated[int, Add] = 0
    next: "Node | None" = None


@dataclasses.dataclass
class StatsClass:
    count: Annotated[int, Add] = 0


class StatsDict(TypedDict):
    count: NotRequired[Annotated[int, Add]]


class Kind(enum.StrEnum):
    CAT = "cat"
    DOG = "dog"


class Cat(BaseModel):
    kind: Literal["cat"] = "cat"
    name: str = ""
    lives: Annotated[int, Add] = 9


class Dog(BaseModel, extra="allow"):
    kind: Literal["dog"] = "dog"
    name: str = ""


class Shop(BaseModel):
    user: User = User()
    guest: User | None = None
    pet: Annotated[Cat | Dog, Field(discriminator="kind")] = Cat()
    visits: int = 0
    tags: list[str] = []
    notes: dict[str, Any] = {"a": 1}
    seen: Annotated[list[str], Append] = ["start"]
    labels: Annotated[set[str], Append] = {"m"}
    stock: Annotated[int, Add, Field(ge=0)] = 10
    cart: Annotated[dict[str, int], Replace] = {"a": 1}


@pytest.fixture
def shop():
    return Memory(Shop)


@pytest.mark.parametrize("model", [None, Shop])
def test_objects_merge_at_every_depth_and_lists_are_replaced(model):
    memory = Memory(model, user={"name": "Ann"}, notes={"b": {"c": 1}}, tags=["a"])
    after = memory.update(user={"city": "Oslo"}, notes={"b": {"d": False}}, tags=["b"])
    assert after["user"] == {"name": "Ann", "city": "Oslo"}
    assert (after["notes"]["b"], after["tags"]) == ({"c": 1, "d": False}, ["b"])


def test_leaving_alone_null_and_delete_are_three_results():
    patches = [{}, {"name": None}, {"name": DELETE}]
    names = [Memory(User, name="Ann").update(**patch)["name"] for patch in patches]
    assert names == ["Ann", None, "guest"]
    assert [Memory(name="Ann").update(**patch) for patch in patches] == [{"name": "Ann"}, {"name": None}, {}]


def test_delete_passes_reducers_and_absent_keys(shop):
    shop.update(stock=5)
    after = shop.update(stock=DELETE, notes={"a": DELETE, "absent": DELETE})
    assert (after["stock"], after["notes"]) == (10, {})


def test_creation_merges_over_the_defaults_without_reducers():
    created = Memory(Shop, notes={"b": 2}, seen=["x"], stock=1, cart={"b": 2}).json
    assert [created[key] for key in ("notes", "seen", "stock", "cart")] == [
        {"a": 1, "b": 2},
        ["x"],
        1,
        {"b": 2},
    ]


def test_a_patch_changes_nothing_in_place_and_can_be_shallow():
    old = {"a": {"b": 1}, "c": 1}
    assert patched(old, {"a": {"d": 2}}, MEMORY) == {"a": {"b": 1, "d": 2}, "c": 1}
    assert patched(old, {"a": {"d": 2}}, MEMORY, deep=False) == {"a": {"d": 2}, "c": 1}
    assert old == {"a": {"b": 1}, "c": 1}


@pytest.mark.parametrize("value", [object(), [DELETE], iter([1]), {(1, 2): 3}, int])
def test_a_value_that_cannot_be_stored_is_refused(value):
    with pytest.raises(StateValidationError, match="memory.x"):
        Memory(x=value)


@pytest.mark.parametrize(
    ("annotation", "old", "new", "result"),
    [
        (Annotated[list[Any], Append], [1], [2, [3]], [1, 2, [3]]),
        (Annotated[list[Any], Append], [1], "ab", [1, "ab"]),
        (Annotated[list[Any], Append], [1], None, [1, None]),
        (Annotated[list[User], Append], [], {"name": "Ann"}, [User(name="Ann")]),
        (Annotated[list[tuple[int, int]], Append], [], (1, 2), [(1, 2)]),
        (Annotated[tuple[int, ...], Append], (1,), (2, 3), (1, 2, 3)),
        (Annotated[set[int], Append], {2}, {1, 2}, {1, 2}),
        (Annotated[list[int], Append] | None, None, 1, [1]),
        (RootModel[Annotated[list[int], Append]], [1], 2, RootModel[Annotated[list[int], Append]]([1, 2])),
        (Annotated[int | None, Add], None, 2, 2),
        (Annotated[int, Add, Field(ge=0)], 5, -2, 3),
        (dict[str, Annotated[int, Add, Field(ge=0)]], {"a": 5}, {"a": -2, "b": 1}, {"a": 3, "b": 1}),
        (Annotated[Decimal, Add], Decimal("0.1"), 0.2, Decimal("0.3")),
        (Annotated[timedelta, Add], timedelta(1), timedelta(2), timedelta(3)),
        (Annotated[dict[str, int], Replace], {"a": 1}, {"b": 2}, {"b": 2}),
        (Annotated[str | None, Replace], "a", None, "a"),
        (Annotated[str, Replace], "a", "", ""),
        (Annotated[set[int], Reducer(lambda old, new: old - {new})], {1, 2}, 1, {2}),
        (Annotated[User, Reducer(lambda old, new: User(name=old.name + new))], {}, "!", User(name="guest!")),
    ],
)
def test_a_reducer_decides_for_its_field(annotation, old, new, result):
    memory = Memory(model_of(annotation), x=old)
    memory.update(x=new)
    assert memory.load().x == result


@pytest.mark.parametrize("record", [Stats, Inherited, Page[int], Node, StatsClass, StatsDict])
def test_reducers_work_at_depth_in_every_kind_of_record(record):
    memory = Memory(model_of(dict[str, record | None], {}))
    memory.update(x={"a": {"count": 2}})
    assert memory.update(x={"a": {"count": 3}})["x"]["a"]["count"] == 5


def test_reducers_work_at_any_depth_of_a_recursive_model():
    memory = Memory(Node, next={"next": {"count": 1}})
    assert memory.update(next={"next": {"count": 1}})["next"]["next"]["count"] == 2


@pytest.mark.parametrize("delta", [-11, "many", None, True, 0.5, [1]])
def test_add_refuses_what_is_no_number_or_breaks_a_constraint(shop, delta):
    with pytest.raises(StateValidationError, match="memory.stock"):
        shop.update(stock=delta)


def test_a_reducer_that_raises_refuses_the_write():
    memory = Memory(model_of(Annotated[int, Reducer(lambda old, new: old // new)], 1))
    with pytest.raises(StateValidationError, match="memory.x: its reducer raised ZeroDivisionError"):
        memory.update(x=0)


@pytest.mark.parametrize("fn", [3, asyncio.sleep])
def test_a_reducer_is_a_plain_function(fn):
    with pytest.raises(SchemaError):
        Reducer(fn)


def test_a_patch_merges_into_a_unions_member_or_switches_to_another(shop):
    assert shop.update(pet={"name": "Rex", "lives": -1})["pet"] == {"kind": "cat", "name": "Rex", "lives": 8}
    assert shop.update(pet={"kind": "dog", "toy": 1})["pet"] == {"kind": "dog", "name": "Rex", "toy": 1}
    assert shop.update(pet={"bed": 2})["pet"] == {"kind": "dog", "name": "Rex", "toy": 1, "bed": 2}


def test_a_unions_members_are_told_apart_by_enum_tags_or_by_keys():
    class Tagged(Stats):
        kind: Literal[Kind.CAT] = Kind.CAT

    memory = Memory(model_of(User | Tagged, User()))
    assert memory.update(x={"count": 1}) == {"x": {"kind": "cat", "count": 1}}
    assert memory.update(x={"count": 1}) == {"x": {"kind": "cat", "count": 2}}


def test_a_draft_and_an_update_of_different_paths_both_stay(shop):
    def edit(draft):
        draft.user.name = "Ann"
        del draft.notes["a"]

    assert shop.race(edit, user={"city": "Oslo"}, notes={"b": [2]}) == []
    assert (shop.json["user"], shop.json["notes"]) == ({"name": "Ann", "city": "Oslo"}, {"b": [2]})


def test_a_draft_adds_its_difference_and_appends_its_suffix(shop):
    def edit(draft):
        draft.stock -= 3
        draft.seen.append("draft")
        draft.labels.add("a")

    assert shop.race(edit, stock=-3, seen="head", labels="z") == []
    merged = shop.load()
    assert (merged.stock, merged.seen, merged.labels) == (4, ["start", "head", "draft"], {"a", "m", "z"})


@pytest.mark.parametrize(
    ("edit", "patch", "path"),
    [
        (lambda m: setattr(m, "visits", 1), {"visits": 1}, "visits"),
        (lambda m: setattr(m.user, "name", "Ann"), {"user": {"name": "Bo"}}, "user.name"),
        (lambda m: m.tags.append("a"), {"tags": ["b"]}, "tags"),
        (lambda m: m.notes.clear(), {"notes": {"a": 2}}, "notes.a"),
        (lambda m: m.cart.update(b=1), {"cart": {"a": 2}}, "cart"),
        (lambda m: setattr(m, "pet", Dog()), {"pet": {"name": "Tom"}}, "pet"),
    ],
)
def test_anything_else_that_both_changed_clashes_and_the_head_stays(shop, edit, patch, path):
    assert shop.race(edit, **patch) == [path]
    assert shop.json == Memory(Shop).update(**patch)


@pytest.mark.parametrize("edited", [[], ["changed"], ["changed", "draft"]])
def test_what_the_head_only_appended_follows_any_edit_of_the_list(shop, edited):
    assert shop.race(lambda m: setattr(m, "seen", edited), seen="head") == []
    assert shop.json["seen"] == [*edited, "head"]


def test_in_an_object_that_both_made_a_default_is_no_edit(shop):
    assert shop.race(lambda m: setattr(m, "guest", User(name="Ann")), guest={"city": "Oslo"}) == []
    assert shop.json["guest"] == {"name": "Ann", "city": "Oslo"}


@pytest.mark.parametrize(("edited", "clashes", "result"), [(2, [], 3), ([2], ["x.a"], 1), (None, ["x.a"], 1)])
def test_add_joins_new_numbers_and_clashes_on_anything_else(edited, clashes, result):
    memory = Memory(model_of(dict[str, Annotated[Any, Add]], {}))
    assert memory.race(lambda m: m.x.update(a=edited), x={"a": 1}) == clashes
    assert memory.json == {"x": {"a": result}}


def test_a_field_that_only_one_side_has_is_kept():
    three_way = ThreeWay(True)
    merged = three_way.merge({}, {"name": "Ann"}, {"city": "Oslo"}, as_schema(User).shape)
    assert (merged, three_way.clashes) == ({"name": "Ann", "city": "Oslo"}, [])


def test_between_branches_equal_values_do_not_clash_but_equal_looking_ones_do():
    three_way = ThreeWay(False)
    assert same(three_way.merge({}, {"a": 1, "b": 1}, {"a": 1, "b": True}, FREE), {"a": 1, "b": True})
    assert three_way.clashes == ["b"]
