"""The tasks that a server has running. At shutdown, work gets time to finish and subscriptions do not."""

import asyncio
import contextlib
import signal
import threading
from collections.abc import AsyncGenerator, AsyncIterator, Coroutine, Iterator
from typing import Any, TypeVar

from starlette.exceptions import HTTPException

from stateline.runtime.client import detached
from stateline.threads import call_soon

T = TypeVar("T")

DRAIN_SECONDS = 30


class TaskManager:
    def __init__(self, drain_seconds: float = DRAIN_SECONDS) -> None:
        self.drain_seconds = drain_seconds
        self._work: set[asyncio.Task[Any]] = set()
        self._subscriptions: set[asyncio.Task[Any]] = set()
        self._deadline: asyncio.TimerHandle | None = None
        self._overdue = False

    def start(self, work: Coroutine[Any, Any, T]) -> "asyncio.Task[T]":
        """Run the work in its own task, so that it goes on if the client disconnects."""
        task = asyncio.create_task(work)
        self._work.add(task)
        task.add_done_callback(self._forget)
        if self._overdue:
            task.cancel()
        return task

    def _forget(self, task: "asyncio.Task[Any]") -> None:
        self._work.discard(task)
        if not task.cancelled():
            task.exception()  # Stop asyncio from logging it. A failed turn is already in the session's log.

    async def run(self, work: Coroutine[Any, Any, T]) -> T:
        await asyncio.wait([task := self.start(work)])
        return _result(task)

    async def relay(self, source: AsyncIterator[T]) -> AsyncGenerator[T, None]:
        """Yield the source's items. The source runs to its end even if the reader stops early."""
        items: asyncio.Queue[tuple[T] | None] = asyncio.Queue()
        wanted = True

        async def pump() -> None:
            detached.set(True)
            async for item in source:
                if wanted:
                    items.put_nowait((item,))

        task = self.start(pump())
        task.add_done_callback(lambda _: items.put_nowait(None))
        try:
            while entry := await items.get():
                yield entry[0]
            _result(task)
        finally:
            wanted = False

    def cancel_on_stop(self, task: "asyncio.Task[Any]") -> None:
        """Cancel an endless task, such as a subscription, as soon as the server begins to stop."""
        self._subscriptions.add(task)
        task.add_done_callback(self._subscriptions.discard)
        if self._deadline is not None:
            task.cancel()

    def stop(self) -> None:
        if self._deadline is None:
            self._deadline = asyncio.get_running_loop().call_later(self.drain_seconds, self._cancel_work)
            for task in self._subscriptions:
                task.cancel()

    def _cancel_work(self) -> None:
        self._overdue = True
        for task in self._work:
            task.cancel()

    @contextlib.asynccontextmanager
    async def lifespan(self) -> AsyncIterator[None]:
        self._deadline, self._overdue = None, False
        try:
            with self._stopping_on_signal():
                yield
        finally:
            self.stop()
            while self._work:
                await asyncio.wait(self._work)
            if self._deadline:
                self._deadline.cancel()

    @contextlib.contextmanager
    def _stopping_on_signal(self) -> Iterator[None]:
        """Stop on the signal itself. The lifespan ends only after the subscribers' connections close."""
        loop, on_main = asyncio.get_running_loop(), threading.current_thread() is threading.main_thread()
        handlers = {number: signal.getsignal(number) for number in (signal.SIGINT, signal.SIGTERM)}
        chained = {number: handler for number, handler in handlers.items() if on_main and callable(handler)}

        def stop(number: int, frame: Any) -> None:
            call_soon(loop, self.stop)
            chained[signal.Signals(number)](number, frame)

        for number in chained:
            signal.signal(number, stop)
        try:
            yield
        finally:
            for number, handler in chained.items():
                signal.signal(number, handler)


def stopped_error() -> HTTPException:
    return HTTPException(503, "The server stopped before this was finished. Read the session again.")


def _result(task: "asyncio.Task[T]") -> T:
    if task.cancelled():
        raise stopped_error()
    return task.result()
