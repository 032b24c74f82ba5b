"""The agent that `background.py` measures. It has a handler for timers and a durable one."""

import asyncio
import time
from datetime import UTC, datetime

from stateline import Agent, Event
from stateline.stores import Query
from stateline.testing import FunctionModel
from stateline.threads import each_limited

_AT_ONCE = 200


class Background:
    def __init__(self, location: str) -> None:
        self._agent = Agent(model=FunctionModel(lambda request: "Noted."), store=location)
        self._fired: list[tuple[str, float]] = []
        self._heard: dict[str, list[int]] = {}

        @self._agent.on(Event.TRIGGER)
        async def note_firing(event) -> None:
            self._fired.append((event.session_id, time.time()))

    async def open(self) -> None:
        await self._agent.sessions.list(limit=1)

    async def close(self) -> None:
        await self._agent.close()

    async def create(self, ids: list[str]) -> None:
        await each_limited(self._agent.sessions.create, ids, _AT_ONCE)

    async def schedule(self, times: dict[str, float]) -> None:
        async def schedule(id: str) -> None:
            await self._agent.session(id).schedule("due", at=datetime.fromtimestamp(times[id], UTC))

        await each_limited(schedule, list(times), _AT_ONCE)

    async def fire(self, last: float) -> list[tuple[str, float]]:
        """Run `lifespan` with its defaults until the timers up to `last` have had their turns."""
        ledger = self._agent.sessions.ledger
        work = Query(ledger.namespace, due=True, limit=1), Query(ledger.namespace, status="running", limit=1)
        async with self._agent.lifespan():
            await asyncio.sleep(last - time.time() + 0.5)
            while await ledger.rows(work[0]) or await ledger.rows(work[1]):
                await asyncio.sleep(0.5)
        return self._fired

    async def conversations(self, ids: list[str]) -> list[list[str]]:
        async def texts(id: str) -> list[str]:
            return [message.text for message in (await self._agent.get_state(id)).messages]

        return await each_limited(texts, ids, _AT_ONCE)

    async def follow(self) -> None:
        @self._agent.on(Event.STATE_CHANGED, durable="crm", path="count")
        async def note_event(event) -> None:
            self._heard.setdefault(event.session_id, []).append(event.state.memory["count"])

        await self._agent.deliver()

    async def count(self, ids: list[str], commits: int) -> None:
        async def count(id: str) -> None:
            for number in range(commits):
                await self._agent.update_state(id, memory={"count": number})

        await each_limited(count, ids, _AT_ONCE)

    async def deliver(self) -> dict[str, list[int]]:
        await self._agent.deliver()
        return self._heard
