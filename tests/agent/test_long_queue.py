"""A flood of input to one session."""

import asyncio

import pytest

from stateline import Agent, SessionBusyError
from stateline.runtime.client import Client
from stateline.state import limits
from stateline.testing import FunctionModel
from tests.agent.helpers import Gate, with_clock
from tests.support.serving import until


@pytest.fixture
async def flooded(sqlite_store, monkeypatch):
    """An agent whose first turn is held at the gate, with as much input behind it as may queue."""
    monkeypatch.setattr(limits, "QUEUED_INPUTS", 30)
    gate = Gate()

    async def reply(request):
        await gate.hold()
        return f"Re: {request.messages[-1].text}"

    async def all_queued():
        return (await agent.get_state("s")).version == 32

    async with with_clock(Agent(model=FunctionModel(reply), store=sqlite_store), lapse_check=0.01) as agent:
        turns = asyncio.gather(*(agent.run(str(number), session_id="s") for number in range(31)))
        await gate.reached.wait()
        await until(all_queued)
        yield agent
        gate.opened.set()
        assert [turn.response for turn in await turns] == [f"Re: {number}" for number in range(31)]


async def test_input_past_the_limit_is_refused_and_not_stored(flooded):
    with pytest.raises(SessionBusyError, match="'s' has 30 inputs queued, which is the limit"):
        await flooded.run("One more", session_id="s")
    assert (await flooded.get_state("s")).version == 32


async def test_the_waiting_callers_together_ask_the_store_no_more_often_than_one(flooded, monkeypatch):
    asked, claim = [], Client.claim
    monkeypatch.setattr(Client, "claim", lambda *args: asked.append(args) or claim(*args))
    loop = asyncio.get_running_loop()
    start = loop.time()
    await until(lambda: len(asked) > 100)
    # A slow machine only widens this bound. Each caller also looks once as it arrives.
    assert len(asked) <= 32 + (loop.time() - start) / flooded.sessions.ledger.clock.lapse_check
