import asyncio

import pytest

from stateline import DELETE, Sessions


def tools(state):
    return state.config["enabled_tools"], state.config["disabled_tools"]


async def test_enabling_leaves_allow_all_as_it_is(session):
    assert tools(await session.get()) == (None, [])
    assert tools(await session.disable_tools(["b", "a", "b"])) == (None, ["b", "a"])
    assert tools(await session.enable_tools(["b", "c"])) == (None, ["a"])


async def test_switching_moves_a_name_between_the_lists(session):
    await session.update(config={"enabled_tools": []})
    assert tools(await session.enable_tools(["b", "a", "b"])) == (["b", "a"], [])
    assert tools(await session.disable_tools(["b", "a"])) == ([], ["b", "a"])
    assert tools(await session.enable_tools(["a"])) == (["a"], ["b"])


@pytest.mark.both_databases
async def test_concurrent_switches_all_land(session, store):
    names = [f"tool{n}" for n in range(8)]
    await asyncio.gather(*(Sessions(store=store).open("s").disable_tools([name]) for name in names))
    assert sorted((await session.get()).config["disabled_tools"]) == names


async def test_config_merges_and_takes_the_users_keys(session):
    await session.update(config={"history_limit": 5, "voice": {"speed": 1}})
    state = await session.update(config={"history_limit": DELETE, "voice": {"name": "a"}})
    assert state.config == {"voice": {"speed": 1, "name": "a"}}
    assert state.config["history_limit"] is None
