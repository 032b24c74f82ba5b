"""Sends a recording to a copy of the agent, whose store is in memory and which has none of its handlers."""

from dataclasses import replace
from functools import partial
from typing import Any

from stateline.agent.agent import Agent
from stateline.agent.entry import client, spec_of
from stateline.agent.settings import Wiring, on_ledger
from stateline.log import writer
from stateline.log.ledger import Ledger
from stateline.log.transaction import Transaction
from stateline.runtime.handlers import Handlers
from stateline.sessions.sessions import CACHE_BYTES
from stateline.state.errors import ModelError
from stateline.state.messages import Message
from stateline.state.values import copy as copy_value
from stateline.state.values import new_id
from stateline.stores import open_store
from stateline.testing.replaying.effects import Live, ReplayEffects
from stateline.testing.replaying.recording import RecordedTurn, Recording
from stateline.testing.replaying.report import ReplayedTurn
from stateline.testing.replaying.scratch import ScratchSession
from stateline.testing.replaying.writes import decide
from stateline.turns import admission
from stateline.turns.admission import Input, Ticket
from stateline.turns.records import Asking, Restart
from stateline.turns.steps import Worker
from stateline.turns.waits import Decision
from stateline.turns.work import Transition, Work


class _NothingToDecide(Exception):
    """A recorded decision is about a call that does not wait in the replay."""


class _AlwaysAnnounce(Handlers):
    """An empty set of handlers that counts as not empty, so that `ScratchSession` hears each commit."""

    def __bool__(self) -> bool:
        return True


class Player:
    def __init__(self, agent: Agent[Any], recording: Recording, live: Live, deps: Any) -> None:
        self._recording, self._id, self._deps = recording, recording.branch.session, deps
        self._agent = _with_scratch_store(agent)
        self._ledger = ledger = self._agent.sessions.ledger
        self._scratch = scratch = ScratchSession(
            self._agent.session(self._id).ref, spec_of(agent).rules, recording
        )
        own, effects = agent.wiring, partial(ReplayEffects, scratch, live)
        self._agent.wiring = Wiring(
            _AlwaysAnnounce(ledger), own.team, own.guardrails, other_models=own.other_models, effects=effects
        )
        ledger.subscriptions.handler = scratch.committed

    async def play(self) -> list[ReplayedTurn]:
        turns = []
        async with self._agent.sessions:  # The models are the original agent's, and stay open.
            await self._create()
            for item in self._recording.script:
                if isinstance(item, RecordedTurn):
                    turns.append(await self._turn(item))
                else:
                    await self._scratch.write(item)
        return turns

    async def _create(self) -> None:
        def intent(tx: Transaction) -> None:
            tx.create(self._recording.memory, self._recording.session_type)
            tx.set_memory(self._recording.memory)

        head = self._ledger.new_session(self._id, self._recording.branch.owner, None)
        await writer.write(self._scratch.ref, intent, new=lambda: head, announce=False)

    async def _turn(self, turn: RecordedTurn) -> ReplayedTurn:
        scratch = self._scratch
        # Flows read this clock, and waits expire by it.
        self._ledger.clock = replace(self._ledger.clock, now=lambda: turn.time)
        scratch.begin(turn)
        await scratch.write(turn.change)
        try:
            await self._send(turn.input, turn.decision)
            await self._finish(turn)
        except _NothingToDecide:
            pass
        except ModelError:  # Every later turn would fail too, and say nothing about the agent.
            raise
        except Exception as error:
            scratch.errors.append(f"{type(error).__name__}: {error}")
        await scratch.catch_up(lambda _: True)
        head, errors, scratch.errors = await scratch.ref.head(), scratch.errors, []
        memory = copy_value(await self._ledger.readers.run(self._ledger.versions.memory, head))
        after = scratch.tracker.outcome(Work(head.doc), memory, scratch.status)
        before = replace(turn.outcome, memory=copy_value(turn.outcome.memory))
        return ReplayedTurn(
            turn.number, turn.change.version, _described(turn), before, after, " ".join(errors) or None
        )

    async def _send(self, input: Input, decision: Decision | None) -> None:
        """Admit an input with its recorded id, author and purpose, which `Agent.run` does not take."""
        ids, sender = self._scratch.ids, client(self._agent, self._id, deps=self._deps)
        if restart := input.purpose.restart:
            restart = Restart.from_json(ids.within(restart.to_json()))
            input = replace(input, purpose=replace(input.purpose, restart=restart))
        if "input" in sender.spec.guardrails and not input.is_screened:
            input = await sender.spec.screen(await self._scratch.ref.head(), sender.job.deps).input(input)

        def opening(t: Transition, worker: Worker | None) -> Ticket:
            purpose = input.purpose
            if decision and purpose.blocked is None:
                decide(t, sender.spec.rules, ids, decision, input.id)
                if key := next((key for key, call in t.calls.items() if call.turn == input.id), None):
                    purpose = replace(purpose, decided=key, was_asked=bool(t.calls[key].questions))
                elif not input.update.messages:  # A message that answered a question is still sent.
                    raise _NothingToDecide
            return admission.admit(t, replace(input, purpose=purpose), "queue", worker)

        try:
            await sender.submit(opening)
        except ModelError:
            if not self._scratch.was_cut:
                raise

    async def _finish(self, turn: RecordedTurn) -> None:
        """Run input that came too late to steer, and give the approvals that an import implies."""
        while True:
            work = Work((await self._scratch.ref.head()).doc)
            ran = (
                key
                for key, call in work.waiting.items()
                if not isinstance(call, Asking) and (match := self._scratch.matches.get(key)) and match.runs
            )
            if work.next_up:
                await self._agent.resume(self._id, deps=self._deps)
            elif turn.is_imported and (key := next(ran, None)):
                await self._send(Input(new_id(), author="import"), Decision(key, True, "import"))
            else:
                return


def _with_scratch_store(agent: Agent[Any]) -> Agent[Any]:
    own = agent.sessions.ledger
    ledger = Ledger(open_store(":memory:"), agent.name, own.versions, own.rules, CACHE_BYTES)
    ledger.initial = own.initial
    return on_ledger(agent, ledger)


def _described(turn: RecordedTurn) -> str:
    """The input in words."""
    trigger, decision = turn.input.purpose.trigger, turn.decision
    if said := [message.text for message in turn.input.update.messages if isinstance(message, Message)]:
        return said[-1]
    if decision:
        verb = "Answered" if decision.answer else "Approved" if decision.approved else "Denied"
        return f"[{verb} by {decision.by}]"
    if trigger:
        return f"[Trigger {trigger.name}]"
    return "[Blocked]" if turn.input.purpose.blocked else "[No message]"
