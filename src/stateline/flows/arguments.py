"""Whether the constants in a tool node's `parameters` can fit the tool's JSON Schema.

A tool is more lenient than its schema: it takes "5" for an integer. So only what is sure to fail is refused.
"""

from collections.abc import Mapping
from functools import cache
from typing import Any

from pydantic import TypeAdapter, ValidationError

from stateline.flows.placeholders import placeholder_paths, rootless_paths
from stateline.state.errors import suggest
from stateline.state.values import Json, Path

Misfit = tuple[Path, str]

_TYPES: dict[str, tuple[Any, str]] = {
    "string": (str, "text"),
    "integer": (int, "an integer"),
    "number": (float, "a number"),
    "boolean": (bool, "true or false"),
    "array": (list, "a list"),
    "object": (dict, "a mapping"),
    "null": (None, "null"),
}


def misfit(value: Json, schema: Json, root: Mapping[str, Json], path: Path = ()) -> Misfit | None:
    """The first constant at or below `path` that does not fit, and why. `root` is the whole schema."""
    if isinstance(value, str) and (placeholder_paths(value) or rootless_paths(value)):
        return None  # One that lacks its root has a warning of its own.
    options = _options(schema, root)
    fitting = [option for option in options if _has_type(value, option, path)]
    if not fitting:
        wanted = " or ".join(dict.fromkeys(_TYPES[option["type"]][1] for option in options))
        return path, f"must be {wanted}, not {value!r:.60}"
    found = [_within(value, option, root, path) for option in fitting]
    return found[0] if found and all(found) else None


def _options(schema: Json, root: Mapping[str, Json], depth: int = 0) -> list[Mapping[str, Json]]:
    """A schema's alternatives, each with one type or none. What is not understood allows anything."""
    if not isinstance(schema, Mapping) or depth > 8:
        return [{}]
    if "$ref" in schema:
        members = [root.get("$defs", {}).get(str(schema["$ref"]).removeprefix("#/$defs/"))]
    elif isinstance(schema.get("type"), list):
        members = [{**schema, "type": name} for name in schema["type"]]
    elif not (members := schema.get("anyOf") or schema.get("oneOf") or []):
        return [schema]
    return [option for member in members for option in _options(member, root, depth + 1)]


def _has_type(value: Json, schema: Mapping[str, Json], path: Path) -> bool:
    if (name := str(schema.get("type"))) not in _TYPES:
        return True
    # A flow turns a number into text for a whole parameter, and a date or a duration takes one as it is.
    if name == "string" and type(value) in (int, float) and (len(path) == 1 or "format" in schema):
        return True
    try:
        _adapter(name).validate_python(value)
    except ValidationError:
        return False
    return True


@cache
def _adapter(name: str) -> TypeAdapter[Any]:
    return TypeAdapter(_TYPES[name][0])


def _within(value: Json, schema: Mapping[str, Json], root: Mapping[str, Json], path: Path) -> Misfit | None:
    inner: list[tuple[str | int, Json, Json]] = []
    if isinstance(value, Mapping):
        inner = [(key, item, schema.get("properties", {}).get(key)) for key, item in value.items()]
    elif isinstance(value, list | tuple):
        items = None if "prefixItems" in schema else schema.get("items")
        inner = [(index, item, items) for index, item in enumerate(value)]
    elif (choices := schema.get("enum")) and value not in choices and str(value) not in map(str, choices):
        hint = suggest(value, map(str, choices))
        return path, f"must be one of {', '.join(map(repr, choices)):.200}, not {value!r:.60}{hint}"
    return next(filter(None, (misfit(item, part, root, (*path, key)) for key, item, part in inner)), None)
