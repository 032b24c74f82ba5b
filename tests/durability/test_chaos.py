"""A short chaos run, and proof that its checker sees each kind of damage."""

from dataclasses import replace

import pytest

from stateline import RemoveMessage
from stateline.state.unknown import Split
from tests.durability import chaos, faults
from tests.durability.audit import audit
from tests.durability.journal import Journal
from tests.durability.shop import SECRET, note, shop

SHORT = chaos.Plan(sessions=8, kills=8, batch_kills=4, freezes=2, restarts=1)
SEEN = (
    "acknowledged",
    "takeovers",
    "questions",
    "answers",
    "timers",
    "events",
    "handoffs",
    "sub-sessions",
    "verdicts",
)


async def test_a_short_chaos_run_on_sqlite_breaks_no_promise(sqlite_store, tmp_path):
    plan = replace(SHORT, deploy=True, kills=2)  # Each step of the deploy and the rollback is a kill too.
    counts, problems = await chaos.run(plan, sqlite_store, Journal(tmp_path / "journal"))
    assert problems == []
    assert [counts[fault] for fault in ("kill", "deploy", "rollback")] == [2, 4, 4]
    assert all(counts[name] for name in SEEN)


async def test_a_short_chaos_run_on_postgres_breaks_no_promise(private_postgres, tmp_path):
    journal = Journal(tmp_path / "journal")
    counts, problems = await chaos.run(SHORT, private_postgres.url, journal, private_postgres)
    assert problems == []
    assert counts["restart"] == SHORT.restarts and all(counts[name] for name in SEEN)


@pytest.mark.parametrize("forgetful", [False, True])
async def test_the_checker_sees_a_field_that_old_code_drops(sqlite_store, tmp_path, monkeypatch, forgetful):
    if forgetful:
        monkeypatch.setattr(Split, "onto", faults.without_unknown_fields)
    journal = Journal(tmp_path / "journal")
    async with (
        shop(sqlite_store, journal, release="old") as old,
        shop(sqlite_store, journal, release="new") as new,
    ):
        await new.run("a: book", session_id="s", memory=note("a", "new"))
        journal.add("ack", session="s", notes=["a"], release="new")
        await old.run("b: book", session_id="s")
        assert [problem.partition(":")[0] for problem in await audit(new, journal)] == [
            "lost field"
        ] * 2 * forgetful


@pytest.mark.parametrize("store_kind", ["sqlite"])
async def test_the_checker_sees_each_kind_of_damage(world):
    turn = await world.agent.run("a: book", session_id="s")
    await world.agent.update_state("s", messages=RemoveMessage(turn.messages[2].id))
    await world.agent.run("b: pay", session_id="s")
    world.journal.add("ack", session="s", notes=["never stored"], denied=["a.book"])
    world.journal.add("ack", session="gone")
    world.journal.add("effect", tag="a.book", key=None)
    assert {problem.partition(":")[0] for problem in await world.problems()} == {
        "lost write",
        "repeated effect",
        "denied effect",
        "invalid state",
        "stuck",
    }


@pytest.mark.parametrize("store_kind", ["sqlite"])
async def test_the_checker_sees_a_lost_answer_timer_or_event(world):
    async with shop(world.store, world.journal, crm=True) as agent:
        await agent.deliver()
        [call] = (await agent.run("a: ask remind", session_id="s")).pending
        await agent.answer("s", call.id, "yes")
        await agent.recover()
        await agent.deliver()
        assert await world.problems() == []

        await agent.session("s").schedule("due", after=0, id="a.remind")
        await agent.recover()
        states = [await agent.update_state("s", memory=note(text)) for text in "abc"]
    world.journal.add("ack", session="s", answers={call.id: "no"}, timers=["never set"])
    world.journal.add("effect", tag="a.ask.answered", key=None)
    for state, key in ((states[2], "c"), (states[1], "b"), (states[1], "another key")):
        world.journal.add("heard", session="s", version=state.version, noted=state.memory.noted, key=key)
    assert {problem.partition(":")[0] for problem in await world.problems()} == {
        *("lost answer", "repeated effect", "lost timer", "repeated timer"),
        *("lost event", "misplaced event", "untrue event"),
    }


@pytest.mark.parametrize("store_kind", ["sqlite"])
async def test_the_checker_looks_into_sub_sessions(world):
    async with shop(world.store, world.journal, team=True) as agent:
        await agent.approve("s", (await agent.run("a: sub", session_id="s")).pending[0].id)
        assert await audit(agent, world.journal) == []
        [child] = await agent.session("s").children()
        await child.update(messages={"role": "user", "content": SECRET})
        problems = await audit(agent, world.journal)
    assert {problem.partition(":")[0] for problem in problems} == {"unscreened text", "untrue result"}
