"""The requests that callers make. Each is chosen by the seed, among those that fit the branch's state."""

import contextlib
from dataclasses import replace

from stateline.log.update import Update
from stateline.state.errors import (
    ConflictError,
    ModelError,
    SessionBusyError,
    StateValidationError,
    StoreError,
)
from stateline.state.messages import Message
from stateline.turns import waits
from stateline.turns.admission import Input
from stateline.turns.records import Asking, Purpose, Scheduled, Trigger
from stateline.turns.waits import Decision
from tests.simulation import shop
from tests.simulation.client import Client
from tests.simulation.journal import Sent
from tests.simulation.world import Task

MAIN = 1


class Traffic:
    def __init__(self, world):
        self.world, self.random = world, world.random
        self._inputs, self._asked = [], []

    def request(self):
        """Start one request on a process that is awake."""
        world, random = self.world, self.random
        branch = random.choice(list(world.newest))
        work, row = world.newest[branch], world.store.row_of(branch)
        weights = {
            self.send: 6,
            self.resend: 1 if self._inputs else 0,
            self.decide: 12 if work.waiting else 0.5 if self._asked else 0,
            self.answer_early: 30 if self._about_to_ask(branch) else 0,
            self.schedule: 1.5,
            self.expire: 2 if work.wake_at else 0,
            self.cancel: 2 if row.status != "idle" or work.calls else 0,
            self.resume: 6 if work.failed or row.lapsed else 0,
            self.recover: 12 if row.lapsed or work.handed_over else 0,
            self.update: 3,
            self.rewind: 1.2 if row.version > 2 else 0,
            self.fork: 0.8 if branch == MAIN and row.version > 2 else 0,
        }
        random.choices(list(weights), weights.values())[0](branch)

    def send(self, branch):
        random, tag = self.random, self.world.new_id("tag")
        if random.random() < 0.12:
            trigger = Trigger(name=random.choice(("hook", "other")), body=tag)
            input = Input("", author=f"trigger:{trigger.name}", purpose=Purpose(trigger=trigger))
        else:
            memory = {"balance": random.choice((0, -6)), "tags": [tag]} if random.random() < 0.4 else None
            input = Input("", Update(memory, [Message("user", tag)], fresh=True))
        update = input.update
        self.world.journal.sent[tag] = Sent(branch, input.author, bool(update.messages), bool(update.memory))
        self._inputs.append((branch, input, tag))
        policy = random.choice(("queue", "queue", "reject", "interrupt", "steer"))
        self._send(f"input, {policy}", branch, input, tag, policy)

    def resend(self, _):
        self._send("resent key", *self.random.choice(self._inputs), "queue")

    def _send(self, event, branch, input, tag, policy):
        """Each try has new ids, as each call of `agent.run` has."""
        messages = [replace(message, id=self.world.new_id("message")) for message in input.update.messages]
        input = replace(input, id=self.world.new_id("turn"), update=replace(input.update, messages=messages))
        dispatch = self.random.random() < 0.1
        self.start(branch, event, Client.send, input, policy, tag, dispatch=dispatch)

    def decide(self, branch):
        """With no call waiting, it decides an earlier call again."""
        waiting = [(branch, key) for key in self.world.newest[branch].waiting]
        self._asked += waiting
        branch, key = self.random.choice(waiting or self._asked)
        approved = self.random.random() < 0.7
        if approved and isinstance(self.world.newest[branch].calls.get(key), Asking):
            self._answer(branch, key)
            return
        self.start(
            branch, "approval" if approved else "denial", Client.decide, Decision(key, approved, "ann")
        )

    def answer_early(self, branch):
        self._answer(branch, self.random.choice(self._about_to_ask(branch)))

    def _about_to_ask(self, branch):
        work = self.world.newest[branch]
        return [key for key in work.calls if waits.about_to_ask(work, self.world.rules, key)]

    def _answer(self, branch, key):
        self.start(
            branch, "answer", Client.decide, Decision(key, True, "ann", answer=[self.random.choice("ab")])
        )

    def schedule(self, branch):
        random, tag = self.random, self.world.new_id("tag")
        trigger = Trigger(name=random.choice(("hook", "other")), body=tag)
        at, unless_input = self.world.now + random.choice((0, 20)), random.random() < 0.3
        self.world.journal.sent[tag] = Sent(branch, f"trigger:{trigger.name}", False, False)
        timer = Scheduled(trigger=trigger, at=at, unless_input=unless_input)
        self.start(branch, "timer", Client.schedule, tag, timer)

    def expire(self, branch):
        self.world.advance(shop.APPROVAL_TTL)
        self.start(branch, "expiry", Client.recover)

    def cancel(self, branch):
        work = self.world.newest[branch]
        turns = [None, work.turn_id, *work.queue, *(call.turn for call in work.calls.values())]
        reason = self.random.choice(("cancel", "cancel", "interrupt"))
        self.start(branch, "cancel", Client.cancel, self.random.choice(turns), reason)

    def resume(self, branch):
        self.start(branch, "resume", Client.resume)

    def recover(self, branch):
        self.start(branch, "recover", Client.recover)

    def update(self, branch):
        random, tag, nodes = self.random, self.world.new_id("tag"), list(self.world.graph.nodes)
        kind = random.choice(("memory", "config", *["goto"] * 3 * bool(nodes)))
        update = Update(
            {"balance": random.choice((3, -6, -1000)) if kind == "memory" else 0, "tags": [tag]},
            config={"disabled_tools": random.sample(list(shop.TOOLS), 3)} if kind == "config" else None,
            goto=random.choice(nodes) if kind == "goto" else None,
        )
        self.world.journal.sent[tag] = Sent(branch, "operator", in_message=False, in_memory=True)
        self.start(branch, f"outside write, {kind}", Client.update, update, tag)

    def rewind(self, branch):
        self.start(branch, "rewind", Client.rewind, self._earlier_version(branch))

    def fork(self, branch):
        self.start(branch, "fork", Client.fork, self._earlier_version(branch))

    def _earlier_version(self, branch):
        return self.random.randint(1, self.world.store.row_of(branch).version)

    def start(self, branch, event, method, *arguments, dispatch=False):
        def call():
            # A caller may get any of these errors, and then gives up.
            with contextlib.suppress(
                ConflictError, ModelError, SessionBusyError, StateValidationError, StoreError
            ):
                yield from method(Client(process, branch, dispatch=dispatch), *arguments)

        process = self.random.choice([process for process in self.world.processes if not process.frozen])
        self.world.note(process.name, event, arguments)
        Task(process, call())
