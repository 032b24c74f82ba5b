"""Deciding a pending call. The decision is committed first; a turn of its own then acts on it."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from pydantic_core import to_json

from stateline.log.commit import Entry
from stateline.log.transaction import Transaction
from stateline.log.update import digest
from stateline.state.errors import ConflictError, StateValidationError
from stateline.state.values import Json
from stateline.tools.parameters import read_object
from stateline.tools.tool import ArgumentError, Tool
from stateline.turns import work


@dataclass(frozen=True)
class Decision:
    call: str
    approved: bool
    by: str
    arguments: Json = None
    reason: str | None = None

    def repeats(self, tx: Transaction) -> Entry | None:
        """The commit that made this same decision, if there is one."""
        try:  # No caller's key can hold a control character.
            return tx.repeats(f"\0decision:{self.call}", digest(self.approved, self.arguments))
        except ConflictError:
            raise ConflictError(f"The call {self.call!r} was already decided otherwise.") from None

    def record(self, tx: Transaction, turn: str, tools: Mapping[str, Tool]) -> Json:
        """Make the call ready for that turn, and return it."""
        call = work.calls(tx.doc, "pending").get(self.call)
        if not call:
            closed = tx.find([self.call])[self.call]
            why = f"is already decided: {closed[1].text:.200}" if closed else "does not await a decision."
            raise ConflictError(f"The call {self.call!r} {why}")
        fields: dict[str, Any] = {"state": "ready", "turn": turn, "asked": call["turn"]}
        if not self.approved:
            fields["denial"] = "The call was denied and not run." + (
                f" Reason: {self.reason}" if self.reason else ""
            )
        elif self.arguments is not None:
            arguments = checked_arguments(self.arguments, tools.get(call["tool"]))
            fields |= {"arguments": to_json(arguments).decode(), "edited": True}
        else:  # A deploy may have changed the tool. Then the call stays pending, to be approved with others.
            checked_arguments(call["arguments"], tools.get(call["tool"]))
        work.put(tx, "calls", self.call, **fields)
        tx.note["decision"] = {key: value for key, value in vars(self).items() if value is not None}
        return call


def checked_arguments(given: Json, tool: Tool | None) -> dict[str, Json]:
    """The arguments to approve, checked as far as the tool is known here."""
    try:
        arguments = read_object(given)
        if tool:
            tool.parse(arguments)
    except ArgumentError as error:
        raise StateValidationError.at("arguments", str(error)) from None
    return arguments


def deny_pending(tx: Transaction, turn: str | None, why: str) -> bool:
    """Deny the calls that a turn left pending, or all of them."""
    keys = [key for key, call in work.calls(tx.doc, "pending").items() if turn in (None, call["turn"])]
    for key in keys:
        work.abandon(tx, key, why)
    return bool(keys)


def blocked(doc: Json) -> bool:
    """Whether the reply that the running turn is answering still has a call that is not its to close."""
    turn = doc["turn"]
    reply = turn.get("decided", "").rpartition(".")[0]
    return any(
        turn["id"] in (call.get("turn"), call.get("asked")) or key.rpartition(".")[0] == reply
        for key, call in doc["calls"].items()
    )
