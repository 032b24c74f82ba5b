"""A running turn, as the code that performs its effects sees it."""

import asyncio
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, Protocol

from stateline.log.head import Head
from stateline.runtime.guardrails import Screen
from stateline.runtime.spec import Job, Spec
from stateline.runtime.turn import Progress
from stateline.sessions.state import State, snapshot
from stateline.turns.records import Call
from stateline.turns.results import ToolOutput
from stateline.turns.steps import Outcome
from stateline.turns.work import Work


@dataclass(eq=False, repr=False)
class RunningTurn:
    """The part of the driver that its effects may use."""

    spec: Spec
    job: Job
    id: str
    head: Head
    """The newest head at which this worker held the turn. Only the driver sets it."""
    wake_driver: Callable[[], None]
    outcomes: deque[tuple[Outcome, asyncio.Future[None] | None]] = field(default_factory=deque)
    """The driver's one queue: each outcome to commit, and the future of an effect that waits for that."""

    @property
    def work(self) -> Work:
        return Work(self.head.doc)

    @property
    def state(self) -> State[Any]:
        return snapshot(self.head, self.spec.ledger.versions)

    def screen(self) -> Screen:
        return self.spec.screen(self.head, self.job.deps)

    async def commit(self, outcome: Outcome) -> None:
        """Have the driver commit an outcome in the middle of an effect."""
        committed = asyncio.get_running_loop().create_future()
        self.outcomes.append((outcome, committed))
        self.wake_driver()
        await committed

    def emit(self, event: Progress) -> None:
        if self.job.channel:
            self.job.channel.put(event)

    async def report(self, error: Exception) -> None:
        await self.spec.handlers.report(self.job.ref.session, self.job.ref.name, error)


class SubAgent(Protocol):
    """An agent that serves as a tool. `agent/sub_agent.py` implements this."""

    @property
    def deps(self) -> Any:
        """Its own, for a parent that has none."""

    def spec(self, parent: Spec) -> Spec:
        """Its settings, on the parent's store."""

    async def run(self, turn: RunningTurn, key: str, call: Call, input: str) -> ToolOutput: ...
