"""Stand-ins for the names of tools and parameters that a server refuses. The log has only the real names."""

import json
import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import lru_cache
from hashlib import sha256
from typing import Any

from pydantic_core import from_json, to_json

from stateline.models.base import Reply, Request, ToolSpec
from stateline.models.dialects import Dialect
from stateline.models.subschemas import rewritten
from stateline.models.wire import Body, as_object
from stateline.state.messages import ToolCall

_SAFE_KEY = re.compile(r"[a-zA-Z0-9_.-]{1,64}")

_Renamed = dict[str, tuple[str, Mapping[str, str]]]
"""Maps a tool's name to its new name, and to the new name of each parameter that has one."""


class Aliases:
    def __init__(self, tools: Sequence[ToolSpec], dialect: Dialect) -> None:
        self._tools: list[ToolSpec] = []
        self._outward: _Renamed = {}
        self._inward: _Renamed = {}
        for tool in tools:
            name = _alias(tool.name) if dialect.letter_first and not tool.name[:1].isalpha() else tool.name
            schema, keys = _with_safe_keys(to_json(dict(tool.parameters))) if dialect.safe_keys else ({}, {})
            if keys or name != tool.name:
                self._outward[tool.name] = name, keys
                self._inward[name] = tool.name, {alias: key for key, alias in keys.items()}
                tool = ToolSpec(name, tool.description, schema or tool.parameters)
            self._tools.append(tool)

    def applied(self, request: Request) -> Request:
        if not (names := self._outward):
            return request
        messages = [
            replace(message, tool_calls=_renamed(message.tool_calls, names))
            if any(call.name in names for call in message.tool_calls)
            else message
            for message in request.messages
        ]
        return replace(request, messages=messages, tools=self._tools)

    def undone(self, reply: Reply) -> Reply:
        return replace(reply, tool_calls=_renamed(reply.tool_calls, self._inward)) if self._inward else reply


def _alias(name: str) -> str:
    """The hash keeps `$top` apart from `@top`, and from any real name."""
    readable = re.sub(r"^[^a-zA-Z]+", "", re.sub(r"[^a-zA-Z0-9]+", "_", name)).rstrip("_")
    return f"{readable[:56] or 'name'}_{sha256(name.encode()).hexdigest()[:6]}"


@lru_cache(maxsize=1024)
def _with_safe_keys(source: bytes) -> tuple[Body, dict[str, str]]:
    keys: dict[str, str] = {}

    def safe(key: str) -> str:
        return key if _SAFE_KEY.fullmatch(key) else keys.setdefault(key, _alias(key))

    def rename(schema: Body) -> Body:
        if "properties" in schema:
            parts = schema["properties"].items()
            schema["properties"] = {safe(k): part if safe(k) == k else _named(part, k) for k, part in parts}
        if isinstance(schema.get("required"), list):
            schema["required"] = [*map(safe, schema["required"])]
        if "$ref" in schema:
            schema["$ref"] = re.sub(r"(?<=/properties/)[^/]+", lambda step: safe(step[0]), schema["$ref"])
        return schema

    return rewritten(from_json(source), rename), keys


def _named(part: Any, name: str) -> Any:
    if not isinstance(part, dict):
        return part
    return part | {"description": f"Stands for {name}. {part.get('description', '')}".rstrip()}


def _renamed(calls: Sequence[ToolCall], names: _Renamed) -> tuple[ToolCall, ...]:
    renamed = []
    for call in calls:
        name, keys = names.get(call.name, (call.name, {}))
        value = as_object(call.arguments) if keys else None
        arguments = json.dumps(_with_keys(value, keys), ensure_ascii=False) if value else call.arguments
        renamed.append(ToolCall(name, arguments, call.id))
    return tuple(renamed)


def _with_keys(value: Any, keys: Mapping[str, str]) -> Any:
    if isinstance(value, dict):
        return {keys.get(key, key): _with_keys(item, keys) for key, item in value.items()}
    return [_with_keys(item, keys) for item in value] if isinstance(value, list) else value
