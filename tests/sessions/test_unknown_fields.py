"""Old code keeps the fields that only new code knows. Its writes end as they would have under new code."""

import dataclasses
import random
from typing import Annotated, Literal

import pytest
from pydantic import BaseModel, Field, create_model, model_validator
from typing_extensions import TypedDict

from stateline import (
    DELETE,
    Add,
    Agent,
    Append,
    Context,
    PerApp,
    PerOwner,
    Reducer,
    SchemaError,
    Sessions,
    StateValidationError,
)
from stateline.state import limits
from stateline.state.schema import ModelSchema
from stateline.state.unknown import Split, split
from stateline.testing import FunctionModel, ToolCall
from tests.sessions.helpers import commits
from tests.state.memory import model_of


def release(is_new, padding=0):
    def model(name, **fields):
        return create_model(name, **fields, **({"note": (str, "")} if is_new else {}))

    item = model("Item", sku=str, count=(int, 1))
    card, cash = (model(kind, kind=(Literal[kind], kind), amount=(int, 0)) for kind in ("card", "cash"))
    profile = model("Profile", city=(str, ""), wishes=(list[item], []))
    by_sku = Reducer(lambda old, new: sorted([*old, item(**new)], key=lambda each: each.sku))
    shared = {"points": (Annotated[int, Add, PerOwner], 0), "sale": (Annotated[str, PerApp], "")}
    return model(
        "Memory",
        cart=(list[item], []),
        saved=(dict[str, item], {}),
        bought=(Annotated[list[item], Append], []),
        ranked=(Annotated[list[item], by_sku], []),
        payment=(card | cash, card()),
        profile=(Annotated[profile, PerOwner], profile()),
        total=(Annotated[int, Add], 0),
        padding=(list[str], ["x" * 1000] * padding),
        **(shared if is_new else {}),
    )


Old, New = release(False), release(True)


def items(memory):
    return [*memory.cart, *memory.saved.values(), *memory.bought, *memory.ranked, *memory.profile.wishes]


def shuffle(memory, draw, sku, *, by_identity):
    """Edit a memory. With `by_identity`, items may look alike or be renamed."""
    kind = type(memory).model_fields["cart"].annotation.__args__[0]
    for number, listed in enumerate((memory.cart, memory.profile.wishes)):
        # An item that is removed while one just like it is added would count as rebuilt.
        removes = len(listed) > 3
        listed.append(kind(sku="twin" if by_identity and not removes else f"{sku}-{number}"))
        draw.shuffle(listed)
        listed[0].count += 1
        if by_identity:
            listed[-1].sku += "!"
        if removes:
            listed.pop(draw.randrange(len(listed)))
    if len(memory.cart) > 2:
        memory.saved[sku] = memory.cart.pop(1)
    memory.payment.amount += 1


async def write(agent, id, seed, is_plain):
    session, draw, sku = agent.session(id), random.Random(seed), f"sku{seed}"
    way = draw.choice(["patch", "set" if is_plain else "function", "draft", "tool"])

    def edited(memory):
        shuffle(memory, draw, sku, by_identity=not is_plain)
        return memory

    if way == "patch":
        payment = draw.choice([DELETE, {"amount": seed}, {"amount": 0}])
        patch = {"bought": {"sku": sku}, "ranked": {"sku": str(draw.random())}, "profile": {"city": sku}}
        await session.update(memory=patch | {"payment": payment})
    elif way == "set":
        await session.set(edited((await session.get()).memory).model_dump())
    elif way == "function":
        await session.set(edited)
    elif way == "draft":
        draft = await session.draft()
        edited(draft.memory)
        await session.update(memory={"total": 1})
        await draft.save()
        draft.memory.cart.reverse()
        await draft.update({"total": 1})
    elif way == "tool":
        await agent.run(str(seed), session_id=id, deps=[edited])
    return way


def agent_of(schema, store):
    def edit(ctx: Context):
        ctx.deps[0](ctx.memory)

    model = FunctionModel(lambda request: ToolCall("edit") if request.messages[-1].role == "user" else "Ok.")
    return Agent(schema, model=model, tools=[edit], store=store)


async def annotate(session, label):
    async with session.edit() as memory:
        for number, each in enumerate([memory, memory.payment, memory.profile, *items(memory)]):
            each.note = each.note or f"{label}.{number}"
        memory.points += 1


@pytest.mark.parametrize(("seed", "padding"), [(0, 0), (1, 0), (2, 70), (3, 70)])
async def test_random_writes_by_old_code_end_as_they_do_under_new_code(store, seed, padding):
    async with (
        agent_of(release(False, padding), store) as old,
        agent_of(release(True, padding), store) as new,
    ):
        pair = {"mixed": old, "plain": new}
        for id, agent in pair.items():
            await agent.sessions.create(id, owner=id)
        for step in range(seed * 100, seed * 100 + 20):
            for id, agent in pair.items():
                if step % 3 == 0:
                    await annotate(new.session(id), step)
                way = await write(agent, id, step, is_plain=seed % 2)
            mixed, plain = [(await new.get_state(id)).memory for id in pair]
            assert mixed == plain, (step, way)
        assert sum(bool(item.note) for item in items(mixed)) > 5


