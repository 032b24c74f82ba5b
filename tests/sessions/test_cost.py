"""Cost, counted in the rows and bytes that pass through the store."""

import gc
import random
import tracemalloc
import weakref

import pytest

from stateline import Sessions
from tests.sessions.helpers import Counting, said

pytestmark = pytest.mark.both_databases

CALLS = {
    "write": lambda session, n: session.update(memory={"n": n}, messages=[said(text(n))], key=f"k{n}"),
    "last": lambda session, n: session.get(last=10),
    "replace": lambda session, n: session.update(messages=[said(text(-n), "m3")]),
}


def text(seed, size=400):
    return random.Random(str(seed)).randbytes(size // 2).hex()


def chat(start, stop):
    return [said(text(n), f"m{n}") for n in range(start, stop)]


async def worst_reads(counting, id):
    """The most that each call reads. Its tries span the distance between two snapshots."""
    warm, worst = Sessions(store=counting).open(id), {}
    for name, call in CALLS.items():
        for cache in ("cold", "warm"):
            counts = []
            for n in range(100, 112):
                await warm.update(messages=[said(text(n))])
                await warm.get()
                counting.take()
                session = warm if cache == "warm" else Sessions(store=counting).open(id)
                await call(session, n + 100 * (cache == "warm"))
                counts.append(counting.take())
            worst[name, cache] = tuple(map(max, zip(*counts, strict=True)))
    return worst


async def test_a_call_reads_no_more_at_2000_messages_than_at_20(store):
    counting, costs = Counting(store), []
    for length in (20, 2000):
        session = await Sessions(store=counting).create(str(length))
        for message in chat(0, length):
            await session.update(messages=[message])
        costs.append(await worst_reads(counting, session.id))
    for call, (rows, size) in costs[0].items():
        assert costs[1][call][0] <= rows, call
        assert costs[1][call][1] <= size * 1.1, call  # Numbers have more digits.
    assert costs[1]["write", "warm"] == costs[1]["last", "warm"] == (0, 0)


async def test_messages_that_came_in_one_commit_are_not_read_again_and_again(store):
    counting = Counting(store)
    warm = await Sessions(store=counting).create("s", messages=chat(0, 2000))
    await warm.update(messages=[said("new", "m3")])
    await warm.update(messages=chat(2000, 2002))
    cold = Sessions(store=counting).open("s")
    await cold.update(messages=chat(2002, 2003))
    assert [message.id for message in (await cold.get(last=3)).messages] == ["m2000", "m2001", "m2002"]
    assert counting.take()[1] < 5000


@pytest.mark.parametrize("size", [0, 2**20])
async def test_stored_bytes_follow_what_is_added(store, size):
    counting = Counting(store)
    session = await Sessions(store=counting).create(memory={"field": text(0, size)})
    start = counting.written
    for n in range(100):
        await session.update(memory={"n": n}, messages=[said(text(n))])
    assert counting.written - start < 100 * 700


async def test_the_cache_stays_within_its_bound_as_states_load_their_messages(store):
    writer, ids, bound = Sessions(store=store), [str(n) for n in range(30)], 500_000
    for id in ids:
        session = await writer.create(id, messages=[said(text(id, 100_000))])
        await session.update(memory={"padding": "x" * 5000})
    sessions = Sessions(store=store, cache_bytes=bound)
    states = [await sessions.open(id).update(memory={"n": 1}) for id in ids]
    tracemalloc.start()
    try:
        while states:
            assert len(states.pop().messages[0].content) == 100_000
        gc.collect()
        held = tracemalloc.get_traced_memory()[0]
    finally:
        tracemalloc.stop()
    assert held < bound


async def test_the_cache_keeps_what_was_used_last(store):
    counting = Counting(store)
    sessions = Sessions(store=counting, cache_bytes=500_000)
    for id in "abcdef":
        await sessions.create(id, memory={"field": text(id, 100_000)})
    await sessions.open("f").get()
    assert counting.take() == (0, 0)
    assert (await sessions.open("a").get()).memory == {"field": text("a", 100_000)}
    assert counting.take()[0] == 1


async def test_a_state_from_get_does_not_keep_its_store_alive(store):
    counting = Counting(store)
    state = await (await Sessions(store=counting).create(memory={"a": 1})).get()
    alive = weakref.ref(counting)
    del counting
    await Sessions(store=store).list()  # Lets the worker thread and the loop drop their last job.
    gc.collect()
    assert (alive(), state.memory) == (None, {"a": 1})
