"""Rewind: a new commit with an earlier memory and conversation. What tools did stays a fact."""

from collections import deque
from collections.abc import Collection, Sequence

from stateline.log.head import Head
from stateline.log.transaction import Transaction
from stateline.state.messages import Message, RemoveMessage
from stateline.state.values import Json
from stateline.turns import work

POSITION = ("goto", "node", "flow")
"""The keys of a document that say where a flow stands."""

NO_RESULT = "Error: outcome unknown, because the session was rewound while the call was open."


def rewind(tx: Transaction, version: int) -> None:
    then = tx.head.at(version)
    if tx.versions.foreign(tx.doc) or tx.versions.foreign(then.doc):
        tx.doc.update(memory=then.doc["memory"], schema=then.doc["schema"])
    else:
        tx.set_memory(tx.versions.memory(then))
    # A call stays open only if it was open then and still is, so no spent approval comes back.
    was_open = then.doc["calls"]
    if denied := [key for key in work.calls(tx.doc, "pending") if key not in was_open]:
        tx.note["denied"] = denied
    tx.doc["calls"] = {key: call for key, call in tx.doc["calls"].items() if key in was_open}
    for id, queued in tx.doc["queue"].items():  # A decision goes with its call.
        if "decided" in queued["about"] and queued["about"]["decided"] not in tx.doc["calls"]:
            work.put(tx, "queue", id, about=queued["about"] | {"stop": "cancel"})
    closed = {key: call for key, call in was_open.items() if key not in tx.doc["calls"]}
    known = results_of(tx.head, closed)
    results = [known.get(key) or _unknown(key, call) for key, call in closed.items()]
    _restore(tx, list({message.id: message for message in (*then.messages(), *results)}.values()))
    if "turn" in tx.doc:  # Its worker loses the lease, so that nothing more of it lands.
        work.end_turn(tx, "cancelled", f"the session was rewound to version {version}")
    for key in POSITION:
        tx.doc.pop(key, None)
    tx.doc |= {key: then.doc[key] for key in POSITION if key in then.doc}
    if tx.changed():
        tx.doc.pop("failed", None)
        tx.note["rewound"] = version


def results_of(head: Head, keys: Collection[str]) -> dict[str, Message]:
    """What became of these calls, even if a result was taken out of the conversation."""
    found = head.locate(keys)
    for key, removed in head.log.last_edits([key for key in keys if key not in found], head.version).items():
        found |= head.at(removed - 1).locate([key])
    return {key: message for key, (_, message) in found.items()}


def _unknown(key: str, call: Json) -> Message:
    return Message("tool", NO_RESULT, tool_call_id=call["id"], name=call["tool"], id=key)


def _restore(tx: Transaction, messages: Sequence[Message]) -> None:
    """Only by replacing, removing and appending, so that a watcher can replay the commit by ids."""
    tx.head.messages()
    wanted, transcript = deque(messages), tx.head.transcript
    for slot, message in enumerate(transcript.slots[: transcript.end]):
        if message is None:
            continue
        if not wanted or wanted[0].id != message.id:
            tx.place(slot, RemoveMessage(message.id))
        elif (old := wanted.popleft()) != message:
            tx.place(slot, old)
    for message in wanted:
        tx.add(message)