@pytest.fixture
async def sides(store):
    """A session as old and as new code sees it. New code has written a note at every depth."""
    async with Sessions(Old, store=store) as old, Sessions(New, store=store) as new:
        cart = [{"sku": "a"}, {"sku": "b"}]
        await old.create("s", owner="ann", memory={"cart": cart, "profile": {"wishes": cart}})
        await annotate(new.open("s"), "n")
        yield old, new


async def memory(sessions, id="s", branch="main"):
    return (await sessions.open(id, branch).get()).memory


async def test_a_rewind_restores_the_unknown_fields_of_then(sides):
    old, new = sides
    before = await new.open("s").get()
    await new.open("s").update(memory={"note": "later", "cart": [], "points": 1, "profile": {"note": "now"}})
    await old.open("s").rewind(before.version)
    profile = before.memory.profile.model_copy(update={"note": "now"})
    assert await memory(new) == before.memory.model_copy(update={"points": 2, "profile": profile})


@pytest.mark.parametrize("way", ["merge", "rebase"])
async def test_a_merge_takes_each_sides_unknown_fields(sides, way):
    old, new = sides
    await old.open("s").fork("side")
    async with new.open("s", "side").edit() as theirs:
        theirs.note, theirs.cart[0].note = "theirs", "first"
        theirs.bought.append(theirs.cart[0])
    async with new.open("s").edit() as ours:
        ours.cart[1].note = "second"
        ours.cart.reverse()
        ours.bought.append(ours.cart[1])
    await (old.open("s").merge("side") if way == "merge" else old.open("s", "side").rebase("main", name="r"))
    merged = await memory(new, branch="main" if way == "merge" else "r")
    assert (merged.note, merged.points) == ("theirs", 1)
    assert [item.note for item in (*merged.cart, *merged.bought)] == ["second", "first", "n.3", "first"]


async def test_a_merge_tells_a_filled_in_default_from_a_change_and_refuses_a_clash(sides):
    old, new = sides
    await (await old.create("t")).fork("side")
    await new.open("t").update(metadata={"seen": True})
    await new.open("t", "side").update(memory={"note": "theirs"})
    await old.open("t").merge("side")
    assert (await memory(new, "t")).note == "theirs"
    for branch in ("main", "side"):
        await new.open("t", branch).update(memory={"note": branch})
    with pytest.raises(SchemaError, match="Both branches changed note"):
        await old.open("t").merge("side")


async def test_a_copy_has_the_unknown_fields_and_adds_nothing_to_shared_ones(sides):
    old, new = sides
    for id, target in (("by old", old), ("into new", new)):
        await old.open("s").copy(target, id=id)
        assert (await new.open(id).update(metadata={"seen": True})).memory == await memory(new)
    assert (await memory(new)).points == 1


@pytest.mark.parametrize("owner", ["ann", "bob", "cy"])
async def test_a_claim_brings_the_guests_unknown_fields(sides, owner):
    old, new = sides
    await new.owner("cy").update(memory={"profile": {"city": "Oslo"}})
    await new.create("g", memory={"points": 5, "profile": {"note": "guest", "wishes": []}})
    await old.open("g").claim(owner)
    await old.open("g").update(memory={"profile": {"city": "Rome"}})
    claimed = (await new.open("g").update(memory={"points": 1})).memory
    assert (claimed.profile.note, claimed.points) == (("n.2", 7) if owner == "ann" else ("guest", 6))


async def test_a_new_session_and_a_handle_keep_the_unknown_fields_of_shared_memory(sides):
    old, new = sides
    await old.create("t", owner="ann", memory={"profile": {"city": "Oslo"}})
    async with old.owner("ann").edit() as shared:
        shared.profile.wishes.reverse()
    kept = await memory(new, "t")
    assert (kept.points, kept.profile.city, kept.profile.note) == (1, "Oslo", "n.2")
    assert [item.note for item in kept.profile.wishes] == ["n.6", "n.5"]


async def test_a_callers_unknown_key_is_refused_and_delete_removes_a_stored_one(sides, store):
    old, new = sides
    session, before = old.open("s"), await memory(new)
    for patch in ({"note": "x"}, {"points": 1}, {"cart": [{"sku": "a", "note": "x"}]}, {"nope": DELETE}):
        for write in (lambda patch: session.update(memory=patch), session.set):
            with pytest.raises(StateValidationError):
                await write(patch)
    with pytest.raises(StateValidationError):
        await session.update(memory={"note": DELETE, "total": "x"})
    assert await memory(new) == before
    await session.update(memory={"note": DELETE, "profile": {"note": DELETE}})
    await (await session.draft()).update({"payment": {"note": DELETE}}, deep=True)
    await old.owner("ann").update(memory={"points": DELETE})
    stored = await memory(Sessions(store=store))
    assert "note" not in {*stored, *stored["profile"], *stored["payment"]} and stored["cart"][0]["note"]
    assert (await memory(new)).points == 0


