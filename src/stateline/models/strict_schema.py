"""The subset of JSON Schema that OpenAI can enforce while it generates."""

from collections.abc import Mapping
from typing import Any

from stateline.models.wire import safe_name

_KEYWORDS = {
    *("type", "title", "description", "enum", "const", "anyOf", "$ref", "$defs"),
    *("properties", "required", "additionalProperties", "items", "minItems", "maxItems"),
    *("pattern", "format", "multipleOf", "minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum"),
}
_FORMATS = (None, "date-time", "time", "date", "duration", "email", "hostname", "ipv4", "ipv6", "uuid")


class _UnsupportedError(Exception):
    pass


def described(schema: Mapping[str, Any]) -> dict[str, Any]:
    """An output format, as both of OpenAI's APIs take it."""
    strict = _strict_schema(schema)
    name = safe_name(str(schema.get("title", "output")))
    return {"name": name, "schema": strict or dict(schema), "strict": strict is not None}


def _strict_schema(schema: Mapping[str, Any]) -> dict[str, Any] | None:
    """A copy whose objects take no undeclared keys, or None if strict mode would refuse the schema."""
    try:
        return _closed(schema) if schema.get("type") == "object" and "anyOf" not in schema else None
    except _UnsupportedError:
        return None


def _closed(schema: object) -> dict[str, Any]:
    if not isinstance(schema, Mapping) or not _supported(schema):
        raise _UnsupportedError
    if "$ref" in schema:  # Strict mode allows nothing beside a reference, not even a description.
        return {"$ref": schema["$ref"]}
    closed = dict(schema)
    for key in closed.keys() & {"properties", "$defs"}:
        closed[key] = {name: _closed(child) for name, child in closed[key].items()}
    if "items" in closed:
        closed["items"] = _closed(closed["items"])
    if "anyOf" in closed:
        closed["anyOf"] = [_closed(child) for child in closed["anyOf"]]
    if "properties" in closed:
        closed["additionalProperties"] = False
    return closed


def _supported(schema: Mapping[str, Any]) -> bool:
    if not schema.keys() <= _KEYWORDS or schema.get("format") not in _FORMATS:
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
