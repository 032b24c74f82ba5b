"""The driver runs a turn whose lease this worker has taken. It decides only how a turn ends early.

It asks the state machine for the next steps, performs their effects as tasks, takes their outcomes from one
queue, and commits each. After a lost race, only the machine's `apply` is repeated.
"""

import asyncio
import contextlib
import logging
import math
import time
from collections.abc import Coroutine, Sequence
from contextvars import ContextVar, copy_context
from dataclasses import replace
from typing import Any

from stateline.log import writer
from stateline.log.commit import Entry
from stateline.log.head import Head
from stateline.log.ledger import Ref
from stateline.log.reader import lost
from stateline.log.scopes import public_name
from stateline.log.transaction import Transaction
from stateline.log.writer import Written
from stateline.masking import Masking
from stateline.runtime import secrets
from stateline.runtime.effects import Effects
from stateline.runtime.events import ErrorEvent, Event, TurnEndEvent
from stateline.runtime.running import RunningTurn
from stateline.runtime.spec import Job, Spec
from stateline.runtime.turn import assemble, progress_of
from stateline.sessions.state import snapshot
from stateline.state.errors import SessionNotFoundError, StatelineError, StoreError
from stateline.stores import Row
from stateline.threads import finish
from stateline.turns import machine
from stateline.turns.admission import Ticket
from stateline.turns.machine import LeaseLost
from stateline.turns.outcomes import EndTurn, ModelReplied, ToolReturned, TurnCutShort, WorkerLeft
from stateline.turns.records import Running, StopReason
from stateline.turns.steps import Announce, Effect, Outcome, RunTool, ScreenTrigger, Stop, Worker
from stateline.turns.work import Transition, Work

logger = logging.getLogger("stateline")

held_leases: ContextVar[tuple[str, ...]] = ContextVar("held_leases", default=())
"""The leases of the turns that the current code runs within. Waiting for one of them would never end."""


