"""`redact` and `rekey` are killed before and after each of their writes, beside a turn that is running."""

import itertools

import pytest

from stateline import Sessions
from stateline.stores import open_store
from stateline.stores.encryption.keys import VARIABLE
from tests.agent.helpers import Gate
from tests.durability import faults as injected
from tests.durability.shop import Memory, note, shop
from tests.privacy.helpers import CARD, NEW, OLD, at_rest, bodies, faults, sql


@pytest.fixture(autouse=True)
def own_keys(monkeypatch):
    monkeypatch.delenv(VARIABLE, raising=False)


async def doomed(location, journal, point, keys, id):
    store, points = open_store(location), itertools.count()

    def step():
        if next(points) == point:
            injected.die(True)

    def dying(write):
        def call(*args):
            step()
            outcome = write(*args)
            step()
            return outcome

        return call

    for name in ("append", "rewrite", "erase", "accept_only", "vacuum"):
        if hasattr(store, name):
            setattr(store, name, dying(getattr(store, name)))
    async with Sessions(Memory, store=store, encryption_keys=keys) as sessions:
        await (sessions.open(id).redact(CARD) if id else sessions.rekey())
    return "finished"


async def test_a_redaction_that_is_killed_is_whole_or_absent_and_finishes_when_repeated(world):
    for point in itertools.count():
        gate, id = Gate(), f"s{point}"
        async with shop(
            world.store, world.journal, pause=lambda place, gate=gate: gate.hold(), encryption_keys=[NEW]
        ) as agent:
            turn = await gate.after_starting(agent.run(f"{id}: book", session_id=id, memory=note(CARD)))
            session, old = agent.session(id), bodies(world.store)
            side = await session.fork("side")
            finished = await world.spawn(doomed, point, [NEW], id).result()
            notes = [(await each.get()).memory.notes for each in (session, side)]
            assert notes == [[CARD if point == 0 else "[redacted]"]] * 2 and faults(agent.sessions) == []
            assert bool(await session.redact(CARD)) == (point == 0)
            stored = at_rest(world.store)
            assert (gone := old - bodies(world.store)) and not [body for body in gone if body[-24:] in stored]
            gate.opened.set()
            memory = (await turn).state.memory
            assert (memory.notes, memory.done, faults(agent.sessions)) == (["[redacted]"], [f"{id}.book"], [])
        if finished:
            break
    assert point == 4


async def test_a_switch_that_is_killed_leaves_no_index_once_it_is_repeated(world):
    for point in range(4):
        async with Sessions(Memory, store=world.store) as sessions:
            await sessions.create("s", memory={"notes": [CARD], "noted": 1})
            assert (await sessions.list(memory={"notes": CARD})).items
        assert not await world.spawn(doomed, point, [NEW], None).result()
        async with Sessions(Memory, store=world.store, encryption_keys=[NEW]) as sessions:
            assert faults(sessions) == [] and await sessions.rekey() == 1
        assert (
            CARD.encode() not in at_rest(world.store) and sql(world.store, "SELECT 1 FROM {s}entries") == []
        )
        start_again(world.store)


async def test_a_rekey_that_is_killed_finishes_when_repeated(world):
    for point in itertools.count():
        for id, keys in (("t", None), ("s", [OLD])):
            async with shop(world.store, world.journal, encryption_keys=keys) as agent:
                await agent.run("a: book", session_id=id, memory=note(CARD))
        gate = Gate()
        async with shop(
            world.store, world.journal, pause=lambda place, gate=gate: gate.hold(), encryption_keys=[NEW, OLD]
        ) as agent:
            turn = await gate.after_starting(agent.run("b: book", session_id="s"))
            finished = await world.spawn(doomed, point, [NEW, OLD], None).result()
            assert faults(agent.sessions) == []
            await agent.sessions.rekey()
            gate.opened.set()
            assert (await turn).state.memory.done == ["a.book", "b.book"]
        async with Sessions(Memory, store=world.store, encryption_keys=[NEW]) as sessions:
            assert faults(sessions) == [] and (await sessions.open("s").get()).memory.notes == [CARD]
        assert CARD.encode() not in at_rest(world.store)
        if finished:
            break
        start_again(world.store)
    assert point >= 10


def start_again(location):
    for table in ("marks", "commits", "branches"):
        sql(location, f"DELETE FROM {{s}}{table} RETURNING 1")
    if "://" not in location:
        sql(location, "DROP TRIGGER sealed_only")
    else:
        store = open_store(location)
        store._pool.run(lambda db: db.execute(f'DROP TRIGGER sealed_only ON "{store.schema}".commits'))
        store.close()
