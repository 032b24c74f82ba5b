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
from stateline.mcp.in_flight import Router
from stateline.mcp.schemas import repair_tool_list

logger = logging.getLogger("stateline")
Streams = tuple[Any, Any]
_EXIT_SECONDS = 8  # The SDK takes up to 6.5 to stop a process that ignores its input and SIGTERM.


@dataclass(frozen=True, eq=False)
class Endpoint:
    name: str
    open: Callable[[deque[str]], AbstractAsyncContextManager[Streams]]
    """Opens the transport, and appends the server's stderr lines to the given deque."""
    secrets: secrets.Secrets
    connect_timeout: float
    legacy: bool
    elicitation: bool

    def begin_request(self) -> None:
        """Set this task's context variables, which redact log records and collect HTTP statuses."""
        secrets.current.set(self.secrets)
        faults.statuses.set([])

    def describe(self, what: str) -> str:
        return f"MCP server {self.name!r} {self.secrets.hide(what)[:3000]}"


class Connection:
    """A connection runs in its own task, because the SDK's cancel scopes must exit where they began."""

    def __init__(self, endpoint: Endpoint) -> None:
        self.endpoint, self.retired = endpoint, False
        self._users, self._stderr = 0, deque[str](maxlen=10)
        self._client: Client | None = None
        self._failure = f"it did not answer within {endpoint.connect_timeout:g} s"
        self._ready, self._router = asyncio.Event(), Router()
        self._scope = anyio.CancelScope(deadline=anyio.current_time() + endpoint.connect_timeout)
        self.task = asyncio.create_task(self._run(), context=Context())

    @asynccontextmanager
    async def client(self) -> AsyncIterator[Client]:
        self._users += 1
        try:
            await self._ready.wait()
            if not self._client:
                raise MCPServerError(self._report(f"is not available: {self._failure}"))
            with self._router.tracking():
                yield self._client
        finally:
            self._users -= 1
            if self.retired and not self._users:  # A retired connection closes after its last call.
                self._scope.cancel()

    def stop(self) -> None:
        self.retired, self._failure = True, "it was closed"
        self._scope.cancel()  # Cancelling the task would interrupt the SDK as it stops the process.

    async def _run(self) -> None:
        self.endpoint.begin_request()
        try:
            with self._scope:
                mode = "legacy" if self.endpoint.legacy else "auto"
                client = Client(
                    self._transport(),
                    mode=mode,
                    cache=None,
                    # Accept a result that breaks its schema, since it is the only record of what was done.
                    validate_tool_results=False,
                    elicitation_callback=self._router.ask if self.endpoint.elicitation else None,
                )
                async with client:
                    self._client, self._scope.deadline = client, math.inf
                    self._ready.set()
                    await anyio.sleep_forever()
        except Exception as error:
            self._failure = faults.cause(error)
        finally:
            if self._client and not self._scope.cancel_called:
                logger.warning("%s", self._report(f"failed: {self._failure}"))
            self.retired, self._client = True, None
            self._ready.set()
            _connections[os.getpid()].discard(self)

    @asynccontextmanager
    async def _transport(self) -> AsyncIterator[Streams]:
        """Relay the transport's messages, because the SDK does not report that an idle server has died."""
        send, receive = anyio.create_memory_object_stream[Any]()
        died = False

        async def relay(read: Any) -> None:
            nonlocal died
            with send, suppress(anyio.BrokenResourceError, anyio.ClosedResourceError):
                async for message in read:
                    self._router.note_origin(message, read)
                    await send.send(self.endpoint.secrets.hide_in_error(repair_tool_list(message)))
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


# The key is a process id. A forked child keeps its parent's connections, but never uses or closes them.
_connections: defaultdict[int, set[Connection]] = defaultdict(set)


def connection_to(endpoint: Endpoint) -> Connection:
    connections = _connections[os.getpid()]
    usable = (each for each in connections if each.endpoint is endpoint and not each.retired)
    connections.add(connection := next(usable, None) or Connection(endpoint))
    return connection


async def close(endpoint: Endpoint | None = None) -> None:
    if connections := [each for each in _connections[os.getpid()] if endpoint in (None, each.endpoint)]:
        for each in connections:
            each.stop()
        await asyncio.wait([each.task for each in connections])


def close_soon(endpoint: Endpoint) -> None:
    if _connections[os.getpid()]:
        background.submit(close(endpoint))


@atexit.register
def _close_at_exit() -> None:
    if _connections[os.getpid()]:
        concurrent.futures.wait([background.submit(close())], timeout=_EXIT_SECONDS)
