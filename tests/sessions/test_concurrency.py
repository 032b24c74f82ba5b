"""Processes, threads and event loops that share sessions."""

import asyncio
from concurrent.futures import ThreadPoolExecutor

import pytest

from stateline import ConflictError, Sessions, run_sync
from tests.sessions.helpers import Memory, User, said, texts
from tests.support import processes

pytestmark = pytest.mark.both_databases

OPEN = """
        from tests.sessions.helpers import Memory, said
        sessions = Sessions(Memory, store=store)
        session = sessions.open("s")
"""


async def test_racing_processes_lose_no_update_and_spend_a_key_once(session, store):
    code = """
        for n in range(25):
            await session.set(lambda old: old.model_copy(update={"count": old.count + 1}))
            await session.update(memory={"total": 1}, messages=[said(f"{index} {n}")])
            await session.update(memory={"seen": str(n)}, key=str(n))
    """
    processes.race(OPEN + code, 4, store=store)
    state = await session.get()
    assert (state.memory.count, state.memory.total, state.version) == (100, 100, 226)
    assert state.memory.seen == [str(n) for n in range(25)]
    assert sorted(texts(state), key=lambda text: text[0]) == [f"{i} {n}" for i in range(4) for n in range(25)]


def test_one_of_the_processes_that_create_a_session_wins(store):
    code = """
        try:
            await sessions.create("s", memory={"count": index})
        except SessionExistsError:
            result = False
        else:
            result = True
    """
    won = processes.race(OPEN + code, 3, store=store)
    assert sorted(won) == [False, False, True]
    assert run_sync(Sessions(Memory, store=store).open("s").get()).memory.count == won.index(True)


async def test_set_runs_its_function_again_after_a_lost_race(session, store):
    rival, seen = Sessions(Memory, store=store).open("s"), []

    def add_one(old):
        seen.append(old.count)
        if len(seen) == 1:
            run_sync(rival.update(memory={"count": 10}))
        return Memory(count=old.count + 1)

    assert ((await session.set(add_one)).memory.count, seen) == (11, [0, 10])


async def test_empty_values_and_nested_appends_reach_a_new_process(session, store):
    await session.update(memory={"user": {"name": "Jane", "tags": "a"}, "count": 5})
    await session.update(memory={"user": {"name": "", "tags": "b"}, "count": 0, "active": False})
    memory = processes.run(OPEN + "        result = (await session.get()).memory.model_dump()", store=store)
    assert memory == Memory(user=User(name="", tags=["a", "b"]), active=False).model_dump()


async def test_an_edit_keeps_an_outside_write_or_reports_the_clash(session, store):
    other = Sessions(Memory, store=store).open("s")
    async with session.edit() as memory:
        memory.user.name = "Jane"
        await other.update(memory={"user": {"city": "Oslo"}})
    with pytest.raises(ConflictError) as caught:
        async with session.edit() as memory:
            memory.user.city = "Rome"
            await other.update(memory={"user": {"city": "Lima"}})
    assert caught.value.paths == ["user.city"]
    assert (await session.get()).memory.user == User(name="Jane", city="Lima")


async def test_a_session_erased_and_created_elsewhere_is_not_served_from_the_cache(session, store):
    old = await session.update(memory={"seen": "old"}, messages=[said("old")])
    code = """
        await sessions.delete("s")
        await sessions.create("s")
        await session.update(memory={"seen": "new"}, messages=[said("new")])
    """
    processes.run(OPEN + code, store=store)
    new = await session.get()
    assert (new.version, new.memory.seen, texts(new)) == (old.version, ["new"], ["new"])


async def test_concurrent_tasks_each_get_a_version_of_their_own(session):
    states = await asyncio.gather(*(session.update(memory={"total": 1}) for _ in range(50)))
    assert sorted((state.version, state.memory.total) for state in states) == [
        (n + 1, n) for n in range(1, 51)
    ]


def test_one_object_serves_many_threads_and_event_loops(store):
    session = asyncio.run(Sessions(Memory, store=store).create())

    def add(n):
        state = asyncio.run(session.update(memory={"total": 1}, messages=[said(str(n))]))
        return state.memory.total == len(state.messages) and texts(state)[-1] == str(n)

    with ThreadPoolExecutor(6) as pool:
        assert all(pool.map(add, range(60)))
    assert asyncio.run(session.get()).memory.total == 60


def test_a_forked_child_and_its_parent_both_go_on_writing(store):
    code = """
        import os
        run_sync(sessions.create("s"))
        child = os.fork()
        for _ in range(20):
            run_sync(session.update(memory={"total": 1}, messages=[said("hi")]))
        if not child:
            os._exit(0)
        status = os.waitpid(child, 0)[1]
        state = run_sync(session.get())
        result = [status, state.memory.total, len(state.messages)]
    """
    assert processes.run(OPEN + code, store=store) == [0, 40, 40]
