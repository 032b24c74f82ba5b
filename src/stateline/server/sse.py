"""Server-sent events."""

import asyncio
import contextlib
from collections.abc import AsyncGenerator, Callable

from pydantic_core import to_json
from starlette.responses import Response
from starlette.types import Receive, Scope, Send

from stateline.server.access import CALLER
from stateline.server.problems import problem
from stateline.state.values import Json

HEARTBEAT_SECONDS = 15


def event(name: str, data: Json, id: int | None = None) -> bytes:
    head = f"event: {name}\n" if id is None else f"id: {id}\nevent: {name}\n"
    return b"%sdata: %s\n\n" % (head.encode(), escape_line_breaks(to_json(data)))


def escape_line_breaks(json: bytes) -> bytes:
    """Escape Unicode's line separators. JSON allows them, but httpx's `iter_lines` splits lines at them."""
    if not json.isascii():
        for separator in "\x85\u2028\u2029":
            json = json.replace(separator.encode(), b"\\u%04x" % ord(separator))
    return json


class EventStream(Response):
    """Sends chunks as fast as the client reads them, and closes their source when the client disconnects.

    The headers go out with the first chunk or heartbeat, so an earlier failure still gets an error status.
    """

    media_type = "text/event-stream"

    def __init__(
        self,
        chunks: AsyncGenerator[bytes, None],
        *,
        first: bytes = b"",
        on_start: Callable[["asyncio.Task[None]"], object] = bool,
        if_cancelled: bytes = b"",
    ) -> None:
        self._chunks, self._first, self._on_start, self._if_cancelled = chunks, first, on_start, if_cancelled
        self.status_code, self.background = 200, None
        self.init_headers({"X-Accel-Buffering": "no"})

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        begun, writing = False, asyncio.Lock()

        async def write(chunk: bytes, more: bool = True) -> None:
            nonlocal begun
            async with writing:
                with contextlib.suppress(OSError):  # Some servers raise this once the client has gone.
                    if not begun:
                        await send(
                            {"type": "http.response.start", "status": 200, "headers": self.raw_headers}
                        )
                        begun = True
                    await send({"type": "http.response.body", "body": chunk, "more_body": more})

        async def pump() -> None:
            try:
                async for chunk in self._chunks:
                    await write(chunk)
            except Exception as error:
                if not begun:
                    raise
                await write(event("error", problem(error, scope[CALLER])))

        async def disconnected() -> None:
            while (await receive())["type"] != "http.disconnect":
                pass

        async with contextlib.aclosing(self._chunks):
            if self._first:
                await write(self._first)
            tasks = [pumping := asyncio.create_task(pump()), asyncio.create_task(disconnected())]
            self._on_start(pumping)
            try:
                while not await _any_ends(tasks):
                    await write(b": still here\n\n")
            finally:
                for task in tasks:
                    task.cancel()
                await asyncio.gather(*tasks, return_exceptions=True)
        if not pumping.cancelled():
            pumping.result()
        await write(self._if_cancelled if pumping.cancelled() else b"", more=False)


async def _any_ends(tasks: "list[asyncio.Task[None]]") -> bool:
    done, _ = await asyncio.wait(tasks, timeout=HEARTBEAT_SECONDS, return_when=asyncio.FIRST_COMPLETED)
    return bool(done)
