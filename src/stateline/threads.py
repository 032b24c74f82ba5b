"""Calling blocking code from async code: store work and the user's functions.

All threads here are daemons, so that a stuck tool never keeps a finished script from exiting.
"""

import asyncio
import contextlib
import contextvars
import inspect
import math
import os
import threading
import time
import weakref
from collections import deque
from collections.abc import Awaitable, Callable
from queue import Empty, SimpleQueue
from typing import Any, TypeVar

T = TypeVar("T")
_Job = Callable[[], Callable[[], None]]  # Does the work, and returns the call that reports it.
FollowUp = Callable[[], Awaitable[object]]
_follow_ups: contextvars.ContextVar[list[FollowUp]] = contextvars.ContextVar("follow_ups")
asked_at = contextvars.ContextVar("asked_at", default=math.inf)
"""In offloaded work: when it began to wait for its thread, on the monotonic clock."""
_IDLE_SECONDS = 30


class _Unstoppable(asyncio.Future[T]):
    """A task that is cancelled while it awaits this gets the cancel only once this is done."""

    def cancel(self, msg: object = None) -> bool:
        return False


class Workers:
    """Threads that start on demand. The one that finished last goes next, while its caches are warm."""

    def __init__(self, limit: float, future: "type[asyncio.Future[Any]]" = asyncio.Future) -> None:
        self._limit, self._future = limit, future
        self._reset()
        if hasattr(os, "fork"):
            os.register_at_fork(after_in_child=self._reset)

    def _reset(self) -> None:
        self._lock = threading.Lock()
        self._idle: list[SimpleQueue[_Job]] = []
        self._backlog: deque[_Job] = deque()
        self._count = 0

    def submit(self, fn: Callable[..., T], *args: Any) -> "asyncio.Future[T]":
        """Run `fn` on a thread, with the caller's context variables."""
        loop, context = asyncio.get_running_loop(), contextvars.copy_context()
        future: asyncio.Future[T] = self._future(loop=loop)

        def settle(setter: Callable[[Any], None], outcome: object) -> None:
            if not future.done():
                setter(outcome)

        def job() -> Callable[[], None]:
            outcome: tuple[Callable[[Any], None], object]
            try:
                outcome = future.set_result, context.run(fn, *args)
            except StopIteration as error:  # A future cannot carry this one.
                outcome = future.set_exception, RuntimeError(repr(error))
            except BaseException as error:
                outcome = future.set_exception, error
            return lambda: call_soon(loop, settle, *outcome)

        with self._lock:
            if self._idle:
                self._idle.pop().put(job)
            elif self._count < self._limit:
                inbox: SimpleQueue[_Job] = SimpleQueue()
                inbox.put(job)
                threading.Thread(target=self._work, args=[inbox], name="stateline", daemon=True).start()
                self._count += 1
            else:
                self._backlog.append(job)
        return future

    def _work(self, inbox: "SimpleQueue[_Job]") -> None:
        while True:
            try:
                report = inbox.get(timeout=_IDLE_SECONDS)()
            except Empty:
                with self._lock:
                    if inbox in self._idle:
                        self._idle.remove(inbox)
                        self._count -= 1
                        return
                continue
            with self._lock:  # Be free before reporting, or the caller's next job would start a thread.
                if self._backlog:
                    inbox.put(self._backlog.popleft())
                else:
                    self._idle.append(inbox)
            report()
            del report


# Separate pools, so that slow tools cannot starve the commits.
_store_workers = Workers(limit=32, future=_Unstoppable)
_user_workers = Workers(limit=math.inf)


def call_soon(loop: asyncio.AbstractEventLoop, fn: Callable[..., object], *args: object) -> None:
    with contextlib.suppress(RuntimeError):  # The loop has closed, so nobody is waiting.
        loop.call_soon_threadsafe(fn, *args)


async def offload(fn: Callable[..., T], *args: Any, quiet: bool = False) -> T:
    """Do store work off the loop. A cancel waits for it, so no write lands after its caller has moved on.

    Unless it is `quiet`, it then awaits what the work left for `afterwards`.
    """
    follow_ups: list[FollowUp] = []
    now = time.monotonic()

    def work() -> T:
        asked_at.set(now)
        _follow_ups.set(follow_ups)
        return fn(*args)

    result = await _store_workers.submit(work)
    for follow_up in () if quiet else follow_ups:
        await follow_up()
    return result


def afterwards(follow_up: FollowUp) -> None:
    """From offloaded work: leave something for the caller to await, back on its loop."""
    _follow_ups.get([]).append(follow_up)


_locks: weakref.WeakValueDictionary[object, asyncio.Lock] = weakref.WeakValueDictionary()


def shared_lock(*key: object) -> asyncio.Lock:
    """The running loop's lock for a key. It lasts while anyone holds or awaits it."""
    return _locks.setdefault((asyncio.get_running_loop(), *key), asyncio.Lock())


async def finish(future: "asyncio.Future[T]") -> T:
    """Await `future` to its end, and only then let a cancel through."""
    try:
        return await asyncio.shield(future)
    except asyncio.CancelledError:
        while not future.done():
            with contextlib.suppress(asyncio.CancelledError):
                await asyncio.wait([future])
        if not future.cancelled():
            future.exception()  # Nobody will look at it, and asyncio would log that.
        raise


async def call(fn: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    """Call the user's function: on the loop if it is async, and on a thread if it may block."""
    if inspect.iscoroutinefunction(fn):
        result = fn(*args, **kwargs)
    else:
        result = await _user_workers.submit(lambda: fn(*args, **kwargs))
        result = await result if inspect.isawaitable(result) else result
    while inspect.iscoroutine(result):  # `return pay()` without its `await` must not pass for a payment.
        result = await result
    return result
