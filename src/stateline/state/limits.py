"""The limits on what a session holds, which are well above real use. See docs/reference/limits.md."""

import re
from datetime import timedelta

from stateline.state.errors import StateValidationError

MESSAGE_BYTES = 16 * 2**20
MEMORY_BYTES = 16 * 2**20
SETTINGS_BYTES = 2**20  # This applies to config and to metadata separately.
QUEUED_INPUTS = 1000
SUB_AGENT_DEPTH = 5
TIMERS = 100
SHORTEST_PERIOD_SECONDS = 1
DEPTH = 64
ID_LENGTH = 256
NUMBER_DIGITS = 4000

_UNPRINTABLE = re.compile("[\x00-\x1f\x7f\ud800-\udfff]")


def check_size(size: int, limit: int, path: str) -> None:
    if size > limit:
        raise StateValidationError.at(path, f"is larger than the limit of {limit // 2**20} MiB")


def check_id(value: object, path: str) -> str:
    """Require an id or name to be one line of text, which every database and terminal accepts."""
    if not isinstance(value, str):
        raise StateValidationError.at(path, f"must be text, not {type(value).__name__}")
    if not 0 < len(value) <= ID_LENGTH:
        raise StateValidationError.at(path, f"must have 1 to {ID_LENGTH} characters, not {len(value)}")
    if _UNPRINTABLE.search(value):
        raise StateValidationError.at(path, "must not hold control characters")
    return value


def check_addressable(name: str, path: str) -> None:
    """Refuse "." and "..". HTTP clients resolve them, so deleting branch ".." would delete its session."""
    if name in (".", ".."):
        raise StateValidationError.at(path, f"must not be {name!r}, which no URL can name")


def check_count(value: object, path: str, *, least: int = 0) -> int:
    if not isinstance(value, int) or isinstance(value, bool) or not least <= value < 2**62:
        raise StateValidationError.at(path, f"must be a whole number, {least} or more")
    return value


def seconds(span: object, name: str) -> float | None:
    span = span.total_seconds() if isinstance(span, timedelta) else span
    if span is None:
        return None
    if isinstance(span, bool) or not isinstance(span, int | float) or not 0 <= span < 1e10:
        raise StateValidationError.at(name, "must be a number of seconds, 0 or more, or a timedelta")
    return float(span)
