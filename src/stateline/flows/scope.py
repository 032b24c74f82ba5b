"""What placeholders and conditions can read."""

import contextlib
from collections.abc import Mapping
from decimal import Decimal

from pydantic import Secret, SecretBytes, SecretStr

from stateline.state.shape import Shape
from stateline.state.values import Json, Path

Scope = Mapping[str, Json]

ROOTS = ("memory", "trigger", "tools", "unsaved", "system")
CONDITION_ROOTS = (*ROOTS, "failed")
"""`failed` is no root of placeholders, so a prompt that shows the model "{failed}" stays as it is."""
SYSTEM_KEYS = ("session_id", "current_time", "sessionId", "currentTime")


def for_prompt(scope: Scope, memory: Shape) -> Scope:
    """Mask the secrets, which are stored in the clear and must not reach a model."""
    masked = memory.converted(scope["memory"], (Secret, SecretBytes, SecretStr), lambda _: "**********")
    return {**scope, "memory": masked}


def for_condition(scope: Scope, memory: Shape) -> Scope:
    """Turn decimals into numbers. They are stored as text, in which "50" sorts after "100"."""
    return {**scope, "memory": memory.converted(scope["memory"], Decimal, _as_number)}


def _as_number(value: Json) -> Json:
    with contextlib.suppress(ValueError):  # The value is of another member of a union.
        return float(value) if isinstance(value, str) else value
    return value


def look_up(scope: Scope, path: Path) -> Json:
    """The value at a path, or None if there is none."""
    value: Json = scope
    for step in map(str, path):
        if isinstance(value, Mapping):
            value = value.get(step)
        elif isinstance(value, list) and is_index(step) and int(step) < len(value):
            value = value[int(step)]
        else:
            return None
    return value


def is_index(step: str) -> bool:
    return step.isdecimal() and len(step) < 20
