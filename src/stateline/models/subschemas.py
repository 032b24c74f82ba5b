"""Walking and editing the parts of a JSON Schema."""

import json
from collections.abc import Callable, Mapping
from typing import Any
from urllib.parse import unquote

from stateline.models.wire import Body

UNIONS = ("anyOf", "oneOf", "allOf")

_BY_NAME = ("properties", "patternProperties", "dependentSchemas", "dependencies", "$defs", "definitions")
_NESTED = (
    *("items", "prefixItems", "additionalItems", "contains", "additionalProperties", "propertyNames"),
    *("unevaluatedItems", "unevaluatedProperties", "not", "if", "then", "else", *UNIONS),
)


def rewritten(schema: Any, change: Callable[[Body], Body]) -> Any:
    """Apply a change to a copy of each subschema. A plain walk would mistake defaults and names for those."""
    if isinstance(schema, list):
        return [rewritten(item, change) for item in schema]
    if not isinstance(schema, Mapping):
        return schema
    copy = dict(schema)
    for key, value in schema.items():
        if key in _NESTED:
            copy[key] = rewritten(value, change)
        elif key in _BY_NAME and isinstance(value, Mapping):
            copy[key] = {name: rewritten(child, change) for name, child in value.items()}
    return change(copy)


def described(schema: Body, *keys: str) -> Body:
    """Move these keywords into the description."""
    if not (rules := {key: schema[key] for key in keys if key in schema}):
        return schema
    text = f"{schema.get('description', '')} Must match {json.dumps(rules, ensure_ascii=False)}".lstrip()
    return {key: value for key, value in schema.items() if key not in rules} | {"description": text}


def referenced(root: Mapping[str, Any], reference: str) -> Body:
    """Return the part that a `$ref` points to. Any other kind of reference gives the empty schema."""
    start, *steps = unquote(reference).split("/")
    part: Any = dict(root) if start == "#" else None
    for step in steps:
        if isinstance(part, list):
            part = {str(index): item for index, item in enumerate(part)}
        part = part.get(step.replace("~1", "/").replace("~0", "~")) if isinstance(part, dict) else None
    return part if isinstance(part, dict) else {}
