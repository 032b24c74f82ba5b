"""The event loop that connections live on, so that they outlast their callers' loops.

It is not the one behind `run_sync`, which runs the user's code and may be blocked by it.
"""

import asyncio
import os
import threading
from collections.abc import Coroutine
from concurrent.futures import Future
from typing import Any, TypeVar

T = TypeVar("T")
_loops: dict[int, asyncio.AbstractEventLoop] = {}  # By process id: a forked child has no threads.


def submit(work: Coroutine[Any, Any, T]) -> Future[T]:
    if (pid := os.getpid()) not in _loops:
        loop = asyncio.new_event_loop()
        if _loops.setdefault(pid, loop) is loop:
            threading.Thread(target=loop.run_forever, name="stateline-mcp", daemon=True).start()
        else:
            loop.close()
    return asyncio.run_coroutine_threadsafe(work, _loops[pid])


async def run(work: Coroutine[Any, Any, T]) -> T:
    """Await it from any loop. A cancel is passed on."""
    return await asyncio.wrap_future(submit(work))
