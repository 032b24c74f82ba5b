"""Rewind: a new commit with an earlier memory and conversation. What tools did stays a fact."""

from collections import deque
from collections.abc import Sequence

from stateline.log.head import Head
from stateline.log.sharing import shared_defaults
from stateline.log.transaction import Transaction
from stateline.sessions.history import results_of, started_calls
from stateline.state.errors import SchemaError
from stateline.state.messages import Message, RemoveMessage, identical
from stateline.state.results import Result
from stateline.state.transcript import Gap
from stateline.state.values import Json
from stateline.turns import timers
from stateline.turns.admission import end_turn, stop
from stateline.turns.calls import abandoned, result_message
from stateline.turns.records import Call, Running
from stateline.turns.work import Transition, Work

POSITION = ("goto", "node", "flow", "role")
"""The keys of a document that say where a flow stands, and which role answers."""

NO_RESULT = "Error: outcome unknown, because the session was rewound while the call was open."

_LEAST_GAP = 32
_MOST_GAPS = 32


def rewind(t: Transition, version: int) -> None:
    tx = t.tx
    then = tx.head.at(version)
    if tx.versions.foreign(tx.doc) or tx.versions.foreign(then.doc):
        tx.doc.update(memory=_own_memory(tx, then), schema=then.doc["schema"])
    else:
        memory = tx.with_shared_split(tx.versions.split(then))
        tx.carry(memory)
        tx.set_memory(memory.known)
    if waiting := [entry for entry in tx.doc.pop("deferred", ()) if entry in then.doc.get("deferred", ())]:
        tx.doc["deferred"] = waiting
    # A call stays open only if it was open then and still is, so no spent approval comes back.
    was_open = Work(then.doc).calls
    if denied := [key for key in t.waiting if key not in was_open]:
        tx.note["denied"] = denied
    for key in t.calls.keys() - was_open.keys():
        t.take_call(key)
    for id, queued in list(t.queue.items()):
        if queued.purpose.decided and queued.purpose.decided not in t.calls:
            stop(t, id, "cancel")  # A queued decision is withdrawn with its call.
    closed = {key: call for key, call in was_open.items() if key not in t.calls}
    results = _results(tx, version, closed)
    slots = set_messages(tx, list({message.id: message for message in (*then.messages(), *results)}.values()))
    if t.turn_id:  # Its worker loses the lease, so that none of its later commits is stored.
        end_turn(t, "cancelled", f"the session was rewound to version {version}")
    timers.drop(tx, lambda timer: timer.version > version)
    for key in POSITION:
        tx.doc.pop(key, None)
    tx.doc |= {key: then.doc[key] for key in POSITION if key in then.doc}
    if tx.changed():
        t.failed = None
        tx.note["rewound"] = version
        _record_gap(tx, slots, version)


def _own_memory(tx: Transaction, then: Head) -> Json:
    """The stored memory of then, without the fields that are shared by now."""
    if ("shared" in tx.doc or "shared" in then.doc) and tx.doc["schema"] != then.doc["schema"]:
        raise SchemaError(
            f"Session {tx.row.branch.session!r} has shared fields, and had another schema at version"
            f" {then.version}. To rewind that far, open it with its schema and migrations."
        )
    if not (shared := shared_defaults(tx.doc)):
        return then.doc["memory"]
    return {name: value for name, value in then.doc["memory"].items() if name not in shared}


def _results(tx: Transaction, version: int, calls: dict[str, Call]) -> list[Message]:
    """The results of calls that were open at that version. A call that an earlier rewind removed has none."""
    results = results_of(tx.head, calls)
    if removed := calls.keys() - results.keys():
        started = started_calls(tx.head.log.scan(version, tx.head.version))
        for key in removed:
            call = calls[key]
            may_have_run = key in started or isinstance(call, Running) or call.attempts
            result = (
                Result("unknown", NO_RESULT) if may_have_run else abandoned(call, "the session was rewound")
            )
            results[key] = result_message(key, call, result)
    return [results[key] for key in calls]


def set_messages(tx: Transaction, messages: Sequence[Message]) -> list[Message | None]:
    """Make these the messages, by edits that a watcher can replay by id: replace, remove and append.

    Return what the slots that existed before now hold.
    """
    tx.head.messages()
    wanted, transcript = deque(messages), tx.head.transcript
    slots = transcript.slots[: transcript.end]
    for slot, message in enumerate(slots):
        if message is None:
            continue
        if not wanted or wanted[0].id != message.id:
            slots[slot] = None
            tx.place(slot, RemoveMessage(message.id))
        elif not identical(old := wanted.popleft(), message):
            slots[slot] = old
            tx.place(slot, old)
    for message in wanted:
        tx.add(message)
    return slots


def _record_gap(tx: Transaction, slots: list[Message | None], version: int) -> None:
    """If the slots now end in a long empty run, tell readers which commits they may skip."""
    start = next((slot + 1 for slot in reversed(range(len(slots))) if slots[slot]), 0)
    if len(slots) - start < _LEAST_GAP:
        return
    ids = [message.id for message in slots[start - 1 : start] if message]
    written = max(tx.head.log.last_edits(ids, tx.head.version).values(), default=0)
    for before in sorted({written, version}):
        then = tx.head.at(before) if before else Head(tx.head.log)
        then.messages()
        if then.transcript.slots[: min(start, then.transcript.end)] == slots[:start]:
            # A reader that jumps to `before` must not then use the gap of a later rewind.
            older = [gap for gap in tx.doc.get("gaps", ()) if Gap(*gap).version <= before]
            gap = Gap(start, len(slots), tx.version, before, then.transcript.end, tx.end)
            tx.doc["gaps"] = [*older, list(gap)][-_MOST_GAPS:]
            return
