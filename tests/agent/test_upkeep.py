import asyncio

import pytest
from fastapi import FastAPI

from stateline import Agent, StoreError
from stateline.testing import FunctionModel
from tests.agent.helpers import abandon
from tests.support.serving import until

OFTEN = {"recover_seconds": 0.01, "prune_seconds": 0.01}


class Model(FunctionModel):
    """It holds its reply to "slow" until `go` is set."""

    def __init__(self):
        super().__init__(self.reply)
        self.asked, self.go = asyncio.Event(), asyncio.Event()

    async def reply(self, request):
        if request.messages[-1].text == "slow":
            self.asked.set()
            await self.go.wait()
        return "Recovered."


@pytest.fixture
async def agent(store):
    async with Agent(model=Model(), store=store) as agent:
        await agent.sessions.create("s")
        yield agent


async def ended(agent, branch="main"):
    commits = agent.session("s", branch).watch(after=0)
    return await anext(commit.note["ended"] async for commit in commits if "ended" in commit.note)


async def test_a_slow_recovery_does_not_hold_up_another_branchs(agent):
    await agent.session("s").fork("b")
    abandon(agent, "slow")
    async with agent.lifespan(**OFTEN):
        await agent.model.asked.wait()
        abandon(agent, "quick", "b")
        assert await ended(agent, "b") == "done"
        agent.model.go.set()
        assert await ended(agent) == "done"


@pytest.mark.parametrize(("drain_seconds", "status"), [(60, "done"), (0, "cancelled")])
async def test_leaving_waits_for_a_recovered_turn_but_not_for_ever(agent, drain_seconds, status):
    abandon(agent, "slow")
    async with agent.lifespan(drain_seconds=drain_seconds):
        await agent.model.asked.wait()
        if drain_seconds:
            asyncio.get_running_loop().call_later(0.05, agent.model.go.set)
    assert [turn.status async for turn in agent.session("s").turns()] == [status]


async def test_pruning_goes_on_after_the_store_failed(agent, monkeypatch, caplog):
    def fail(_):
        raise StoreError("The database is away.")

    async def only_one_is_left():
        return [item.id for item in await agent.sessions.list()] == ["s"]

    await agent.sessions.create("expired", ttl=0)
    monkeypatch.setattr(agent.sessions.store, "erase", fail)
    async with agent.lifespan(**OFTEN):
        await until(lambda: "The database is away." in caplog.text)
        assert not await only_one_is_left()
        monkeypatch.undo()
        await until(only_one_is_left)


async def test_it_serves_as_a_host_apps_lifespan_called_or_not(agent):
    before = asyncio.all_tasks()
    for branch, lifespan in (("a", agent.lifespan), ("b", agent.lifespan())):
        await agent.session("s").fork(branch)
        abandon(agent, "quick", branch)
        app = FastAPI(lifespan=lifespan)
        async with app.router.lifespan_context(app):
            assert await ended(agent, branch) == "done"
    await until(lambda: asyncio.all_tasks() == before)
