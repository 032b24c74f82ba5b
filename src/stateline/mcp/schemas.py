"""Adapts the input schemas that servers send, so that tools can be declared with them."""

import re
from typing import Any

from jsonschema import Draft4Validator, Draft7Validator, Draft202012Validator
from mcp.shared.message import SessionMessage
from mcp.types import JSONRPCResponse

from stateline.state.values import Json


def repair_tool_list(item: SessionMessage | Exception) -> SessionMessage | Exception:
    """Repair a tool list before the SDK reads it, since one schema with no `type` fails the whole list."""
    if isinstance(item, SessionMessage) and isinstance(item.message, JSONRPCResponse):
        tools = item.message.result.get("tools")
        for tool in tools if isinstance(tools, list) else ():
            if isinstance(tool, dict) and isinstance(schema := tool.get("inputSchema") or {}, dict):
                tool["inputSchema"] = {"type": "object"} | {k: v for k, v in schema.items() if v is not None}
                tool.pop("outputSchema", None)
    return item


def parameters(schema: dict[str, Any]) -> dict[str, Any]:
    """Return the schema with `$schema` added if it has none and is valid only under an older draft."""
    schema = dict(_without_unsupported_patterns(schema))
    if "$schema" in schema or Draft202012Validator(Draft202012Validator.META_SCHEMA).is_valid(schema):
        return schema
    for draft in (Draft7Validator, Draft4Validator):
        if draft(draft.META_SCHEMA).is_valid(schema):
            return schema | {"$schema": draft.META_SCHEMA["$schema"]}
    return schema


def _without_unsupported_patterns(part: Json) -> Any:
    r"""Drop JavaScript patterns that Python cannot compile, such as `\p{L}`. The server checks those."""
    if isinstance(part, list):
        return list(map(_without_unsupported_patterns, part))
    if not isinstance(part, dict):
        return part
    items = ((key, item) for key, item in part.items() if key != "pattern" or not _is_unsupported(item))
    return {key: _without_unsupported_patterns(item) for key, item in items}


def _is_unsupported(pattern: Json) -> bool:
    try:
        if isinstance(pattern, str):
            re.compile(pattern)
    except re.error:
        return True
    return False
