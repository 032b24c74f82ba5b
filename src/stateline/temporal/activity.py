"""The activity: run a branch's turns with the agent's own loop, under its own lease."""

import asyncio
import logging
from typing import Any

from temporalio import activity
from temporalio.exceptions import ApplicationError

from stateline.agent.agent import Agent
from stateline.log.transaction import Transaction
from stateline.runtime.client import Caller, expire
from stateline.state.errors import SchemaError, SessionNotFoundError, StatelineError
from stateline.temporal.workflow import ACTIVITY, Target
from stateline.turns import admission as inbox
from stateline.turns import work

logger = logging.getLogger("stateline")

TURNS_PER_SHIFT = 20
"""Signals pile up in the history while an activity runs, so that of a busy branch must end now and then."""


class Shift(Caller):
    """One activity's work on a branch."""

    async def work(self) -> float | None:
        """In how many seconds the branch next needs a worker, if ever."""
        head, _, free = await self._write(_look)
        turns = 0
        async with self._changes(head) as changed:
            while work.status(head.doc) == "running":
                if self.leaving or turns == TURNS_PER_SHIFT:
                    return 0
                if free:
                    runner, _ = await self._run_next()
                    head, free, turns = runner.head, bool(runner.last), turns + 1
                else:  # Another worker has the lease, or had it when it died.
                    await changed()
                    head, _, free = await self._write(_look)
        rest = work.wake(head.doc)
        return rest and max(rest, 0)

    async def give_up(self) -> None:
        await self._write(lambda tx: inbox.give_up(tx, self._token))


def _look(tx: Transaction) -> bool:
    """Deny the approvals that have expired, and say whether the lease can be had."""
    expire(tx)
    return tx.row.lapsed or bool(inbox.handed(tx.doc))


class Shifts:
    """A worker's shifts. Each has a task of its own, since its turn must outlive a cancelled activity.

    Temporal cancels an activity whose heartbeats came late, as they do when a tool blocks the event loop or
    Temporal is down. The lease is still held then, so the retry waits for the turn to end.
    """

    def __init__(self, agent: Agent[Any]) -> None:
        self._agent, self._closing = agent, False
        self._running: dict[asyncio.Task[float | str | None], Shift] = {}

    @activity.defn(name=ACTIVITY)
    async def drain(self, target: Target) -> float | None:
        if self._closing:
            return 0
        shift = Shift(self._agent, self._agent._job(target.session, target.branch))
        task = asyncio.create_task(self._work(shift, target))
        self._running[task] = shift
        task.add_done_callback(self._running.pop)
        try:
            while not (await asyncio.wait([task], timeout=target.heartbeat_seconds / 4))[0]:
                activity.heartbeat()
        finally:
            shift.leaving = True
        outcome = 0 if task.cancelled() else task.result()
        if isinstance(outcome, str):
            raise ApplicationError("See the worker's log.", type=outcome)
        return outcome

    async def _work(self, shift: Shift, target: Target) -> float | str | None:
        """Of an error, only the class's name goes to Temporal: its text may quote the conversation."""
        try:
            if target.agent != self._agent.name:
                raise SchemaError(
                    f"It belongs to the agent {target.agent!r}, and this worker runs {self._agent.name!r}."
                    " Give each agent a task queue of its own."
                )
            return await shift.work()
        except SessionNotFoundError:
            logger.warning("Session %r was erased, or this worker has another store.", target.session)
            return None
        except Exception as error:
            kind, bug = type(error).__name__, not isinstance(error, StatelineError)
            logger.warning("Session %r will be retried: %s: %s", target.session, kind, error, exc_info=bug)
            return kind

    async def close(self, seconds: float) -> None:
        """Begin no further turn. Those that do not end in time are left to other workers."""
        self._closing = True
        for shift in self._running.values():
            shift.leaving = True
        try:
            if self._running:
                await asyncio.wait(self._running, timeout=seconds)
        finally:
            late = dict(self._running)
            await asyncio.gather(*(shift.give_up() for shift in late.values()), return_exceptions=True)
            for task in late:
                task.cancel()
            await asyncio.gather(*late, return_exceptions=True)
