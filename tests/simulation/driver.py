"""What `runtime/driver.py` does, one small step at a time. The methods have the same names."""

import contextlib
import math
from collections import deque
from dataclasses import replace

from stateline.state.errors import ModelError, StoreError
from stateline.stores import Row
from stateline.turns import machine
from stateline.turns.machine import LeaseLost
from stateline.turns.outcomes import ModelReplied, ToolReturned, TurnCutShort, WorkerLeft
from stateline.turns.steps import Outcome, RunTool, Stop
from stateline.turns.work import Work
from tests.simulation.effects import perform
from tests.simulation.world import Task


class Driver:
    def __init__(self, process, worker, head):
        self.process, self.world, self.worker, self.head = process, process.world, worker, head
        self.branch, self.rules, self.turn = head.log.branch.id, self.world.rules, self.work.running
        self.in_flight, self.outcomes, self.started = {}, deque(), set()
        self.partial_reply = self.error = None
        self.ended = False

    @property
    def work(self):
        return Work(self.head.doc)

    def run(self):
        lease = self.branch, self.worker.token
        self.process.leases[lease] = self.worker.lease_seconds
        try:
            cause = yield from self._drive()
        except LeaseLost:
            self.world.note(self.process.name, "worker fenced out")
            cause = "cancel"
        except (StoreError, ModelError) as error:
            cause = error
        try:
            if cause:
                yield from self._close(cause)
        except StoreError:
            self.process.leases[lease] = math.inf
            Task(self.process, self._leave(lease))
            raise
        del self.process.leases[lease]
        if isinstance(cause, Exception):
            raise cause

    def _drive(self):
        while self.in_flight or not self.ended:
            if self.error:
                raise self.error
            if self.outcomes:
                yield from self._commit_next()
                continue
            steps = [] if self.ended else machine.next_steps(self._catch_up(), self.rules, self.in_flight)
            for step in steps:
                if isinstance(step, Stop):
                    return step.reason
                if isinstance(step, Outcome):
                    self.outcomes.append(step)
                else:
                    self.in_flight[step] = Task(self.process, self._perform(step))
            if not self.outcomes:
                yield lambda: self.outcomes or self.error or self._is_behind()
        return None

    def _is_behind(self):
        return self.world.store.branches[self.branch].row.version > self.head.version

    def _catch_up(self):
        """News of other writers' commits may come late, so a worker sometimes acts on an old head."""
        if self._is_behind() and self.world.random.random() < 0.5:
            _, newest = self.process.read(self.branch)
            turn = Work(newest.doc).turn
            if not turn or (turn.id, turn.epoch) != (self.turn.id, self.turn.epoch):
                raise LeaseLost
            self.head = newest
        return self.work

    def _perform(self, effect):
        try:
            self.outcomes.append((yield from perform(self, effect)))
        except ModelError as error:
            self.error = error
        self.in_flight.pop(effect, None)

    def _commit_next(self):
        yield from self._commit(self.outcomes[0])
        self.outcomes.popleft()

    def _commit(self, outcome):
        def intent(t):
            machine.apply(t, outcome, self.rules, self.worker)

        known = Row(self.head.log.branch, self.head.version, 0, holder=self.worker.token), self.head
        self.head, t, _ = yield from self.process.write(
            self.branch, type(outcome).__name__, intent, known=known
        )
        self.ended = not t.turn_id
        if isinstance(outcome, ModelReplied):
            self.partial_reply = None

    def _close(self, cause):
        self.rules = replace(self.rules, advance_with_result=False)
        for effect in [effect for effect in self.in_flight if not isinstance(effect, RunTool)]:
            self.in_flight.pop(effect).cancel()
        if cause != "cancel":
            yield from self._await_tools()
        for effect in list(self.in_flight):
            # A sync tool that has started runs on, and may yet return.
            if effect.key not in self.started or self.world.random.random() < 0.5:
                self.in_flight.pop(effect).cancel()
        with contextlib.suppress(LeaseLost):
            yield from self._commit_results()
            if not self.ended:
                yield from self._commit(TurnCutShort(cause, frozenset(self.started), self.partial_reply))

    def _await_tools(self):
        """Commit results as they come, until a stop or the end of the grace, which may come at any time."""
        with contextlib.suppress(LeaseLost):
            while self.in_flight and self.world.random.random() < 0.8:
                with contextlib.suppress(StoreError):
                    yield from self._commit_results()
                self._catch_up()
                yield

    def _commit_results(self):
        while self.outcomes:
            if isinstance(self.outcomes[0], ToolReturned):
                yield from self._commit_next()
            else:
                self.outcomes.popleft()

    def _leave(self, lease):
        """Let the lease lapse, and keep trying to store what only this worker knows."""
        self.world.store.renew({lease: 0})
        with contextlib.suppress(LeaseLost):
            while True:
                yield
                with contextlib.suppress(StoreError):
                    yield from self._commit_results()
                    yield from self._commit(WorkerLeft(frozenset(self.started)))
                    break
        self.world.store.renew({lease: 0})
        del self.process.leases[lease]
