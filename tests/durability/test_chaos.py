"""A short chaos run, and proof that its checker sees each kind of damage."""

from dataclasses import replace

import pytest

from stateline import RemoveMessage
from stateline.state.unknown import Split
from stateline.stores.encryption.keys import new_key
from tests.durability import chaos, faults
from tests.durability.audit import audit
from tests.durability.audit_features import audit_features
from tests.durability.journal import Journal
from tests.durability.shop import SECRET, note, shop, summaries
from tests.privacy.helpers import sql

SHORT = chaos.Plan(sessions=8, kills=5, batch_kills=4, freezes=2, restarts=1, keys=1)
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
    "owner writes",
    "app writes",
)


async def test_a_short_chaos_run_on_sqlite_breaks_no_promise(sqlite_store, tmp_path):
    # Each step of the deploy and the rollback is a kill too. Without a key, the index serves to the end.
    plan = replace(SHORT, deploy=True, kills=0, keys=0)
    counts, problems = await chaos.run(plan, sqlite_store, Journal(tmp_path / "journal"))
    assert problems == []
    assert [counts[fault] for fault in ("kill in a batch", "deploy", "rollback")] == [4, 4, 4]
    assert all(counts[name] for name in SEEN)


async def test_a_short_chaos_run_on_postgres_breaks_no_promise(private_postgres, tmp_path):
    journal = Journal(tmp_path / "journal")
    counts, problems = await chaos.run(SHORT, private_postgres.url, journal, private_postgres)
    assert problems == []
    assert [counts["restart"], counts["new key"]] == [1, 1] and all(counts[name] for name in SEEN)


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


@pytest.fixture
async def full_shop(sqlite_store, tmp_path):
    """An agent with the chaos run's features, and a session that has used them. The checker finds nothing."""
    journal = Journal(tmp_path / "journal")
    async with shop(
        sqlite_store, journal, crm=True, release="shared", compaction=summaries(journal)
    ) as agent:
        await agent.deliver()
        await agent.run("a: charge", session_id="s", owner="jane", memory=note("n1", "shared"))
        assert await kinds(agent, journal) == set()
        yield agent, journal


async def kinds(agent, journal):
    await agent.deliver()
    problems = [*await audit(agent, journal), *await audit_features(agent, journal)]
    return {problem.partition(":")[0] for problem in problems}


@pytest.mark.parametrize(
    ("memory", "kind"),
    [
        ({"notes": "b", "noted": 1}, "half a write"),
        ({"seen": "b", "points": 1}, "half a write"),
        ({"sales": 1}, "half a write"),
        (note("b1", "shared") | {"sales": 0}, "half a write"),
        ({"seen": "n1", "points": 1}, "repeated shared write"),
        ({"points": 1}, "torn write"),
    ],
)
async def test_the_checker_sees_a_shared_write_that_lands_in_part_or_twice(full_shop, memory, kind):
    agent, journal = full_shop
    await agent.update_state("s", memory=memory)
    assert await kinds(agent, journal) == {kind}


async def test_the_checker_sees_a_torn_write_that_a_later_one_mends(full_shop, monkeypatch):
    agent, journal = full_shop
    monkeypatch.setattr("tests.durability.audit._PAST_STATES", 1)  # The torn version is not in the sample.
    await agent.update_state("s", memory=note("b", "shared") | {"noted": 0})
    await agent.update_state("s", memory={"noted": 1})
    assert await kinds(agent, journal) == {"torn write"}


async def test_the_checker_sees_a_lost_shared_write_or_event(full_shop):
    agent, journal = full_shop
    journal.add("rewarded", owner="jane", reward="reward never stored")
    await agent.sessions.owner("jane").update(memory={"seen": "reward unheard", "points": 1})
    problems = await audit_features(agent, journal)
    assert {problem.partition(":")[0] for problem in problems} == {"lost shared write", "lost event"}


async def test_the_checker_sees_a_message_that_search_misses(full_shop):
    agent, journal = full_shop
    sql(agent.sessions.store.path, "DELETE FROM entries WHERE slot = 2")
    assert await audit_features(agent, journal) == ["missed message: 'ok a.charge' (session s)"]


async def test_the_checker_sees_a_summary_that_skips_a_turn(full_shop):
    agent, journal = full_shop
    while len(journal["summary"]) < 2:
        await agent.run(f"Message {journal.size}. " + "More. " * 40, session_id="s")
        journal.add("tick")
    assert await kinds(agent, journal) == set()
    journal.add("summary", **journal["summary"][-1] | {"earlier": None})
    assert await kinds(agent, journal) == {"untrue summary"}


async def test_the_checker_sees_what_a_redaction_or_an_erasure_leaves(full_shop):
    agent, journal = full_shop
    await agent.update_state("s", metadata={"card": "<card>"})
    await agent.update_state("s", metadata={"card": "on file"})
    journal.add("redacted", session="s", text="<card>")
    journal.add("forgotten", owner="jane")
    assert await kinds(agent, journal) == {"unredacted text", "unerased owner"}


async def test_the_checker_sees_an_unsealed_or_a_damaged_commit(full_shop):
    plain, journal = full_shop
    path = plain.sessions.store.path
    async with shop(path, journal, release="shared", encryption_keys=[new_key()]) as agent:
        assert await kinds(agent, journal) == {"unsealed commit"}
        await agent.sessions.rekey()
        assert await kinds(agent, journal) == set()
        sql(path, "DELETE FROM marks")
        assert {problem.partition(":")[0] for problem in await audit_features(agent, journal)} == {"damage"}
