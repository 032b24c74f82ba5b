"""How a turn begins and ends: input is admitted or queued, and a worker takes the lease or passes it on."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Literal, NamedTuple

from stateline.log.commit import Entry
from stateline.log.update import NO_UPDATE, Update, digest
from stateline.state import limits
from stateline.state.errors import SessionBusyError, StateValidationError
from stateline.state.messages import Message, RemoveMessage
from stateline.state.values import Json
from stateline.stores.base import Lease
from stateline.turns import calls, timers, waits
from stateline.turns.queued import apply_queued
from stateline.turns.records import NO_PURPOSE, OpenTurn, Purpose, Queued, Ready, StopReason, reply_of
from stateline.turns.steps import Rules, Worker
from stateline.turns.work import Transition

Policy = Literal["queue", "reject", "interrupt", "steer"]

STOPPED = {"cancel": "the turn was cancelled", "interrupt": "new input interrupted the turn"}


@dataclass(frozen=True, repr=False)
class Input:
    """What starts a turn. Its `id` becomes the turn's."""

    id: str
    update: Update = NO_UPDATE
    author: str = "user"
    purpose: Purpose = NO_PURPOSE
    verdicts: Sequence[Json] = ()
    """What guardrails did to it."""
    is_screened: bool = False
    """It has passed the input guardrails already."""
    withheld: Sequence[str] = ()
    """The ids of the caller's messages, if a guardrail has blocked them."""
    lacks_question: bool = False
    """The user has yet to receive the question that awaits them, so this neither answers nor closes it."""

    @property
    def is_from_user(self) -> bool:
        return any(
            isinstance(message, Message) and message.role == "user" for message in self.update.messages
        )


class Ticket(NamedTuple):
    """A turn to wait for, and a version from before its first commit."""

    turn: str
    since: int

    @classmethod
    def of(cls, first: Entry) -> "Ticket":
        """The ticket of the input that this commit accepted."""
        return cls(first.note.get("queued") or first.turn or "", first.note.get("_since", first.version - 1))


def admit(t: Transition, input: Input, policy: Policy, worker: Worker | None) -> Ticket:
    """Begin the input's turn, or follow the policy if the branch is busy. With no worker, always queue it."""
    tx, session = t.tx, t.tx.row.branch.session
    ticket = Ticket(input.id, tx.head.version)
    if input.verdicts:
        tx.note["guardrails"] = list(input.verdicts)
    if input.purpose.blocked is not None:
        tx.require_format_2()
        policy = "reject" if policy == "reject" else "queue"  # What was blocked interrupts nothing.
    # Record a blocked message as removed, so that it is passed over when a client resends its transcript.
    for id in input.withheld:
        if not tx.find([id])[id]:
            tx.put([Message("user", "", id=id), RemoveMessage(id)])
    if "timers" in t.doc and input.is_from_user:
        timers.drop(tx, lambda timer: timer.unless_input)
    if worker and not tx.row.holder:
        _begin(t, input, worker, worker.wants)
        tx.update(input.update)
        return ticket
    if policy == "reject" and is_busy(t, worker):
        raise SessionBusyError(f"Session {session!r} is in a turn. Send again when it ends.")
    if len(t.queue) >= limits.QUEUED_INPUTS:
        raise SessionBusyError(
            f"Session {session!r} has {limits.QUEUED_INPUTS:,} inputs queued, which is the limit."
            " Send again when it has caught up."
        )
    tx.check(input.update)
    if policy == "interrupt":  # Newer input supersedes all earlier input, but not a decision.
        for id in [id for id, queued in t.queue.items() if not queued.purpose.decided]:
            stop(t, id, "interrupt")
        stop(t, t.turn_id, "interrupt")
    schema = t.doc["schema"]["version"] if input.update.memory else None
    queued = Queued(update=input.update.to_json(), author=input.author, purpose=input.purpose, schema=schema)
    t.put_queued(input.id, replace(queued, steer=policy == "steer"))
    tx.author, tx.note["queued"] = input.author, input.id
    return ticket


def is_busy(t: Transition, worker: Worker | None) -> bool:
    """A worker can take a lapsed lease. To a caller that runs no turns, the branch is busy even then."""
    return bool(t.tx.row.holder) and not (worker and t.tx.row.lapsed)


def hand_over(t: Transition, id: str, wants: Purpose) -> None:
    """Let any worker take input that was just queued."""
    t.put_queued(id, replace(t.queue[id], handed_over=wants))
    # When this lease lapses, recovery finds the input even if no worker was told.
    if not (t.tx.row.holder or t.tx.lease):
        t.tx.lease = Lease(None, id, _reservation(t, id))


