"""The workflow of one branch. It holds ids and nothing else.

Temporal replays this code against stored histories, so it imports nothing of Stateline, and a change in the
order of its commands needs `workflow.patched`.
"""

import contextlib
from dataclasses import dataclass
from datetime import timedelta

from temporalio import workflow
from temporalio.common import RetryPolicy

WORKFLOW, ACTIVITY, WAKE = "stateline.branch", "stateline.drain", "wake"

MAX_EVENTS = 200
"""The workflow continues as new once its history has more events than this."""

_RETRY = RetryPolicy(initial_interval=timedelta(seconds=0.2), maximum_interval=timedelta(seconds=10))


@dataclass(frozen=True)
class Target:
    agent: str
    session: str
    branch: str
    heartbeat_seconds: float


@workflow.defn(name=WORKFLOW)
class BranchWorkflow:
    def __init__(self) -> None:
        self._woken = False

    @workflow.signal(name=WAKE)
    def wake(self) -> None:
        self._woken = True

    @workflow.run
    async def run(self, target: Target) -> None:
        while True:
            self._woken = False  # Earlier signals are not lost, since the activity reads the log after this.
            rest: float | None = await workflow.execute_activity(
                ACTIVITY,
                target,
                heartbeat_timeout=timedelta(seconds=target.heartbeat_seconds),
                start_to_close_timeout=timedelta(days=1),
                retry_policy=_RETRY,
            )
            if rest is None and not self._woken:
                return
            if rest and not self._woken:
                with contextlib.suppress(TimeoutError):
                    await workflow.wait_condition(lambda: self._woken, timeout=rest)
            if workflow.info().get_current_history_length() > MAX_EVENTS:
                workflow.continue_as_new(target)
