"""The output schemas that Anthropic can enforce."""

from collections.abc import Mapping
from typing import Any

from stateline.models.wire import Body

_UNIONS = ("anyOf", "oneOf", "allOf")


def enforceable(schema: Mapping[str, Any]) -> Body | None:
    """The schema as the API can enforce it, or None if that would rule out valid answers."""
    from anthropic import transform_schema

    try:
        return transform_schema(dict(schema)) if _closed(schema, schema.get("$defs", {}), ()) else None
    except (ValueError, AttributeError, TypeError):  # Such as a value of any type.
        return None


def _closed(schema: Mapping[str, Any], defs: Mapping[str, Any], within: tuple[str, ...]) -> bool:
    """Whether there is no recursion, tuple or free dict. The SDK would make a free dict an empty one."""
    if "$ref" in schema:
        name = schema["$ref"].removeprefix("#/$defs/")
        return name in defs and name not in within and _closed(defs[name], defs, (*within, name))
    if "prefixItems" in schema or schema.get("additionalProperties", False) is not False:
        return False
    if "object" in schema.get("type", ()) and "properties" not in schema:
        return False
    children = [*schema.get("properties", {}).values(), *(c for key in _UNIONS for c in schema.get(key, ()))]
    children += [schema["items"]] if "items" in schema else []
    return all(_closed(child, defs, within) for child in children)
