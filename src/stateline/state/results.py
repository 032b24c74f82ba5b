"""The result of a tool call: a tool message, and the status that is stored with it."""

import json
import re
from dataclasses import dataclass, replace
from typing import Any, Literal

from pydantic_core import to_json

from stateline.state.messages import STATUS, Message
from stateline.state.values import Json

Status = Literal["ok", "error", "raised", "unknown", "not_run", "unanswered"]
"""The tool returned a value, returned an error or raised; or it may have run; or it never started;
or it asked a question that got no answer."""

UNSAVED = "The tool ran, but a change was not saved."
RAISED = "the tool raised"
CALL_BLOCKED = "The call was blocked and not run."
EDIT_BLOCKED = "The edited arguments were blocked."
WITHHELD = "the tool ran, but its result was withheld."

_EDITED = re.compile(r"\A(\[The approver changed the arguments) to .*\]\n")
_EXCEPTION = re.compile(rf"\A((?:\[The approver .*\n)?(?:Error: )?{RAISED}) (?s:.*)")
_GUARDED = re.compile(f"({CALL_BLOCKED}|{EDIT_BLOCKED}|{WITHHELD}) Reason: (?s:.*)")
_DECIMAL = re.compile(r"\s*-?\d+\.\d+\s*")
_OPENINGS: dict[str, Status] = {
    f"Error: {RAISED}": "raised",
    "Error: outcome unknown": "unknown",
    "Error:": "error",
    "The call was denied": "not_run",
    "The call was not run": "not_run",
}


@dataclass(frozen=True)
class Result:
    """A tool call's result: how the call ended, and what the model is told."""

    status: Status
    text: str
    """What the tool or the runtime said, without the two remarks below."""
    edited_arguments: str | None = None
    """The arguments that an approver put in place of the model's."""
    unsaved: str | None = None
    """Why a change that the tool made was dropped."""

    @property
    def failed(self) -> bool:
        return self.status != "ok"

    def to_message(self, key: str, tool: str, provider_id: str) -> Message:
        """The message that the model reads. Its id is the call's key."""
        text, status = self.text, [str(self.status)]
        if self.edited_arguments is not None:
            text = f"[The approver changed the arguments to {self.edited_arguments}]\n{text}"
            status.append("edited")
        if self.unsaved is not None:
            text = f"{text}\n[{UNSAVED} {self.unsaved}]"
            status.append("unsaved")
        fields = {"role": "tool", "content": text, "tool_call_id": provider_id, "name": tool, "id": key}
        return Message.unpack(fields | {STATUS: " ".join(status)})

    @classmethod
    def of(cls, message: Message) -> "Result":
        """Read a tool message. If it has no status, being old or written by the app, its text decides."""
        stored, text = vars(message).get(STATUS, "").split(), message.text
        arguments = unsaved = None
        if ("edited" in stored or not stored) and (remark := _EDITED.match(text)):
            arguments, text = remark[0][len(f"{remark[1]} to ") : -2], text[remark.end() :]
        if ("unsaved" in stored or not stored) and f"\n[{UNSAVED}" in text:
            text, _, reason = text.rpartition(f"\n[{UNSAVED}")
            unsaved = reason[1:-1]
        guess: Status = next((status for start, status in _OPENINGS.items() if text.startswith(start)), "ok")
        return cls(stored[0] if stored else guess, text, arguments, unsaved)


def amended(message: Message, **changes: Any) -> Message:
    """Like `dataclasses.replace`, but it keeps the status of a result."""
    changed = replace(message, **changes)
    if STATUS in vars(message):
        vars(changed)[STATUS] = vars(message)[STATUS]
    return changed


def result_value(text: str) -> Json:
    """What the tool returned: as JSON if the text reads as JSON, and otherwise as text."""
    try:
        value = json.loads(text)
    except (ValueError, RecursionError):
        return text
    if isinstance(value, float) and not _DECIMAL.fullmatch(text):
        # No float is written as "123e4" or "NaN", but an id or a word may be.
        return value if to_json(value, inf_nan_mode="null").decode() == text else text
    return value


def without_arguments(text: str) -> str:
    """Keep the remark that the approver changed the arguments, but hide the new ones."""
    return _EDITED.sub(r"\1]\n", text)


def without_reason(text: str) -> str:
    """Hide why a guardrail acted, and why a change was not saved, which names paths of the memory."""
    before, found, _ = _GUARDED.sub(r"\1", text).partition(UNSAVED)
    return before + found + ("]" if found and before.endswith("[") else "")


def without_exception(text: str) -> str:
    """Say that the tool raised, but not what. Libraries quote URLs, keys and queries in their exceptions."""
    return _EXCEPTION.sub(r"\1 an exception.", text)
