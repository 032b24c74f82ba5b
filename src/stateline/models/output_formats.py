"""How each provider is asked for typed output, and the subset of JSON Schema that it enforces."""

import json
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from typing import Any

from stateline.models.base import Request
from stateline.models.dialects import Dialect
from stateline.models.subschemas import UNIONS, rewritten
from stateline.models.tool_schemas import without_lookaround
from stateline.models.wire import Body, safe_name

_STRICT_KEYWORDS = {
    *("type", "title", "description", "enum", "const", "anyOf", "$ref", "$defs"),
    *("properties", "required", "additionalProperties", "items", "minItems", "maxItems"),
    *("pattern", "format", "multipleOf", "minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum"),
}
_STRICT_FORMATS = (None, "date-time", "time", "date", "duration", "email", "hostname", "ipv4", "ipv6", "uuid")


def with_output_form(request: Request, dialect: Dialect) -> tuple[Request, str | None]:
    """Return the request to send to one of OpenAI's APIs, and the type of its response format, if any.

    Most servers apply a format as a grammar from the first token. The model then neither sees the schema
    nor can call a tool. So the schema goes in the prompt, and the format is sent only without tools.
    """
    if request.output is None:
        return request, None
    form = None if dialect.output == "prompt" else dialect.output
    if dialect.native_output and form == "json_schema":
        return request, form
    instructions = "\n\n".join(filter(None, [request.instructions, schema_prompt(request.output)]))
    tools = () if form and request.last_try else request.tools
    return replace(request, instructions=instructions, tools=tools), None if tools else form


def schema_prompt(schema: Mapping[str, Any]) -> str:
    return (
        f"Give your final answer as only a JSON object that follows this schema: {json.dumps(dict(schema))}"
    )


def openai_output(schema: Mapping[str, Any]) -> Body:
    """The output format for both of OpenAI's APIs. It is strict unless strict mode would refuse it."""
    name = safe_name(str(schema.get("title", "output")))
    schema = rewritten(schema, without_lookaround)
    if schema.get("type") == "object" and "anyOf" not in schema:
        with suppress(_NotStrictError):
            return {"name": name, "schema": _strict(schema), "strict": True}
    return {"name": name, "schema": dict(schema), "strict": False}


class _NotStrictError(Exception):
    """The schema uses a feature that OpenAI's strict mode does not support."""


def _strict(schema: object) -> dict[str, Any]:
    if not isinstance(schema, Mapping) or not _strict_supports(schema):
        raise _NotStrictError
    if "$ref" in schema:  # Strict mode allows nothing beside a reference, not even a description.
        return {"$ref": schema["$ref"]}
    strict = dict(schema)
    for key in strict.keys() & {"properties", "$defs"}:
        strict[key] = {name: _strict(child) for name, child in strict[key].items()}
    if "items" in strict:
        strict["items"] = _strict(strict["items"])
    if "anyOf" in strict:
        strict["anyOf"] = [_strict(child) for child in strict["anyOf"]]
    if "properties" in strict:
        strict["additionalProperties"] = False
    return strict


def _strict_supports(schema: Mapping[str, Any]) -> bool:
    if not schema.keys() <= _STRICT_KEYWORDS or schema.get("format") not in _STRICT_FORMATS:
        return False
    if "$ref" in schema:
        return schema.keys() <= {"$ref", "title", "description"}
    types = schema.get("type", [])
    if "object" in types:
        return (
            "properties" in schema
            and schema.get("additionalProperties", False) is False
            and set(schema.get("required", ())) == set(schema["properties"])
        )
    return "items" in schema if "array" in types else bool(types) or "anyOf" in schema


def anthropic_output(schema: Mapping[str, Any]) -> Body | None:
    """Return the schema in the form that Anthropic enforces, or None if that would reject valid output."""
    from anthropic import transform_schema

    try:
        return transform_schema(dict(schema)) if _is_closed(schema, schema.get("$defs", {}), ()) else None
    except (ValueError, AttributeError, TypeError):  # The SDK cannot convert a value of any type, for one.
        return None


def _is_closed(schema: Mapping[str, Any], defs: Mapping[str, Any], ancestors: tuple[str, ...]) -> bool:
    """Whether the schema has no recursion, tuple or free-form dict, which the SDK would force to be empty."""
    if "$ref" in schema:
        name = schema["$ref"].removeprefix("#/$defs/")
        return name in defs and name not in ancestors and _is_closed(defs[name], defs, (*ancestors, name))
    if "prefixItems" in schema or schema.get("additionalProperties", False) is not False:
        return False
    if "object" in schema.get("type", ()) and "properties" not in schema:
        return False
    children = [*schema.get("properties", {}).values(), *(c for key in UNIONS for c in schema.get(key, ()))]
    children += [schema["items"]] if "items" in schema else []
    return all(_is_closed(child, defs, ancestors) for child in children)
