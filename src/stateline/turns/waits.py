"""Calls that wait, and what ends a wait: a decision, its expiry, or a cancel.

A call waits for an approval before its tool runs, or for an answer after. A wait holds no lease.
Its decision is committed first, and a turn of its own then acts on it.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from pydantic_core import to_json

from stateline.log.commit import Entry
from stateline.log.config import allows
from stateline.log.update import digest
from stateline.state.errors import ConflictError
from stateline.state.values import Json
from stateline.turns.calls import abandon
from stateline.turns.records import Asking, Call, Ready, Running, Waiting, key_of, reply_of, wait_id
from stateline.turns.steps import Rules
from stateline.turns.work import OpenWait, Transition, Work


@dataclass(frozen=True, eq=False, repr=False)
class Decision:
    """An approval, a denial or an answer, for one wait."""

    call: str
    """The id of the wait."""
    approved: bool
    """False for a denial."""
    by: str
    arguments: Json = None
    reason: str | None = None
    answer: Sequence[Json] | None = None
    """The answer in a list, if this decision is one."""
    is_screened: bool = False
    """It has passed the guardrails of every agent on its way, so a sub-agent does not screen it again."""

    def to_json(self) -> dict[str, Json]:
        fields = {key: value for key, value in vars(self).items() if value is not None}
        del fields["is_screened"]
        return fields | {"answer": self.answer[0]} if self.answer else fields


def answer_key(id: str) -> str:
    """The idempotency key of the commit that answers or declines a question."""
    return f"\0answered:{id}"


def approval_key(id: str) -> str:
    """The same for the commit that approves or denies a call. No caller's own key has a control character."""
    return f"\0decision:{id}"


def repeated(t: Transition, decision: Decision) -> Entry | None:
    """Return the commit that made this same decision, if there is one."""
    # A call may be approved and then answered, so each has a key.
    answered, key = answer_key(decision.call), approval_key(decision.call)
    is_asking = (wait := t.waits.get(decision.call)) and isinstance(wait.call, Asking)
    if decision.answer or (not decision.approved and (is_asking or t.tx.has_used(answered))):
        key = answered
    try:
        return t.tx.repeats(key, digest(decision.approved, decision.answer or decision.arguments))
    except ConflictError:
        raise ConflictError(f"The call {decision.call!r} was already decided otherwise.") from None


def awaited(t: Transition, decision: Decision) -> OpenWait:
    """Return the wait that a decision is about, or raise if it does not await that kind of decision."""
    id, key = decision.call, key_of(decision.call)
    if not (wait := t.waits.get(id)):
        closed = t.tx.find([key])[key]
        why = f"is already decided: {closed[1].text:.200}" if closed else "does not await a decision."
        if not closed and t.waits:
            why += f" Pass the `id` of a pending call, such as {next(iter(t.waits))!r}."
        raise ConflictError(f"The call {id!r} {why}")
    if decision.approved and isinstance(wait.call, Asking) != bool(decision.answer):
        awaits = "an approval, so `approve`" if decision.answer else "an answer, so `answer`"
        raise ConflictError(f"The call {id!r} awaits {awaits} or `deny` it.")
    return wait


def about_to_ask(work: Work, rules: Rules, id: str) -> Call | None:
    """The call whose tool is running, or is to run again, and may return the question that has this id."""
    call = work.calls.get(key := key_of(id))
    has_started = isinstance(call, Running) or (isinstance(call, Ready) and call.attempts and work.turn_id)
    if call and has_started and id == wait_id(key, call.questions + 1):
        return call if (tool := rules.tool_of(call)) and tool.answer_schema is not None else None
    return None


def keep_early_answer(t: Transition, decision: Decision) -> None:
    key = key_of(decision.call)
    t.tx.require_format_2()
    t.put_call(key, replace(t.calls[key], early_answer=decision.answer))
    note_early_answer(t, decision)


def note_early_answer(t: Transition, decision: Decision) -> None:
    """Record which turn uses the answer, so that a repeat of it can be given that turn."""
    t.tx.author, t.tx.turn = decision.by, t.turn_id
    t.tx.note |= {"decision": decision.to_json(), "_since": t.running.version - 1}


