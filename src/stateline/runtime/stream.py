"""A running turn as an async iterator."""

import asyncio
import contextlib
from collections.abc import AsyncGenerator, Callable, Coroutine
from typing import Any, TypeVar

from stateline.runtime.turn import Progress
from stateline.threads import finish

T = TypeVar("T")


class Channel:
    """Carries a turn's events to the reader of its stream."""

    def __init__(self, reasoning: bool = False) -> None:
        self.reasoning = reasoning
        self.events: asyncio.Queue[Progress | None] = asyncio.Queue()
        self._patient = True

    def put(self, event: Progress | None) -> None:
        self.events.put_nowait(event)

    async def drained(self, seconds: float) -> None:
        """Wait for the reader to catch up, so that a turn which it stops keeps only the text that it saw.

        A slow reader must not hold the session, so after that many seconds the turn stops waiting for good.
        """
        if self._patient:
            try:
                async with asyncio.timeout(seconds):
                    await self.events.join()
            except TimeoutError:
                self._patient = False


async def streamed(
    run: Callable[[Channel], Coroutine[Any, Any, T]], *, reasoning: bool = False
) -> AsyncGenerator[Progress | T, None]:
    channel = Channel(reasoning)
    task = asyncio.create_task(run(channel))
    task.add_done_callback(lambda _: channel.put(None))
    try:
        while event := await channel.events.get():
            yield event
            channel.events.task_done()
        yield task.result()
    finally:
        task.cancel()
        await finish(asyncio.ensure_future(asyncio.wait([task])))
        with contextlib.suppress(asyncio.CancelledError):
            task.exception()  # Mark it as retrieved: the reader has seen it, or has left.
