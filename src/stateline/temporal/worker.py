"""A process's life as one of an agent's workers."""

import asyncio
import logging
from datetime import timedelta
from functools import partial
from typing import Any, Unpack

from temporalio.client import Client
from temporalio.worker import UnsandboxedWorkflowRunner, Worker

from stateline.agent.agent import Agent, client
from stateline.runtime.recovery import Upkeep
from stateline.sessions.sessions import seconds
from stateline.state.errors import StateValidationError, TemporalError
from stateline.state.limits import check_count
from stateline.temporal.activity import Shifts
from stateline.temporal.client import Fleet, Options
from stateline.temporal.workflow import BranchWorkflow

logger = logging.getLogger("stateline")

_GOODBYE_SECONDS = 5


async def run_worker(
    agent: Agent[Any],
    temporal: str | Client,
    *,
    concurrency: int = 100,
    drain_seconds: float = 30,
    recover_seconds: float = 5,
    prune_seconds: float = 60,
    **options: Unpack[Options],
) -> None:
    """Run the agent's turns until this task is cancelled. Running turns then get `drain_seconds` to end."""
    check_count(concurrency, "concurrency", least=1)
    drain_seconds = seconds(drain_seconds, "drain_seconds") or 0
    for name, value in (("recover_seconds", recover_seconds), ("prune_seconds", prune_seconds)):
        if not seconds(value, name):
            raise StateValidationError.at(name, "must be more than 0")
    fleet, shifts = await Fleet.open(agent, temporal, options), Shifts(agent)
    await agent.sessions.list(limit=1)  # Fail now if the store cannot be reached, before taking any work.
    worker = Worker(
        fleet.client,
        task_queue=fleet.task_queue,
        workflows=[BranchWorkflow],
        activities=[shifts.drain],
        # The sandbox would import the whole package anew for each workflow. A test replays this one in it.
        workflow_runner=UnsandboxedWorkflowRunner(),
        # With many more, an overloaded worker holds tasks until they time out, and then gets them again.
        max_concurrent_workflow_tasks=8,
        max_concurrent_activities=concurrency,
        max_heartbeat_throttle_interval=timedelta(seconds=fleet.heartbeat_seconds / 4),
        # How long a workflow waits for the worker that last had it, which may be dead.
        sticky_queue_schedule_to_start_timeout=timedelta(seconds=2),
        graceful_shutdown_timeout=timedelta(seconds=drain_seconds + _GOODBYE_SECONDS),
    )
    polling = asyncio.create_task(worker.run())
    logger.info("Running the turns of %r from the task queue %r.", agent.name, fleet.task_queue)
    try:
        async with Upkeep(
            agent.sessions, partial(client, agent), recover_seconds, prune_seconds, 0, fleet.wake
        ):
            await asyncio.wait([polling])
    finally:
        stopping = asyncio.create_task(worker.shutdown())
        try:
            await shifts.close(drain_seconds)
            await asyncio.wait([polling], timeout=_GOODBYE_SECONDS)  # Temporal may be out of reach.
        finally:
            stopping.cancel()
            polling.cancel()
    error = polling.exception()
    raise TemporalError(f"Temporal stopped this worker: {error and (error.__cause__ or error)}") from error
