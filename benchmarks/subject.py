"""Stateline with the commands that only the measurements of scale need."""

import asyncio
import resource
import sys
from collections.abc import Awaitable, Callable, Iterable
from typing import Any

from benchmarks import workload
from benchmarks.contenders.stateline import Stateline
from stateline import Agent, tool
from stateline.models import OpenAIChat
from stateline.testing import FunctionModel, ToolCall

AT_ONCE = 50
YEAR = 365 * 86400


@tool(approval=True)
def refund() -> str:
    """Refund an order."""
    return "Refunded."


class Subject(Stateline):
    def __init__(self, location: str, url: str = "", **settings: Any) -> None:
        if url:
            settings["model"] = OpenAIChat("scripted", base_url=url, api_key="unused")
        super().__init__(location, initial=workload.first_memory(), **settings)

    async def play(self, session: str, first: int, last: int) -> None:
        for turn in range(first, last + 1):
            await self.turn(session, turn)

    async def play_at_once(self, sessions: list[str], first: int, last: int) -> None:
        await asyncio.gather(*(self.play(session, first, last) for session in sessions))

    async def count_messages(self, sessions: list[str]) -> int:
        return sum([len((await self.read(session))[0]) for session in sessions])

    async def play_forking(self, session: str, turns: int) -> str:
        """Each turn is on a fork of the one before. Returns the last branch."""
        branch = "main"
        for turn in range(1, turns + 1):
            await self.turn(session, turn, branch)
            await self.agent.session(session, branch).fork(branch := f"fork-{turn}")
        return branch

    async def touch(self, first: int, last: int) -> float:
        """One turn in each of these new sessions. Returns the process's peak memory in MB."""
        await _each(range(first, last + 1), lambda n: self.turn(f"touched-{n}", 1))
        return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / (
            1e6 if sys.platform == "darwin" else 1e6 / 1024
        )

    async def populate(self, waiting: int, idle: int) -> None:
        """The sessions that await approval are the oldest, so a scan would have to pass all the others."""
        model = FunctionModel(lambda _: ToolCall("refund"))
        asking = Agent(model=model, tools=[refund], store=self.agent.sessions.store)
        await _each(range(waiting), lambda n: asking.run("A refund, please.", session_id=f"waiting-{n}"))
        await _each(range(idle), lambda n: self.agent.sessions.create(owner=f"user-{n}", ttl=YEAR))

    async def expire(self, count: int) -> None:
        await _each(range(count), lambda _: self.agent.sessions.create(ttl=0))

    async def list_page(self, limit: int) -> int:
        return len((await self.agent.sessions.list(limit=limit)).items)

    async def approvals(self) -> int:
        return len((await self.agent.sessions.approvals()).items)

    async def recover(self) -> int:
        return len(await self.agent.recover())

    async def prune(self) -> int:
        return await self.agent.sessions.prune()


async def _each(numbers: Iterable[int], do: Callable[[int], Awaitable[object]]) -> None:
    """Several at a time, since writers that share a sync fill a store sooner."""
    remaining = iter(numbers)

    async def work() -> None:
        for number in remaining:
            await do(number)

    await asyncio.gather(*(work() for _ in range(AT_ONCE)))
