"""Runs an app on uvicorn until a signal stops it."""

import asyncio
import contextlib
import gc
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
"""This outlasts a load balancer's idle timeout. Closing a connection that it then reuses causes a 502."""


def bind(host: str, port: int, *, guarded: bool) -> socket.socket:
    """Open a listening socket. Any address but loopback requires an app that is `guarded` by a token."""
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
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)  # Accepted connections inherit this.
    return listener


def url_of(listener: socket.socket) -> str:
    host, port = listener.getsockname()[:2]
    return f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}"


def run(
    app: FastAPI, listener: socket.socket, root_path: str = "", ready: Callable[[], object] = bool
) -> None:
    """Serve until SIGTERM or Ctrl-C, let running turns finish, and return.

    `ready` is called once the signal handlers are installed.
    """
    service = app.state.service
    _raise_file_limit()
    # Hundreds of turns in flight would set off the garbage collector again and again, with little to collect.
    gc.freeze()
    gc.set_threshold(20_000)
    config = uvicorn.Config(
        app,
        log_level="warning",
        backlog=2048,
        ws_max_size=service.max_body_bytes,
        ws_ping_timeout=None,  # A busy WebSocket is not read, so its pong may go unseen.
        root_path=root_path,
        timeout_keep_alive=KEEP_ALIVE_SECONDS,
        # Wait past the drain's deadline, so that the turns that it cancels can tell their clients.
        timeout_graceful_shutdown=service.tasks.drain_seconds + STALL_SECONDS,
    )
    server = _Server(config)
    # After draining, uvicorn raises the signal again. The default handler would then kill the process.
    former = {number: signal.signal(number, server.handle_exit) for number in (signal.SIGINT, signal.SIGTERM)}
    try:
        ready()
        server.run([listener])
    finally:
        for number, handler in former.items():
            signal.signal(number, handler)


def _raise_file_limit() -> None:
    """Raise the limit on open files, which may start as low as 256. Each connection takes one."""
    with contextlib.suppress(ImportError, ValueError, OSError):
        import resource  # Windows lacks this module.

        soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
        for wanted in (10_240, 65_536):  # macOS may refuse the higher limit.
            if 0 <= soft < wanted:
                resource.setrlimit(resource.RLIMIT_NOFILE, (wanted if hard < 0 else min(wanted, hard), hard))


class _Server(uvicorn.Server):
    """Drops clients that have stopped reading at shutdown. Otherwise uvicorn would wait for them."""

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
