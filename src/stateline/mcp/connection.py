"""Connections to servers: made on demand, shared by all calls, and closed at exit."""

import asyncio
import atexit
import concurrent.futures
import logging
import math
import os
from collections import defaultdict, deque
from collections.abc import AsyncIterator, Callable
from contextlib import AbstractAsyncContextManager, asynccontextmanager, suppress
from contextvars import Context
from dataclasses import dataclass
from typing import Any

import anyio
from mcp import Client

from stateline.mcp import background, faults, secrets
from stateline.mcp.faults import MCPServerError
from stateline.mcp.schemas import mend_listing

logger = logging.getLogger("stateline")
Streams = tuple[Any, Any]
_EXIT_SECONDS = 8  # The SDK takes up to 6.5 to stop a process that ignores its input and SIGTERM.


@dataclass(frozen=True, eq=False)
class Endpoint:
    name: str
    open: Callable[[deque[str]], AbstractAsyncContextManager[Streams]]
    """Opens the transport, and keeps the server's stderr in the lines that it is given."""
    secrets: secrets.Secrets
    connect_timeout: float
    legacy: bool

    def watch(self) -> None:
        """Begin a request in this task."""
        secrets.in_use.set(self.secrets)
        faults.statuses.set([])

    def describe(self, what: str) -> str:
        return f"MCP server {self.name!r} {self.secrets.hide(what)[:3000]}"


class Connection:
    """It is held by a task of its own, since the SDK's cancel scopes must exit where they were entered."""

    def __init__(self, endpoint: Endpoint) -> None:
        self.endpoint, self.retired = endpoint, False
        self._users, self._stderr = 0, deque[str](maxlen=10)
        self._client: Client | None = None
        self._failure = f"it did not answer within {endpoint.connect_timeout:g} s"
        self._settled = asyncio.Event()
        self._scope = anyio.CancelScope(deadline=anyio.current_time() + endpoint.connect_timeout)
        self.task = asyncio.create_task(self._hold(), context=Context())

    @asynccontextmanager
    async def client(self) -> AsyncIterator[Client]:
        self._users += 1
        try:
            await self._settled.wait()
            if not self._client:
                raise MCPServerError(self._report(f"is not available: {self._failure}"))
            yield self._client
        finally:
            self._users -= 1
            if self.retired and not self._users:  # Until now, other calls could still get their results.
                self._scope.cancel()

    def stop(self) -> None:
        self.retired, self._failure = True, "it was closed"
        self._scope.cancel()  # A task's own cancel would cut short the SDK's stopping of the process.

    async def _hold(self) -> None:
        self.endpoint.watch()
        try:
            with self._scope:
                mode = "legacy" if self.endpoint.legacy else "auto"
                # A result that breaks its schema is still the only record of what the call did.
                client = Client(self._transport(), mode=mode, cache=None, validate_tool_results=False)
                async with client:
                    self._client, self._scope.deadline = client, math.inf
                    self._settled.set()
                    await anyio.sleep_forever()
        except Exception as error:
            self._failure = faults.cause(error)
        finally:
            if self._client and not self._scope.cancel_called:
                logger.warning("%s", self._report(f"failed: {self._failure}"))
            self.retired, self._client = True, None
            self._settled.set()
            _open[os.getpid()].discard(self)

    @asynccontextmanager
    async def _transport(self) -> AsyncIterator[Streams]:
        """The SDK's transport behind a relay, as the SDK does not tell when an idle server has died."""
        send, receive = anyio.create_memory_object_stream[Any]()
        died = False

        async def relay(read: Any) -> None:
            nonlocal died
            with send, suppress(anyio.BrokenResourceError, anyio.ClosedResourceError):
                async for message in read:
                    await send.send(self.endpoint.secrets.hide_in_error(mend_listing(message)))
            if self._client and not self._scope.cancel_called:
                died = True
                self.stop()

        try:
            with send, receive:
                async with (
                    self.endpoint.open(self._stderr) as (read, write),
                    anyio.create_task_group() as tasks,
                ):
                    tasks.start_soon(relay, read)
                    yield receive, write
                    tasks.cancel_scope.cancel()
        finally:
            if died:
                logger.warning("%s", self._report("has stopped"))

    def _report(self, what: str) -> str:
        stderr = "\n".join(self._stderr.copy())
        return f"{self.endpoint.describe(what)}." + (f" Its stderr ends:\n{stderr}" if stderr else "")


# By process id. A forked child holds on to its parent's connections, and never uses or closes them.
_open: defaultdict[int, set[Connection]] = defaultdict(set)


def connection_to(endpoint: Endpoint) -> Connection:
    connections = _open[os.getpid()]
    usable = (each for each in connections if each.endpoint is endpoint and not each.retired)
    connections.add(connection := next(usable, None) or Connection(endpoint))
    return connection


async def close(endpoint: Endpoint | None = None) -> None:
    if connections := [each for each in _open[os.getpid()] if endpoint in (None, each.endpoint)]:
        for each in connections:
            each.stop()
        await asyncio.wait([each.task for each in connections])


def close_soon(endpoint: Endpoint) -> None:
    if _open[os.getpid()]:
        background.submit(close(endpoint))


@atexit.register
def _close_at_exit() -> None:
    if _open[os.getpid()]:
        concurrent.futures.wait([background.submit(close())], timeout=_EXIT_SECONDS)
