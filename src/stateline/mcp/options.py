"""Reading what the user says about a server and its tools."""

import hashlib
import re
from collections.abc import Collection, Mapping
from typing import Any

from stateline.state.errors import SchemaError, suggest

_REFUSED = re.compile(r"[^a-zA-Z0-9_-]")
_LONGEST = 64


def strings(values: object, option: str) -> dict[str, str]:
    """Headers or variables. No error quotes a value."""
    if not isinstance(values, Mapping | None):
        raise SchemaError(f"`{option}` must be a dict, not {type(values).__name__}.")
    for key, value in (values or {}).items():
        if not isinstance(key, str) or not isinstance(value, str):
            raise SchemaError(f"`{option}` holds text, but {key!r} is {type(value).__name__}.")
    return dict(values or {})


def names(given: object, option: str, known: Collection[str]) -> list[str]:
    """A misspelt name is refused, since it could leave a tool without its approval."""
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
    """By tool name, from one value for all, a list of those for which it is true, or a dict."""
    if given is None:
        return {}
    if isinstance(given, str) or not isinstance(given, Collection):
        return dict.fromkeys(known, given)
    return {name: given[name] if isinstance(given, Mapping) else True for name in names(given, option, known)}


def check_prefix(prefix: object) -> None:
    if not isinstance(prefix, str) or _REFUSED.search(prefix):
        raise SchemaError(f"`prefix` may hold ASCII letters, digits, _ and -, not {prefix!r:.80}.")


def safe_name(name: str) -> str:
    """One that providers take. It depends on no other tool, since sessions keep it in calls and config."""
    safe = _REFUSED.sub("_", name)
    if len(safe) <= _LONGEST:
        return safe
    return f"{safe[: _LONGEST - 9]}_{hashlib.sha256(name.encode()).hexdigest()[:8]}"
