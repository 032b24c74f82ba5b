"""Merging, reducers, `set`, `edit`, `expect`, keys and history."""

import json

import pytest
from pydantic import BaseModel

from stateline import DELETE, Agent, ConflictError, Message, SchemaError, SessionNotFoundError, Sessions
from stateline.log.update import Update
from stateline.testing import ScriptedModel
from tests.sessions.helpers import Memory, User, commits, said, texts


async def test_objects_merge_and_everything_else_is_replaced(free):
    await free.update(memory={"a": {"b": {"x": 1, "list": [1, 2]}}, "c": {"d": 1}})
    state = await free.update(memory={"a": {"b": {"y": 2, "list": [3]}}, "c": 5})
    assert state.memory == {"a": {"b": {"x": 1, "y": 2, "list": [3]}}, "c": 5}


async def test_a_name_a_sibling_and_another_section_all_remain(session):
    for patch in ({"user": {"name": "Jane"}}, {"user": {"city": "Oslo"}}, {"notes": {"a": 1}}):
        await session.update(memory=patch)
    assert (await session.get()).memory == Memory(user=User(name="Jane", city="Oslo"), notes={"a": 1})


async def test_leaving_nulling_and_deleting_a_field_differ(session):
    patches = [{"name": "Jane"}, {"city": "Oslo"}, {"name": None}, {"name": DELETE}]
    names = [(await session.update(memory={"user": patch})).memory.user.name for patch in patches]
    assert names == ["Jane", "Jane", None, "guest"]


async def test_delete_removes_a_free_key(free):
    await free.update(memory={"a": 1, "b": 2}, metadata={"a": 1}, goto="node")
    state = await free.update(memory={"a": DELETE, "absent": DELETE}, metadata={"a": DELETE}, goto=DELETE)
    assert (state.memory, state.metadata, state.goto) == ({"b": 2}, {}, None)


async def test_values_that_python_calls_equal_are_still_changes(free):
    for value in (1, True, 1.0):
        await free.update(memory={"x": [value]})
    assert [repr(commit.changes[0].value) for commit in await commits(free, after=2)] == ["True", "1.0"]


@pytest.mark.parametrize(
    ("field", "values", "expected"),
    [
        ("seen", ["a", ["b", "c"], []], ["a", "b", "c"]),
        ("points", [(1, 2), [(3, 4)]], [(1, 2), (3, 4)]),
        ("total", [5, -2], 3),
        ("best", [7, 3], 7),
        ("filters", [{"a": "1"}, {"b": "2"}, None], {"b": "2"}),
        ("total", [5, DELETE], 0),
    ],
)
async def test_a_reducer_decides_for_its_field(session, field, values, expected):
    for value in values:
        await session.update(memory={field: value})
    assert getattr((await session.get()).memory, field) == expected


@pytest.mark.parametrize(
    "patch", [{"user": User(tags=["b"])}, {"user": {"tags": "b", "name": DELETE}}, {"points": (1, 2)}]
)
async def test_an_update_means_the_same_after_waiting_in_the_log(sessions, patch):
    stored = Update.from_json(json.loads(json.dumps(Update.of(patch).to_json())))
    start = {"user": {"name": "Jane", "tags": ["a"]}}
    now, later = await sessions.create(memory=start), await sessions.create(memory=start)
    assert (await later.update(memory=stored.memory)).memory == (await now.update(memory=patch)).memory
    assert stored.digest() == Update.of(patch).digest()


async def test_a_write_with_no_effect_adds_no_commit(session):
    state = await session.update(memory={"count": 1}, messages=[said("hi", "m")], config={"a": 1})
    assert await session.update() == state
    assert await session.update(memory={"count": 1}, messages=[said("hi", "m")], config={"a": 1}) == state
    assert await session.set(state.memory) == state
    async with session.edit() as memory:
        memory.count = 1
    assert await session.get() == state


async def test_set_replaces_the_memory_without_reducers(session):
    await session.update(memory={"seen": "a", "total": 5, "count": 1})
    assert (await session.set({"seen": ["b"], "total": 1})).memory == Memory(seen=["b"], total=1)
    assert (await session.set(lambda old: Memory(total=old.total + 1))).memory == Memory(total=2)


async def test_edit_saves_nested_changes_as_one_commit(session):
    async with session.edit() as memory:
        memory.user.tags.append("a")
        memory.total += 2
    state = await session.get()
    assert (state.version, state.memory) == (2, Memory(user=User(tags=["a"]), total=2))