class Driver:
    def __init__(self, spec: Spec, job: Job, worker: Worker, opened: Written[Any]) -> None:
        """`opened` is the write that took the lease."""
        head, turn = opened.head, Work(opened.head.doc).running
        self.ticket, self.entries = Ticket(turn.id, turn.version - 1), list[Entry]()
        self.ended_at: Head | None = None
        """The head at which this worker ended the turn."""
        self._spec, self._rules, self._worker, self._epoch = spec, spec.rules, worker, turn.epoch
        self._ledger, self._branch, self._opened = spec.ledger, head.log.branch, opened
        self._holding, subscriptions = contextlib.ExitStack(), spec.ledger.subscriptions
        self._committing = False
        self._holding.enter_context(
            self._ledger.leases.renewing(self._branch.id, worker.token, worker.lease_seconds)
        )
        self._commits = self._holding.enter_context(subscriptions.follow(head, self._is_news))
        job = job._replace(ref=Ref.to(self._ledger, self._branch))
        self._turn = RunningTurn(spec, job, turn.id, head, self._commits.wake)
        self._effects: Effects = (spec.effects or Effects)(self._turn)
        self._in_flight: dict[Effect, asyncio.Task[Outcome | None]] = {}
        self._error: BaseException | None = None
        """The first error that an effect raised."""

    async def run(self, cancelled: BaseException | None = None) -> None:
        """Run the turn to its end. If the caller was `cancelled` as it took the lease, only close it."""
        # The function must not refer to `self`, whose context holds it. That cycle would outlive the turn.
        turn, entries = self._turn, self.entries
        with Masking(lambda mask: secrets.learn_secrets(mask, turn.spec, turn.head, turn.job.deps, entries)):
            await self._run(cancelled)

    async def _run(self, cancelled: BaseException | None) -> None:
        held = held_leases.set((*held_leases.get(), self._worker.token))
        self._context = copy_context()
        try:
            self._publish(self._opened.head, self._opened.entries)
            try:
                if cancelled:
                    raise cancelled
                if "secrets" in self._turn.head.doc:
                    await secrets.learn_earlier_secrets(self._spec, self._turn.head)
                stop = await self._drive()
            except LeaseLost:
                stop = "cancel"
            except GeneratorExit:  # The event loop is gone, so nothing more can be awaited.
                raise
            except BaseException as error:
                await self._fail(error)
                raise
            if stop:
                await finish(asyncio.ensure_future(self._close(stop)))
            await self._fire_turn_end()
        finally:
            self._holding.close()
            with contextlib.suppress(ValueError):  # The garbage collector may get here in another context.
                held_leases.reset(held)

    async def _drive(self) -> StopReason | None:
        """The main loop. It returns None when the turn has ended, or else the reason why it must stop."""
        outcomes = self._turn.outcomes
        while self._in_flight or not self.ended_at:
            if self._error:
                raise self._error
            if outcomes:
                outcome = outcomes[0][0]
                await self._commit_next()
                if isinstance(outcome, ToolReturned) and outcome.failure:
                    raise outcome.failure
                continue
            steps = (
                [] if self.ended_at else machine.next_steps(self._catch_up(), self._rules, self._in_flight)
            )
            for step in steps:
                if isinstance(step, Stop):
                    return step.reason
                if isinstance(step, Outcome):
                    outcomes.append((step, None))
                elif isinstance(step, Effect):
                    self._start(step, self._effects.perform(step))
            if not outcomes:
                await self._commits.wait()
        return None

    def _catch_up(self) -> Work:
        """Take in other writers' commits. Raise `LeaseLost` if they have taken the turn from this worker."""
        newest = self._commits.head
        if self._commits.erased:
            raise LeaseLost
        if newest.version > self._turn.head.version:
            turn = Work(newest.doc).turn
            if not turn or (turn.id, turn.epoch) != (self._turn.id, self._epoch):
                raise LeaseLost
            self._turn.head = newest
        return self._turn.work

    def _start(self, effect: Effect, work: Coroutine[Any, Any, Outcome | None]) -> None:
        def done(task: asyncio.Task[Any]) -> None:
            self._in_flight.pop(effect, None)
            if error := asyncio.CancelledError() if task.cancelled() else task.exception():
                self._error = self._error or error
            elif outcome := task.result():
                self._turn.outcomes.append((outcome, None))
            self._commits.wake()

        # A context variable that a trigger's handler sets, such as a tenant, holds for the whole turn.
        context = self._context if isinstance(effect, ScreenTrigger) else self._context.copy()
        self._in_flight[effect] = task = asyncio.create_task(work, context=context)
        task.add_done_callback(done)

    async def _commit_next(self) -> None:
        """Commit the oldest outcome. It stays in the queue until it is stored."""
        outcome, committed = self._turn.outcomes[0]
        await self._commit(outcome, dequeue=True)
        if committed and not committed.done():
            committed.set_result(None)

    async def _commit(self, outcome: Outcome, *, dequeue: bool = False) -> None:
        seen, model = self._turn.head, self._effects.model.calls
        spent = model.spent

        def intent(tx: Transaction) -> Transition:
            if tx.head.version < seen.version:
                raise lost(self._branch.session)
            transition = Transition(tx, self._spec.handover)
            machine.apply(transition, outcome, self._rules, self._worker, spent)
            return transition

        def on_written(written: "Written[Transition]") -> None:
            head, entries, transition = written
            self._turn.head, model.spent = head, None
            if dequeue:
                self._turn.outcomes.popleft()
            if isinstance(outcome, ModelReplied | EndTurn):
                model.streaming = None
            if not transition.turn_id:
                self.ended_at = head
            log_warnings(transition)
            self._publish(head, entries, transition.errors)

        # Only a commit changes the holder, so the row is known without reading it.
        known = Row(self._branch, seen.version, 0, holder=self._worker.token), seen
        self._committing = True
        try:
            await writer.write(self._turn.job.ref, intent, known=known, on_written=on_written, announce=False)
        finally:
            self._committing = False

    def _is_news(self, head: Head) -> bool:
        """The driver looks at the newest head after each of its own commits, and so needs no wake-up then."""
        return not self._committing

    def _publish(self, head: Head, entries: Sequence[Entry], errors: Sequence[Exception] = ()) -> None:
        """Send new commits to the stream, and start their handlers."""

        async def announce() -> None:
            await self._ledger.subscriptions.announce(head, entries)
            if head.scopes and not self.ended_at:
                await self._reread_scopes()
            for error in errors:
                await self._turn.report(error)

        self.entries += entries
        for entry in entries if self._turn.job.channel else ():
            for event in progress_of(entry, self._effects.tools.started):
                self._turn.emit(event)
        if errors or (entries and self._spec.handlers):
            self._start(Announce(head.version), announce())

    async def _reread_scopes(self) -> None:
        """A handler may have written to shared memory, and that is no commit of this branch."""
        with contextlib.suppress(StoreError):  # The next commit meets the error, if it lasts.
            head = await self._ledger.readers.run(self._ledger.with_scopes, self._commits.head)
            if self._commits.head.version == head.version:
                self._commits.head = head
            if self._turn.head.version == head.version:
                self._turn.head = head

    # The rest of this class ends a turn early.

    async def _fail(self, error: BaseException) -> None:
        """End the turn after an error or the caller's cancellation."""
        cause: StopReason | Exception = error if isinstance(error, Exception) else "cancel"
        try:
            if cause is error:
                # The tools that are running may be having their effects, so wait for their results.
                self._cancel_planned_effects()
                await self._await_tools(None)
        finally:
            with contextlib.suppress(StatelineError):  # The caller gets the first error instead.
                await finish(asyncio.ensure_future(self._close(cause)))
        if isinstance(error, Exception):
            await self._spec.handlers.fire(
                Event.ERROR, ErrorEvent(*public_name(self._branch.session, self._branch.name), error)
            )
        await finish(asyncio.ensure_future(self._fire_turn_end()))

    async def _close(self, cause: StopReason | Exception) -> None:
        """Stop the effects in flight, keep the results and the text that they leave, and end the turn."""
        clock = self._ledger.clock
        self._cancel_planned_effects()
        if cause == "interrupt":
            await self._await_tools(clock.tool_grace)
        for task in self._tasks(RunTool):
            task.cancel()
        if cancelled := [
            task for effect, task in self._in_flight.items() if not isinstance(effect, Announce)
        ]:
            await asyncio.wait(cancelled, timeout=clock.tool_cleanup)
        try:
            await self._commit_results()
            await self._await_handlers()
            if not self.ended_at:
                started = frozenset(self._effects.tools.started)
                await self._commit(TurnCutShort(cause, started, self._effects.model.calls.partial_reply()))
        except (LeaseLost, SessionNotFoundError):
            pass
        except StatelineError:
            self._leave()
            raise
        finally:
            await self._await_handlers()

    def _cancel_planned_effects(self) -> None:
        """Cancel all effects but tools and handlers, and let no result start another call."""
        self._rules = replace(self._rules, advance_with_result=False)
        for effect, task in self._in_flight.items():
            if not isinstance(effect, RunTool | Announce) and not task.cancelling():
                task.cancel()

    async def _await_tools(self, seconds: float | None) -> None:
        """Commit results as they come: for that many seconds, or with None, until the turn is stopped."""
        deadline = None if seconds is None else time.monotonic() + seconds
        with contextlib.suppress(LeaseLost, SessionNotFoundError):
            while self._tasks(RunTool):
                with contextlib.suppress(StoreError):
                    await self._commit_results()
                left = None if deadline is None else deadline - time.monotonic()
                stop = self._catch_up().running.stop
                if stop if left is None else left <= 0:
                    return
                if self._tasks(RunTool):
                    retry = self._ledger.clock.lapse_check if self._turn.outcomes else None
                    await self._commits.wait(retry if left is None else left)

    async def _commit_results(self) -> None:
        """Commit the tools' results that are in the queue, and drop every other outcome."""
        outcomes = self._turn.outcomes
        while outcomes:
            if not isinstance(outcomes[0][0], ToolReturned):
                outcomes.popleft()
                continue
            try:
                await self._commit_next()
            except (StoreError, SessionNotFoundError, LeaseLost):
                raise
            except Exception:  # This result can never be stored, so its call is closed as unknown.
                logger.exception("Session %r: a tool's result could not be stored.", self._branch.session)
                outcomes.popleft()

    def _leave(self) -> None:
        """Leave a turn that could not be closed, but keep trying to store what only this worker knows."""
        leases, lease = self._ledger.leases, (self._branch.id, self._worker.token)
        started = frozenset(self._effects.tools.started)

        async def store() -> None:
            await self._commit_results()
            await self._commit(WorkerLeft(started))

        # Let the lease lapse at once, so that a process which cannot write holds up no other. It can still
        # commit until another takes over.
        self._holding.close()
        leases.release(*lease)
        marked = {key for key, call in self._turn.work.calls.items() if isinstance(call, Running)}
        if self._turn.outcomes or marked - started:
            keeping = contextlib.ExitStack()
            keeping.callback(leases.release, *lease)
            keeping.enter_context(leases.renewing(*lease, math.inf))
            self._ledger.keep_trying(store).add_done_callback(lambda _: keeping.close())

    async def _await_handlers(self) -> None:
        """Give the running handlers some time to finish, since no event is fired twice."""
        if self._tasks(Announce):
            await asyncio.wait(self._tasks(Announce), timeout=self._ledger.clock.handler_grace)
        for effect in [effect for effect in self._in_flight if isinstance(effect, Announce)]:
            if self._in_flight.pop(effect).cancel():
                logger.warning("Session %r: a handler outlasted its stopped turn.", self._branch.session)

    def _tasks(self, kind: type[Effect]) -> list[asyncio.Task[Outcome | None]]:
        return [task for effect, task in self._in_flight.items() if isinstance(effect, kind)]

    async def _fire_turn_end(self) -> None:
        head = self.ended_at
        if head and Event.TURN_END in self._spec.handlers and self.entries[-1].note["ended"] != "failed":
            entries = await self._ledger.readers.run(head.log.entries, self.ticket.since, head.version)
            turn = assemble(self.ticket.turn, entries, snapshot(head, self._ledger.versions))
            event = TurnEndEvent(turn.state.session_id, turn.state.branch, turn.state, turn)
            await self._spec.handlers.fire(Event.TURN_END, event)


def log_warnings(transition: Transition) -> None:
    for warning in transition.warnings:
        logger.warning("Session %r: %s", transition.tx.row.branch.session, warning)
