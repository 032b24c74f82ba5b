import asyncio
import contextlib
import math
import threading
from collections import deque
from typing import Annotated

import pytest
from pydantic import BaseModel

from stateline import (
    DELETE,
    Append,
    ConflictError,
    SchemaError,
    SessionNotFoundError,
    Sessions,
    StateValidationError,
)
from tests.sessions.helpers import Memory, User, commits


async def stored(session):
    return (await session.get()).memory


@pytest.fixture
def in_flight(sessions, monkeypatch):
    """Runs its body while a write waits at the door of the store."""
    append, reached, opened = sessions.store.append, threading.Event(), threading.Event()

    def held(writes):
        reached.set()
        opened.wait()
        return append(writes)

    @contextlib.asynccontextmanager
    async def during(write):
        monkeypatch.setattr(sessions.store, "append", held)
        task = asyncio.ensure_future(write)
        await asyncio.to_thread(reached.wait, 30)
        try:
            yield task
        finally:
            opened.set()
            await asyncio.wait([task])
        assert task.cancelled() or not task.exception()

    return during


async def test_a_save_commits_only_a_change(session):
    draft = await session.draft(author="clerk")
    assert not draft.modified and not await draft.save()
    draft.memory.user.tags.append("new")
    assert draft.modified and (await stored(session)).user.tags == []
    assert await draft.save()
    assert not draft.modified and not await draft.save()
    assert (await stored(session)).user.tags == ["new"]
    assert [commit.author for commit in await commits(session, after=1)] == ["clerk"]


async def test_an_edit_that_validates_to_the_stored_value_is_no_commit(session):
    draft = await session.draft()
    draft.memory.count = "0"
    assert not await draft.save()
    assert (draft.memory.count, draft.modified) == (0, False)


async def test_reducers_run_on_a_patch_but_not_on_edits_or_set(session):
    draft = await session.draft()
    await draft.set({"total": 5, "seen": ["a"], "best": 9})
    draft.memory.total, draft.memory.best = 2, 1
    await draft.update({"total": 10, "seen": "b"})
    assert await stored(session) == draft.memory == Memory(total=12, seen=["a", "b"], best=1)


async def test_update_merges_one_level_unless_deep(session):
    draft = await session.draft()
    await draft.update({"user": {"name": "Ann"}, "count": 1})
    await draft.update({"user": {"city": "Oslo"}}, deep=True)
    assert draft.memory.user == User(name="Ann", city="Oslo")
    await draft.update({"user": {"city": "Rome"}, "count": DELETE})
    assert await stored(session) == Memory(user=User(city="Rome"))


async def test_set_with_a_function_sees_the_edits_and_other_writers(session):
    draft = await session.draft()
    draft.memory.count = 2
    await session.update(memory={"total": 3})
    await draft.set(lambda old: old.model_copy(update={"best": old.count * old.total}))
    assert await stored(session) == Memory(count=2, total=3, best=6)


@pytest.mark.parametrize("edit", [7, -math.inf, "many"])
async def test_set_with_a_value_replaces_any_edit_and_never_clashes(session, edit):
    draft = await session.draft()
    draft.memory.count = edit
    await session.update(memory={"count": 3})
    await draft.set({"total": 1})
    assert await stored(session) == draft.memory == Memory(total=1)
    assert not draft.modified


@pytest.mark.parametrize(
    "write",
    [
        lambda draft: draft.update({"count": 1001}),
        lambda draft: draft.update({"cuont": 1}),
        lambda draft: draft.update(Memory()),
        lambda draft: draft.set(None),
        lambda draft: draft.set(lambda old: None),
    ],
)
async def test_a_refused_write_changes_neither_the_store_nor_the_draft(session, write):
    draft = await session.draft()
    draft.memory.total = 4
    with pytest.raises(StateValidationError):
        await write(draft)
    assert (await stored(session), draft.memory) == (Memory(), Memory(total=4))


@pytest.mark.parametrize("bad", ["many", math.nan, object()])
async def test_an_invalid_edit_is_refused_and_can_be_mended(session, bad):
    draft = await session.draft()
    draft.memory.count = bad
    with pytest.raises(StateValidationError, match="memory.count"):
        await draft.save()
    draft.memory.count = 1
    assert await draft.save()


@pytest.mark.both_databases
async def test_concurrent_drafts_add_and_append(session):
    drafts = [await session.draft() for _ in range(10)]
    for number, draft in enumerate(drafts):
        draft.memory.total += 1
        draft.memory.seen.append(str(number))
        draft.memory.notes[str(number)] = number
    await asyncio.gather(*(draft.save() for draft in drafts))
    memory = await stored(session)
    assert (memory.total, sorted(memory.seen), len(memory.notes)) == (10, list("0123456789"), 10)


@pytest.mark.parametrize("step", [1, 2])
async def test_drafts_of_one_path_clash_even_when_equal(session, step):
    first, second = await session.draft(), await session.draft()
    first.memory.count += 1
    second.memory.count += step
    second.memory.total += 1
    await first.save()
    with pytest.raises(ConflictError) as caught:
        await second.save()
    assert caught.value.paths == ["count"]
    assert (await stored(session), second.memory) == (Memory(count=1), Memory(count=step, total=1))


async def test_two_valid_drafts_cannot_add_up_to_an_invalid_memory(session):
    first, second = await session.draft(), await session.draft()
    first.memory.count, second.memory.cap = 10, 5
    await first.save()
    with pytest.raises(StateValidationError, match="over cap"):
        await second.save()


async def test_overlapping_saves_of_one_draft_commit_once(session):
    draft = await session.draft()
    draft.memory.total += 1
    assert await asyncio.gather(draft.save(), draft.save(), draft.save()) == [True, False, False]
    assert (await stored(session)).total == 1


