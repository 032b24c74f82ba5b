"""The state machine. `next_steps` says what a worker does next, and `apply` records what came of it.

Both read only the branch's document, so any worker can carry a turn on from any commit.
"""

from collections.abc import Collection

from stateline.state.usage import Usage, usage_note
from stateline.stores.base import Lease
from stateline.turns import admission, calls, waits
from stateline.turns.outcomes import AdmitSteering, AdvanceCalls, EndTurn
from stateline.turns.records import Call, Running
from stateline.turns.steps import (
    AskModel,
    CheckApproval,
    Effect,
    GiveUp,
    Outcome,
    Rules,
    RunTool,
    ScreenTrigger,
    Step,
    Stop,
    Worker,
)
from stateline.turns.work import Transition, Work

MAX_WORKERS = 25
"""A turn that kills each worker that takes it, say by filling its memory, fails after this many."""


class LeaseLost(Exception):
    """The turn was ended from outside, or another worker has taken it over."""


def next_steps(work: Work, rules: Rules, in_flight: Collection[Effect] = ()) -> list[Step]:
    """Return the steps to start now. Tools run side by side, and any other effect holds back the next."""
    turn = work.running
    if turn.stop:
        return [Stop(turn.stop)]
    if in_flight and (len(in_flight) >= len(work.calls) or set(map(type, in_flight)) != {RunTool}):
        return []
    if turn.takeovers >= MAX_WORKERS:
        return [GiveUp()]
    if work.calls:
        if due := dict(calls.due(work, rules)):
            return [step for step in _call_steps(work, rules, due) if step not in in_flight]
        if turn.blocked is None and waits.must_wait(work):
            return [EndTurn("waiting")]
    if turn.blocked is not None:
        return [EndTurn("blocked", turn.blocked)]
    if turn.trigger and not turn.admitted:
        return [ScreenTrigger()]
    if turn.orphaned:
        return [EndTurn("cancelled")]
    if turn.calls_only or turn.response is not None:
        return [EndTurn("done")]
    step = rules.planner.next_step(work, rules)
    if step.counts and turn.steps >= rules.max_steps:
        return [EndTurn("step_limit")]
    if isinstance(step, AskModel) and work.steering:
        return [AdmitSteering()]
    return [step]


def _call_steps(work: Work, rules: Rules, due: dict[str, Call]) -> list[Step]:
    """A tool starts only once its call is committed as running."""
    steps: list[Step] = [RunTool(key) for key, call in due.items() if isinstance(call, Running)]
    if unchecked := next((k for k, call in due.items() if calls.needs_check(work, rules, k, call)), None):
        steps.append(CheckApproval(unchecked))
    elif len(steps) < len(due):
        steps.append(AdvanceCalls())
    return steps


def apply(
    t: Transition, outcome: Outcome, rules: Rules, worker: Worker, spent: tuple[Usage, str] | None = None
) -> None:
    """Record an outcome as the holder of the lease. The store checks the lease again when it appends.

    `spent` has the tokens that no commit has recorded yet, and the name of their model.
    """
    if t.tx.row.holder != worker.token:
        raise LeaseLost
    t.tx.author, t.tx.turn = "agent", t.turn_id
    t.tx.lease = Lease(worker.token, worker.token, worker.lease_seconds)
    if spent:
        t.tx.note |= usage_note(*spent)
        t.count_tokens(spent[0], rules.max_tokens)
    if outcome.verdicts:
        t.tx.note["guardrails"] = list(outcome.verdicts)
    outcome.apply(t, rules)


class ChatPlanner:
    """Asks the model until it answers without calling a tool."""

    def next_step(self, work: Work, rules: Rules) -> Step:
        return AskModel()

    def answered(self, t: Transition, asked: AskModel) -> None:
        admission.end_turn(t, "done")

    def pause(self, t: Transition) -> None:
        pass

    def start_over(self, t: Transition) -> None:
        pass

    def refusal(self, work: Work, key: str, call: Call) -> str | None:
        return None
