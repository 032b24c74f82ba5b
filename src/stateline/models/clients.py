"""One SDK client for each model and event loop, since a connection works only on the loop that made it.

Clients are held here and not by their models, so that none is left to the garbage collector with its
sockets open. A forked child holds on to its parent's clients too, and never uses or closes them.
"""

import asyncio
import atexit
import concurrent.futures
import os
import weakref
from collections.abc import AsyncGenerator, Callable
from typing import Any

_Clients = dict[weakref.ref[object], Any]
_Loops = dict[asyncio.AbstractEventLoop, tuple[_Clients, AsyncGenerator[_Clients]]]
_loops: dict[int, _Loops] = {}  # The key is a process id.


async def client_for(owner: object, connect: Callable[[], Any]) -> Any:
    """Return the owner's client for the running loop, and create it on first use."""
    clients, key = await _loop_clients(), weakref.ref(owner)
    if key not in clients:
        clients[key] = connect()
    client = clients[key]
    for orphan in [clients.pop(ref) for ref in list(clients) if ref() is None]:
        await orphan.close()
    return client


async def close_client(owner: object) -> None:
    """Close the owner's client on the running loop, if it has one."""
    if client := (await _loop_clients()).pop(weakref.ref(owner), None):
        await client.close()


async def _loop_clients() -> _Clients:
    loop = asyncio.get_running_loop()
    loops = _loops.setdefault(os.getpid(), {})
    if loop not in loops:
        for other in list(loops):
            if other.is_closed():
                loops.pop(other, None)
        generator = _clients_until_shutdown()
        loops[loop] = await anext(generator), generator
    return loops[loop][0]


async def _clients_until_shutdown() -> AsyncGenerator[_Clients]:
    # A loop has no hook for its end, but `asyncio.run` closes its async generators while it can still await.
    clients: _Clients = {}
    try:
        yield clients
    finally:
        await _close_all(clients)


async def _close_all(clients: _Clients) -> None:
    while clients:
        await clients.popitem()[1].close()


@atexit.register
def _close_at_exit() -> None:
    """Close the clients of loops that are still running at exit, such as the one behind `run_sync`."""
    closing = [
        asyncio.run_coroutine_threadsafe(_close_all(clients), loop)
        for loop, (clients, _) in list(_loops.get(os.getpid(), {}).items())
        if clients and loop.is_running()
    ]
    concurrent.futures.wait(closing, timeout=1)
