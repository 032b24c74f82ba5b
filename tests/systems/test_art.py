"""What ART's state manager offers, and the faults of it that Stateline does not share."""

import asyncio
import gc
import weakref

import pytest

from stateline import (
    ConflictError,
    Context,
    SchemaError,
    SessionNotFoundError,
    Sessions,
    StateManager,
    StateValidationError,
    StoreError,
    ToolResult,
)
from stateline.testing import FunctionModel, ToolCall
from tests.agent.helpers import Gate, Memory, results

pytestmark = pytest.mark.filterwarnings("error::UserWarning")


async def with_thread(manager):
    await manager.set_thread_config("t", {"enabled_tools": ["search"], "locale": "nb"})
    return manager


@pytest.fixture(params=["explicit", "implicit"])
async def manager(request, sessions):
    return await with_thread(StateManager(sessions, request.param))


@pytest.fixture
async def implicit(sessions):
    return await with_thread(StateManager(sessions, strategy="implicit", cache_size=3))


@pytest.fixture
def thread(elsewhere):
    return elsewhere.open("t")


async def crowd(manager, count=12):
    """Load more threads than the cache takes. Returns weak references to their contexts."""
    for number in range(count):
        await manager.set_thread_config(str(number), {})
    return [weakref.ref(await manager.load_thread_context(str(number))) for number in range(count)]


async def test_wrong_arguments_are_named(sessions, manager):
    with pytest.raises(SchemaError, match="strategy"):
        StateManager(sessions, "auto")
    with pytest.raises(SchemaError, match="Sessions"):
        StateManager("threads.db")
    with pytest.raises(StateValidationError, match="list of tool names"):
        await manager.enable_tools_for_thread("t", "search")


async def test_a_context_has_the_config_and_the_state_for_any_user(manager):
    await manager.set_agent_state("t", {"step": 1})
    context = await manager.load_thread_context("t", user_id="anyone")
    assert (context.config, context.state) == ({"enabled_tools": ["search"], "locale": "nb"}, {"step": 1})


@pytest.mark.parametrize(
    ("method", "arguments"),
    [
        ("load_thread_context", []),
        ("get_thread_config_value", ["locale"]),
        ("set_agent_state", [{}]),
        ("enable_tools_for_thread", [["a"]]),
        ("disable_tools_for_thread", [["a"]]),
        ("get_enabled_tools_for_thread", []),
        ("save_state_if_modified", []),
    ],
)
async def test_an_unknown_thread_raises_and_is_not_created(sessions, method, arguments):
    with pytest.raises(SessionNotFoundError):
        await getattr(StateManager(sessions, "implicit"), method)("t", *arguments)
    assert (await sessions.list()).items == []


async def test_setting_the_config_replaces_all_of_it_in_one_commit(manager, thread):
    await thread.update(memory={"step": 1}, config={"limits": {"a": 1}, "disabled_tools": ["x"]})
    await manager.load_thread_context("t")
    await manager.set_thread_config("t", {"limits": {"b": 2}})
    state, context = await thread.get(), await manager.load_thread_context("t")
    assert state.config == context.config == {"enabled_tools": [], "limits": {"b": 2}}
    assert (state.version, state.memory) == (3, {"step": 1})


@pytest.mark.parametrize("config", [None, ["search"], {"enabled_tools": "search"}, {"history_limit": 0}])
async def test_a_bad_config_creates_nothing(sessions, config):
    with pytest.raises(StateValidationError, match="config"):
        await StateManager(sessions).set_thread_config("t", config)
    assert (await sessions.list()).items == []


async def test_racing_to_create_a_thread_fails_nobody(sessions, elsewhere, thread):
    managers = [StateManager(sessions), StateManager(elsewhere)] * 3
    await asyncio.gather(*(manager.set_thread_config("t", {"a": 1}) for manager in managers))
    assert (await thread.get()).version == 1


async def test_a_config_value_is_top_level_and_none_when_missing(manager):
    assert await manager.get_thread_config_value("t", "locale") == "nb"
    assert await manager.get_thread_config_value("t", "enabled_tools.0") is None


async def test_setting_the_state_replaces_it_and_refuses_none(manager, thread):
    await manager.set_agent_state("t", {"a": 1})
    await manager.set_agent_state("t", {"b": 2})
    with pytest.raises(StateValidationError, match="None"):
        await manager.set_agent_state("t", None)
    assert (await thread.get()).memory == {"b": 2}


async def test_enabling_is_an_ordered_union_and_disabling_ignores_unknown_names(manager, thread):
    await manager.enable_tools_for_thread("t", ["pay", "search", "mail", "pay"])
    assert await manager.get_enabled_tools_for_thread("t") == ["search", "pay", "mail"]
    await manager.disable_tools_for_thread("t", ["pay", "unheard_of"])
    assert (await thread.get()).config["enabled_tools"] == ["search", "mail"]
    assert [await manager.is_tool_enabled("t", name) for name in ("mail", "pay", "x")] == [True, False, False]
    await manager.disable_tools_for_thread("t", ["search", "mail"])
    assert await manager.get_enabled_tools_for_thread("t") == []


