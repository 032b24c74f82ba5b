"""How input enters a branch and how a worker comes by the lease. Each function is part of one transaction."""

from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple

from stateline.log.transaction import Transaction
from stateline.log.update import Update
from stateline.state import limits
from stateline.state.errors import SessionBusyError, StateValidationError
from stateline.state.messages import Message
from stateline.state.values import Json, new_id
from stateline.stores import Lease
from stateline.turns import work

Policy = Literal["queue", "reject", "interrupt", "steer"]

STOPPED = {"cancel": "the turn was cancelled", "interrupt": "new input interrupted the turn"}


@dataclass(frozen=True)
class Input:
    """What starts a turn."""

    update: Update = field(default_factory=Update)
    author: str = "user"
    about: dict[str, Any] = field(default_factory=dict)
    """More for the turn's record, such as the call whose decision it acts on."""
    id: str = field(default_factory=new_id)


class Ticket(NamedTuple):
    """A turn to wait for, and a version from before its first commit."""

    turn: str
    since: int


class Worker(NamedTuple):
    """One claim on a lease."""

    token: str
    seconds: float

    @property
    def grace(self) -> float:
        return min(self.seconds, work.HANDOVER_SECONDS)


def admit(tx: Transaction, input: Input, policy: Policy, worker: Worker | None) -> Ticket:
    """Begin the input's turn, or if the branch is busy, do as the policy says. With no worker, queue it."""
    ticket = Ticket(input.id, tx.head.version)
    if worker and not tx.row.holder:
        _begin(tx, input, worker)
        tx.update(input.update)
        return ticket
    if policy == "reject" and busy(tx, worker):
        raise SessionBusyError(f"Session {tx.row.branch.session!r} is in a turn. Send again when it ends.")
    if len(tx.doc["queue"]) >= limits.QUEUED_INPUTS:
        raise SessionBusyError(
            f"Session {tx.row.branch.session!r} has {limits.QUEUED_INPUTS:,} inputs queued, which is the"
            " limit. Send again when it has caught up."
        )
    tx.trial(input.update)
    if policy == "interrupt":
        # A decision is no input that newer input could supersede.
        for id in [id for id, queued in tx.doc["queue"].items() if "decided" not in queued["about"]]:
            stop(tx, id, "interrupt")
        if "turn" in tx.doc:
            stop(tx, tx.doc["turn"]["id"], "interrupt")
    queued = {"update": input.update.to_json(), "author": input.author, "about": input.about}
    if input.update.memory:
        queued["schema"] = tx.doc["schema"]["version"]
    work.put(tx, "queue", input.id, **queued, **({"steer": True} if policy == "steer" else {}))
    tx.author, tx.note["queued"] = input.author, input.id
    return ticket


def busy(tx: Transaction, worker: Worker | None) -> bool:
    """A lapsed lease stands in no worker's way. To a caller that hands over, it is work yet to be done."""
    return bool(tx.row.holder) and not (worker and tx.row.lapsed)


def hand_over(tx: Transaction, id: str, about: Json) -> None:
    """Mark input that was just queued as any worker's to take. `about` is for its turn's record."""
    work.put(tx, "queue", id, handed=about)
    if not tx.row.holder:  # Once this lapses the branch is due, so the input is found if no worker is told.
        tx.lease = Lease(None, id, work.HANDOVER_SECONDS)


def _begin(tx: Transaction, input: Input, worker: Worker) -> None:
    tx.doc.pop("failed", None)
    tx.author, tx.turn = input.author, input.id
    work.expire_approvals(tx)
    tx.doc["turn"] = {"id": input.id, "version": tx.version, "slot": tx.end, **input.about}
    if "goto" in tx.doc:
        tx.doc["turn"]["detoured"] = tx.doc["goto"]
    tx.lease = Lease(input.id, worker.token, worker.seconds)


def _dequeued(tx: Transaction, id: str) -> Input:
    queued = work.take(tx, "queue", id)
    about = queued["about"] | queued.get("handed", {})
    return Input(Update.from_json(queued["update"]), queued["author"], about, id)


def _require_its_schema(tx: Transaction, queued: Json) -> None:
    """A migration converts a memory, not a patch. Dollars that waited in the queue must not land as cents."""
    if "schema" in queued and queued["schema"] != tx.doc["schema"]["version"]:
        raise StateValidationError.at(
            "memory", "was sent before the session was migrated. Send it anew, with a new key"
        )


