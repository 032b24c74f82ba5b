"""Runs connections on an event loop of their own, so that they outlive their callers' loops.

The loop behind `run_sync` is not used, because it runs the user's code, which may block it.
"""

import asyncio
import os
import threading
from collections.abc import Coroutine
from concurrent.futures import Future
from typing import Any, TypeVar

T = TypeVar("T")
_loops: dict[int, asyncio.AbstractEventLoop] = {}  # Each process has its own, since a fork copies no thread.


def submit(work: Coroutine[Any, Any, T]) -> Future[T]:
    if (pid := os.getpid()) not in _loops:
        loop = asyncio.new_event_loop()
        if _loops.setdefault(pid, loop) is loop:
            threading.Thread(target=loop.run_forever, name="stateline-mcp", daemon=True).start()
        else:
            loop.close()
    return asyncio.run_coroutine_threadsafe(work, _loops[pid])


async def run(work: Coroutine[Any, Any, T]) -> T:
    """Run a coroutine on the background loop, and await it from any other. Cancellation is passed on."""
    return await asyncio.wrap_future(submit(work))
