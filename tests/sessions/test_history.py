"""Diff, blame and watch."""

import asyncio
import json

import jsonpatch
import pytest

from stateline import DELETE, SessionNotFoundError, Sessions
from tests.conftest import data_path
from tests.sessions.helpers import Memory, said
from tests.support import processes


async def test_on_real_dialogues_blame_names_each_slots_write_and_every_diff_applies(store, some):
    async def check(dialogue):
        session, memories, slots = await sessions.create(dialogue["id"]), [{}], {}
        for number, turn in enumerate(t for t in dialogue["turns"] if t["speaker"] == "user"):
            state = await session.update(
                memory=turn["state"], messages=said(turn["text"]), author=str(number)
            )
            memories.append(state.memory)
            for service, frame in turn["state"].items():
                for slot, value in frame["slot_values"].items():
                    if slots.get(path := f"{service}.slot_values.{slot}", [None])[0] != value:
                        slots[path] = value, str(number)
        for path, (_, author) in slots.items():
            assert (await session.blame(path)).author == author, (dialogue["id"], path)
        last = len(memories)
        for a, b in [(1, last), (last, 2), *((n, n + 1) for n in range(1, last))]:
            assert jsonpatch.apply_patch(memories[a - 1], await session.diff(a, b)) == memories[b - 1]

    lines = data_path("dialogue-state/dialogues.jsonl").read_text("utf-8").splitlines()
    async with Sessions(store=store) as sessions:
        await asyncio.gather(*(check(json.loads(line)) for line in some(lines, 4)))


async def test_a_diff_applies_between_any_two_versions(free):
    memories = [
        {},
        {"a/b": {"~": 1, "": None}, "list": [1, 2, 3, 4, {"x": 1}], "text": "x" * 300},
        {"a/b": {"~": True}, "list": [3, 4, {"x": 1}, 5], "text": "x" * 310},
        {"a/b": [], "list": [{"x": 2}]},
    ]
    for memory in memories[1:]:
        await free.set(memory)
    for a, old in enumerate(memories, 1):
        for b, new in enumerate(memories, 1):
            patched = jsonpatch.apply_patch(old, await free.diff(a, b))
            assert json.dumps(patched, sort_keys=True) == json.dumps(new, sort_keys=True)


async def test_blame_finds_the_last_change_of_a_path_across_snapshots_and_forks(free):
    await free.update(memory={"user": {"name": "A", "city": "Oslo"}, "a.b": [1], "gone": 1})
    await free.set({"user": {"name": "B", "city": "Oslo"}, "a.b": [1, 2], "gone": 1})
    await free.update(memory={"gone": DELETE})
    fork = await free.fork("b")
    for n in range(30):
        await fork.update(memory={"padding": f"{n} " * 300})
    expected = {"user.city": 2, "user.name": 3, "user": 3, "a.b.0": 2, "a.b.1": 3, "gone": 4, "padding": 34}
    assert {path: (await fork.blame(path)).version for path in expected} == expected
    assert await fork.blame("user.never") is None


@pytest.mark.both_databases
async def test_a_watch_sees_the_commits_of_other_processes_with_no_gap_or_repeat(free, store):
    code = """
        session = Sessions(store=store, name="free").open("s")
        for n in range(20):
            await session.update(memory={str(index): n})
    """
    writing = asyncio.create_task(asyncio.to_thread(processes.race, code, 2, store=store))
    versions = [0]
    while versions[-1] < 41:  # It rejoins from where it was after every seventh commit.
        watch = free.watch(after=versions[-1])
        versions += [(await anext(watch)).version for _ in range(min(7, 41 - versions[-1]))]
        await watch.aclose()
    await writing
    assert versions == list(range(42))


@pytest.mark.both_databases
async def test_a_watch_ends_when_its_session_is_erased_even_if_the_id_is_used_again(session, store):
    watch = session.watch(after=0)
    await anext(watch)
    async with Sessions(store=store) as other:
        await other.delete("s")
        await (await other.create("s")).update(memory={"a": 1})
    with pytest.raises(SessionNotFoundError):
        await anext(watch)


async def test_blame_still_finds_a_field_that_a_migration_dropped(sqlite_store):
    async with Sessions(store=sqlite_store) as old:
        await old.create("s", memory={"basket": []})
    async with Sessions(Memory, store=sqlite_store, migrations=[lambda memory: {}]) as new:
        assert (await new.open("s").blame("basket")).version == 1