def claim(tx: Transaction, wanted: str | None, worker: Worker) -> None:
    """Take the lease if it has lapsed, or is being kept for the wanted turn or for any worker."""
    wanted = wanted or handed(tx.doc)
    if not (tx.row.lapsed or (wanted and tx.row.holder == wanted)):
        return
    if turn := tx.doc.get("turn"):
        tx.doc["turn"] = turn | {"takeovers": turn.get("takeovers", 0) + 1}
        _take_over(tx, worker)
        return
    id, queued = next(iter(tx.doc["queue"].items()))
    input = _dequeued(tx, id)
    _begin(tx, input, worker)
    tx.lease = Lease(wanted, worker.token, worker.seconds)
    try:
        _require_its_schema(tx, queued)
        tx.update(input.update)
    except StateValidationError as error:
        # The state moved while it waited. Keep what was said, but do not run without the rest.
        tx.put([message for message in input.update.messages if isinstance(message, Message)])
        tx.note["refused"] = [list(problem) for problem in error.problems]
        work.end_turn(tx, "cancelled", grace=worker.grace)


def revive(tx: Transaction, worker: Worker) -> None:
    """Take up the last turn again, after it failed."""
    tx.doc["turn"] = tx.doc.pop("failed") | {"takeovers": 0}
    _take_over(tx, worker)


def give_up(tx: Transaction, token: str) -> None:
    """Stop the worker that has this token, and leave its turn open for the next to take at once."""
    if tx.row.holder == token:
        _take_over(tx, Worker(new_id(), 0))
        tx.lease = Lease(token, new_id(), 0)


def _take_over(tx: Transaction, worker: Worker) -> None:
    # Always a commit: the version that it moves is what refuses the former worker's late writes.
    tx.author, tx.turn, tx.note["resumed"] = "recovery", tx.doc["turn"]["id"], True
    tx.doc["turn"] = {**tx.doc["turn"], "epoch": tx.version}
    tx.lease = Lease(None, worker.token, worker.seconds)


def absorb(tx: Transaction) -> None:
    """Let the input that came to steer join the running turn, each as a commit of its own."""
    for id in steering(tx.doc):
        try:
            _require_its_schema(tx, tx.doc["queue"][id])
            tx.trial(Update.from_json(tx.doc["queue"][id]["update"]))
        except StateValidationError:
            work.put(tx, "queue", id, steer=False)  # Its own turn reports that to its caller.
            continue
        input = _dequeued(tx, id)
        tx.update(input.update)
        tx.author, tx.note["joined"] = input.author, [id, tx.doc["turn"]["version"]]
        tx.seal()


def steering(doc: Json) -> list[str]:
    return [id for id, queued in doc["queue"].items() if queued.get("steer") and not queued["about"]]


def stop(tx: Transaction, id: str, reason: str) -> bool:
    """Ask a running or queued turn to end. A queued one still adds its input, so nothing said is lost."""
    if id in tx.doc["queue"]:
        about = tx.doc["queue"][id]["about"]
        work.put(tx, "queue", id, about=about | _stop_mark(about, reason))
    elif tx.doc.get("turn", {}).get("id") == id:
        tx.doc["turn"] = _stop_mark(tx.doc["turn"], reason) | tx.doc["turn"]
    else:
        return False
    return True


def unheard(turn: Json) -> bool:
    """Whether it is a trigger's turn that its handlers have yet to let in."""
    return "trigger" in turn and "admitted" not in turn


def _stop_mark(turn: Json, reason: str) -> dict[str, Json]:
    """A trigger has no message until its handlers agree, so newer input ends it only after those."""
    return {"superseded": True} if unheard(turn) and reason == "interrupt" else {"stop": reason}


def next_up(doc: Json) -> str | None:
    """The queued turn that may begin now."""
    return None if "turn" in doc else next(iter(doc["queue"]), None)


def handed(doc: Json) -> str | None:
    """The queued turn that may begin now, if no caller is going to run it."""
    id = next_up(doc)
    return id if id and "handed" in doc["queue"][id] else None


def is_open(doc: Json, id: str) -> bool:
    return id in doc["queue"] or doc.get("turn", {}).get("id") == id
