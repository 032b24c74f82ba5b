"""Pending calls as AG-UI's interrupts, and a client's answers as decisions."""

import math
import time
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from ag_ui import core as ag

from stateline.log.head import Head
from stateline.server.access import Caller
from stateline.state.errors import StateValidationError
from stateline.state.values import Json
from stateline.turns.work import Work

_ANSWER = {
    "type": "object",
    "properties": {
        "approved": {"type": "boolean"},
        "arguments": {"type": "object"},
        "reason": {"type": "string"},
    },
    "required": ["approved"],
}


class Answer(NamedTuple):
    call_id: str
    approved: bool
    arguments: Json = None
    reason: Json = None


def interrupts(head: Head, caller: Caller) -> list[ag.Interrupt]:
    """Only those that the caller may decide, since a client will not go on until it has answered each."""
    work = Work(head.doc)
    return [
        ag.Interrupt(
            id=call.id,
            reason="tool_call",
            message=f"Approve the call of {call.tool}?",
            tool_call_id=work.calls[call.id].provider_id,
            response_schema=_ANSWER,
            expires_at=call.expires.isoformat() if call.expires else None,
        )
        for call in work.pending(head.log.branch.session, head.log.branch.name)
        if caller.may_decide(call.tool)
    ]


def answers(head: Head, caller: Caller, entries: Sequence[ag.ResumeEntry]) -> Iterator[Answer]:
    """An answer to what has been decided elsewhere, or has expired, is passed over."""
    pending = Work(head.doc).waiting
    for index, entry in enumerate(entries):
        if not (call := pending.pop(entry.interrupt_id, None)) or (call.expires or math.inf) <= time.time():
            continue
        caller.require(caller.may_decide(call.tool), "decide that call")
        said = entry.payload if isinstance(entry.payload, dict) else {"approved": entry.payload}
        approved = entry.status == "resolved" and said.get("approved")
        if not isinstance(approved, bool):
            raise StateValidationError.at(f"resume.{index}.payload.approved", "must be true or false")
        caller.require(said.get("arguments") is None, "change a call's arguments")
        yield Answer(entry.interrupt_id, approved, said.get("arguments"), said.get("reason"))