def test_a_draft_outlives_its_event_loop(store):
    sessions = Sessions(Memory, store=store)
    draft = asyncio.run(asyncio.run(sessions.create()).draft())

    async def add_two():
        await asyncio.gather(draft.update({"total": 1}), draft.update({"total": 1}))

    asyncio.run(add_two())
    asyncio.run(add_two())
    asyncio.run(sessions.close())
    assert draft.memory.total == 4


@pytest.mark.parametrize("outside", [0, 100])
async def test_edits_made_during_a_save_wait_for_the_next(session, in_flight, outside):
    draft = await session.draft()
    await session.update(memory={"total": outside})
    draft.memory.total += 1
    draft.memory.count = 1
    async with in_flight(draft.save()):
        draft.memory.total += 10
        draft.memory.count = 2
    assert await stored(session) == Memory(total=outside + 1, count=1)
    assert draft.memory == Memory(total=outside + 11, count=2)
    assert await draft.save()
    assert await stored(session) == draft.memory


@pytest.mark.parametrize("method", ["set", "update"])
async def test_edits_made_during_set_or_update_are_kept(session, in_flight, method):
    draft = await session.draft()
    async with in_flight(getattr(draft, method)({"count": 5})):
        draft.memory.seen.append("late")
    assert await draft.save()
    assert await stored(session) == Memory(count=5, seen=["late"])


async def test_an_edit_during_a_save_still_clashes_with_another_writer(session, in_flight):
    draft = await session.draft()
    await session.update(memory={"count": 1})
    draft.memory.total += 1
    async with in_flight(draft.save()):
        draft.memory.count += 1
    with pytest.raises(ConflictError, match="count"):
        await draft.save()
    assert await stored(session) == Memory(count=1, total=1)


@pytest.mark.parametrize("bad", ["many", math.nan])
async def test_an_invalid_edit_during_a_save_does_not_fail_or_repeat_it(session, in_flight, bad):
    draft = await session.draft()
    await session.update(memory={"total": 100})
    draft.memory.total += 1
    async with in_flight(draft.save()):
        draft.memory.count = bad
    assert draft.memory.count is bad
    draft.memory.count = 3
    await draft.save()
    assert await stored(session) == Memory(total=101, count=3)


async def test_a_cancelled_save_that_landed_is_not_repeated(session, in_flight):
    draft = await session.draft()
    draft.memory.total += 1
    async with in_flight(draft.save()) as saving:
        saving.cancel()
    assert saving.cancelled() and not await draft.save()
    assert (await stored(session)).total == 1


async def test_parts_held_across_a_save_still_belong_to_the_draft(store):
    class Cart(BaseModel):
        users: Annotated[list[User], Append] = []
        labels: set[str] = set()

    async with Sessions(Cart, store=store) as sessions:
        session = await sessions.create()
        draft, mine = await session.draft(), User(name="mine")
        users, labels = draft.memory.users, draft.memory.labels
        users.append(mine)
        await session.update(memory={"users": [{"name": "theirs"}], "labels": ["a"]})
        await draft.save()
        mine.tags.append("vip")
        labels.add("b")
        await draft.save()
        assert users == [User(name="theirs"), User(name="mine", tags=["vip"])]
        assert await stored(session) == Cart(users=users, labels={"a", "b"})


async def test_a_held_deque_and_an_item_with_reordered_keys_stay_attached(store):
    class Queues(BaseModel):
        recent: deque[int] = deque()
        rows: list[dict[str, int]] = [{"a": 1, "b": 2}]
        count: int = 0

    session = await Sessions(Queues, store=store).create("s")
    draft = await session.draft()
    recent, row = draft.memory.recent, draft.memory.rows[0]
    row["a"] = row.pop("a")
    await draft.update({"count": 1})
    recent.append(7)
    row["b"] = 3
    await draft.save()
    assert await stored(session) == Queues(recent=[7], rows=[{"a": 1, "b": 3}], count=1)


async def test_one_object_at_two_paths_does_not_spread_another_writers_change(free):
    draft = await free.draft()
    draft.memory["a"] = draft.memory["b"] = []
    await draft.save()
    await free.update(memory={"b": [1]})
    await draft.update({"c": 1})
    assert draft.memory == {"a": [], "b": [1], "c": 1}


@pytest.mark.parametrize(
    ("write", "count"),
    [
        (lambda draft: draft.save(), 1),
        (lambda draft: draft.update({"count": 2}), 2),
        (lambda draft: draft.set(lambda old: old.model_copy(update={"count": old.count + 2})), 3),
    ],
)
async def test_the_write_after_restore_saves_the_restored_content(session, write, count):
    await session.update(memory={"seen": ["a", "b"], "total": 9})
    draft = await session.draft()
    draft.restore({"seen": ["z"], "total": 2, "count": 1})
    assert draft.modified and (await session.get()).version == 2
    await write(draft)
    state = await session.get()
    assert (state.version, state.memory) == (3, Memory(seen=["z"], total=2, count=count))


async def test_restore_refuses_an_invalid_value(session):
    draft = await session.draft()
    with pytest.raises(StateValidationError, match="memory.count"):
        draft.restore({"count": "many"})
    assert not draft.modified


async def test_a_draft_cannot_write_to_a_new_session_of_the_same_id(sessions, session):
    draft = await session.draft()
    await sessions.delete("s")
    await sessions.create("s")
    with pytest.raises(SessionNotFoundError):
        await draft.update({"count": 1})


async def test_without_the_schema_a_draft_reads_but_does_not_write(store, session):
    async with Sessions(store=store) as bare:
        draft = await bare.open("s").draft()
        assert draft.get()["cap"] == 1000 and not await draft.save()
        with pytest.raises(SchemaError):
            await draft.update({"cap": 1})