async def test_unknown_fields_are_logged_once_and_cost_old_code_no_commit(sides, caplog):
    old, new = sides
    version = (await new.open("s").get()).version
    for sessions in (old, new, old, new, old):
        await sessions.open("s").update(memory={"total": 1})
    assert caplog.text.count("'cart.*.note'") == caplog.text.count("'points'") == 1
    assert [commit.changes[0].path for commit in await commits(new.open("s"), after=version)] == [
        ("memory", "total")
    ] * 5


async def test_a_memory_with_no_unknown_field_takes_none_of_these_steps(store, monkeypatch):
    monkeypatch.delattr(ModelSchema, "unknown_paths")
    monkeypatch.delattr(Split, "onto")
    monkeypatch.delattr("stateline.state.tracking._objects")
    async with agent_of(Old, store) as agent:
        await agent.sessions.create("s", owner="ann")
        assert len({await write(agent, "s", seed, is_plain=False) for seed in range(12)}) == 4


async def test_old_code_leaves_room_for_the_unknown_fields(sides, monkeypatch):
    old, new = sides
    monkeypatch.setattr(limits, "MEMORY_BYTES", 2**20)
    await new.open("s").update(memory={"note": "x" * 600_000})
    with pytest.raises(StateValidationError, match="larger than the limit"):
        await old.open("s").update(memory={"padding": ["x" * 600_000]})


class Row(BaseModel):
    name: str
    size: int = 0
    colour: str = ""
    shelf: int = 0


@pytest.mark.parametrize(
    ("new", "notes"),
    [
        ([("b", 2, "blue", 2), ("a", 9, "pink", 9)], ["B", "A"]),
        ([("z", 1, "red", 1), ("b", 2, "blue", 2)], ["A", "B"]),
        ([("z", 1, "", 0), ("b", 2, "blue", 2)], [None, "B"]),
        ([("z", 0, "", 0), ("a", 1, "red", 1), ("a", 1, "red", 1)], [None, "A", None]),
    ],
)
def test_without_its_object_an_item_is_known_by_its_first_field_or_by_most_of_the_others(new, notes):
    def rows(values):
        return [dict(zip(Row.model_fields, value, strict=True)) for value in values]

    schema, old = ModelSchema(model_of(list[Row])), rows([("a", 1, "red", 1), ("b", 2, "blue", 2)])
    stored = split(schema, {"x": [row | {"note": row["name"].upper()} for row in old]})
    assert [row.get("note") for row in stored.onto({"x": rows(new)}, schema.shape).whole["x"]] == notes


class Text(BaseModel):
    type: Literal["text"]
    text: str


class Image(BaseModel, extra="forbid"):
    type: Literal["image"]


class Open(BaseModel, extra="allow"):
    row: Row


class OwnInit(BaseModel):
    name: str

    def __init__(self, **fields):
        super().__init__(**fields)


class Renaming(BaseModel):
    name: str

    @model_validator(mode="before")
    @classmethod
    def rename(cls, raw):
        return {"name" if key == "title" else key: value for key, value in raw.items()}


@dataclasses.dataclass
class Point:
    x: int


class Address(TypedDict):
    city: str


ROW = Row(name="a").model_dump()


@pytest.mark.parametrize(
    ("annotation", "stored", "path"),
    [
        (Annotated[Text | Image, Field(discriminator="type")], {"type": "text", "text": "", "new": 1}, ()),
        (Text | Image | int, {"type": "image", "new": 1}, ()),
        (Point | Row | None, ROW | {"new": 1}, ()),
        (tuple[int, Point], [1, {"x": 1, "new": 1}], ("*",)),
        (dict[int, list[Address]], {"1": [{"city": "", "new": 1}]}, ("*", "*")),
        (Open, {"row": ROW | {"new": 1}, "extra": 1}, ("row",)),
        (OwnInit, {"name": "a", "new": 1}, ()),
    ],
)
def test_an_unknown_field_is_found_in_every_kind_of_type(annotation, stored, path):
    schema = ModelSchema(model_of(annotation))
    memory = split(schema, {"x": stored})
    assert (memory.patterns(schema.shape), memory.whole) == ({("x", *path, "new")}, {"x": stored})


def test_a_key_that_a_validator_renames_is_not_unknown():
    assert split(ModelSchema(Renaming), {"title": "a", "new": 1}).whole == {"name": "a", "new": 1}


def test_another_member_of_a_union_does_not_inherit_unknown_fields():
    schema = ModelSchema(model_of(Text | Image))
    stored = split(schema, {"x": {"type": "image", "new": 1}})
    assert not stored.onto({"x": {"type": "text", "text": ""}}, schema.shape).has_unknown