async def test_edit_is_dropped_on_an_exception(session):
    with pytest.raises(KeyError):
        async with session.edit() as memory:
            memory.count = 1
            raise KeyError
    assert (await session.get()).version == 1


async def test_a_stale_expect_names_what_changed(session):
    await session.update(memory={"user": {"name": "Jane"}}, expect=1)
    with pytest.raises(ConflictError, match="at 2") as caught:
        await session.update(memory={"count": 1}, expect=1)
    assert caught.value.paths == ["user.name"]
    assert (await session.get()).version == 2


async def test_a_repeated_key_returns_the_first_outcome_before_expect_is_checked(session, store):
    def send(session):
        messages = [said("a"), Message("user", "b")]
        return session.update(memory={"total": 1}, messages=messages, key="k", expect=1)

    first = await send(session)
    await session.update(memory={"total": 10})
    assert await send(session) == await send(Sessions(Memory, store=store).open("s")) == first
    assert (await session.get()).memory.total == 11


@pytest.mark.parametrize(
    "other",
    [{"memory": {"total": 2}}, {"messages": [said("bye", "m1")]}, {"messages": [said("hi", "m2")]}],
)
async def test_a_key_with_other_content_conflicts(session, other):
    first = {"memory": {"total": 1}, "messages": [said("hi", "m1")]}
    state = await session.update(**first, key="k")
    with pytest.raises(ConflictError, match="'k'"):
        await session.update(**first | other, key="k")
    assert await session.get() == state


async def test_a_key_is_recorded_even_with_no_effect(session):
    await session.update(memory={"count": 0}, key="k")
    await session.update(memory={"count": 5})
    await session.update(memory={"count": 0}, key="k")
    assert (await session.get()).memory.count == 5


async def test_a_refused_write_does_not_spend_its_key(session):
    with pytest.raises(ConflictError):
        await session.update(memory={"count": 1}, key="k", expect=9)
    assert (await session.update(memory={"count": 2}, key="k")).memory.count == 2


async def test_history_holds_resolved_changes_oldest_first(session):
    await session.update(memory={"total": 2})
    await session.update(memory={"total": 3, "seen": "a"}, messages=[said("hi")], author="webhook")
    assert [commit.version for commit in await commits(session)] == [1, 2, 3]
    [commit] = await commits(session, after=2)
    assert (commit.author, commit.turn, texts(commit)) == ("webhook", None, ["hi"])
    assert commit.changes == [("append", ("memory", "seen"), ["a"]), ("set", ("memory", "total"), 5)]
    assert commit.time.tzinfo


@pytest.mark.parametrize("version", [0, 2])
async def test_an_unknown_version_is_named(session, version):
    with pytest.raises(SessionNotFoundError, match=f"1 to 1, not {version}"):
        await session.get(at=version)


async def test_turns_span_their_own_commits(store):
    async with Agent(model=ScriptedModel(["one", "two"]), store=store) as agent:
        first = await agent.run("a", session_id="s")
        between = await agent.update_state("s", memory={"x": 1})
        second = await agent.run("b", session_id="s")
        turns = [turn async for turn in agent.session("s").turns()]
    assert [(turn.id, turn.input, turn.last_version) for turn in turns] == [
        (first.id, "a", first.state.version),
        (second.id, "b", second.state.version),
    ]
    assert turns[1].first_version == between.version + 1


async def test_without_the_schema_memory_reads_but_cannot_change(session, store):
    bare = Sessions(store=store).open("s")
    assert (await bare.get()).memory == Memory().model_dump()
    with pytest.raises(SchemaError, match="under a schema"):
        await bare.update(memory={"count": "many"})


async def test_a_new_schema_migrates_once_and_old_code_then_refuses(store):
    class Old(BaseModel):
        name: str
        age: str

    class New(BaseModel):
        full_name: str
        age: int
        city: str = "unknown"

    def upgrade(memory):
        return {"full_name": memory["name"], "age": int(memory["age"])}

    old = await Sessions(Old, store=store).create("s", memory={"name": "Jane", "age": "30"})
    new = Sessions(New, store=store, migrations=[upgrade]).open("s")
    assert (await new.get()).memory == New(full_name="Jane", age=30)
    await new.update(memory={"city": "Oslo"})
    state = await new.update(memory={"age": 31})
    assert [commit.author for commit in await commits(new)].count("migration") == 1
    assert (await new.get(at=1)).memory == New(full_name="Jane", age=30)
    for call in (old.get, lambda: old.set(Old(name="Jo", age="1"))):
        with pytest.raises(SchemaError, match="schema version 2"):
            await call()
    assert await new.get() == state
