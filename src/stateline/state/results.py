"""Reading a call's stored result, which is the text that the model sees."""

import json
import re

from pydantic_core import to_json

from stateline.state.values import Json

UNSAVED = "The tool ran, but a change was not saved."
RAISED = "the tool raised"

_EDITED = re.compile(r"\A(\[The approver changed the arguments) to .*\]\n")
_EXCEPTION = re.compile(rf"\A((?:\[The approver .*\n)?(?:Error: )?{RAISED}) (?s:.*)")
_DECIMAL = re.compile(r"\s*-?\d+\.\d+\s*")


def failed(result: str) -> bool:
    """Whether it tells of an error, a denial or a call that was not run."""
    return _own_words(result).startswith(("Error:", "The call was denied", "The call was not run"))


def result_value(result: str) -> Json:
    """What the tool returned: as JSON if it reads as that, else as text."""
    text = _own_words(result)
    try:
        value = json.loads(text)
    except (ValueError, RecursionError):
        return text
    if isinstance(value, float) and not _DECIMAL.fullmatch(text):
        # No float is written as "123e4" or "NaN", but an id or a word may be.
        return value if to_json(value, inf_nan_mode="null").decode() == text else text
    return value


def unsaved(result: str) -> bool:
    """Whether it says that the tool ran, but a change was not saved."""
    return f"\n[{UNSAVED}" in result


def without_arguments(result: str) -> str:
    """It still says that the approver changed the arguments, but not to what."""
    return _EDITED.sub(r"\1]\n", result)


def without_reason(result: str) -> str:
    """It still says that a change was not saved, but not why, which names paths of the memory."""
    before, found, _ = result.partition(UNSAVED)
    return before + found + ("]" if found and before.endswith("[") else "")


def without_exception(result: str) -> str:
    """It still says that the tool raised, but not what. Libraries quote URLs, keys and queries there."""
    return _EXCEPTION.sub(r"\1 an exception.", result)


def _own_words(result: str) -> str:
    return _EDITED.sub("", result).partition(f"\n[{UNSAVED}")[0]
