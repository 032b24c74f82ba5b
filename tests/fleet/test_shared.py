"""Turns on Temporal's workers read and write shared fields."""

from tests.sessions.test_shared import shop


async def test_a_worker_sees_and_adds_to_what_its_callers_wrote(site):
    worker, caller = [await site.enter_async_context(shop(site.store, name=site.name)) for _ in range(2)]
    site.worker(worker)
    await site.caller(caller)
    await caller.run("earn", session_id="a", owner="ann")
    await caller.sessions.owner("ann").update(memory={"points": 10})
    turn = await caller.run("earn", session_id="b", owner="ann", memory={"points": 100})
    assert (turn.response, turn.state.memory.points) == ("112 points.", 112)