async def test_a_session_with_no_list_allows_all_and_names_none(sessions):
    await sessions.create("t", config={"disabled_tools": ["pay"]})
    manager = StateManager(sessions)
    assert [await manager.is_tool_enabled("t", name) for name in ("mail", "pay")] == [True, False]
    assert await manager.get_enabled_tools_for_thread("t") == []


@pytest.mark.parametrize("error", [StoreError("down"), OSError("down")])
async def test_no_tool_is_enabled_for_a_thread_that_cannot_be_loaded(manager, break_store, error):
    await manager.load_thread_context("t")
    assert not await manager.is_tool_enabled("unknown", "search")
    break_store(manager.sessions.store, "row", error)
    assert not await manager.is_tool_enabled("t", "search")


async def test_by_default_each_load_reads_the_store_and_a_save_only_warns(sessions, thread):
    manager = await with_thread(StateManager(sessions))
    (await manager.load_thread_context("t")).state["mine"] = 1
    with pytest.warns(UserWarning, match="explicit"):
        assert not await manager.save_state_if_modified("t")
    await thread.update(memory={"theirs": 1})
    assert (await manager.load_thread_context("t")).state == {"theirs": 1}


async def test_implicit_loads_share_one_context_until_the_cache_is_cleared(implicit, thread):
    first, second = await asyncio.gather(implicit.load_thread_context("t"), implicit.load_thread_context("t"))
    await thread.update(memory={"theirs": 1})
    assert await implicit.load_thread_context("t") is first is second and first.state == {}
    implicit.clear_cache()
    assert (await implicit.load_thread_context("t")).state == {"theirs": 1}


async def test_an_implicit_save_writes_only_a_real_change(implicit, thread):
    context = await implicit.load_thread_context("t")
    context.state = {"a": 1, "deep": {"items": []}}
    assert await implicit.save_state_if_modified("t")
    context.state = {"deep": {"items": []}, "a": 1}
    assert not await implicit.save_state_if_modified("t")
    context.state["deep"]["items"].append(1)
    assert [await implicit.save_state_if_modified("t") for _ in range(2)] == [True, False]
    state = await thread.get()
    assert (state.version, state.memory) == (3, context.state)


async def test_setting_the_state_refreshes_the_snapshot(implicit):
    await implicit.set_agent_state("t", {"a": 1})
    assert not await implicit.save_state_if_modified("t")
    context = await implicit.load_thread_context("t")
    context.state["unsaved"] = True
    await implicit.set_agent_state("t", {"b": 2})
    assert context.state == {"b": 2} and not await implicit.save_state_if_modified("t")


@pytest.mark.parametrize(
    ("method", "argument", "enabled"),
    [
        ("set_thread_config", {}, []),
        ("enable_tools_for_thread", ["pay"], ["search", "pay"]),
        ("disable_tools_for_thread", ["search"], []),
    ],
)
async def test_a_config_write_freshens_the_context_and_keeps_its_edits(
    implicit, thread, method, argument, enabled
):
    context = await implicit.load_thread_context("t")
    context.state["mine"] = 1
    await thread.update(memory={"theirs": 2})
    await getattr(implicit, method)("t", argument)
    assert (context.config["enabled_tools"], context.state) == (enabled, {"mine": 1, "theirs": 2})
    assert (await thread.get()).memory == {"theirs": 2}
    assert await implicit.save_state_if_modified("t")
    assert (await thread.get()).memory == context.state


async def test_after_a_clash_the_next_load_starts_afresh(implicit, thread):
    (await implicit.load_thread_context("t")).state["step"] = 1
    await thread.update(memory={"step": 5})
    await implicit.enable_tools_for_thread("t", ["pay"])
    with pytest.raises(ConflictError, match="step"):
        await implicit.save_state_if_modified("t")
    (await implicit.load_thread_context("t")).state["step"] += 1
    await implicit.save_state_if_modified("t")
    assert (await thread.get()).memory == {"step": 6}


async def test_with_a_schema_state_is_typed_and_checked_and_merges(store):
    async with Sessions(Memory, store=store) as sessions:
        manager = await with_thread(StateManager(sessions, "implicit"))
        context = await manager.load_thread_context("t")
        context.state.total, context.state.count = 1, -1
        with pytest.raises(StateValidationError, match="count"):
            await manager.save_state_if_modified("t")
        context.state.count = 1
        await sessions.open("t").update(memory={"total": 10})
        await manager.save_state_if_modified("t")
        assert (await sessions.open("t").get()).memory == context.state == Memory(total=11, count=1)


