"""A memory, a strict model and small tools that the agent's tests share."""

import asyncio
from typing import Annotated

from pydantic import BaseModel, Field

from stateline import Add, Append
from stateline.log.update import Update
from stateline.testing import ScriptedModel
from stateline.turns import admission as inbox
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


def abandon(agent, text="Hi", branch="main", *, id="s", workers=1):
    """Leave what that many workers do that die just after they took a turn."""
    write, dead = agent.sessions._ledger.write, inbox.Worker("dead", -1)
    input = inbox.Input(Update.of(messages={"role": "user", "content": text}))
    write(id, branch, lambda tx: inbox.admit(tx, input, "queue", dead))
    for _ in range(workers - 1):
        write(id, branch, lambda tx: inbox.claim(tx, None, dead))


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
