"""Running an app on uvicorn until a signal stops it."""

import asyncio
import contextlib
import re
import signal
import socket
from collections.abc import Callable

import uvicorn
from fastapi import FastAPI

from stateline.server.auth import is_loopback
from stateline.state.errors import StatelineError

STALL_SECONDS = 2
KEEP_ALIVE_SECONDS = 620
"""Longer than load balancers keep an idle connection. One that we close under them is a 502."""


def bind(host: str, port: int, *, guarded: bool) -> socket.socket:
    """A listening socket. Only an app that is `guarded` by a token may have one that others can reach."""
    if re.fullmatch(r"\w+://.*|[^:]*:\d+", host):
        raise StatelineError(f"The host is an address alone, such as 127.0.0.1, not {host!r}. Use --port.")
    if not (guarded or is_loopback(host)):
        raise StatelineError(
            f"Anyone who can reach {host!r} could read and change every session."
            " Set a token first, in STATELINE_TOKEN or as Agent(token=…)."
        )
    try:
        family = socket.AF_INET6 if ":" in host else socket.AF_INET
        listener = socket.create_server((host, port), family=family, backlog=2048)
    except (OSError, TypeError) as error:
        reason = str(getattr(error, "strerror", error)).partition(" (while")[0]
        raise StatelineError(f"Could not listen on {host}, port {port}: {reason}.") from error
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)  # Its connections inherit this.
    return listener


def url_of(listener: socket.socket) -> str:
    host, port = listener.getsockname()[:2]
    return f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}"


def run(
    app: FastAPI, listener: socket.socket, root_path: str = "", ready: Callable[[], object] = bool
) -> None:
    """Serve until SIGTERM or Ctrl-C, let running turns finish, and return.

    `ready` is called once a signal would be taken that way.
    """
    service = app.state.service
    _allow_more_files()
    config = uvicorn.Config(
        app,
        log_level="warning",
        backlog=2048,
        ws_max_size=service.max_body_bytes,
        ws_ping_timeout=None,  # A busy socket is left unread, so its pong may be waiting there.
        root_path=root_path,
        timeout_keep_alive=KEEP_ALIVE_SECONDS,
        # Later than the drain, so that the turns that it cancels can tell their clients.
        timeout_graceful_shutdown=service.activity.drain_seconds + STALL_SECONDS,
    )
    server = _Server(config)
    # Once it has drained, uvicorn raises the signal again for the former handler, which would kill us.
    former = {number: signal.signal(number, server.handle_exit) for number in (signal.SIGINT, signal.SIGTERM)}
    try:
        ready()
        server.run([listener])
    finally:
        for number, handler in former.items():
            signal.signal(number, handler)


def _allow_more_files() -> None:
    """Each connection is a file, and a process starts with room for as few as 256."""
    with contextlib.suppress(ImportError, ValueError, OSError):
        import resource  # Windows has none.

        soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
        for wanted in (10_240, 65_536):  # macOS may refuse more than the first.
            if 0 <= soft < wanted:
                resource.setrlimit(resource.RLIMIT_NOFILE, (wanted if hard < 0 else min(wanted, hard), hard))


class _Server(uvicorn.Server):
    """uvicorn waits until all that it wrote has been read, so one stalled client would hold the exit."""

    async def shutdown(self, sockets: list[socket.socket] | None = None) -> None:
        dropping = asyncio.create_task(self._drop_stalled())
        try:
            await super().shutdown(sockets)
        finally:
            dropping.cancel()

    async def _drop_stalled(self) -> None:
        while True:
            transports = [connection.transport for connection in self.server_state.connections]
            unsent = {transport: transport.get_write_buffer_size() for transport in transports}
            await asyncio.sleep(STALL_SECONDS)
            for transport, size in unsent.items():
                if 0 < size == transport.get_write_buffer_size():
                    transport.abort()
