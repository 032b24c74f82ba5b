"""Adapts the JSON Schemas of tools and outputs to the subset that each provider accepts."""

import json
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from stateline.models.base import ToolSpec
from stateline.models.wire import Body, safe_name

_UNIONS = ("anyOf", "oneOf", "allOf")
_NOT_AT_THE_ROOT = (*_UNIONS, "enum", "not")
_BY_NAME = ("properties", "patternProperties", "$defs", "definitions")
_NESTED = ("items", "prefixItems", "additionalProperties", *_UNIONS)
_STRICT_KEYWORDS = {
    *("type", "title", "description", "enum", "const", "anyOf", "$ref", "$defs"),
    *("properties", "required", "additionalProperties", "items", "minItems", "maxItems"),
    *("pattern", "format", "multipleOf", "minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum"),
}
_STRICT_FORMATS = (None, "date-time", "time", "date", "duration", "email", "hostname", "ipv4", "ipv6", "uuid")


def openai_function(tool: ToolSpec) -> Body:
    return {"name": tool.name, "description": tool.description, "parameters": tool_schema(tool.parameters)}


def tool_schema(parameters: Mapping[str, Any]) -> dict[str, Any]:
    """Move keywords that providers refuse at the root into the description. Calls must still obey them."""
    schema = {key: value for key, value in parameters.items() if key not in _NOT_AT_THE_ROOT}
    if rules := {key: parameters[key] for key in _NOT_AT_THE_ROOT if key in parameters}:
        schema["description"] = f"{schema.get('description', '')} Must match {json.dumps(rules)}".lstrip()
    return dict(_with_items(schema), type="object")


def _with_items(schema: Any) -> Any:
    """Give each array `items`, as OpenAI requires, and turn an old-style list of them into `prefixItems`."""
    if isinstance(schema, list):
        return [*map(_with_items, schema)]
    if not isinstance(schema, dict):
        return schema
    schema = schema.copy()
    for key, value in schema.items():
        if key in _NESTED:
            schema[key] = _with_items(value)
        elif key in _BY_NAME:
            schema[key] = {name: _with_items(child) for name, child in value.items()}
    if isinstance(schema.get("items"), list):
        schema["prefixItems"] = schema.pop("items")
    if "items" not in schema and "array" in schema.get("type", ()):
        schema["items"] = {"anyOf": schema["prefixItems"]} if schema.get("prefixItems") else {}
    return schema


def openai_output(schema: Mapping[str, Any]) -> Body:
    """The output format for both of OpenAI's APIs. It is strict unless strict mode would refuse it."""
    name = safe_name(str(schema.get("title", "output")))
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
    children = [*schema.get("properties", {}).values(), *(c for key in _UNIONS for c in schema.get(key, ()))]
    children += [schema["items"]] if "items" in schema else []
    return all(_is_closed(child, defs, ancestors) for child in children)