def fire(t: Transition, id: str) -> str | None:
    """Queue a due timer's trigger for any worker, in a commit of its own. Return the id of its turn."""
    timer, turn = t.timers[id], digest(t.tx.row.branch.id, t.tx.version)
    if len(t.queue) >= limits.QUEUED_INPUTS:
        return None  # The timer stays due.
    timers.advance(t.tx, id)
    t.tx.note["timer"] = id
    # A repeating timer whose last turn has yet to begin does not queue another behind it.
    is_behind = timer.every and any(queued.purpose.timer == id for queued in t.queue.values())
    if not is_behind:
        purpose = Purpose(trigger=timer.trigger, timer=id)
        admit(t, Input(turn, author=f"trigger:{timer.trigger.name}", purpose=purpose), "queue", None)
        hand_over(t, turn, NO_PURPOSE)
    t.tx.seal()
    return None if is_behind else turn


def _reservation(t: Transition, turn: str | None) -> float:
    """For how long the lease is kept for a queued turn's caller. A timer's turn has no caller."""
    return 0 if turn and t.queue[turn].purpose.timer else t.handover


def claim(t: Transition, rules: Rules, worker: Worker, wanted: str | None) -> None:
    """Take the lease if it has lapsed, or is reserved for the `wanted` turn or for any worker.

    The worker then has the open turn or the oldest queued one, which may stand before the one it wants.
    """
    row, reserved_for = t.tx.row, wanted or t.handed_over
    if not (row.lapsed or (reserved_for and row.holder == reserved_for)):
        return
    if turn := t.turn:
        in_the_way = wanted not in (None, turn.id)
        turn = replace(turn, takeovers=turn.takeovers + 1, orphaned=turn.orphaned or in_the_way)
        _take_over(t, turn if in_the_way else _with(turn, worker.wants.to_json()), worker)
        calls.inherit(t, rules)
        return
    id, queued = next(iter(t.queue.items()))
    input = _dequeue(t, id)
    _begin(t, input, worker, worker.wants if wanted in (None, id) else NO_PURPOSE)
    t.tx.lease = Lease(reserved_for, worker.token, worker.lease_seconds)
    try:
        _require_same_schema(t, queued)
        apply_queued(t.tx, input.update)
    except StateValidationError as error:
        # The state changed while the input waited. Keep its messages, but do not run without the rest.
        said = [m for m in input.update.messages if isinstance(m, Message) and m.role != "tool"]
        t.tx.put([message for message in said if message.id not in t.calls])
        t.tx.note["refused"] = [list(problem) for problem in error.problems]
        t.warnings.append(f"queued input no longer fits, at {', '.join(error.paths)}, and was not run.")
        end_turn(t, "cancelled")


def revive(t: Transition, id: str, worker: Worker) -> None:
    """Open this turn again, if it is the last one and failed."""
    if not t.tx.row.holder and (failed := t.failed) and failed.id == id:
        t.failed = None
        _take_over(
            t, _with(replace(failed, orphaned=False), worker.wants.to_json() | {"takeovers": 0}), worker
        )


def pass_on(t: Transition, token: str, placeholder: str) -> None:
    """Stop the worker that has this token, and leave its turn for the next worker to take at once."""
    if t.tx.row.holder == token:
        _take_over(t, t.running, Worker(placeholder, 0))
        t.tx.lease = Lease(token, placeholder, 0)


def admit_steering(t: Transition) -> None:
    """Let the input that came to steer join the running turn, each in a commit of its own."""
    for id in t.steering:
        queued = t.queue[id]
        try:
            _require_same_schema(t, queued)
            apply_queued(t.tx, Update.from_json(queued.update))
        except StateValidationError:
            # Its own turn will report the error to its caller.
            t.put_queued(id, replace(queued, steer=False))
            continue
        t.take_queued(id)
        t.tx.author, t.tx.note["joined"] = queued.author, [id, t.running.version]
        t.tx.seal()


def stop(t: Transition, id: str | None, reason: StopReason) -> bool:
    """Ask a running or queued turn to end. A queued one still adds its messages, so nothing said is lost."""
    # A trigger has no message until its handlers accept it, so an interrupt waits for them.
    if id and (queued := t.queue.get(id)):
        purpose = queued.purpose
        deferred = purpose.trigger and reason == "interrupt"
        purpose = replace(purpose, superseded=True) if deferred else replace(purpose, stop=reason)
        t.put_queued(id, replace(queued, purpose=purpose))
    elif (turn := t.turn) and turn.id == id:
        deferred = turn.trigger and not turn.admitted and reason == "interrupt"
        t.turn = replace(turn, superseded=True) if deferred else replace(turn, stop=turn.stop or reason)
    else:
        return False
    return True


