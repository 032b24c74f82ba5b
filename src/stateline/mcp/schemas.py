"""Adapts the input schemas that servers send, so that tools can be declared with them."""

import re
from typing import Any

from jsonschema import Draft4Validator, Draft7Validator, Draft202012Validator
from mcp.shared.message import SessionMessage
from mcp.types import JSONRPCResponse

from stateline.models.subschemas import rewritten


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
    schema = dict(rewritten(schema, _without_unsupported_pattern))
    if "$schema" in schema or Draft202012Validator(Draft202012Validator.META_SCHEMA).is_valid(schema):
        return schema
    for draft in (Draft7Validator, Draft4Validator):
        if draft(draft.META_SCHEMA).is_valid(schema):
            return schema | {"$schema": draft.META_SCHEMA["$schema"]}
    return schema


def _without_unsupported_pattern(schema: dict[str, Any]) -> dict[str, Any]:
    r"""Drop a JavaScript pattern that Python cannot compile, such as `\p{L}`. The server checks those."""
    try:
        re.compile(str(schema.get("pattern", "")))
    except re.error:
        del schema["pattern"]
    return schema
