"""What a scenario runs in: one database, agents that can be paused or killed, and a journal of what they did.

Only the public API is used here, so that the same code runs on every release.
"""

import asyncio
import contextlib
import io
import warnings
from collections import defaultdict
from dataclasses import replace
from functools import cache
from unittest.mock import patch

import typer.main

from stateline import Agent, StatelineError, StoreError, ToolResponse, Turn, Usage
from stateline.cli import main
from stateline.stores import Query, Store, open_store
from stateline.testing import ScriptedModel
from tests.golden.shop import Memory, tool_maker

PAUSE = "<pause>"
"""A part of a scripted reply at which the model waits, if the scenario has paused "model"."""
TRUNCATE = "<truncate>"
"""A part of a scripted reply that marks it as cut off by the provider."""

# Typer builds every command on each call, which would take longer than most scenarios do.
_get_command = cache(typer.main.get_command)


class World:
    def __init__(self, location):
        self.location, self.store = location, open_store(location)
        self.requests, self.effects, self.results = [], [], []
        self._tool = tool_maker(self.effect)
        self._agents, self._tasks, self._pauses = [], defaultdict(list), {}

    async def __aenter__(self):
        return self

    async def __aexit__(self, *_):
        await _cancel([task for tasks in self._tasks.values() for task in tasks])
        await asyncio.gather(*(agent.close() for agent in self._agents))
        self.store.close()

    def agent(self, *replies, tools="", **options):
        """An agent that stands for one process. `tools` holds names from `shop.py`, with spaces between."""
        with warnings.catch_warnings(action="ignore"):  # Warnings about a flow are no part of a recording.
            agent = Agent(
                Memory,
                model=self.model(*replies),
                tools=self.tools(tools),
                store=MortalStore(self.store),
                **{"instructions": lambda state: f"The total is {state.memory.total}."} | options,
            )
        self._agents.append(agent)
        return agent

    def survivor(self, *replies, **options):
        """An agent that takes over. With its short lease, it soon stops waiting for dead callers."""
        return self.agent(*replies, lease_seconds=0.05, **options)

    def tools(self, names):
        return [self._tool(name) for name in names.split()]

    def model(self, *replies):
        return RecordingModel(self, replies)

    async def effect(self, name, *details):
        """Record that a tool or a handler ran, and wait there if the scenario has paused it."""
        self.effects.append([name, *details])
        await self.checkpoint(name)

    async def checkpoint(self, name):
        if name in self._pauses and not self._pauses[name][0].is_set():
            reached, released = self._pauses[name]
            reached.set()
            await released.wait()

    async def start(self, agent, work, *, until):
        """Run `work` in a task, and return the task once it waits at each checkpoint that `until` names."""
        pauses = {name: (asyncio.Event(), asyncio.Event()) for name in until.split()}
        self._pauses |= pauses
        task = self._spawn(agent, work)
        for reached, _ in pauses.values():
            await reached.wait()
        return task

    def release(self, name):
        self._pauses[name][1].set()

    async def proceed(self, name, *, until):
        """Release one checkpoint, and wait until the work has reached another."""
        self._pauses[until] = asyncio.Event(), asyncio.Event()
        self.release(name)
        await self._pauses[until][0].wait()

    async def send(self, agent, work, session="s"):
        """Run `work` in a task, and return the task once the session has one more commit."""
        async with self.next_commit(agent, session):
            return self._spawn(agent, work)

    @contextlib.asynccontextmanager
    async def next_commit(self, agent, session="s"):
        version = (await agent.get_state(session)).version
        yield
        async with contextlib.aclosing(agent.session(session).watch(after=version)) as commits:
            await anext(commits)

    def _spawn(self, agent, work):
        self._tasks[agent].append(asyncio.ensure_future(work))
        return self._tasks[agent][-1]

    async def see(self, work):
        """Await `work`, and record what its caller gets. Of an error, only the class is recorded."""
        try:
            result = await work
        except StatelineError as error:
            result = error
        self.results.append(_summary(result))
        return result

    async def kill(self, agent):
        """Cut the agent off from the database, stop its tasks, and let the leases lapse."""
        agent.sessions.store.dead = True
        await _cancel(self._tasks.pop(agent, []))
        self.lapse_leases()
        await eventually(lambda: all(row.lapsed for row in self.rows() if row.holder))

    async def kill_after(self, version, agent, work):
        """Run `work`, and kill the agent as soon as it has committed that version."""
        agent.sessions.store.last_version = version
        with contextlib.suppress(StoreError):
            await work
        assert agent.sessions.store.dead, f"The work ended before version {version}."
        await self.kill(agent)

    def lapse_leases(self, seconds=0):
        self.store.renew({(row.branch.id, row.holder): seconds for row in self.rows() if row.holder})

    def rows(self, **filters):
        return self.store.rows(Query("default", **filters))


class RecordingModel:
    name = "scripted"

    def __init__(self, world, replies):
        self._world, self._scripted = world, ScriptedModel(replies)

    async def stream(self, request):
        self._world.requests.append(request)
        truncated = False
        async for piece in self._scripted.stream(request):
            if piece == PAUSE:
                await self._world.checkpoint("model")
            elif piece == TRUNCATE:
                truncated = True
            elif isinstance(piece, str):
                yield piece
            else:
                yield replace(piece, truncated=truncated, usage=Usage(10, 2, requests=1))


class MortalStore:
    """One process's view of a store. Once it is dead every call fails, so the process writes nothing more."""

    def __init__(self, store):
        self._store, self.dead, self.last_version = store, False, None
        for name in vars(Store):
            if not name.startswith("_") and not hasattr(self, name):
                setattr(self, name, self._forward(name))

    def _forward(self, name):
        def call(*args, **kwargs):
            self._check()
            return getattr(self._store, name)(*args, **kwargs)

        return call

    def append(self, writes):
        landed = self._forward("append")(writes)
        if (
            landed
            and self.last_version
            and any(w.after + len(w.records) >= self.last_version for w in writes)
        ):
            self.dead = True
            self._check()
        return landed

    def poll(self, branches, wait):
        """A store may answer early. Closing an agent waits for this call, so that keeps scenarios quick."""
        return self._forward("poll")(branches, min(wait, 0.005))

    def close(self):
        """The world closes the store that its agents share."""

    def _check(self):
        if self.dead:
            raise StoreError("This process is dead.")


async def eventually(condition):
    """Wait for something that only the clock brings about, such as an expiry."""
    while not condition():
        await asyncio.sleep(0.002)


def command(*arguments):
    """Run a `stateline` command in this process, and return what it printed."""
    with contextlib.redirect_stdout(io.StringIO()) as output, patch("typer.main.get_command", _get_command):
        assert main([str(argument) for argument in arguments]) == 0
    return output.getvalue()


async def _cancel(tasks):
    for task in tasks:
        task.cancel()
    await asyncio.gather(*tasks, return_exceptions=True)


def _summary(result):
    match result:
        case Turn():
            summary = {"turn": result.id, "status": result.status, "response": result.response}
            more = {"pending": [call.id for call in result.pending], "output": result.to_json()["output"]}
            return summary | {"requests": result.usage.requests} | {k: v for k, v in more.items() if v}
        case ToolResponse():
            return {"result": result.result, "error": result.error, "pending": result.pending}
        case Exception():
            return {"raised": type(result).__name__}
        case list():
            return [_summary(item) for item in result]
    return result
