"""The activity: run a branch's turns with the agent's own driver and lease."""

import asyncio
import logging
from typing import Any

from temporalio import activity
from temporalio.exceptions import ApplicationError

from stateline.agent.agent import Agent
from stateline.agent.entry import spec_of
from stateline.runtime.client import Client
from stateline.runtime.recovery import run_next
from stateline.runtime.spec import Job
from stateline.state.errors import SchemaError, SessionNotFoundError, StatelineError
from stateline.state.values import new_id
from stateline.temporal.workflow import ACTIVITY, Target
from stateline.turns.admission import pass_on
from stateline.turns.work import Work

logger = logging.getLogger("stateline")

TURNS_PER_ACTIVITY = 20
"""An activity ends after this many turns, because signals pile up in the history for as long as it runs."""
_LONGEST_REST_SECONDS = 30 * 86400


class BranchRunner:
    """Runs one branch's turns for the length of one activity."""

    def __init__(self, agent: Agent[Any], target: Target) -> None:
        # A worker runs turns itself, even if its agent is also connected as a caller.
        job = Job(agent.session(target.session, target.branch).ref, agent.deps)
        self._client = Client(spec_of(agent)._replace(dispatch=None), job)
        self._ledger = agent.sessions.ledger
        self.stopping = False
        """Once this is set, no further turn is claimed."""

    async def work(self) -> float | None:
        """Run the branch's turns. Return in how many seconds it next needs a worker, if ever."""
        began = self._ledger.clock.now()
        head, _, is_free = await self._client.expire_waits(fire_timers=True)
        turns = 0
        with self._ledger.subscriptions.follow(head) as commits:
            while Work(head.doc).status == "running":
                if self.stopping or turns == TURNS_PER_ACTIVITY:
                    return 0
                if is_free:
                    (head, driver), _ = await run_next(self._client)
                    is_free, turns = bool(driver and driver.ended_at), turns + 1
                else:  # Another worker has the lease, or had it when it died.
                    await commits.wait(self._ledger.clock.lapse_check)
                    head, _, is_free = await self._client.expire_waits(fire_timers=True)
        wake_at = Work(head.doc).wake_at
        if not wake_at or (wake_at <= began and not turns):  # An expired session's timer stays due.
            return None
        return min(max(wake_at - self._ledger.clock.now(), 0), _LONGEST_REST_SECONDS)

    async def pass_on(self) -> None:
        if worker := self._client.worker:
            await self._client.write(lambda t: pass_on(t, worker.token, new_id()))


class Activities:
    """A worker's activity. Each run has its own task, so that its turn outlives a cancelled activity.

    Temporal cancels an activity whose heartbeats came late, as they do when a tool blocks the event loop or
    Temporal is down. The lease is still held then, so the retry waits for the turn to end.
    """

    def __init__(self, agent: Agent[Any]) -> None:
        self._agent, self._closing = agent, False
        self._running: dict[asyncio.Task[float | str | None], BranchRunner] = {}

    @activity.defn(name=ACTIVITY)
    async def drain(self, target: Target) -> float | None:
        if self._closing:
            return 0
        runner = BranchRunner(self._agent, target)
        task = asyncio.create_task(self._work(runner, target))
        self._running[task] = runner
        task.add_done_callback(self._running.pop)
        try:
            while not (await asyncio.wait([task], timeout=target.heartbeat_seconds / 4))[0]:
                activity.heartbeat()
        finally:
            runner.stopping = True
        outcome = 0 if task.cancelled() else task.result()
        if isinstance(outcome, str):
            raise ApplicationError("See the worker's log.", type=outcome)
        return outcome

    async def _work(self, runner: BranchRunner, target: Target) -> float | str | None:
        """After an error, return only its class's name for Temporal, since its text may quote a user."""
        try:
            if target.agent != self._agent.name:
                raise SchemaError(
                    f"It belongs to the agent {target.agent!r}, and this worker runs {self._agent.name!r}."
                    " Give each agent a task queue of its own."
                )
            return await runner.work()
        except SessionNotFoundError:
            logger.warning("Session %r was erased, or this worker has another store.", target.session)
            return None
        except Exception as error:
            kind, bug = type(error).__name__, not isinstance(error, StatelineError)
            logger.warning("Session %r will be retried: %s: %s", target.session, kind, error, exc_info=bug)
            return kind

    async def close(self, seconds: float) -> None:
        """Start no more turns. Leave those that do not end in time to other workers."""
        self._closing = True
        for runner in self._running.values():
            runner.stopping = True
        try:
            if self._running:
                await asyncio.wait(self._running, timeout=seconds)
        finally:
            late = dict(self._running)
            await asyncio.gather(*(runner.pass_on() for runner in late.values()), return_exceptions=True)
            for task in late:
                task.cancel()
            await asyncio.gather(*late, return_exceptions=True)
