"""No write and no deploy leaves a session unreadable."""

import pytest
from pydantic import BaseModel

from stateline import SchemaError, Sessions, StateValidationError
from tests.sessions.helpers import commits, said


class One(BaseModel):
    name: str = ""
    price: str = "0"


class Two(BaseModel):
    full_name: str = ""
    price: int = 0
    tier: str = "basic"


def to_two(memory):
    return {"full_name": memory["name"], "price": int(memory["price"]) * 100}


@pytest.fixture
async def old(store):
    session = await Sessions(One, store=store).create("s", memory={"price": "1"})
    await session.update(memory={"name": "Jane", "price": "7"})
    return session


@pytest.fixture
def new(old, store):
    return Sessions(Two, store=store, migrations=[to_two]).open("s")


@pytest.mark.parametrize(
    ("patch", "named"), [({"count": "x"}, "count"), ({"cuont": 1}, "cuont"), ({"count": 1001}, "over cap")]
)
async def test_a_bad_change_beside_a_valid_one_refuses_the_whole_write(session, patch, named):
    with pytest.raises(StateValidationError, match=named):
        await session.update(memory={"total": 5} | patch, messages=[said("x")])
    state = await session.update(memory={"total": 1})
    assert (state.version, state.memory.total, state.messages) == (2, 1, [])


async def test_a_migration_applies_on_read_and_is_committed_once_with_the_next_write(new):
    assert (await new.get()).memory == Two(full_name="Jane", price=700)
    assert (await new.update(memory={"tier": "basic"})).version == 2
    await new.update(memory={"tier": "gold"}, expect=2)
    assert (await new.update(messages=[said("x")])).memory.price == 700
    assert [commit.author for commit in await commits(new)] == ["api", "api", "migration", "api", "api"]
    assert (await new.get(at=1)).memory == Two(price=100)
    assert await new.diff(2, 4) == [{"op": "replace", "path": "/tier", "value": "gold"}]
    assert (await new.rewind(1)).memory == Two(price=100)


async def test_old_code_refuses_a_migrated_session_rather_than_drop_data(old, new):
    before = await new.update(memory={"tier": "gold"})
    for call in (old.get(), old.set(One()), old.update(messages=[said("x")]), old.reset(), old.fork("b")):
        with pytest.raises(SchemaError, match="schema version 2"):
            await call
    assert await new.get() == before


async def test_a_new_field_with_a_default_needs_no_migration_and_old_code_does_not_drop_it(old, store):
    class More(One):
        tier: str = "basic"

    new = Sessions(More, store=store).open("s")
    assert (await new.get()).memory.tier == "basic"
    before = await new.update(memory={"tier": "gold"})
    assert (await old.get()).memory == One(name="Jane", price="7")
    with pytest.raises(StateValidationError, match="tier"):
        await old.update(memory={"tier": "x"})
    assert await new.get() == before
    await old.update(memory={"name": "x"}, messages=[said("x")])
    assert (await new.get()).memory == More(name="x", price="7", tier="gold")


async def test_a_field_that_a_migration_leaves_behind_is_kept_for_a_later_one(old, store, caplog):
    forgetful = Sessions(Two, store=store, migrations=[dict]).open("s")
    assert (await forgetful.update(memory={"tier": "gold"})).memory.full_name == ""
    assert "['name']" in caplog.text

    def mend(memory):
        memory["full_name"] = memory.pop("name")
        return memory

    await Sessions(Two, store=store, migrations=[dict, mend]).open("s").update(memory={"price": 1})
    assert (await Sessions(store=store).open("s").get()).memory == {
        "full_name": "Jane",
        "price": 1,
        "tier": "gold",
    }


@pytest.mark.parametrize(
    ("migration", "text"),
    [
        (lambda memory: memory["nope"], r"schema 1 to 2\) raised KeyError: 'nope'"),
        (lambda memory: memory.clear(), "must return a dict"),
        (lambda memory: {"fullname": memory["name"]}, r"invalid.*memory\.fullname"),
        (lambda memory: {"price": memory["name"]}, r"invalid.*memory\.price"),
    ],
)
async def test_a_failing_migration_says_why_and_stores_nothing(old, store, migration, text):
    before, broken = await old.get(), Sessions(Two, store=store, migrations=[migration]).open("s")
    for call in (broken.get(), broken.update(messages=[said("x")]), broken.fork("b")):
        with pytest.raises(SchemaError, match=text):
            await call
    assert (await old.get(), await old.branches()) == (before, ["main"])


async def test_branches_from_before_a_migration_merge_after_it(old, new):
    await (await old.fork("b")).update(memory={"price": "8"})
    await new.update(memory={"tier": "gold"})
    assert (await new.merge("b")).memory == Two(full_name="Jane", price=800, tier="gold")


async def test_a_copy_is_migrated_exactly_once(old, new, store):
    await new.update(memory={"tier": "gold"})
    bare, typed = (
        Sessions(store=store, name="to"),
        Sessions(Two, store=store, name="to", migrations=[to_two]),
    )
    await Sessions(store=store).open("s").copy(bare, id="a")
    await Sessions(store=store).open("s").copy(typed, id="b", at=2)
    await new.copy(bare, id="c")
    assert [(await typed.open(id).get()).memory.price for id in "abc"] == [700] * 3


async def test_a_blank_memory_is_copied_as_it_is_read_with_no_migration(store):
    bare = await Sessions(store=store).create("s")
    typed = Sessions(Two, store=store, migrations=[to_two])
    assert (await (await bare.copy(typed, id="t")).get()).memory == (await typed.open("s").get()).memory


async def test_rewinding_without_the_schema_keeps_each_memorys_schema_version(store):
    bare = await Sessions(store=store).create("s", memory={"name": "Jane", "price": "7"})
    typed = Sessions(Two, store=store, migrations=[to_two]).open("s")
    state = await typed.update(memory={"tier": "gold"})
    await bare.reset()
    await bare.rewind(state.version)
    assert (await typed.get()).memory == state.memory
