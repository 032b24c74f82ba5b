"""What a long-lived process does for its agent in the background: recover turns, and prune sessions."""

import asyncio
import logging
import math
import time
from collections.abc import Awaitable, Callable
from typing import TYPE_CHECKING, Any, Self

from stateline.agent.handover import Dispatch, caller_for
from stateline.runtime.turn import Turn
from stateline.state.errors import StatelineError
from stateline.stores import Branch, Query, Row
from stateline.threads import offload

if TYPE_CHECKING:
    from stateline.agent.agent import Agent

logger = logging.getLogger("stateline")

RECOVERING_AT_ONCE = 16
_LONGEST_PAUSE_SECONDS = 60


async def due(agent: "Agent[Any]", branch: str | None) -> list[Row]:
    """The branches whose worker has died, or whose approval has expired."""
    return await offload(agent.sessions.store.rows, Query(agent.name, name=branch, due=True))


async def recover(agent: "Agent[Any]", branch: Branch, deps: Any = None) -> list[Turn[Any]]:
    caller = caller_for(agent, agent._job(branch.session, branch.name, deps))
    try:
        return await caller.drain()
    except StatelineError as error:  # One broken session must not keep the others stuck.
        logger.warning("Could not recover session %r: %s", branch.session, error)
        return []


class Upkeep:
    """An async context manager. On the way out, turns that it took over get `drain_seconds` to finish.

    With a `dispatch`, its own or the agent's, it takes no turn over, and tells the workers of what is due.
    """

    def __init__(
        self,
        agent: "Agent[Any]",
        recover_seconds: float,
        prune_seconds: float,
        drain_seconds: float,
        dispatch: Dispatch | None = None,
    ) -> None:
        self._agent, self._drain_seconds, self._dispatch = agent, drain_seconds, dispatch
        self._tried: dict[tuple[int, int], tuple[float, float]] = {}
        """By branch and version: when it was first and last tried, or the workers told of it."""
        self._chores = (self._recover, recover_seconds), (agent.sessions.prune, prune_seconds)
        self._loops: list[asyncio.Task[None]] = []
        self._recovering: dict[int, asyncio.Task[object]] = {}

    def __call__(self, app: object = None) -> Self:
        """So that it can be given as an ASGI framework's `lifespan`."""
        return self

    async def __aenter__(self) -> None:
        self._loops = [asyncio.create_task(_repeat(*chore)) for chore in self._chores]

    async def __aexit__(self, *_: object) -> None:
        await _cancel(self._loops)
        try:
            if self._recovering:
                await asyncio.wait(self._recovering.values(), timeout=self._drain_seconds)
        finally:
            await _cancel(list(self._recovering.values()))

    async def _recover(self) -> None:
        """The pause doubles while a branch stands still.

        Otherwise a backlog would bury the workers in reminders, and broken sessions would crowd out the rest.
        """
        dispatch = self._dispatch or self._agent._dispatch
        rows = {(row.branch.id, row.version): row.branch for row in await due(self._agent, None)}
        self._tried = {key: times for key, times in self._tried.items() if key in rows}
        self._recovering = {id: task for id, task in self._recovering.items() if not task.done()}
        for key, branch in reversed(rows.items()):  # The longest wait first.
            now = time.monotonic()
            first, last = self._tried.get(key, (now, now))
            if now - last < min(last - first, math.inf if dispatch else _LONGEST_PAUSE_SECONDS):
                continue
            if dispatch:
                await dispatch(branch.session, branch.name)
            elif branch.id in self._recovering or len(self._recovering) >= 4 * RECOVERING_AT_ONCE:
                continue
            else:  # A task of its own, so that one slow turn does not hold up the next round.
                self._recovering[branch.id] = asyncio.create_task(recover(self._agent, branch))
            self._tried[key] = first, now


async def _repeat(chore: Callable[[], Awaitable[object]], seconds: float) -> None:
    while True:
        try:
            await chore()
        except StatelineError as error:
            logger.warning("Upkeep failed, and will be tried again: %s", error)
        except Exception:
            logger.exception("Upkeep failed, and will be tried again")
        await asyncio.sleep(seconds)


async def _cancel(tasks: list[asyncio.Task[Any]]) -> None:
    for task in tasks:
        task.cancel()
    await asyncio.gather(*tasks, return_exceptions=True)
