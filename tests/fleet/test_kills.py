"""Worker processes are killed in mid-turn."""

import asyncio
import itertools
import os
import signal
from collections import Counter

import pytest

from stateline.temporal import run_worker
from tests.durability.audit import audit
from tests.durability.children import Child
from tests.durability.shop import shop
from tests.fleet.site import NEVER, stop

WORKERS, SESSIONS, TURNS = 3, 100, 5
LIFETIME = 60
"""In tool calls."""
LEASE_SECONDS = 3
TOOLS = ("book", "charge", "mail")


async def serve(address, store, name, journal):
    """A worker that dies just after one effect, and so at any point of the other turns that it is running."""
    effects = itertools.count(1)

    async def pause(place):
        if place != "model" and next(effects) == LIFETIME:
            journal.add("kill")
            os.kill(os.getpid(), signal.SIGKILL)

    agent = shop(store, journal, name=name, pause=pause, lease_seconds=LEASE_SECONDS)
    await run_worker(agent, address, concurrency=10, recover_seconds=NEVER)


async def employ(site):
    while True:
        worker = Child(serve, site.temporal.address, site.store, site.name, site.journal)
        try:
            while worker.alive:
                await asyncio.sleep(0.1)
            assert await worker.result() is None
        finally:
            worker.kill()


@pytest.mark.timeout(600)
async def test_three_workers_finish_500_turns_in_order_while_they_are_killed(site):
    journal = site.journal
    for _ in range(WORKERS):
        site.push_async_callback(stop, asyncio.create_task(employ(site)))
    agent = await site.caller(site.agent(lease_seconds=LEASE_SECONDS), timeout=60)
    scripts = {f"s{s}": [f"s{s}-{t}: {TOOLS[(s + t) % 3]}" for t in range(TURNS)] for s in range(SESSIONS)}

    async def talk(id, texts):
        """Half of the sessions send everything at once, and the others wait for each answer."""
        runs = (agent.run(text, session_id=id) for text in texts)
        return await asyncio.gather(*runs) if int(id[1:]) % 2 else [await run for run in runs]

    turns = await asyncio.gather(*(talk(id, texts) for id, texts in scripts.items()))

    assert Counter(turn.status for some in turns for turn in some) == {"done": SESSIONS * TURNS}
    for (id, texts), some in zip(scripts.items(), turns, strict=True):
        assert [turn.messages[0].text for turn in some] == texts
        assert [m.text for m in (await agent.get_state(id)).messages if m.role == "user"] == texts
        journal.add("ack", session=id, messages={m.id: m.text for turn in some for m in turn.messages})
    assert await audit(agent, journal) == []

    effects = journal.effects()
    for id in scripts:
        own = [tag for tag in effects if tag.startswith(f"{id}-")]
        assert own == sorted(own)
    unknown = sum("outcome unknown" in m.text for some in turns for turn in some for m in turn.messages)
    reruns = len(effects) - len(set(effects))
    kills = len(journal["kill"])
    print(
        f"{kills} kills, {len(set(effects))} effects, {unknown} unknown outcomes, {reruns} idempotent reruns"
    )
    assert unknown + reruns >= kills >= 5