async def test_concurrent_enables_lose_none(manager, elsewhere):
    both, names = [manager, StateManager(elsewhere)], list("abcdefgh")
    await asyncio.gather(*(both[i % 2].enable_tools_for_thread("t", [name]) for i, name in enumerate(names)))
    assert sorted(await manager.get_enabled_tools_for_thread("t")) == [*names, "search"]


async def test_a_tool_disabled_elsewhere_is_disabled_here(manager, thread):
    await manager.load_thread_context("t")
    await thread.disable_tools(["search"])
    assert not await manager.is_tool_enabled("t", "search")
    assert await manager.get_enabled_tools_for_thread("t") == []
    assert await manager.get_thread_config_value("t", "enabled_tools") == []
    assert (await manager.load_thread_context("t")).config["enabled_tools"] == []


async def test_appending_to_a_returned_list_grants_nothing(manager):
    (await manager.get_enabled_tools_for_thread("t")).append("pay")
    (await manager.get_thread_config_value("t", "enabled_tools")).append("pay")
    (await manager.load_thread_context("t")).config["enabled_tools"].append("pay")
    assert not await manager.is_tool_enabled("t", "pay")
    assert (await manager.load_thread_context("t")).config["enabled_tools"] == ["search"]


async def test_the_cache_is_bounded(implicit):
    loaded = await crowd(implicit)
    gc.collect()
    assert [context() is not None for context in loaded] == [False] * 9 + [True] * 3


async def test_a_full_cache_keeps_unsaved_edits(implicit):
    (await implicit.load_thread_context("t")).state["a"] = 1
    await crowd(implicit)
    assert await implicit.save_state_if_modified("t")


async def test_a_full_cache_keeps_a_context_that_may_yet_be_edited(implicit):
    context = await implicit.load_thread_context("t")
    await crowd(implicit)
    context.state["a"] = 1
    assert await implicit.save_state_if_modified("t")


async def test_saving_a_thread_that_left_the_cache_warns(implicit):
    state = (await implicit.load_thread_context("t")).state
    await crowd(implicit)
    state["a"] = 1
    with pytest.warns(UserWarning, match="left the cache"):
        assert not await implicit.save_state_if_modified("t")


async def test_clearing_unsaved_edits_warns(implicit):
    (await implicit.load_thread_context("t")).state["a"] = 1
    with pytest.warns(UserWarning, match="Unsaved edits to 't'"):
        implicit.clear_cache()


async def test_the_cache_does_not_bring_back_an_erased_thread(implicit, elsewhere):
    await implicit.set_agent_state("t", {"secret": 1})
    await elsewhere.delete("t")
    await elsewhere.create("t")
    assert (await implicit.load_thread_context("t")).state == {}
    await elsewhere.delete("t")
    with pytest.raises(SessionNotFoundError):
        await implicit.load_thread_context("t")


def note(ctx: Context[Memory]):
    ctx.memory.count = 1
    return ToolResult("noted", memory={"total": 2})


async def test_an_agent_saves_mutations_by_default(scripted):
    turn = await scripted(ToolCall("note", {}), "ok", tools=[note]).run("hi")
    assert turn.state.memory == Memory(count=1, total=2)


async def test_an_explicit_agent_saves_only_what_a_tool_returns_and_warns(scripted):
    with pytest.warns(UserWarning, match="'note' changed ctx.memory"):
        turn = await scripted(ToolCall("note", {}), "ok", tools=[note], saving="explicit").run("hi")
    assert turn.state.memory == Memory(total=2)


async def test_an_agent_offers_only_enabled_tools(scripted):
    agent = scripted("a", "b", "c", tools=[note])
    manager = StateManager(agent.sessions)
    await manager.set_thread_config("t", {})
    await agent.run("hi", session_id="t")
    for switch in (manager.enable_tools_for_thread, manager.disable_tools_for_thread):
        await switch("t", ["note"])
        await agent.run("hi", session_id="t")
    assert [[tool.name for tool in request.tools] for request in agent.model.requests] == [[], ["note"], []]


async def test_a_tool_disabled_after_it_was_offered_does_not_run(scripted, thread):
    async def reply(request):
        if not request.tools:
            return "ok"
        await thread.disable_tools(["note"])
        return ToolCall("note", {})

    turn = await scripted(model=FunctionModel(reply), tools=[note]).run("hi", session_id="t")
    assert "not enabled" in results(turn)[0] and turn.state.memory == Memory()


async def test_a_tool_disabled_while_an_earlier_call_runs_does_not_run(scripted, thread):
    gate = Gate()

    async def wait(ctx: Context):
        await gate.hold()

    agent = scripted([ToolCall("wait", {}), ToolCall("note", {})], "ok", tools=[wait, note])
    running = await gate.after_starting(agent.run("hi", session_id="t"))
    await thread.disable_tools(["note"])
    gate.opened.set()
    turn = await running
    assert "not enabled" in results(turn)[1] and turn.state.memory == Memory()
