"""Calling async code from blocking code, on a loop that a daemon thread keeps."""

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

# A signal does not end a wait that it came just before, nor any wait on Windows.
_SIGNAL_SECONDS = 0.2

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
        # The garbage collector may get here where the loop cannot answer: at exit, in a child, or on it.
        stuck = sys.is_finalizing() or os.getpid() != pid or getattr(_local, "depth", 0) == context[_depth]
        abandoned = step and step.running  # A second Ctrl-C cut short the wait for its clean-up.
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
        self._bell: SimpleQueue[None] = SimpleQueue()

    @property
    def running(self) -> bool:
        return self._task is not None

    def result(self) -> T:
        try:
            outcome = self._wait_after(self._start)
        except BaseException:  # Ctrl-C: let the call close its turn before the caller goes on.
            self._wait_after(self._cancel)
            raise
        if isinstance(outcome, BaseException):
            raise outcome
        return outcome[0]

    def _wait_after(self, action: Callable[[], None]) -> tuple[T] | BaseException:
        self._loop.call_soon_threadsafe(action)
        while self._outcome is None:
            with contextlib.suppress(Empty):
                self._bell.get(timeout=_SIGNAL_SECONDS)
        return self._outcome

    def _start(self) -> None:
        if self._task is None and self._outcome is None:
            self._task = self._loop.create_task(self._run(), context=self._context)
            self._task.add_done_callback(self._settle)

    def _cancel(self) -> None:
        self._start()
        if self._task:  # After its first step, or Python warns that the call was never awaited.
            self._loop.call_soon(self._task.cancel)

    async def _run(self) -> T:
        return await self._begin()

    def _settle(self, task: "asyncio.Task[T]") -> None:
        self._task = None
        try:
            self._outcome = (task.result(),)
        except BaseException as error:
            self._outcome = error
        self._bell.put(None)


def _background_loop(context: contextvars.Context) -> asyncio.AbstractEventLoop:
    """This process's loop for blocking callers.

    A call made from that loop blocks it, and so gets the next one. The context carries that choice on to
    the threads that the call starts, which would otherwise wait for the blocked loop.
    """
    depth = max(context.run(_depth.get), getattr(_local, "depth", 0) + 1)
    context.run(_depth.set, depth)
    key = os.getpid(), depth
    if key not in _loops:
        loop = asyncio.new_event_loop()

        def serve() -> None:
            _local.depth = depth
            while True:
                with contextlib.suppress(SystemExit, KeyboardInterrupt):  # Its task reports it.
                    loop.run_forever()

        if _loops.setdefault(key, loop) is loop:
            threading.Thread(target=serve, name="stateline-loop", daemon=True).start()
        else:
            loop.close()
    return _loops[key]
