"""Reads what `Command(resume=…)` gives for a waiting call as a decision."""

from collections.abc import Mapping
from typing import Any

from pydantic import BaseModel, ConfigDict, TypeAdapter, ValidationError

from stateline.state.errors import ConflictError, StateValidationError
from stateline.state.values import plain
from stateline.turns.waits import Decision
from stateline.turns.work import Pending


class Verdict(BaseModel):
    model_config = ConfigDict(extra="forbid")

    approved: bool
    arguments: dict[str, Any] | None = None
    reason: str | None = None
    by: str = "api"
    id: str | None = None
    """The id of the call that this answers. If it is set, the answer decides no other call."""


class _Answer(BaseModel):
    model_config = ConfigDict(extra="forbid")

    id: str
    answer: Any
    by: str = "api"


Approval: Any = bool | Verdict
"""What `Command(resume=…)` gives for a call that awaits approval."""


def _names_a_call(given: Any) -> bool:
    """Any other value is a question's answer itself, which may be a form with an `id` or `approved` field."""
    return isinstance(given, Mapping) and bool(given.get("id")) and ("answer" in given or "approved" in given)


def is_for(call: Pending, given: Any) -> bool:
    """A call's approval and its first question have the same id, so the kind must match too."""
    given = given.model_dump() if isinstance(given, Verdict) else given
    if not _names_a_call(given):
        return True
    is_other_kind = "answer" in given if call.kind == "approval" else given.get("approved")
    return given["id"] == call.id and not is_other_kind


def decision(call: Pending, given: Any) -> Decision:
    given = given.model_dump() if isinstance(given, Verdict) else given
    if not is_for(call, given):
        raise ConflictError(f"The answer is for the call {given['id']!r:.100}, but {_waiting(call)}.")
    if call.kind == "answer" and not _names_a_call(given):
        given = {"id": call.id, "answer": given}
    try:
        if call.kind == "answer" and "answer" in given:
            answer = _Answer.model_validate(given)
            return Decision(call.id, True, answer.by, answer=[plain(answer.answer, ("answer",))])
        read = TypeAdapter(Approval).validate_python(given)
    except ValidationError:
        text = "must be True, False, or a dict of `approved` and any of `id`, `arguments`, `reason`, `by`"
        if call.kind == "answer":
            text = "must be the answer, or a dict of `id` and either `answer` or `approved`: False"
        raise StateValidationError.at("resume", text) from None
    verdict = Verdict(approved=read) if isinstance(read, bool) else read
    arguments, reason = plain(verdict.arguments, ("arguments",)), plain(verdict.reason, ("reason",))
    return Decision(call.id, verdict.approved, verdict.by, arguments, reason)


def _waiting(call: Pending) -> str:
    return f"{call.id!r} is waiting" + (" for an answer" if call.kind == "answer" else "")
