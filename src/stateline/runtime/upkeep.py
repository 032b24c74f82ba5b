"""The background work of a process: recovery and timers, deliveries to durable handlers, and pruning."""

import asyncio
import logging
import math
import random
import time
from collections.abc import Awaitable, Callable, Hashable, Iterable
from functools import partial
from typing import Self

from stateline.log.scopes import is_sub_session
from stateline.runtime import deliveries, recovery
from stateline.runtime.client import Client
from stateline.runtime.spec import Dispatch, Spec
from stateline.sessions import subsessions
from stateline.sessions.pruning import prune
from stateline.state.errors import StatelineError
from stateline.stores import Branch

logger = logging.getLogger("stateline")

_LONGEST_PAUSE_SECONDS = 60
_DELIVERY_SECONDS = 0.2
_DELIVERY_PAGE = 1000

Chore = Callable[[], Awaitable[object]]


class Pool:
    """Runs chores as tasks, up to a limit, and at most one for each key."""

    def __init__(self, limit: int) -> None:
        self._limit = limit
        self._waiting: dict[Hashable, Chore] = {}
        self.running: dict[Hashable, asyncio.Task[None]] = {}

    def offer(self, chores: Iterable[tuple[Hashable, Chore]]) -> None:
        """Put these in place of the chores that have not started. The last one starts first."""
        self._waiting = {key: chore for key, chore in chores if key not in self.running}
        self._fill()

    def _fill(self) -> None:
        while self._waiting and len(self.running) < self._limit:
            key, chore = self._waiting.popitem()
            self.running[key] = task = asyncio.create_task(_logged(chore))
            task.add_done_callback(partial(self._done, key))

    def _done(self, key: Hashable, _: object) -> None:
        del self.running[key]
        self._fill()


class Upkeep:
    """An async context manager. On exit, the turns and deliveries that it runs get `drain_seconds` to finish.

    With a `dispatch`, its own or the agent's, it takes no turn over, and tells the workers what is due.
    """

    def __init__(
        self,
        spec: Callable[[], Spec],
        client_for: Callable[[str, str], Client],
        recover_seconds: float,
        prune_seconds: float,
        drain_seconds: float,
        dispatch: Dispatch | None = None,
    ) -> None:
        self._spec, self._client_for, self._ledger = spec, client_for, spec().ledger
        self._drain_seconds, self._dispatch = drain_seconds, dispatch
        self._tried: dict[tuple[int, int], tuple[float, float]] = {}
        """When recovery was first and last tried, by branch and version."""
        self._chores: list[tuple[Chore, float]] = [
            (self._recover, recover_seconds),
            (self._deliver, min(recover_seconds, _DELIVERY_SECONDS)),
            (partial(prune, self._ledger), prune_seconds),
        ]
        self._loops: list[asyncio.Task[None]] = []
        self._recovering = Pool(recovery.RECOVERING_AT_ONCE)
        self._delivering: dict[str, Pool] = {}
        """Each durable name has its own pool, so that one which hangs holds up no other."""

    def __call__(self, app: object = None) -> Self:
        """An ASGI framework calls its `lifespan` with the app, so this lets it be passed as one."""
        return self

    async def __aenter__(self) -> None:
        await _logged(self._deliver)  # A new durable name must hear the app's very first commit.
        self._loops = [asyncio.create_task(_repeat(*chore)) for chore in self._chores]

    async def __aexit__(self, *_: object) -> None:
        await _cancel(self._loops)
        tasks: list[asyncio.Task[None]] = []
        for pool in (self._recovering, *self._delivering.values()):
            pool.offer(())
            tasks += pool.running.values()
        try:
            if tasks:
                await asyncio.wait(tasks, timeout=self._drain_seconds)
        finally:
            await _cancel(tasks)

    async def _recover(self) -> None:
        """Start recovering each due branch. While a branch does not move, the pause between tries doubles.

        Otherwise a backlog would bury the workers in reminders, and broken sessions would crowd out the rest.
        """
        rows = {(row.branch.id, row.version): row.branch for row in await recovery.due(self._ledger, None)}
        self._tried = {key: times for key, times in self._tried.items() if key in rows}
        dispatch, now, chores = self._dispatch or self._spec().dispatch, time.monotonic(), []
        for key, branch in rows.items():
            first, last = self._tried.get(key, (now, now))
            if now - last >= min(last - first, math.inf if dispatch else _LONGEST_PAUSE_SECONDS):
                chores.append((branch.id, partial(self._recover_one, key, branch, dispatch)))
        self._recovering.offer(chores)

    async def _recover_one(self, key: tuple[int, int], branch: Branch, dispatch: Dispatch | None) -> None:
        now = time.monotonic()
        # A sub-session is resumed only through its parent's call.
        if dispatch and not is_sub_session(branch):
            await dispatch(branch.session, branch.name)
        self._tried[key] = self._tried.get(key, (now, now))[0], now
        if is_sub_session(branch):
            await subsessions.close_abandoned(self._ledger, branch.session)
        elif not dispatch:
            await recovery.recover(self._client_for(branch.session, branch.name))

    async def _deliver(self) -> None:
        spec = self._spec()
        lags = await deliveries.due(spec, _DELIVERY_PAGE)
        random.shuffle(lags)  # Other processes have the same list.
        lags.sort(key=lambda lag: lag.attempts > 0, reverse=True)  # New commits go before any retry.
        for name in spec.handlers.durable:
            pool = self._delivering.setdefault(name, Pool(deliveries.DELIVERING_AT_ONCE))
            pool.offer(
                (lag.branch.id, partial(deliveries.deliver, spec, lag))
                for lag in lags
                if lag.follower == name
            )


async def _logged(chore: Chore) -> None:
    try:
        await chore()
    except StatelineError as error:
        logger.warning("Upkeep failed, and will be tried again: %s", error)
    except Exception:
        logger.exception("Upkeep failed, and will be tried again")


async def _repeat(chore: Chore, seconds: float) -> None:
    while True:
        await _logged(chore)
        await asyncio.sleep(seconds)


async def _cancel(tasks: list[asyncio.Task[None]]) -> None:
    for task in tasks:
        task.cancel()
    await asyncio.gather(*tasks, return_exceptions=True)
