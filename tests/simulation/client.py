"""What `runtime/client.py`, `submissions.py`, `recovery.py` and a `Session` do, one small step at a time."""

import contextlib
from types import SimpleNamespace

from stateline.sessions import branches
from stateline.sessions.rewind import rewind
from stateline.sessions.timers import fire_due
from stateline.state.errors import ModelError
from stateline.stores import Row
from stateline.turns import admission, timers, waits
from stateline.turns.admission import Input, Ticket
from stateline.turns.records import Purpose
from stateline.turns.steps import Worker
from stateline.turns.work import Work
from tests.simulation.driver import Driver
from tests.simulation.world import HANDOVER, LEASE

CANCEL_WAIT = 5


class Client:
    def __init__(self, process, branch, *, dispatch=False):
        """With `dispatch` it runs no turns, and leaves its input for recovery to find."""
        self.process, self.world, self.branch, self.dispatch = process, process.world, branch, dispatch

    def send(self, input, policy, tag):
        """The tag is also the idempotency key."""

        def opening(t, worker):
            first = t.tx.repeats(tag, "")
            return Ticket.of(first) if first else admission.admit(t, input, policy, worker)

        yield from self._submit(f"send {tag}", opening, tag)

    def decide(self, decision):
        id = self.world.new_id("turn")

        def opening(t, worker):
            if first := waits.repeated(t, decision):
                return Ticket.of(first)
            waits.decide(t, self.world.rules, decision, id)
            input = Input(id, author=decision.by, purpose=Purpose(decided=decision.call))
            return admission.admit(t, input, "queue", worker)

        def keep_early(t):
            if not waits.about_to_ask(t, self.world.rules, decision.call):
                return None
            if not waits.repeated(t, decision):
                waits.keep_early_answer(t, decision)
            return Ticket(t.turn_id, 0)

        yield from self._expire()
        ticket = (yield from self._write("early answer", keep_early))[2] if decision.answer else None
        if ticket:
            self.world.note(self.process.name, "early answer")
            self.world.journal.answers.append((self.branch, decision.call, *decision.answer))
        yield from self._submit("decide", (lambda *_: ticket) if ticket else opening)
        if decision.answer:
            self.world.journal.answers.append((self.branch, decision.call, *decision.answer))

    def schedule(self, id, timer):
        yield from self._write(f"schedule {id}", lambda t: timers.change(t.tx, {id: timer}))
        self.world.journal.timers.append((self.branch, id))

    def resume(self):
        work = Work(self.process.read(self.branch)[1].doc)
        if id := work.next_up or work.turn_id or (work.failed and work.failed.id):
            yield
            yield from self._submit("resume", lambda *_: Ticket(id, 0))

    def cancel(self, turn, reason):
        def ask(t):
            admission.cancel(t, turn, reason)
            return t.turn_id if turn in (None, t.turn_id) else None

        def is_forced():
            return self.process.row(self.branch).lapsed or self.world.now > deadline

        def force(t):
            if t.turn_id == running and is_forced():
                admission.end_turn(t, "cancelled", admission.STOPPED[reason])
            return t.turn_id != running

        _, _, running = yield from self._write(reason, ask)
        deadline = self.world.now + CANCEL_WAIT
        while running and not (yield from self._write("force", force))[2]:
            yield lambda: self._newest.turn_id != running or is_forced()

    def recover(self):
        yield from self._expire(fire_timers=True)
        while (yield from self._claim(None)):
            pass

    def update(self, update, tag):
        def intent(t):
            if not t.tx.repeats(tag, ""):
                t.tx.author = self.world.journal.sent[tag].author
                t.tx.update(update)

        yield from self._write(f"update {tag}", intent)
        self.world.journal.sent[tag].acknowledged = True

    def rewind(self, version):
        yield from self._write("rewind", lambda t: rewind(t, version), flat=False)

    def fork(self, version):
        base = self.process.read(self.branch)[1].at(version)
        head = branches._unstored_fork(base, self.world.new_id("fork"))
        fork, ref = head.log.branch, SimpleNamespace(load_row=lambda: self.process.row(self.branch))

        def intent(t):
            self.world.journal.ran_before_fork[fork.id] = set(self.world.journal.runs)
            branches._close_calls(t.tx, ref, base, "the branch was forked")

        yield
        known = Row(fork, version, 0), head
        yield from self.process.write(fork.id, "fork", intent, known=known, create=True, flat=False)

    @property
    def _newest(self):
        return self.world.newest[self.branch]

    def _write(self, what, intent, flat=True):
        return self.process.write(self.branch, what, intent, flat=flat)

    def _expire(self, fire_timers=False):
        def expire(t):
            t.tx.author = "recovery"
            waits.expire(t)
            if fire_timers:
                t.tx.seal()
                fire_due(t)

        return self._write("expire", expire)

    def _submit(self, what, opening, tag=None):
        worker = Worker(self.world.new_id("worker"), LEASE)

        def intent(t):
            ticket = opening(t, None if self.dispatch else worker)
            if self.dispatch and "queued" in t.tx.note:
                admission.hand_over(t, ticket.turn, Purpose(wants_text=True))
            admission.revive(t, ticket.turn, Worker(worker.token, 0) if self.dispatch else worker)
            return ticket

        head, t, ticket = yield from self._write(what, intent)
        self.world.journal.accepted.append((self.branch, ticket.turn))
        if tag:
            self.world.journal.sent[tag].acknowledged = True
        if not self.dispatch:
            yield from self._drive(head, t, worker)
            yield from self._wait_for(ticket.turn)

    def _drive(self, head, t, worker):
        """Run the turn if the write took the lease, and return whether it did."""
        if took_lease := bool(t.tx.lease and t.tx.lease.holder == worker.token and t.turn_id):
            yield from Driver(self.process, worker, head).run()
        return took_lease

    def _claim(self, wanted):
        worker = Worker(self.world.new_id("worker"), LEASE)

        def claim(t):
            if wanted is None or t.is_open(wanted):
                admission.claim(t, self.world.rules, worker, wanted)

        head, t, _ = yield from self._write("claim", claim)
        with contextlib.suppress(ModelError):
            return (yield from self._drive(head, t, worker))
        return True

    def _wait_for(self, turn):
        def concerns_us():
            row = self.process.row(self.branch)
            return row.lapsed or row.holder == turn or not self._newest.is_open(turn)

        self.process.leases[self.branch, turn] = HANDOVER
        try:
            while self._newest.is_open(turn):
                yield concerns_us
                yield from self._claim(turn)
        finally:
            self.process.leases.pop((self.branch, turn), None)
