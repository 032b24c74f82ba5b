"""Shared memory under kills and races between real processes."""

import asyncio
import hashlib
import itertools
import os
import random
import signal
from typing import Annotated

import pytest
from pydantic import BaseModel

from stateline import Add, Append, PerApp, PerOwner, Sessions, StoreError
from stateline.log import appender
from stateline.sessions import owners
from stateline.sessions.backup import back_up_with_shared
from stateline.sessions.check import check, session_ids
from stateline.stores import sqlite
from tests.durability.children import Child
from tests.support.postgres import Cluster
from tests.support.stored import stored_bytes


class Memory(BaseModel):
    own: Annotated[list[str], Append] = []
    of_owner: Annotated[list[str], Append, PerOwner] = []
    points: Annotated[int, Add, PerOwner] = 0
    of_app: Annotated[list[str], Append, PerApp] = []


def faults(sessions):
    return [
        f for id in session_ids(sessions.store, "default") for f in check(sessions.store, "default", id)[1]
    ]


def die_at(step, holder, *names):
    """Kill this process at that step. Each call of these functions has two: before it, and after it."""
    steps = itertools.count()

    def mortal(function):
        def call(*args):
            next(steps) == step and os.kill(os.getpid(), signal.SIGKILL)
            result = function(*args)
            next(steps) == step and os.kill(os.getpid(), signal.SIGKILL)
            return result

        return call

    for name in names:
        setattr(holder, name, mortal(getattr(holder, name)))


async def keep_adding(store, id, life, acknowledged, last_step):
    sessions = Sessions(Memory, store=store)
    die_at(last_step, sessions.store, "append")
    with open(acknowledged, "a", buffering=1) as file:
        for number in itertools.count():
            word = f"{id}.{life}.{number}"
            await sessions.open(id).update(
                memory={"own": word, "of_owner": word, "of_app": word, "points": 1}
            )
            file.write(word + "\n")


async def test_killed_writers_of_one_owner_lose_nothing_and_write_no_scope_alone(store, tmp_path):
    acknowledged, draw = tmp_path / "acknowledged", random.Random(1)
    acknowledged.touch()

    async def kill_again_and_again(id):
        for life in range(4):
            # Half of them die just before or after an append, and the others wherever they happen to be.
            child = Child(keep_adding, store, id, life, acknowledged, draw.randrange(12) if life % 2 else -1)
            while child.alive and (life % 2 or f"{id}.{life}.2\n" not in acknowledged.read_text()):
                await asyncio.sleep(0.005)
            child.kill()
            assert await child.result() is None

    async with Sessions(Memory, store=store) as sessions:
        handles = [await sessions.create(id, owner="ann") for id in "abcd"]
        await asyncio.gather(*(kill_again_and_again(handle.id) for handle in handles))
        await sessions.open("a").update(memory={"points": 1, "of_app": "last"})  # It waits for any append.
        memories = [(await handle.get()).memory for handle in handles]
        words, shared = sorted(word for memory in memories for word in memory.own), memories[0]
        assert words == sorted(shared.of_owner) == sorted(set(shared.of_app) - {"last"})
        assert len(set(words)) == shared.points - 1 == len(shared.of_app) - 1
        assert set(words) >= set(acknowledged.read_text().split()) and len(words) >= 24
        assert faults(sessions) == []


async def claim(store, id, step):
    sessions = Sessions(Memory, store=store)
    die_at(step, sessions.store, "set_owner", "append")
    return (await sessions.open(id).claim(id)).owner


async def test_a_claim_that_is_killed_at_any_step_counts_once_when_repeated(store):
    async with Sessions(Memory, store=store) as sessions:
        for step in itertools.count():
            await sessions.owner(id := f"s{step}").update(memory={"points": 10, "of_owner": "set"})
            guest = await sessions.create(id, memory={"points": 1, "of_owner": ["guest"]})
            fork = await guest.fork("side")
            finished = await Child(claim, store, id, step).result()
            state = await guest.get()
            assert state.memory.points == (11 if state.owner else 1)
            await guest.update(memory={"points": 100})
            await guest.claim(id)
            for handle in (guest, fork, sessions.owner(id)):
                state = await handle.get()
                assert (state.owner, state.memory.points, state.memory.of_owner) == (
                    id,
                    111,
                    ["set", "guest"],
                )
            if finished:
                break
        assert step == 10 and faults(sessions) == []


async def forget(store, owner, step):
    owners._ERASED_AT_ONCE = 2
    die_at(step, sqlite, "delete_branches", "wipe_file")
    return await Sessions(store=store).forget(owner)


