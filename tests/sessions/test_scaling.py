"""No call's cost grows faster than its job."""

import gc
import random
import tracemalloc
from dataclasses import replace
from types import SimpleNamespace

import pytest

from stateline import Agent, Compaction, Message, RemoveMessage, Sessions
from stateline.cli.history import blames
from stateline.log.commit import MessageEdits
from stateline.sessions import archive, check, history
from stateline.state.errors import DamageError
from stateline.state.transcript import Transcript
from stateline.stores import Branch, Query, SQLiteStore
from stateline.testing import FunctionModel
from tests.sessions.helpers import Counting, said


def spy(monkeypatch, owner, name):
    calls, real = [], getattr(owner, name)
    monkeypatch.setattr(owner, name, lambda *args: calls.append(1) or real(*args))
    return calls


async def imported(store, length):
    """The session "s", whose version `n + 1` added its `n`th message."""
    messages = [Message(("user", "assistant")[n % 2], f"m{n}") for n in range(length)]
    sessions = Sessions(store=store)
    await archive.add(sessions, archive.Conversation.of("s", messages, {}))
    return sessions.open("s")


async def test_prune_takes_the_same_steps_for_each_session_however_many_expired(monkeypatch):
    monkeypatch.setattr("stateline.sessions.pruning._BATCH", 10)

    async def steps_for_each(count):
        store, steps = SQLiteStore(":memory:"), []
        appended = []
        append, store.append = store.append, lambda writes: appended.extend(writes) or True
        await Sessions(store=store).create("s", ttl=0)
        branches = [Branch(n, "default", str(n), "main", ttl=0) for n in range(count)]
        assert append([replace(appended[0], branch=branch) for branch in branches])
        store._reader.get().set_progress_handler(lambda: steps.append(1), 100)
        assert await Sessions(store=store).prune() == count
        return len(steps) / count

    monkeypatch.setattr("stateline.stores.sqlite.erasing._MAX_BRANCHES_TO_REWRITE", 0)
    assert await steps_for_each(500) < 1.2 * await steps_for_each(50)


async def test_blame_of_all_leaves_reads_the_log_once_and_compares_what_changed(monkeypatch):
    counting = Counting(":memory:")
    session = await Sessions(store=counting).create("s")
    for n in range(200):
        await session.update(memory={"d": {f"k{n}": n}})
    counting.take()
    compared = spy(monkeypatch, history, "same")
    found = blames(session, [f"d.k{n}" for n in range(200)])
    assert [blame.commit.version for blame in found] == list(range(2, 202))
    assert counting.take()[0] < 210
    assert len(compared) < 3 * 200


async def test_reading_a_fork_of_main_does_not_list_the_other_branches(monkeypatch):
    store = SQLiteStore(":memory:")
    await (await Sessions(store=store).create("s", memory={"n": 1})).fork("a")
    listings = spy(monkeypatch, store, "rows")
    assert (await Sessions(store=store).open("s", "a").get()).memory == {"n": 1}
    assert listings == []


def test_a_diff_finds_the_old_values_behind_removed_items():
    old = {"a": [0, 1, *({"n": n} for n in range(5))]}
    new = {"a": [*({"n": n} for n in range(4)), {"n": 9}]}
    found = [(change.path, before) for change, before in history.changes_with_old_values(old, new)]
    assert found == [(("a", 0), 0), (("a", 0), 1), (("a", 4, "n"), 4)]


@pytest.mark.parametrize("version", [1, 7])
async def test_a_cold_turn_after_a_rewind_does_not_read_what_it_removed(version):
    async def cost(length):
        counting, seen = Counting(":memory:"), []
        await (await imported(counting, length)).rewind(version)
        counting.take()
        for _ in range(3):
            model = FunctionModel(lambda request: seen.append(len(request.messages)) or "ok")
            await Agent(model=model, store=counting, history_limit=20).run("hi", session_id="s")
        assert seen == [version, version + 2, version + 4]
        return counting.take()

    (rows, size), (more_rows, more_size) = await cost(300), await cost(900)
    assert more_rows <= rows < 40
    assert more_size < size * 1.1


