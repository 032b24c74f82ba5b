"""Calls async code from blocking code, on an event loop that runs in a daemon thread."""

import asyncio
import contextlib
import contextvars
import os
import sys
import threading
from collections.abc import AsyncIterable, Awaitable, Callable, Iterator
from queue import Empty, SimpleQueue
from typing import Generic, TypeVar

T = TypeVar("T")

# Poll while waiting, because Ctrl-C does not interrupt a wait on Windows, or one that starts just after it.
_POLL_SECONDS = 0.2

_loops: dict[tuple[int, int], asyncio.AbstractEventLoop] = {}
_local = threading.local()
_depth = contextvars.ContextVar("depth", default=1)


def run_sync(awaitable: Awaitable[T]) -> T:
    """Wait for an async call from blocking code: in any thread, after `fork()`, or in a notebook."""
    context = contextvars.copy_context()
    return _Call(lambda: awaitable, _background_loop(context), context).result()


def iter_sync(iterable: AsyncIterable[T]) -> Iterator[T]:
    """Iterate over an async iterator from blocking code. Leaving early closes it."""
    iterator, context, pid = aiter(iterable), contextvars.copy_context(), os.getpid()
    loop = _background_loop(context)  # All steps share a loop and a context, as in `async for`.
    step: _Call[T] | None = None
    try:
        while True:
            step = _Call(iterator.__anext__, loop, context)
            yield step.result()
    except StopAsyncIteration:
        return
    finally:
        # The garbage collector may run this at exit, in a forked child, or on the loop's own thread. Waiting
        # for the loop would then hang.
        stuck = sys.is_finalizing() or os.getpid() != pid or getattr(_local, "depth", 0) == context[_depth]
        abandoned = step and step.running  # A second Ctrl-C has left the last step running.
        if hasattr(iterator, "aclose") and not stuck and not abandoned:
            _Call(iterator.aclose, loop, context).result()


class _Call(Generic[T]):
    """One call on another thread's loop.

    Ctrl-C can land between any two steps of the caller. So the caller takes no lock, and never holds the
    task, whose finaliser would swallow the interrupt.
    """

    def __init__(
        self, begin: Callable[[], Awaitable[T]], loop: asyncio.AbstractEventLoop, context: contextvars.Context
    ) -> None:
        self._begin, self._loop, self._context = begin, loop, context
        self._task: asyncio.Task[T] | None = None
        self._outcome: tuple[T] | BaseException | None = None
        self._done: SimpleQueue[None] = SimpleQueue()

    @property
    def running(self) -> bool:
        return self._task is not None

    def result(self) -> T:
        try:
            outcome = self._wait_after(self._start)
        except BaseException:  # On Ctrl-C, cancel the call and wait for it to close its turn.
            self._wait_after(self._cancel)
            raise
        if isinstance(outcome, BaseException):
            raise outcome
        return outcome[0]

    def _wait_after(self, action: Callable[[], None]) -> tuple[T] | BaseException:
        self._loop.call_soon_threadsafe(action)
        while self._outcome is None:
            with contextlib.suppress(Empty):
                self._done.get(timeout=_POLL_SECONDS)
        return self._outcome

    def _start(self) -> None:
        if self._task is None and self._outcome is None:
            self._task = self._loop.create_task(self._run(), context=self._context)
            self._task.add_done_callback(self._finish)

    def _cancel(self) -> None:
        self._start()
        if self._task:  # Cancel after the first step, or Python warns that the call was never awaited.
            self._loop.call_soon(self._task.cancel)

    async def _run(self) -> T:
        return await self._begin()

    def _finish(self, task: "asyncio.Task[T]") -> None:
        self._task = None
        try:
            self._outcome = (task.result(),)
        except BaseException as error:
            self._outcome = error
        self._done.put(None)


def _background_loop(context: contextvars.Context) -> asyncio.AbstractEventLoop:
    """Return the loop that blocking callers in this process and context should use.

    A call made on that loop's thread blocks it, so the call runs on another loop, one level deeper. Threads
    that the call starts inherit the depth through the context, so they avoid the blocked loop too.
    """
    depth = max(context.run(_depth.get), getattr(_local, "depth", 0) + 1)
    context.run(_depth.set, depth)
    key = os.getpid(), depth
    if key not in _loops:
        loop = asyncio.new_event_loop()

        def serve() -> None:
            _local.depth = depth
            while True:
                with contextlib.suppress(SystemExit, KeyboardInterrupt):  # The task that raised reports it.
                    loop.run_forever()

        if _loops.setdefault(key, loop) is loop:
            threading.Thread(target=serve, name="stateline-loop", daemon=True).start()
        else:
            loop.close()
    return _loops[key]