def decide(t: Transition, rules: Rules, decision: Decision, turn: str, arguments: Json = None) -> None:
    """Make the call ready for that turn. `arguments` are the approver's, once they have been validated.

    The caller has committed `expire` just before, so that an expiry is kept even though this then raises.
    """
    wait = awaited(t, decision)
    call = t.calls[wait.key]
    ready = replace(Ready.from_json(call.to_json()), turn=turn, asked_in=call.turn, answer=decision.answer)
    if not decision.approved:
        if not (call.relayed or wait.via) or obstacle_to(t, rules, call):  # Otherwise the tool passes it on.
            ready = replace(ready, denial=_denial(call, decision.reason))
    elif obstacle := obstacle_to(t, rules, call):
        raise ConflictError(f"The call {decision.call!r} cannot run: {obstacle}. It still awaits a decision.")
    elif arguments is not None and not wait.via:
        ready = replace(ready, arguments=to_json(arguments).decode(), edited=True)
    t.put_call(wait.key, replace(ready, answer=None, forward=dict(vars(decision))) if wait.via else ready)
    t.tx.note["decision"] = decision.to_json()


def _denial(call: Call, reason: str | None) -> str:
    text = "The tool's question was declined." if call.questions else "The call was denied and not run."
    text = "Error: the call failed in the client, or was declined." if call.from_client else text
    return f"{text} Reason: {reason}" if reason else text


def put_to_user(work: Work) -> tuple[str, Asking] | None:
    """The question that the user's next message answers, with the id of its wait."""
    for id, wait in work.waits.items():
        own, asked = work.calls[wait.key], wait.call
        if isinstance(own, Asking) and own.said and isinstance(asked, Asking) and asked.said:
            return id, asked
    return None


def next_question(t: Transition) -> str | None:
    """Choose the question to end the turn with. The user gets one at a time, and the newest turn's first."""
    asking = {key: call for key, call in t.waiting.items() if isinstance(call, Asking) and call.from_user}
    own = (key for key, call in asking.items() if call.turn == t.turn_id)
    if not (chosen := next(own, None) or next(iter(asking), None)):
        return None
    for key, call in asking.items():
        t.put_call(key, replace(call, said=key == chosen))
    return asking[chosen].question


def obstacle_to(work: Work, rules: Rules, call: Call) -> str | None:
    if not rules.tool_of(call):
        return f"this agent has no tool {call.tool!r}"
    return (
        None if allows(work.config, call.tool) else f"the tool {call.tool!r} is not enabled for this session"
    )


def has_expired(call: Waiting, now: float) -> bool:
    return bool(call.expires and call.expires <= now)


def expire(t: Transition) -> None:
    for key, call in t.waiting.items():
        if has_expired(call, t.tx.now):
            abandon(t, key, "it expired" if call.questions else "its approval request expired")


def withdraw(t: Transition, turn: str | None, why: str) -> bool:
    """Close the calls that a turn left waiting, or those of all turns. Return whether there were any."""
    left = t.waiting | stranded(t)
    keys = [key for key, call in left.items() if turn is None or turn in (call.turn, call.asked_in)]
    for key in keys:
        abandon(t, key, why)
        if (failed := t.failed) and failed.id == left[key].turn:  # Resuming it would now run nothing.
            t.failed = None
    return bool(keys)


def stranded(work: Work) -> dict[str, Call]:
    """The approved calls whose turn failed before it could start them. They run if it is resumed."""
    calls = work.calls.items() if work.doc["calls"] else ()
    return {
        k: call for k, call in calls if isinstance(call, Ready) and call.turn and not work.is_open(call.turn)
    }


def must_wait(work: Work) -> bool:
    """Whether the reply that the running turn is answering has a call that the turn cannot finish."""
    turn = work.running
    reply = reply_of(turn.decided or "")
    return any(
        turn.id in (call.turn, call.asked_in) or reply_of(key) == reply for key, call in work.calls.items()
    )
