"""One write to several branches is stored on all of them, or on none."""

import asyncio

import pytest

from stateline import Sessions, StateValidationError
from stateline.log import writer
from stateline.log.update import Update

pytestmark = pytest.mark.both_databases


@pytest.fixture
async def bank(store):
    async with Sessions(store=store) as sessions:
        for id in "ab":
            await sessions.create(id, memory={"balance": 100})
        yield sessions


async def transfer(sessions, source, target, amount, meanwhile=lambda txs: None):
    def intent(txs):
        for tx, change in zip(txs, (-amount, amount), strict=True):
            tx.update(Update.of({"balance": tx.doc["memory"]["balance"] + change}))
        meanwhile(txs)

    return await writer.write_together(
        [writer.Target(sessions.open(id).ref) for id in (source, target)], intent
    )


async def balances(sessions):
    states = [await sessions.open(id).get() for id in "ab"]
    return [(state.version, state.memory["balance"]) for state in states]


async def test_a_refusal_on_one_branch_changes_neither(bank):
    with pytest.raises(StateValidationError):
        await transfer(
            bank, "a", "b", 10, lambda txs: txs[1].update(Update.of(config={"history_limit": "x"}))
        )
    assert await balances(bank) == [(1, 100), (1, 100)]


@pytest.mark.parametrize("raced", ["a", "b"])
async def test_a_lost_race_on_one_branch_stores_nothing_on_the_other(bank, store, raced):
    loop, seen = asyncio.get_running_loop(), []

    async def overtake():
        seen.append(await balances(other))
        if len(seen) == 1:
            await other.open(raced).update(memory={"note": "first"})

    async with Sessions(store=store) as other:
        written = await transfer(
            bank, "a", "b", 10, lambda txs: asyncio.run_coroutine_threadsafe(overtake(), loop).result()
        )
        versions = [1 + (id == raced) for id in "ab"]
        assert seen[1:] == [[(versions[0], 100), (versions[1], 100)]]
        assert await balances(other) == [(versions[0] + 1, 90), (versions[1] + 1, 110)]
    assert [each.head.version - 1 for each in written] == versions


async def test_writers_that_name_the_branches_in_opposite_orders_all_finish(bank, store):
    async with Sessions(store=store) as other:
        ways = [(sessions, *way) for sessions in (bank, other) for way in (("a", "b", 3), ("b", "a", 1))]
        await asyncio.gather(*(transfer(*way) for way in ways * 5))
    assert await balances(bank) == [(21, 80), (21, 120)]
