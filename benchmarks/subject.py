"""Stateline with the commands that only the measurements of scale need."""

import asyncio
import resource
import sys
from collections.abc import Awaitable, Callable, Iterable
from typing import Any

from benchmarks import workload
from benchmarks.contenders.stateline import Stateline
from stateline import Agent, Sessions, tool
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

    async def populate_orders(self, count: int) -> None:
        """Each session has its own owner and order code, a question of 200 bytes and a reply of 400."""

        def create(n: int) -> Awaitable[object]:
            messages = [
                {"role": "user", "content": f"ord_{n}-b {workload.question(n)[7:]}"},
                {"role": "assistant", "content": workload.reply(n)[7:]},
            ]
            memory = {"tickets": {"t0": {"status": f"late-{n}", "subject": "An order"}}}
            return sessions.create(f"order-{n}", owner=f"user-{n}", messages=messages, memory=memory)

        sessions = Sessions(store=self.agent.sessions.store)
        await _each(range(count), create)

    async def build_index(self) -> int:
        return await self.agent.sessions.index.update()

    async def search(self, text: str, owner: str | None = None) -> int:
        return len(await self.agent.sessions.search(text, owner=owner, limit=1))

    async def list_by_value(self, status: str) -> int:
        return len((await self.agent.sessions.list(memory={"tickets": {"t0": {"status": status}}})).items)

    async def delete(self, session: str) -> int:
        return int(await self.agent.sessions.delete(session))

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