@pytest.mark.parametrize("seed", range(4))
async def test_skipping_what_rewinds_removed_never_changes_the_messages(seed, monkeypatch):
    monkeypatch.setattr("stateline.sessions.rewind._LEAST_GAP", 1)
    monkeypatch.setattr("stateline.log.head._SNAPSHOT_AFTER", 0)
    dice, store = random.Random(seed), SQLiteStore(":memory:")
    session = await Sessions(store=store).create("s")
    known, version = {1: []}, 1
    for step in range(60):
        if dice.random() < 0.3:
            session = Sessions(store=store).open("s", session.branch)
        messages, roll = known[version], dice.random()
        if roll < 0.25:
            target = dice.choice(list(known))
            state, messages = await session.rewind(target), known[target]
        elif roll < 0.45 and messages:
            id = dice.choice(messages).id
            edit = dice.choice([RemoveMessage(id), Message("user", f"edit {step}", id=id)])
            state = await session.update(messages=[edit])
            messages = [edit if m.id == id else m for m in messages]
            messages = [m for m in messages if isinstance(m, Message)]
        elif roll < 0.5:
            session = await session.fork(f"b{step}")
            continue
        else:
            added = [Message("user", f"{step}.{n}") for n in range(dice.randint(1, 3))]
            state, messages = await session.update(messages=added), messages + added
        version = state.version
        known[version] = messages
        cold, last = Sessions(store=store).open("s", session.branch), dice.randint(1, 6)
        assert (await cold.get(last=last)).messages == messages[-last:]
        assert (await cold.get()).messages == messages
        assert (await session.get(last=last)).messages == messages[-last:]
    assert {at: (await session.get(at=at)).messages for at in known} == known
    assert "gaps" in (await session.ref.head()).doc
    assert check.check(store, "default", "s")[1] == []


async def test_a_turn_with_compaction_costs_the_same_at_any_length(monkeypatch):
    searches = spy(monkeypatch, Transcript, "find")
    counting, costs = Counting(":memory:"), {"warm": [], "cold": []}
    settings = {"model": FunctionModel(lambda request: "word " * 20), "compaction": Compaction(150)}
    warm = Agent(store=counting, **settings)
    await warm.sessions.create("s", messages=[{"role": "system", "content": "Be brief."}])
    for turn in range(64):
        cache = "cold" if turn % 4 == 3 else "warm"
        await warm.get_state("s")
        counting.take()
        searches.clear()
        written, agent = counting.written, warm if cache == "warm" else Agent(store=counting, **settings)
        await agent.run("word " * 20, session_id="s")
        costs[cache].append((*counting.take(), counting.written - written, len(searches)))
    for turns in costs.values():
        quarter = len(turns) // 4
        early, late = (
            map(sum, zip(*part, strict=True)) for part in (turns[quarter:][:quarter], turns[-quarter:])
        )
        assert all(after <= 1.3 * before for before, after in zip(early, late, strict=True))
    # A search passes over every message in the cache, so the opening one is looked for once per summary.
    assert sum(cost[3] for cost in costs["warm"]) < len(costs["warm"])


@pytest.mark.parametrize(
    "value",
    [[{"id": n, "tags": []} for n in range(90)], [{}] * 300, list(range(3000, 3500)), "x" * 6000 + "🙂"],
    ids=["objects", "empty objects", "numbers", "wide text"],
)
@pytest.mark.parametrize("cache", ["written", "read"])
async def test_the_cache_stays_within_its_bound_whatever_the_memory_holds(value, cache):
    store, bound = SQLiteStore(":memory:"), 150_000
    sessions = Sessions(store=store, cache_bytes=bound)
    writer = sessions if cache == "written" else Sessions(store=store, cache_bytes=0)
    for id in range(12):
        await (await writer.create(str(id))).update(memory={"n": 1})
    tracemalloc.start()
    try:
        for id in range(12):
            await writer.open(str(id)).update(memory={"value": type(value)(value[:-1] + value[-1:])})
            await sessions.open(str(id)).get()
        await sessions.list()  # The worker thread and the loop let go of their last job.
        gc.collect()
        with_cache = tracemalloc.get_traced_memory()[0]
        for row in store.rows(Query("default")):
            sessions.ledger.cache.drop(row.branch.id)
        gc.collect()
        held = with_cache - tracemalloc.get_traced_memory()[0]
    finally:
        tracemalloc.stop()
    assert bound / 10 < held < bound


async def test_a_head_weighs_what_is_kept_with_it():
    agent = Agent(model=FunctionModel(lambda request: "ok"), store=":memory:")
    await agent.run("hi", session_id="s")
    head = await agent.session("s").ref.head()
    with_window = head.weight
    head.scratch.clear()
    bare = head.weight
    head.scratch |= {"large": SimpleNamespace(weight=1000), "small": object()}
    assert with_window > bare == head.weight - 1000


@pytest.mark.parametrize("index", [1, 5, 9])
@pytest.mark.parametrize(
    "damage",
    [
        lambda body: body[:-1],
        lambda body: body[:-4],
        lambda body: b"",
        lambda body: body[:-1] + b"%c" % (body[-1] ^ 1),
    ],
    ids=["cut", "no checksum", "empty", "flipped"],
)
async def test_reading_many_commits_at_once_names_the_damaged_one(index, damage):
    store = SQLiteStore(":memory:")
    session = await Sessions(store=store).create("s")
    for n in range(10):
        await session.update(messages=[said(str(n))])
    records = store.read((await session.ref.row()).branch.id, 1, 11, limit=10)[::-1]
    records[index] = index + 2, damage(records[index][1])
    with pytest.raises(DamageError, match=f"version {index + 2}"):
        MessageEdits.decode("s", records)
