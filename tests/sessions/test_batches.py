"""Writes that wait at the same time share one append, and each still has an outcome of its own."""

import asyncio
import threading

import pytest

from stateline import Sessions, StoreError
from stateline.stores import open_store
from tests.sessions.helpers import Memory

pytestmark = pytest.mark.both_databases

NAMES = [f"s{number}" for number in range(9)]


class Watched:
    """A store that lists the sessions of each append, and lets a test hold one back or break it."""

    def __init__(self, location):
        self._store, self.appends, self.open = open_store(location), [], threading.Event()
        self.fault = lambda sessions, append: append()
        self.open.set()
        for name in (
            "row",
            "rows",
            "namespaces",
            "read",
            "snapshot",
            "find",
            "renew",
            "poll",
            "erase",
            "close",
        ):
            setattr(self, name, getattr(self._store, name))
        self.checks_tips = True

    def append(self, writes):
        self.appends.append(sessions := sorted(write.branch.session for write in writes))
        self.open.wait(10)
        return self.fault(sessions, lambda: self._store.append(writes))


@pytest.fixture
async def watched(store, monkeypatch):
    monkeypatch.setattr("stateline.log.appender._STALL_SECONDS", 60)
    watched = Watched(store)
    async with Sessions(Memory, store=watched) as sessions:
        for name in NAMES:
            await sessions.create(name)
        watched.sessions = sessions
        watched.appends.clear()
        yield watched


async def add_to_all(watched):
    """Update each session. All but the first write arrive while the first is being appended."""
    watched.open.clear()
    writes = [asyncio.create_task(watched.sessions.open(NAMES[0]).update(metadata={"n": 1}))]
    while not watched.appends:
        await asyncio.sleep(0.001)
    writes += [asyncio.create_task(watched.sessions.open(n).update(metadata={"n": 1})) for n in NAMES[1:]]
    while len(watched.sessions.ledger.appender._waiting) < len(NAMES) - 1:
        await asyncio.sleep(0.001)
    watched.open.set()
    outcomes = await asyncio.gather(*writes, return_exceptions=True)
    assert watched.appends[:2] == [NAMES[:1], NAMES[1:]]
    return [getattr(outcome, "version", type(outcome)) for outcome in outcomes]


async def versions(store):
    async with Sessions(Memory, store=store) as fresh:
        return [(await fresh.open(name).get()).version for name in NAMES]


async def test_waiting_writes_share_one_append(watched, store):
    assert await add_to_all(watched) == await versions(store) == [2] * 9
    assert len(watched.appends) == 2


async def test_a_write_that_lost_its_race_is_redone_and_fails_no_neighbour(watched, store):
    async with Sessions(Memory, store=store) as other:
        await other.open("s4").update(memory={"total": 1})
    assert await add_to_all(watched) == await versions(store) == [2, 2, 2, 2, 3, 2, 2, 2, 2]


async def test_a_write_that_the_store_cannot_take_fails_alone(watched, store):
    def fault(sessions, append):
        if "s4" in sessions:
            raise StoreError("This write is too big.")
        return append()

    watched.fault = fault
    assert await add_to_all(watched) == [2, 2, 2, 2, StoreError, 2, 2, 2, 2]
    assert await versions(store) == [2, 2, 2, 2, 1, 2, 2, 2, 2]


async def test_a_batch_that_was_stored_but_raised_is_stored_once(watched, store):
    def fault(sessions, append):
        stored = append()
        if len(sessions) > 1:
            raise StoreError("The answer was lost.")
        return stored

    watched.fault = fault
    assert await add_to_all(watched) == await versions(store) == [2] * 9


async def test_a_stalled_append_does_not_hold_up_other_sessions(watched, monkeypatch):
    monkeypatch.setattr("stateline.log.appender._STALL_SECONDS", 0)
    release = threading.Event()
    watched.fault = lambda sessions, append: (sessions == ["s0"] and release.wait(10), append())[1]
    stalled = asyncio.create_task(watched.sessions.open("s0").update(metadata={"n": 1}))
    while not watched.appends:
        await asyncio.sleep(0.001)
    assert (await watched.sessions.open("s1").update(metadata={"n": 1})).version == 2
    assert not stalled.done()
    release.set()
    assert (await stalled).version == 2