def word(*parts):
    return hashlib.sha1(repr(parts).encode()).hexdigest()


async def talk(sessions, owner):
    """Returns the words that only this owner has used."""
    words = [word(owner, number) for number in range(13)]
    unused = iter(words)
    await sessions.owner(owner).update(memory={"of_owner": next(unused)})
    for number in range(3):
        session = await sessions.create(f"{owner}-{number}", owner=owner if number else None)
        await session.update(memory={"of_owner": next(unused), "own": next(unused) * 150, "of_app": "Hi"})
        await (await session.fork("side")).update(messages=[{"role": "user", "content": next(unused)}])
        await session.claim(owner)
        await session.update(memory={"of_owner": next(unused) * 150})  # This is long enough for a snapshot.
    return words


@pytest.mark.parametrize("store_kind", ["sqlite"])
async def test_a_forget_that_is_killed_at_any_step_leaves_no_word_when_repeated(store):
    async with Sessions(Memory, store=store) as sessions:
        kept = await talk(sessions, "bob")
        for step in itertools.count():
            words = await talk(sessions, owner := f"owner{step}")
            bobs = [list(back_up_with_shared(sessions, f"bob-{number}")) for number in range(3)]
            assert all(each.encode() in stored_bytes(store) for each in words[::4])
            finished = await Child(forget, store, owner, step).result()
            assert faults(sessions) == []
            await sessions.forget(owner)
            stored = stored_bytes(store)
            assert [each for each in words + kept if each.encode() in stored] == kept
            assert [list(back_up_with_shared(sessions, f"bob-{number}")) for number in range(3)] == bobs
            if finished:
                break
        assert (finished, step) == (3, 12)


class Reversed(BaseModel):
    of_app: Annotated[list[str], Append, PerApp] = []
    points: Annotated[int, Add, PerOwner] = 0
    of_owner: Annotated[list[str], Append, PerOwner] = []
    own: Annotated[list[str], Append] = []


SLOW_ROWS = """
    CREATE FUNCTION slow() RETURNS trigger LANGUAGE plpgsql
        AS 'BEGIN PERFORM pg_catalog.pg_sleep(0.005); RETURN NULL; END';
    CREATE TRIGGER slow AFTER INSERT OR UPDATE ON stateline.branches FOR EACH ROW EXECUTE FUNCTION slow()"""


async def write_in_opposite_orders(cluster, name):
    """The two schemas list their scopes in opposite orders. Returns the server's count of deadlocks."""

    def refusing_batches(append):
        def refuse(writes):  # The writes of a batch that raises are sent again by another path.
            if sum(write.branch.name == "main" for write in writes) > 1:
                raise StoreError("The connection was lost.")
            return append(writes)

        return refuse

    async def write(sessions, id):
        session = await sessions.create(id, owner="ann", memory={"of_owner": ["first"], "of_app": ["first"]})
        for number in range(3):
            other = sessions.create(f"{id}.{number}")
            await asyncio.gather(other, session.update(memory={"points": 1, "of_app": id}))

    both = [Sessions(schema, store=cluster.url, name=name) for schema in (Memory, Reversed)]
    for sessions in both:
        await sessions.list()
        sessions.store.append = refusing_batches(sessions.store.append)
    await asyncio.gather(*(write(sessions, f"s{n}") for n, sessions in enumerate(both * 2)))
    assert (await both[0].owner("ann").get()).memory.points == 12
    for sessions in both:
        await sessions.close()
    # A connection reports its counts when it ends.
    while (
        cluster.sql("SELECT count(*) FROM pg_stat_activity WHERE backend_type = 'client backend'")[0][0] > 1
    ):
        await asyncio.sleep(0.01)
    return cluster.sql("SELECT sum(deadlocks) FROM pg_stat_database")[0][0]


async def test_writers_and_creators_of_the_same_scopes_in_opposite_order_never_deadlock(monkeypatch):
    with Cluster(deadlock_timeout="10ms") as cluster:
        async with Sessions(store=cluster.url) as sessions:
            await sessions.list()
        with cluster.connect() as db:
            db.execute(SLOW_ROWS)
        for name in "ab":
            assert await write_in_opposite_orders(cluster, name) == 0
        # The test can fail: without the order of locks, the server finds a deadlock.
        monkeypatch.setattr(appender, "_lock_order", lambda write: 0)
        assert any([await write_in_opposite_orders(cluster, name) for name in "de"])
