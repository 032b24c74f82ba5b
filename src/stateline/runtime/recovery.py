"""Finishing the work that dead workers left, on request or in the background."""

import asyncio
import contextlib
import logging
import math
import time
from collections.abc import Awaitable, Callable
from typing import Any, Self

from stateline.log.ledger import Ledger
from stateline.runtime import spans
from stateline.runtime.client import Claim, Client
from stateline.runtime.spec import Dispatch
from stateline.runtime.turn import Turn
from stateline.sessions.sessions import Sessions
from stateline.state.errors import ModelError, StatelineError
from stateline.stores import Query, Row
from stateline.turns.work import Work

logger = logging.getLogger("stateline")

RECOVERING_AT_ONCE = 16
_LONGEST_PAUSE_SECONDS = 60


async def due(ledger: Ledger, branch: str | None) -> list[Row]:
    """The branches whose lease has lapsed, or whose approval has expired."""
    return await ledger.rows(Query(ledger.namespace, name=branch, due=True))


async def recover(client: Client) -> list[Turn[Any]]:
    """Finish every turn on the client's branch that no live worker is running."""
    ref, ledger, turns = client.job.ref, client.spec.ledger, list[Turn[Any]]()
    try:
        if client.spec.dispatch:
            await client.spec.dispatch(ref.session, ref.name)
            return []
        head = (await client.expire_approvals()).head
        with ledger.subscriptions.follow(head) as commits:
            while Work(head.doc).status == "running":
                (head, driver), turn = await run_next(client)
                turns += [turn] if turn else []
                if not driver and Work(head.doc).turn_id:
                    break
                if (
                    not driver and Work(head.doc).queue
                ):  # The lease is reserved for a caller that may be alive.
                    await commits.wait(ledger.clock.lapse_check)
    except StatelineError as error:  # One broken session must not keep the others stuck.
        logger.warning("Could not recover session %r: %s", ref.session, error)
    return turns


async def run_next(client: Client) -> tuple[Claim, Turn[Any] | None]:
    """Run the branch's next turn if its lease can be had, and return it unless it failed."""
    turn = None
    with contextlib.suppress(ModelError), client.span() as span:  # The client has logged the failure.
        claim = await client.claim(None)
        if claim.driver and (turn := await client.turn_of(claim.driver, claim.driver.ticket)):
            spans.note_turn(span, turn)
    return claim, turn


class Upkeep:
    """An async context manager that recovers and prunes. On exit, its turns get `drain_seconds` to finish.

    With a `dispatch`, its own or the agent's, it takes no turn over, and tells the workers what is due.
    """

    def __init__(
        self,
        sessions: Sessions[Any],
        client_for: Callable[[str, str], Client],
        recover_seconds: float,
        prune_seconds: float,
        drain_seconds: float,
        dispatch: Dispatch | None = None,
    ) -> None:
        self._ledger, self._client_for = sessions.ledger, client_for
        self._drain_seconds, self._dispatch = drain_seconds, dispatch
        self._tried: dict[tuple[int, int], tuple[float, float]] = {}
        """When recovery was first and last tried, by branch and version."""
        self._chores = (self._recover, recover_seconds), (sessions.prune, prune_seconds)
        self._loops: list[asyncio.Task[None]] = []
        self._recovering: dict[int, asyncio.Task[object]] = {}

    def __call__(self, app: object = None) -> Self:
        """An ASGI framework calls its `lifespan` with the app, so this lets it be passed as one."""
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
        """Start recovering each due branch. While a branch does not move, the pause between tries doubles.

        Otherwise a backlog would bury the workers in reminders, and broken sessions would crowd out the rest.
        """
        rows = {(row.branch.id, row.version): row.branch for row in await due(self._ledger, None)}
        self._tried = {key: times for key, times in self._tried.items() if key in rows}
        self._recovering = {id: task for id, task in self._recovering.items() if not task.done()}
        for key, branch in reversed(rows.items()):  # Start with the one that has waited longest.
            now, client = time.monotonic(), self._client_for(branch.session, branch.name)
            dispatch = self._dispatch or client.spec.dispatch
            first, last = self._tried.get(key, (now, now))
            if now - last < min(last - first, math.inf if dispatch else _LONGEST_PAUSE_SECONDS):
                continue
            if dispatch:
                await dispatch(branch.session, branch.name)
            elif branch.id in self._recovering or len(self._recovering) >= 4 * RECOVERING_AT_ONCE:
                continue
            else:  # Use a task, so that one slow turn does not hold up the next round.
                self._recovering[branch.id] = asyncio.create_task(recover(client))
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
