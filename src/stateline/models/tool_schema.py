"""A tool's parameters as providers take them. Arguments are validated against the original."""

import json
from collections.abc import Mapping
from typing import Any

_NOT_AT_THE_ROOT = ("anyOf", "oneOf", "allOf", "enum", "not")
_BY_NAME = ("properties", "patternProperties", "$defs", "definitions")
_NESTED = ("items", "prefixItems", "additionalProperties", "anyOf", "oneOf", "allOf")


def tool_schema(parameters: Mapping[str, Any]) -> dict[str, Any]:
    """One refused schema fails the whole request, so what is refused at the root is only described."""
    schema = {key: value for key, value in parameters.items() if key not in _NOT_AT_THE_ROOT}
    if rules := {key: parameters[key] for key in _NOT_AT_THE_ROOT if key in parameters}:
        schema["description"] = f"{schema.get('description', '')} Must match {json.dumps(rules)}".lstrip()
    return dict(_with_items(schema), type="object")


def _with_items(schema: Any) -> Any:
    """OpenAI wants `items` on every array, a tuple too. No provider takes the older drafts' list of them."""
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
