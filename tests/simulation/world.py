"""The clock, the store and the processes of one schedule, and the writer that they all use.

A task is a generator, and the scheduler may run any other task or inject a fault at each `yield`. A task
yields None, the name of the point that it has reached, or a function that says when it can go on.
"""

import math
from collections import Counter
from itertools import count
from random import Random

from stateline.flows.planner import FlowPlanner
from stateline.log.head import Head
from stateline.log.prepare import prepare
from stateline.log.reader import Log
from stateline.log.transaction import Transaction
from stateline.state.errors import StoreError
from stateline.turns.steps import Rules
from stateline.turns.work import OpenWorkRules, Transition, Work
from tests.simulation import shop
from tests.simulation.journal import Broken, Journal
from tests.simulation.store import MemoryStore

LEASE, HANDOVER = 30, 2
MAX_ROWS_PER_STEP = 6


class World:
    def __init__(self, seed):
        self.random = random = Random(seed)
        self.now, self.store, self.journal = 1000.0, MemoryStore(lambda: self.now), Journal()
        self.graph = shop.WITH_FLOW if random.random() < 0.2 else shop.NO_FLOWS
        steps, advance = random.choice((2, 3, 5)), random.random() < 0.7
        self.rules = Rules(FlowPlanner(self.graph), shop.TOOLS, {}, steps, advance)
        self.work_rules = OpenWorkRules(self.graph.nodes)
        self.fault_rate = random.choice((0.01, 0.03, 0.06))
        """The chance of a fault at each step. It is 0 once the faults have stopped."""
        self.tasks, self.counts, self.trace, self._ids = [], Counter(), [], count(1)
        self.newest = {}
        """Each branch's newest open work. Tasks use it only to know when to wake."""
        self.shared_heads = {} if random.random() < 0.8 else None
        """Decoding is slow, so in most schedules the processes share one cache."""
        self.processes = [Process(self) for _ in range(3)]

    def new_id(self, kind):
        return f"{kind}{next(self._ids)}"

    def note(self, who, event, detail=""):
        """Count an event, and add it to the schedule that a failure prints."""
        self.counts[event] += 1
        self.trace.append((self.now, who, event, detail))

    def fails(self, weight=1):
        return self.random.random() < weight * self.fault_rate

    def advance(self, seconds):
        """Move the clock on. Each process that is not frozen keeps its leases."""
        self.now += seconds
        for process in self.processes:
            if process.leases and not process.frozen:
                self.store.renew({lease: time for lease, time in process.leases.items() if time < math.inf})


class Task:
    def __init__(self, process, steps):
        self.process, self.steps, self.at = process, steps, None
        process.world.tasks.append(self)

    def is_ready(self):
        return not self.process.frozen and (not callable(self.at) or self.at())

    def step(self):
        try:
            self.at = next(self.steps)
        except StopIteration:
            self.cancel()

    def cancel(self):
        self.process.world.tasks.remove(self)


class Process:
    def __init__(self, world):
        self.world, self.name, self.frozen = world, world.new_id("process"), False
        self.heads = {} if world.shared_heads is None else world.shared_heads
        self.leases = {}
        """The length of each lease that it renews, by branch and holder."""

    def row(self, branch):
        """A process never takes over a lease that it holds itself."""
        row = self.world.store.row_of(branch)
        return row._replace(lapsed=False) if row.lapsed and (branch, row.holder) in self.leases else row

    def read(self, branch):
        row, cached = self.row(branch), self.heads.get(branch)
        head = (
            cached.following(row) if cached else Head.load(Log.of(self.world.store, row.branch), row.version)
        )
        self.heads[branch] = head
        return row, head

    def write(self, branch, what, intent, *, known=None, create=False, flat=True):
        """Do what `log/writer.py` does. Return the head, the transition and the intent's result.

        An intent that is `flat` must read only a few rows.
        """
        world = self.world
        while True:
            row, head = known or self.read(branch)
            t = Transition(Transaction(row, head, shop.VERSIONS, world.work_rules, world.now), HANDOVER)
            before = world.store.rows_read
            result, prepared = intent(t), prepare(t.tx, create=create)
            if flat and (rows := world.store.rows_read - before) > MAX_ROWS_PER_STEP:
                raise Broken(f"flat cost: {what} read {rows} rows")
            if prepared.is_empty and not known:
                return head, t, result
            if not prepared.is_empty and (head := (yield from self._append(prepared, t, what))):
                return head, t, result
            known = None

    def _append(self, prepared, t, what):
        """Return the new head, or None after a lost race."""
        world, branch = self.world, prepared.write.branch
        yield "before an append"
        if world.fails(0.5):
            world.note(self.name, "store error, commit not stored", what)
            raise StoreError("The connection dropped.")
        if not world.store.append([prepared.write]):
            world.note(self.name, "lost race", what)
            return None
        self.heads[branch.id] = head = prepared.head()
        row, work = world.store.row_of(branch.id), Work(t.doc)
        world.journal.live[branch.id, row.version], world.newest[branch.id] = t.doc, work
        for entry in prepared.entries:
            world.note(self.name, "commit", (branch.name, entry.version, what, entry.note))
        if row.status != work.status:  # Recovery finds a branch only by its row.
            raise Broken(f"never stuck: the row is {row.status}, but the document is {work.status}")
        yield "after an append"
        if world.fails(0.5):
            world.note(self.name, "store error, commit stored", what)
            raise StoreError("The connection dropped.")
        return head
