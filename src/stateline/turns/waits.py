"""Calls that wait, and what ends a wait: a decision, its expiry, or a cancel.

A wait holds no lease. Its decision is committed first, and a turn of its own then acts on it.
"""

from dataclasses import dataclass, replace

from pydantic_core import to_json

from stateline.log.commit import Entry
from stateline.log.config import allows
from stateline.log.update import digest
from stateline.state.errors import ConflictError
from stateline.state.values import Json
from stateline.turns.calls import abandon
from stateline.turns.records import Call, Ready, Waiting, reply_of
from stateline.turns.steps import Rules
from stateline.turns.work import Transition, Work


@dataclass(frozen=True)
class Decision:
    call: str
    approved: bool
    by: str
    arguments: Json = None
    reason: str | None = None


def repeated(t: Transition, decision: Decision) -> Entry | None:
    """Return the commit that made this same decision, if there is one."""
    try:  # A caller's own key cannot clash with this one, since it may hold no control character.
        return t.tx.repeats(f"\0decision:{decision.call}", digest(decision.approved, decision.arguments))
    except ConflictError:
        raise ConflictError(f"The call {decision.call!r} was already decided otherwise.") from None


def awaited(t: Transition, key: str) -> Waiting:
    """Return the call that a decision is about, or raise if it is not waiting."""
    if isinstance(call := t.calls.get(key), Waiting):
        return call
    closed = t.tx.find([key])[key]
    why = f"is already decided: {closed[1].text:.200}" if closed else "does not await a decision."
    raise ConflictError(f"The call {key!r} {why}")


def decide(t: Transition, rules: Rules, decision: Decision, turn: str, arguments: Json = None) -> None:
    """Make the call ready for that turn. `arguments` are the approver's, once they have been validated.

    The caller has committed `expire` just before, so that an expiry is kept even though this then raises.
    """
    call = awaited(t, decision.call)
    ready = replace(Ready.from_json(call.to_json()), turn=turn, asked_in=call.turn)
    if not decision.approved:
        reason = f" Reason: {decision.reason}" if decision.reason else ""
        ready = replace(ready, denial=f"The call was denied and not run.{reason}")
    elif obstacle := _obstacle(t, rules, call):
        raise ConflictError(f"The call {decision.call!r} cannot run: {obstacle}. It still awaits a decision.")
    elif arguments is not None:
        ready = replace(ready, arguments=to_json(arguments).decode(), edited=True)
    t.put_call(decision.call, ready)
    t.tx.note["decision"] = {key: value for key, value in vars(decision).items() if value is not None}


def _obstacle(work: Work, rules: Rules, call: Call) -> str | None:
    if not rules.tool_of(call):
        return f"this agent has no tool {call.tool!r}"
    return (
        None if allows(work.config, call.tool) else f"the tool {call.tool!r} is not enabled for this session"
    )


def expire(t: Transition) -> None:
    for key, call in t.waiting.items():
        if call.expires and call.expires <= t.tx.now:
            abandon(t, key, "its approval request expired")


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
