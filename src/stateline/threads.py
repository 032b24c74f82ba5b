"""Threads for blocking code: store work, the user's sync functions, and background chores.

All threads here are daemons, so that a stuck tool never keeps a finished script from exiting.
"""

import asyncio
import contextlib
import contextvars
import inspect
import logging
import math
import os
import threading
import time
import weakref
from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Awaitable, Callable, Sequence
from functools import partial
from queue import Empty, SimpleQueue
from typing import Any, TypeVar

from stateline.state.errors import StatelineError

logger = logging.getLogger("stateline")

T = TypeVar("T")
Report = Callable[[], None]
_Job = Callable[[], Report]
"""A job does its work, and returns the function that reports the outcome."""

asked_at = contextvars.ContextVar("asked_at", default=math.inf)
"""When the store work on this thread was requested, on the monotonic clock."""

POLL_SECONDS = 0.05
_IDLE_SECONDS = 30
_idle_threads: deque[SimpleQueue[_Job]] = deque()
"""The inbox of each idle thread. The one that finished last is used first, while its caches are warm."""


def _start(job: _Job) -> None:
    try:
        _idle_threads.pop().put(job)
    except IndexError:
        inbox: SimpleQueue[_Job] = SimpleQueue()
        inbox.put(job)
        threading.Thread(target=_serve, args=[inbox], name="stateline", daemon=True).start()


def _serve(inbox: SimpleQueue[_Job]) -> None:
    while True:
        try:
            report = inbox.get(timeout=_IDLE_SECONDS)()
        except Empty:
            with contextlib.suppress(ValueError, IndexError):  # `_start` has just picked a thread.
                _idle_threads.remove(inbox)
                return
            continue
        _idle_threads.append(inbox)  # Become idle first, or the caller's next job would start a new thread.
        report()
        del report


class Uncancellable(asyncio.Future[T]):
    """A task that is cancelled while it awaits this future gets the cancellation once the future is done."""

    def cancel(self, msg: object = None) -> bool:
        return False


class Workers:
    """Runs up to `limit` blocking functions at once. Others wait in order, without holding a thread."""

    def __init__(self, limit: int) -> None:
        self._free, self._lock = limit, threading.Lock()
        self._backlog: deque[_Job] = deque()

    def run(self, fn: Callable[..., T], *args: Any, since: float | None = None) -> asyncio.Future[T]:
        """Call `fn` on a thread. A cancel waits for it, so no write lands after its caller has moved on."""
        future: asyncio.Future[T] = Uncancellable()
        context = contextvars.copy_context()
        context.run(asked_at.set, since or time.monotonic())
        self.start(partial(_call, future, context, partial(fn, *args)))
        return future

    def start(self, job: _Job) -> None:
        with self._lock:
            if self._free:
                _start(partial(self._work, job))
                self._free -= 1
            else:
                self._backlog.append(job)

    def _work(self, job: _Job) -> Report:
        while True:
            report = job()
            with self._lock:
                if not self._backlog:
                    self._free += 1
                    return report
                job = self._backlog.popleft()
            report()


def _call(future: asyncio.Future[T], context: contextvars.Context, fn: Callable[[], T]) -> Report:
    def settle(setter: Callable[[Any], None], outcome: object) -> None:
        if not future.done():
            setter(outcome)

    report = partial(call_soon, future.get_loop(), settle)
    try:
        return partial(report, future.set_result, context.run(fn))
    except (StopIteration, SystemExit) as error:
        return partial(report, future.set_exception, _as_ordinary(error))
    except BaseException as error:
        return partial(report, future.set_exception, error)


def _as_ordinary(error: BaseException) -> RuntimeError:
    """A future cannot carry `StopIteration`, and `SystemExit` would stop the loop with all of its turns."""
    ordinary = RuntimeError(repr(error))
    ordinary.__cause__ = error
    return ordinary


async def call(fn: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    """Call the user's function: on the loop if it is async, and on a thread if it may block."""
    try:
        if inspect.iscoroutinefunction(fn):
            result = fn(*args, **kwargs)
        else:
            future = asyncio.get_running_loop().create_future()
            _start(partial(_call, future, contextvars.copy_context(), partial(fn, *args, **kwargs)))
            result = await future
            result = await result if inspect.isawaitable(result) else result
        while inspect.iscoroutine(result):  # `return pay()` without its `await` must not pass for a payment.
            result = await result
    except SystemExit as error:
        raise _as_ordinary(error) from error
    return result


def call_soon(loop: asyncio.AbstractEventLoop, fn: Callable[..., object], *args: object) -> None:
    with contextlib.suppress(RuntimeError):  # The loop has closed, so nobody is waiting.
        loop.call_soon_threadsafe(fn, *args)


_locks: weakref.WeakValueDictionary[object, asyncio.Lock] = weakref.WeakValueDictionary()


def shared_lock(*key: object) -> asyncio.Lock:
    """Return the running loop's lock for a key. The lock exists while a task holds or awaits it."""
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
            future.exception()  # Mark the exception as retrieved, or asyncio would log it.
        raise


async def each_limited(fn: Callable[[Any], Awaitable[T]], items: Sequence[Any], limit: int) -> list[T]:
    """Await `fn` for each item, up to `limit` at once. An error is raised once the rest have finished."""
    left, results, errors = iter(items), list[T](), list[Exception]()

    async def work_through() -> None:
        for item in left:
            try:
                results.append(await fn(item))
            except Exception as error:
                errors.append(error)

    await asyncio.gather(*(work_through() for _ in items[:limit]))
    if errors:
        raise errors[0]
    return results


class Chore(ABC):
    """A thread that repeats `tick` while there is work, even if the event loop is blocked."""

    def __init__(self, thread_name: str, purpose: str, pause: float) -> None:
        self._thread_name, self._purpose, self._pause = thread_name, purpose, pause
        self._lock, self._ticking = threading.Lock(), threading.Lock()
        self._started = False

    @abstractmethod
    def _has_work(self) -> bool: ...

    @abstractmethod
    def _tick(self) -> None: ...

    def settle(self) -> None:
        """Wait for the tick in progress, so that it does not reopen a store that is being closed."""
        with self._ticking:
            pass

    def _ensure_running(self) -> None:
        """Call this while holding `_lock`."""
        if not self._started:
            run = partial(contextvars.Context().run, self._run)  # Some Pythons would pass on this context.
            threading.Thread(target=run, name=self._thread_name, daemon=True).start()
            self._started = True

    def _run(self) -> None:
        last_used = time.monotonic()
        while True:
            with self._lock:
                if busy := self._has_work():
                    last_used = time.monotonic()
                elif time.monotonic() > last_used + 5:
                    self._started = False
                    return
            try:
                if busy:
                    with self._ticking:
                        self._tick()
            except Exception as error:  # The store may be the user's own, and leases must outlive its bugs.
                is_bug = not isinstance(error, StatelineError)
                logger.warning("Could not %s: %s", self._purpose, error, exc_info=is_bug)
                time.sleep(0.25)
            # Even a pause of 0 lets `settle` take the lock.
            time.sleep(self._pause if busy else POLL_SECONDS)


if hasattr(os, "fork"):
    os.register_at_fork(after_in_child=_idle_threads.clear)
