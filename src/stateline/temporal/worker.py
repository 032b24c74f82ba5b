"""Runs a process as one of an agent's Temporal workers."""

import asyncio
import logging
from datetime import timedelta
from functools import partial
from typing import Any, Unpack

from temporalio.client import Client
from temporalio.worker import UnsandboxedWorkflowRunner, Worker

from stateline.agent.agent import Agent
from stateline.agent.entry import client, spec_of
from stateline.runtime.upkeep import Upkeep
from stateline.state.errors import StateValidationError, TemporalError
from stateline.state.limits import check_count, seconds
from stateline.temporal.activity import Activities
from stateline.temporal.client import Connection, Options
from stateline.temporal.workflow import BranchWorkflow

logger = logging.getLogger("stateline")

_SHUTDOWN_SECONDS = 5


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
    """Run the agent's turns as a Temporal worker, until this task is cancelled.

    Args:
        agent: The agent whose turns to run.
        temporal: `HOST:PORT`, or a Temporal client.
        concurrency: The most branches to run at once.
        drain_seconds: After the cancel, how long running turns get to finish.
        recover_seconds: How often to look for abandoned turns, expired waits and due timers.
        prune_seconds: How often to erase expired sessions.
        options: The options of the connection, which `Options` lists.
    """
    check_count(concurrency, "concurrency", least=1)
    drain_seconds = seconds(drain_seconds, "drain_seconds") or 0
    for name, value in (("recover_seconds", recover_seconds), ("prune_seconds", prune_seconds)):
        if not seconds(value, name):
            raise StateValidationError.at(name, "must be more than 0")
    connection, activities = await Connection.open(agent, temporal, options), Activities(agent)
    await agent.sessions.list(limit=1)  # Fail now if the store cannot be reached, before taking any work.
    worker = Worker(
        connection.client,
        task_queue=connection.task_queue,
        workflows=[BranchWorkflow],
        activities=[activities.drain],
        # The sandbox would reimport the package for each workflow, so only a replay test uses it.
        workflow_runner=UnsandboxedWorkflowRunner(),
        # With a much higher limit, an overloaded worker holds tasks until they time out and are redelivered.
        max_concurrent_workflow_tasks=8,
        max_concurrent_activities=concurrency,
        max_heartbeat_throttle_interval=timedelta(seconds=connection.heartbeat_seconds / 4),
        # A workflow waits only briefly for the worker that last ran it, because that worker may be dead.
        sticky_queue_schedule_to_start_timeout=timedelta(seconds=2),
        graceful_shutdown_timeout=timedelta(seconds=drain_seconds + _SHUTDOWN_SECONDS),
    )
    polling = asyncio.create_task(worker.run())
    logger.info("Running the turns of %r from the task queue %r.", agent.name, connection.task_queue)
    try:
        async with Upkeep(
            partial(spec_of, agent),
            partial(client, agent),
            recover_seconds,
            prune_seconds,
            0,
            connection.wake,
        ):
            await asyncio.wait([polling])
    finally:
        stopping = asyncio.create_task(worker.shutdown())
        try:
            await activities.close(drain_seconds)
            await asyncio.wait([polling], timeout=_SHUTDOWN_SECONDS)  # Temporal may be out of reach.
        finally:
            stopping.cancel()
            polling.cancel()
    error = polling.exception()
    raise TemporalError(f"Temporal stopped this worker: {error and (error.__cause__ or error)}") from error
