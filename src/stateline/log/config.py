"""A session's config: the keys that Stateline reads, and the rule for which tools may run."""

from collections.abc import Iterable, Mapping
from typing import Any

from stateline.state import limits
from stateline.state.errors import StateValidationError

_TEXT = ("instructions", "model")
_LISTS = ("enabled_tools", "disabled_tools")


class Config(dict[str, Any]):
    """What was set. A key of Stateline's that was not set reads as its default."""

    def __missing__(self, key: str) -> Any:
        if key not in (*_TEXT, *_LISTS, "history_limit"):
            raise KeyError(key)
        return [] if key == "disabled_tools" else None


def check_config(config: Mapping[str, Any]) -> None:
    for key in _LISTS:
        if config.get(key) is not None:
            tool_names(config[key], f"config.{key}")
    for key in _TEXT:
        if not isinstance(config.get(key), str | None):
            raise StateValidationError.at(f"config.{key}", "must be text")
    if config.get("history_limit") is not None:
        limits.check_count(config["history_limit"], "config.history_limit", least=1)


def tool_names(names: object, path: str) -> list[str]:
    if isinstance(names, str | Mapping) or not isinstance(names, Iterable):
        raise StateValidationError.at(path, f"must be a list of tool names, not {type(names).__name__}")
    return [limits.check_id(name, f"{path}.{index}") for index, name in enumerate(names)]


def allows(config: Mapping[str, Any], tool: str) -> bool:
    enabled = config.get("enabled_tools")
    return (enabled is None or tool in enabled) and tool not in (config.get("disabled_tools") or ())


def switched(config: Mapping[str, Any], names: list[str], *, on: bool) -> dict[str, Any]:
    """The patch that enables or disables these tools."""
    grow, shrink = _LISTS if on else _LISTS[::-1]
    patch = {}
    if config.get(grow) is not None or (names and not on):
        patch[grow] = list(dict.fromkeys([*(config.get(grow) or ()), *names]))
    if config.get(shrink):
        patch[shrink] = [name for name in config[shrink] if name not in names]
    return patch
