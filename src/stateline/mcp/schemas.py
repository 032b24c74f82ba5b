"""Input schemas as servers write them, made into ones that a tool can be declared with."""

import re
from typing import Any

from jsonschema import Draft4Validator, Draft7Validator, Draft202012Validator
from mcp.shared.message import SessionMessage
from mcp.types import JSONRPCResponse

from stateline.state.values import Json


def mend_listing(item: SessionMessage | Exception) -> SessionMessage | Exception:
    """The SDK refuses a whole listing if one schema lacks its `type`, so this comes before it reads them."""
    if isinstance(item, SessionMessage) and isinstance(item.message, JSONRPCResponse):
        tools = item.message.result.get("tools")
        for tool in tools if isinstance(tools, list) else ():
            if isinstance(tool, dict) and isinstance(schema := tool.get("inputSchema") or {}, dict):
                tool["inputSchema"] = {"type": "object"} | {k: v for k, v in schema.items() if v is not None}
                tool.pop("outputSchema", None)
    return item


def parameters(schema: dict[str, Any]) -> dict[str, Any]:
    """With the draft that it is written in named, if that is an older one."""
    schema = dict(_without_foreign_patterns(schema))
    for draft in () if "$schema" in schema else (Draft202012Validator, Draft7Validator, Draft4Validator):
        if draft(draft.META_SCHEMA).is_valid(schema):
            return (
                schema
                if draft is Draft202012Validator
                else schema | {"$schema": draft.META_SCHEMA["$schema"]}
            )
    return schema


def _without_foreign_patterns(part: Json) -> Any:
    r"""Python cannot check some of JavaScript's patterns, such as `\p{L}`. Those are left to the server."""
    if isinstance(part, list):
        return list(map(_without_foreign_patterns, part))
    if not isinstance(part, dict):
        return part
    return {k: _without_foreign_patterns(v) for k, v in part.items() if k != "pattern" or not _is_foreign(v)}


def _is_foreign(pattern: Json) -> bool:
    try:
        if isinstance(pattern, str):
            re.compile(pattern)
    except re.error:
        return True
    return False
