"""Adapts tools' JSON Schemas to what providers accept. Calls are still checked against the originals.

A rule that cannot be sent as a keyword moves into the description, where the model can still read it.
"""

import re
from functools import lru_cache

from pydantic_core import from_json, to_json

from stateline.models.base import ToolSpec
from stateline.models.dialects import Dialect
from stateline.models.plain_schemas import plain_schema
from stateline.models.subschemas import UNIONS, described, rewritten
from stateline.models.wire import Body

_NOT_AT_THE_ROOT = (*UNIONS, "enum", "not")
_LOOKAROUND = re.compile(r"\(\?<?[=!]|\\[1-9]")  # Grammar engines have no back references either.


def openai_function(tool: ToolSpec, dialect: Dialect) -> Body:
    return {"name": tool.name, "description": tool.description, "parameters": tool_schema(tool, dialect)}


def tool_schema(tool: ToolSpec, dialect: Dialect) -> Body:
    """Requests share the result, so copy it before you change it."""
    return _tool_schema(to_json(dict(tool.parameters)), dialect.plain_schemas)


@lru_cache(maxsize=1024)
def _tool_schema(source: bytes, plain: bool) -> Body:
    whole = rewritten(from_json(source), _portable)
    schema: Body = {"properties": {}} | described(whole, *_NOT_AT_THE_ROOT) | {"type": "object"}
    return plain_schema(schema, whole) if plain else schema


def without_lookaround(schema: Body) -> Body:
    """Drop a pattern that providers cannot compile. A model that breaks it is shown it in the error."""
    if _LOOKAROUND.search(str(schema.get("pattern", ""))):
        del schema["pattern"]
    return schema


def _portable(schema: Body) -> Body:
    """Turn older drafts' forms into those of 2020-12, and give each array `items`, as OpenAI requires."""
    for key in ("$schema", "id"):
        schema.pop(key, None)
    for exclusive, bound in ("exclusiveMinimum", "minimum"), ("exclusiveMaximum", "maximum"):
        if isinstance(schema.get(exclusive), bool) and schema.pop(exclusive) and bound in schema:
            schema[exclusive] = schema.pop(bound)
    if isinstance(schema.get("items"), list):
        schema["prefixItems"] = schema.pop("items")
        schema.pop("additionalItems", None)
    if "items" not in schema and "array" in schema.get("type", ()):
        schema["items"] = {"anyOf": schema["prefixItems"]} if schema.get("prefixItems") else {}
    if "properties" in schema:  # Ollama and llama.cpp cannot read a schema that is only `true` or `false`.
        parts = schema["properties"].items()
        schema["properties"] = {
            name: {} if part is True else part for name, part in parts if part is not False
        }
    return without_lookaround(schema)
