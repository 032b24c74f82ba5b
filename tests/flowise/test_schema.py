import asyncio

import jsonschema
import pytest

from stateline import DELETE, Agent, ConflictError, Context, SchemaError, Sessions, StateValidationError
from stateline.flowise import state_from_table
from stateline.testing import ScriptedModel, ToolCall
from tests.flowise.helpers import memory

ROWS = [("plan", "Replace", "none yet"), ("steps", "Append", '["start"]')]
SCHEMA = state_from_table(ROWS)
DEFAULTS = {"plan": "none yet", "steps": ["start"]}


async def test_creation_stores_the_defaults_and_runs_no_reducer(start, store):
    session = await start(SCHEMA, memory={"steps": ["mine"]})
    async with Sessions(store=store) as plain:
        assert (await plain.open(session.id).get()).memory == {"plan": "none yet", "steps": ["mine"]}
        with pytest.raises(SchemaError):
            await plain.open(session.id).update(memory={"plan": 1})


async def test_replace_takes_any_value_whole_and_keeps_the_old_one_on_null(start):
    session = await start(SCHEMA)
    for value in ["text", ["a", "b"], {"a": 1}, {"b": 2}]:
        assert (await memory(session, plan=value))["plan"] == value
    assert (await memory(session, plan=None))["plan"] == {"b": 2}


async def test_append_extends_by_one_level_and_null_is_an_item(start):
    session = await start(SCHEMA)
    for value in ["a", ["b", ["c"]], None, {"d": 1}, []]:
        steps = (await memory(session, steps=value))["steps"]
    assert steps == ["start", "a", "b", ["c"], None, {"d": 1}]


@pytest.mark.parametrize("value", [0, False, ""])
async def test_a_falsy_value_does_not_revert_to_the_default(start, store, value):
    session = await start(SCHEMA)
    await session.update(memory={"plan": value})
    async with Sessions(SCHEMA, store=store) as reopened:
        assert repr((await reopened.open(session.id).get()).memory["plan"]) == repr(value)


@pytest.mark.parametrize("value", [1, None, DELETE])
async def test_an_undeclared_key_is_refused_with_a_suggestion(start, value):
    session = await start(SCHEMA)
    with pytest.raises(StateValidationError, match=r"memory.step: .*did you mean 'steps'"):
        await session.update(memory={"plan": "lost", "step": value})
    assert (await session.get()).version == 1


async def test_every_kind_of_write_is_checked(start):
    with pytest.raises(StateValidationError, match="memory.other"):
        await start(state_from_table([]), memory={"other": 1})
    session = await start(SCHEMA)
    with pytest.raises(StateValidationError, match="memory.steps: Append needs a list"):
        await session.set({"steps": "text"})
    with pytest.raises(StateValidationError, match="must be an object"):
        await session.set(["steps"])
    with pytest.raises(StateValidationError, match="memory.other"):
        async with session.edit() as draft:
            draft["other"] = 1
    assert (await session.get()).memory == DEFAULTS


async def test_delete_and_set_return_a_key_to_its_default(start):
    session = await start(SCHEMA, memory={"plan": "x", "steps": []})
    assert await memory(session, plan=DELETE, steps=DELETE) == DEFAULTS
    assert (await session.set({"steps": ["only"]})).memory == {"plan": "none yet", "steps": ["only"]}


async def test_drafts_merge_on_append_and_clash_on_replace(start):
    session = await start(SCHEMA)
    drafts = [await session.draft() for _ in range(3)]
    for draft, step in zip(drafts, "abc", strict=True):
        draft.memory["steps"].append(step)
    drafts[0].memory["plan"], drafts[2].memory["plan"] = "mine", "theirs"
    await drafts[0].save()
    await drafts[1].save()
    with pytest.raises(ConflictError, match="plan"):
        await drafts[2].save()
    assert (await session.get()).memory == {"plan": "mine", "steps": ["start", "a", "b"]}


async def test_a_tool_and_an_outside_writer_both_append(store):
    async def work(ctx: Context) -> str:
        ctx.memory["steps"].append("tool")
        await ctx.agent.update_state("s", memory={"steps": "webhook"})
        return "ok"

    model = ScriptedModel([ToolCall("work", {}), "Done."])
    async with Agent(SCHEMA, model=model, tools=[work], store=store) as agent:
        turn = await agent.run("Go", session_id="s", memory={"steps": "input"})
    assert turn.state.memory["steps"] == ["start", "input", "webhook", "tool"]


async def test_concurrent_updates_lose_nothing(start):
    session = await start(SCHEMA, memory={"steps": []})
    await asyncio.gather(*(session.update(memory={"steps": n}) for n in range(20)))
    assert sorted((await session.get()).memory["steps"]) == list(range(20))


async def test_a_key_named_messages_is_a_key_like_any_other(start):
    session = await start(state_from_table([("messages", "Replace", "mine")]))
    state = await session.update(messages=[{"role": "user", "content": "Hi"}])
    assert (state.memory, state.messages[0].content) == ({"messages": "mine"}, "Hi")


async def test_a_new_row_needs_no_migration(start, store):
    session = await start(SCHEMA)
    async with Sessions(state_from_table([*ROWS, ("notes", "Append")]), store=store) as later:
        assert await memory(later.open(session.id), notes="n") == DEFAULTS | {"notes": ["n"]}


def test_the_json_schema_describes_each_key():
    described = SCHEMA.json_schema()
    assert described["properties"]["steps"] == {"x-reducer": "Append", "type": "array", "default": ["start"]}
    valid = jsonschema.Draft202012Validator(described).is_valid
    assert [valid(each) for each in (DEFAULTS, {"steps": 1}, {"other": 1})] == [True, False, False]
