"""A branch's open work, as its document holds it. The agent does the work; history must close it too.

- `turn`: the turn that holds the lease, with its `id`, first `version` and first message `slot`.
  `stop` asks its worker to end it. A new `epoch` tells a former worker that the turn was taken over,
  and `takeovers` counts how often. `detoured` is the `goto` that was waiting when it began.
- `failed`: the last turn, if it failed and may be taken up again.
- `queue`: accepted input that waits for its turn, by turn id, oldest first.
- `calls`: tool calls without a result, by key. A call's `state` is `new`, `running`, `pending` (it awaits a
  decision, and names the `turn` that asked) or `ready` (it is decided, and names the `turn` that acts on it
  and the one that `asked`). One that `repeats` an earlier call has that call's idempotency key.
"""

import json
import time
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Any

from stateline.log.head import Doc
from stateline.log.transaction import Transaction
from stateline.state.messages import Message
from stateline.state.values import Json, plain
from stateline.stores.base import Lease, Status

HANDOVER_SECONDS = 2.0
"""How long the lease is kept for the caller of the next queued input."""

MOVED_ON = "The call was not run, because the flow moved on."


@dataclass(frozen=True)
class Pending:
    """A tool call that awaits a decision."""

    id: str
    tool: str
    arguments: dict[str, Any]
    session_id: str
    branch: str
    expires: datetime | None = None

    def to_json(self) -> dict[str, Any]:
        return vars(self) | {"expires": self.expires and self.expires.isoformat()}


def calls(doc: Doc, *states: str) -> dict[str, Json]:
    return {key: call for key, call in doc["calls"].items() if call["state"] in states}


def expired(call: Json) -> bool:
    return "expires" in call and call["expires"] <= time.time()


def pending(doc: Doc, session_id: str, branch: str) -> list[Pending]:
    return [
        Pending(key, call["tool"], _as_run(call["arguments"]), session_id, branch, expires)
        for key, call in calls(doc, "pending").items()
        for expires in [datetime.fromtimestamp(call["expires"], UTC) if "expires" in call else None]
    ]


def _as_run(arguments: str) -> Json:
    """As the tool would get them. JSON text can spell a lone surrogate, which no reply could carry."""
    return plain(json.loads(arguments.strip() or "{}"), ("arguments",))


def status(doc: Doc) -> Status:
    return "running" if "turn" in doc or doc["queue"] else "waiting" if calls(doc, "pending") else "idle"


def wake(doc: Doc) -> float | None:
    """In how many seconds the first approval expires."""
    times = [call["expires"] for call in calls(doc, "pending").values() if "expires" in call]
    return min(times) - time.time() if times else None


def put(tx: Transaction, table: str, key: str, **fields: Json) -> None:
    """Add or amend a call or a queued input."""
    tx.doc[table] = {**tx.doc[table], key: {**tx.doc[table].get(key, {}), **fields}}


def take(tx: Transaction, table: str, key: str) -> Json:
    tx.doc[table] = dict(tx.doc[table])
    return tx.doc[table].pop(key)


def close_call(tx: Transaction, key: str, result: str) -> Message:
    """Give a call its one result, whose id is the call's key."""
    call = take(tx, "calls", key)
    if "edited" in call:
        result = f"[The approver changed the arguments to {call['arguments']}]\n{result}"
    message = Message("tool", result, tool_call_id=call["id"], name=call["tool"], id=key)
    tx.add(message)
    return message


def abandon(tx: Transaction, key: str, why: str) -> None:
    """Close a call that will get no result of its own, and say truthfully whether it may have run."""
    call = tx.doc["calls"][key]
    if call["state"] == "running" or call.get("attempts"):
        text = f"Error: outcome unknown, because {why}. The call had started, and may have taken effect."
    elif call["state"] == "pending":
        text = f"The call was denied and not run, because {why}."
        tx.note["denied"] = [*tx.note.get("denied", ()), key]
    else:
        text = call.get("denial") or f"The call was not run, because {why}."
    close_call(tx, key, text)


def expire_approvals(tx: Transaction) -> None:
    for key, call in calls(tx.doc, "pending").items():
        if expired(call):
            abandon(tx, key, "its approval request expired")


def turn_calls(doc: Doc) -> dict[str, Json]:
    """The calls that the running turn has yet to finish."""
    id = doc["turn"]["id"]
    return {k: c for k, c in calls(doc, "new", "ready", "running").items() if c.get("turn", id) == id}


def node_call(doc: Doc) -> str | None:
    """The key of the latest call of the tool node at which a flow stands."""
    key: str | None = doc.get("flow", {}).get("tools", {}).get(doc.get("node"))
    return key


def end_turn(
    tx: Transaction, status: str, why: str = "the turn ended", grace: float = HANDOVER_SECONDS
) -> None:
    """End the running turn. The lease goes to the next queued input in the same append, or is released."""
    for key in turn_calls(tx.doc):
        abandon(tx, key, why)
    turn = tx.doc.pop("turn")
    tx.turn, tx.note["ended"] = turn["id"], status
    if status == "failed":
        tx.doc["failed"] = {key: value for key, value in turn.items() if key != "stop"}
    tx.lease = Lease(tx.row.holder, next(iter(tx.doc["queue"]), None), grace)


def close_all(tx: Transaction, why: str) -> None:
    """Leave no work open, for a branch or a session that starts from this state."""
    for key in tx.doc["calls"]:
        abandon(tx, key, why)
    if turn := tx.doc.pop("turn", None):
        tx.turn, tx.note["ended"] = turn["id"], "cancelled"
    tx.doc["queue"] = {}
