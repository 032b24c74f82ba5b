"""What Apeira's state manager and sessions offer, and the faults of them that Stateline does not share."""

import asyncio
import subprocess
import sys

import pytest

from stateline import ModelError, SessionExistsError, StoreError
from stateline.testing import FunctionModel
from tests.agent.helpers import Gate, said, until
from tests.sessions.helpers import commits

START = {"city": "Oslo", "prefs": {"seat": "aisle", "meal": "fish"}}
DIES_IN_A_TOOL = """
import os, sys
from stateline import Agent, run_sync
from stateline.testing import ScriptedModel, ToolCall

def die():
    os._exit(7)

agent = Agent(model=ScriptedModel([ToolCall("die", {})]), tools=[die], store=sys.argv[1])
run_sync(agent.run("go", session_id="s"))
"""


@pytest.fixture
async def session(sessions):
    return await sessions.create("s", memory=START)


@pytest.fixture
async def draft(session):
    return await session.draft()


async def stored(session):
    state = await session.get()
    return state.version, state.memory


async def test_get_gives_the_current_state_as_a_copy(draft, session):
    draft.get()["prefs"]["seat"] = "roof"
    assert draft.get() == START and not draft.modified
    await draft.update({"city": "Rome"})
    assert draft.get()["city"] == "Rome"


async def test_set_replaces_with_a_value_or_a_function_of_the_previous(draft, session):
    await draft.set({"legs": 1})
    assert await stored(session) == (2, {"legs": 1})
    await draft.set(lambda previous: {"legs": previous["legs"] + 1})
    assert await stored(session) == (3, {"legs": 2})


async def test_update_merges_one_level(draft, session):
    await draft.update({"prefs": {"seat": "window"}})
    assert await stored(session) == (2, {"city": "Oslo", "prefs": {"seat": "window"}})


async def test_writes_started_together_append_one_entry_each_in_order(draft, session):
    await asyncio.gather(
        draft.set({"n": 0}), draft.update({"n": 1}), draft.set(lambda old: {"n": old["n"] * 5})
    )
    assert [(await session.get(at=c.version)).memory["n"] for c in await commits(session, after=1)] == [
        0,
        1,
        5,
    ]


async def test_a_write_that_changes_nothing_appends_nothing(draft, session):
    await draft.set(START)
    await draft.update({"city": "Oslo"})
    assert await stored(session) == (1, START)


async def test_restore_appends_nothing_and_the_next_write_saves_it(draft, session):
    draft.restore({"city": "Lima"})
    assert draft.get() == {"city": "Lima"} and await stored(session) == (1, START)
    await draft.update({"nights": 2})
    assert await stored(session) == (2, {"city": "Lima", "nights": 2})


@pytest.mark.parametrize("method", ["set", "update", "restore"])
async def test_written_values_are_copied(draft, session, method):
    value = {"bags": ["red"]}
    if write := getattr(draft, method)(value):
        await write
    value["bags"].append("blue")
    await draft.save()
    assert draft.get()["bags"] == (await session.get()).memory["bags"] == ["red"]


async def test_the_latest_entry_wins_over_the_initial_state(scripted, draft):
    await draft.set({"city": "Rome"})
    agent = scripted("a", "b", schema=None, initial={"city": "Bern", "extra": 1})
    assert (await agent.run("hi", session_id="s")).state.memory == {"city": "Rome"}
    assert (await agent.run("hi", session_id="new")).state.memory == {"city": "Bern", "extra": 1}


async def test_instructions_follow_the_state(scripted, draft):
    agent = scripted("a", "b", schema=None, instructions=lambda state: state.memory["city"])
    await agent.run("hi", session_id="s")
    await draft.update({"city": "Rome"})
    await agent.run("hi", session_id="s")
    assert [request.instructions for request in agent.model.requests] == ["Oslo", "Rome"]


async def test_checking_out_a_fork_swaps_the_state_and_appends_nothing(sessions, session):
    await (await (await session.fork("trip")).draft()).set({"city": "Lima"})
    assert (await sessions.open("s", "trip").draft()).get() == {"city": "Lima"}
    assert await stored(sessions.open("s", "trip")) == (2, {"city": "Lima"})
    assert await stored(sessions.open("s")) == (1, START)


async def test_reset_returns_to_the_initial_state_and_keeps_the_history(session):
    await session.update(memory={"city": "Rome"}, messages=[{"role": "user", "content": "hi"}])
    state = await session.reset()
    assert (state.memory, state.messages) == (START, [])
    assert (await session.get(at=2)).memory["city"] == "Rome"


async def test_a_write_before_any_read_builds_on_the_saved_state(session, elsewhere):
    state = await elsewhere.open("s").update(memory={"nights": 2})
    assert state.memory == START | {"nights": 2}


async def test_a_failed_append_raises_and_can_be_retried(sessions, session, draft, break_store, monkeypatch):
    draft.memory["nights"] = 2
    break_store(sessions.store, "append", StoreError("disk full"))
    with pytest.raises(StoreError, match="disk full"):
        await draft.update({"city": "Rome"})
    assert draft.get() == START | {"nights": 2}
    monkeypatch.undo()
    await draft.update({"city": "Rome"})
    assert await stored(session) == (2, START | {"nights": 2, "city": "Rome"})


async def test_a_fork_never_overwrites_a_branch(session):
    trip = await session.fork("trip")
    await trip.set({"city": "Lima"})
    with pytest.raises(SessionExistsError):
        await session.fork("trip")
    assert await stored(trip) == (2, {"city": "Lima"})


async def test_a_rebase_keeps_the_changes_of_both_sides(session):
    trip = await session.fork("trip")
    await trip.update(memory={"nights": 2}, messages=[{"role": "user", "content": "on trip"}])
    await session.update(memory={"city": "Rome"}, messages=[{"role": "user", "content": "on main"}])
    state = await (await trip.rebase("main", name="trip-2")).get()
    assert state.memory == START | {"nights": 2, "city": "Rome"}
    assert said(state) == [("user", "on main"), ("user", "on trip")]


async def test_a_crashed_turn_does_not_block_branching(store, session, scripted):
    assert subprocess.run([sys.executable, "-c", DIES_IN_A_TOOL, store]).returncode == 7
    assert (await session.get()).status == "running"
    await session.fork("after")
    turn = await scripted("fine", schema=None).run("again", session_id="s", branch="after")
    assert turn.response == "fine"


async def test_queued_input_runs_after_a_turn_fails(scripted, session):
    gate = Gate()

    async def reply(request):
        if request.messages[-1].text == "second":
            return "heard"
        await gate.hold()
        raise ModelError("down")

    agent = scripted(schema=None, model=FunctionModel(reply))
    first = await gate.after_starting(agent.run("first", session_id="s"))
    version = (await session.get()).version
    second = asyncio.create_task(agent.run("second", session_id="s"))
    await until(lambda: commits(session, after=version))
    gate.opened.set()
    with pytest.raises(ModelError):
        await first
    assert said((await second).state) == [("user", "first"), ("user", "second"), ("assistant", "heard")]
