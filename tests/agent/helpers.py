"""A memory, a strict model and small tools that the agent's tests share."""

import asyncio
import time
from typing import Annotated

from pydantic import BaseModel, Field

from stateline import Add, Append, run_sync
from stateline.clock import Clock
from stateline.log import writer
from stateline.log.update import Update
from stateline.state.values import new_id
from stateline.testing import ScriptedModel
from stateline.turns import admission
from stateline.turns.machine import ChatPlanner
from stateline.turns.steps import Rules, Worker
from stateline.turns.work import Transition
from tests.support.openai_server import complaint


class User(BaseModel):
    id: str = ""
    name: str | None = None
    city: str | None = None


class Memory(BaseModel):
    user: User = User()
    items: Annotated[list[str], Append] = []
    total: Annotated[int, Add] = 0
    count: int = Field(0, ge=0)
    keys: dict[str, int] = {}


class Strict(ScriptedModel):
    """A scripted model that refuses what a strict provider refuses."""

    async def stream(self, request):
        assert complaint([message.to_openai() for message in request.messages]) is None
        async for piece in super().stream(request):
            yield piece


class Gate:
    """Holds a tool or a model in mid-call until the test opens it."""

    def __init__(self):
        self.reached, self.opened = asyncio.Event(), asyncio.Event()

    async def hold(self):
        self.reached.set()
        await self.opened.wait()

    async def after_starting(self, awaitable):
        task = asyncio.ensure_future(awaitable)
        reached = asyncio.ensure_future(self.reached.wait())
        await asyncio.wait([task, reached], return_when=asyncio.FIRST_COMPLETED)
        assert reached.done(), task.result()
        return task


DEAD = Worker("dead", -1)


def transition(agent, change, id="s", branch="main"):
    """Commit a change of the open work, as the runtime would."""
    return run_sync(writer.write(agent.session(id, branch).ref, lambda tx: change(Transition(tx))))


def abandon(agent, text="Hi", branch="main", *, id="s", workers=1):
    """Leave what that many workers do that die just after they took a turn."""
    input = admission.Input(new_id(), Update.of(messages={"role": "user", "content": text}))
    transition(agent, lambda t: admission.admit(t, input, "queue", DEAD), id, branch)
    for _ in range(workers - 1):
        transition(agent, lambda t: admission.claim(t, Rules(ChatPlanner(), {}), DEAD, None), id, branch)


def with_clock(agent, **settings):
    agent.sessions.ledger.clock = Clock(**settings)
    return agent


def unhurried(agent):
    """For a test that must act within one of the runtime's graces, which are only a second or two."""
    return with_clock(agent, reader_grace=60, tool_grace=60, handover=60)


def said(holder):
    return [(message.role, message.text) for message in holder.messages]


def results(holder):
    return [message.text for message in holder.messages if message.role == "tool"]


async def commits(session):
    return [commit async for commit in session.history()]


async def until(check):
    """Wait for an async check to hold. The test's own time limit bounds it."""
    while not (found := await check()):
        await asyncio.sleep(0.01)
    return found


class FakeTime:
    """Gives an agent a clock that the test moves. The database's own clock is not affected."""

    def __init__(self, agent):
        self.now = time.time()
        with_clock(agent, now=lambda: self.now)