def cancel(t: Transition, id: str | None, reason: StopReason) -> bool:
    """Stop that turn, or else the first open one. A cancel also denies the calls that wait."""
    running = t.turn_id
    denied = reason == "cancel" and waits.withdraw(t, id, STOPPED[reason])
    stopped = stop(t, id or running or t.next_up, reason)
    if denied or stopped:
        t.tx.note["cancelled"] = id or running
    return denied or stopped


def end_turn(t: Transition, status: str, why: str = "the turn ended") -> None:
    """End the running turn. The same append releases the lease, or reserves it for the next queued input."""
    turn, failed = t.running, status == "failed"
    for key, call in t.turn_calls.items():
        # A failure that may pass must not spend an approval, so such a call stays for the turn's next try.
        if not (failed and isinstance(call, Ready) and call.asked_in and not call.denial):
            calls.abandon(t, key, why)
    for key, call in t.waiting.items() if turn.already_called else ():
        if call.turn == turn.id:
            t.put_call(key, replace(call, already_called=turn.already_called))
    t.turn = None
    if failed:
        t.failed = replace(turn, stop=None)
    t.tx.turn, t.tx.note["ended"] = turn.id, status
    t.tx.lease = Lease(t.tx.row.holder, t.next_up, _reservation(t, t.next_up))


def close_all(t: Transition, why: str) -> None:
    """Leave no work open, in a branch or session that starts from this state."""
    for key in list(t.calls):
        calls.abandon(t, key, why)
    if t.turn_id:
        t.tx.turn, t.tx.note["ended"] = t.turn_id, "cancelled"
    t.turn = t.failed = None
    t.doc["queue"] = {}
    t.doc.pop("timers", None)


def _begin(t: Transition, input: Input, worker: Worker, wants: Purpose) -> None:
    tx = t.tx
    tx.author, tx.turn = input.author, input.id
    tx.lease = Lease(input.id, worker.token, worker.lease_seconds)
    t.failed = None
    waits.expire(t)
    start = {"id": input.id, "version": tx.version, "slot": tx.end}
    turn = OpenTurn.from_json(start | input.purpose.to_json() | wants.to_json())
    if turn.decided and (decided := t.calls.get(turn.decided)) and decided.already_called:
        turn = replace(turn, already_called=decided.already_called)
    t.turn = replace(turn, goto_at_start=t.goto) if t.goto else turn
    for key, call in waits.stranded(t).items():
        if reply_of(key) == reply_of(turn.decided or ""):  # Deciding a sibling must not spend an approval.
            tx.note["joined"] = [call.turn, tx.version]
            t.put_call(key, replace(call, turn=input.id))
        else:
            calls.abandon(t, key, "its turn failed")


def forbid_repeats(t: Transition, replaced: Sequence[Message]) -> None:
    """Keep the turn that has just begun from repeating the calls of the messages that it replaces."""
    made = {calls.fingerprint(call.name, call.arguments) for call in calls.effective_calls(replaced)}
    t.turn = replace(t.running, replaces=None, already_called=sorted(made) or None)


def _with(turn: OpenTurn, stored: dict[str, Json]) -> OpenTurn:
    return OpenTurn.from_json(turn.to_json() | stored)


def _take_over(t: Transition, turn: OpenTurn, worker: Worker) -> None:
    # A takeover always commits, because the new version is what refuses the former worker's late writes.
    t.tx.author, t.tx.turn, t.tx.note["resumed"] = "recovery", turn.id, True
    t.turn = replace(turn, epoch=t.tx.version)
    t.tx.lease = Lease(None, worker.token, worker.lease_seconds)


def _dequeue(t: Transition, id: str) -> Input:
    queued = t.take_queued(id)
    purpose = Purpose.from_json(queued.purpose.to_json() | (queued.handed_over or NO_PURPOSE).to_json())
    return Input(id, Update.from_json(queued.update), queued.author, purpose)


def _require_same_schema(t: Transition, queued: Queued) -> None:
    """A migration converts the memory but not a queued patch, which could then add dollars to cents."""
    if queued.schema not in (None, t.doc["schema"]["version"]):
        text = "was sent before the session was migrated. Send it anew, with a new key"
        raise StateValidationError.at("memory", text)
