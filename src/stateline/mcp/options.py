"""Validates the options that a user gives for a server and its tools."""

import hashlib
import re
from collections.abc import Collection, Mapping
from typing import Any

from stateline.state.errors import SchemaError, suggest

_UNSAFE_CHARACTERS = re.compile(r"[^a-zA-Z0-9_-]")
_MAX_NAME_LENGTH = 64


def strings(values: object, option: str) -> dict[str, str]:
    """Validate headers or environment variables. Errors never quote a value, which may be secret."""
    if not isinstance(values, Mapping | None):
        raise SchemaError(f"`{option}` must be a dict, not {type(values).__name__}.")
    for key, value in (values or {}).items():
        if not isinstance(key, str) or not isinstance(value, str):
            raise SchemaError(f"`{option}` holds text, but {key!r} is {type(value).__name__}.")
    return dict(values or {})


def names(given: object, option: str, known: Collection[str]) -> list[str]:
    """Validate a list of tool names. A misspelt name could leave a tool without its approval."""
    if isinstance(given, str) or not isinstance(given, Collection):
        raise SchemaError(f"`{option}` must be a list of tool names, not {given!r:.80}.")
    for name in given:
        if not isinstance(name, str) or name not in known:
            raise SchemaError(
                f"`{option}` names {name!r}, which the server does not have{suggest(name, known)}. "
                f"Its tools: {', '.join(known) or 'none':.1000}."
            )
    return list(given)


def per_tool(given: object, option: str, known: Collection[str]) -> dict[str, Any]:
    """Expand an option to a dict by tool name. It may be one value, a list of names, or a dict."""
    if given is None:
        return {}
    if isinstance(given, str) or not isinstance(given, Collection):
        return dict.fromkeys(known, given)
    return {name: given[name] if isinstance(given, Mapping) else True for name in names(given, option, known)}


def check_prefix(prefix: object) -> None:
    if not isinstance(prefix, str) or _UNSAFE_CHARACTERS.search(prefix):
        raise SchemaError(f"`prefix` may hold ASCII letters, digits, _ and -, not {prefix!r:.80}.")


def safe_name(name: str) -> str:
    """Return a name that providers accept. Sessions store it, so it must not depend on other tools."""
    safe = _UNSAFE_CHARACTERS.sub("_", name)
    if len(safe) <= _MAX_NAME_LENGTH:
        return safe
    return f"{safe[: _MAX_NAME_LENGTH - 9]}_{hashlib.sha256(name.encode()).hexdigest()[:8]}"
