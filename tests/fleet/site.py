"""One agent's callers and workers, on real Temporal and Postgres."""

import asyncio
import contextlib
import inspect
import secrets

import pytest
from temporalio.client import Client

from stateline.temporal import TemporalError, connect, run_worker
from stateline.temporal.client import workflow_id
from tests.agent.helpers import with_clock
from tests.durability.shop import shop

NEVER = 3600
"""As `recover_seconds`, it leaves a test to Temporal alone."""


async def until(condition):
    async with asyncio.timeout(60):
        while not (await value if inspect.isawaitable(value := condition()) else value):
            await asyncio.sleep(0.02)


class Gate:
    """A `pause` for the shop, which holds a worker at one place."""

    def __init__(self, place):
        self._place, self.reached, self.open = place, asyncio.Event(), asyncio.Event()

    async def __call__(self, place):
        if place == self._place:
            self.reached.set()
            await self.open.wait()


class Site(contextlib.AsyncExitStack):
    def __init__(self, temporal, store, journal):
        super().__init__()
        self.temporal, self.store, self.journal = temporal, store, journal
        self.name = f"shop-{secrets.token_hex(4)}"

    def agent(self, **options):
        agent = shop(self.store, self.journal, **{"name": self.name} | options)
        self.push_async_callback(agent.close)
        return agent

    async def caller(self, agent=None, **options):
        """A connected agent. The audit objects if it runs a turn itself."""

        async def object_to(place):
            self.journal.add("problem", text=f"a caller ran its {place}")
            raise AssertionError("a caller ran a turn")

        agent = agent or self.agent(pause=object_to)
        await connect(agent, self.temporal.address, **options)
        return agent

    def worker(self, agent=None, **options):
        """The task of a worker in this process."""
        options = {"recover_seconds": NEVER, "drain_seconds": 0} | options
        task = asyncio.create_task(run_worker(agent or self.agent(), self.temporal.address, **options))
        self.push_async_callback(stop, task)
        return task

    async def workflow(self, session, **options):
        client = await Client.connect(self.temporal.address)
        return client.get_workflow_handle(workflow_id(self.name, session), **options)

    async def histories(self, session):
        """Those of the latest workflow and of the runs that it continues, newest first."""
        found, run = [], None
        while run != "":
            found.append(await (await self.workflow(session, run_id=run)).fetch_history())
            run = found[-1].events[0].workflow_execution_started_event_attributes.continued_execution_run_id
        return found


async def unsignalled(site, text, session):
    """Store input as a caller does that dies before it has told Temporal."""

    async def die(session, branch):
        raise TemporalError("Dead.")

    agent = with_clock(site.agent(), handover=0.1)  # The input is due after that long.
    agent.wiring.dispatch = die
    with pytest.raises(TemporalError):
        await agent.run(text, session_id=session)


async def stop(task):
    task.cancel()
    with contextlib.suppress(asyncio.CancelledError):
        await task


async def queued(agent, session, count=1):
    """Wait until that many inputs have entered the session's queue."""

    async def entered():
        if not (await agent.sessions.list()).items:
            return False
        return sum(["queued" in commit.note async for commit in agent.session(session).history()]) >= count

    await until(entered)


async def idle(agent, session):
    async def is_idle():
        return (await agent.get_state(session)).status == "idle"

    await until(is_idle)
    return await agent.get_state(session)
