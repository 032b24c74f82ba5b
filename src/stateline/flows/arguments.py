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

Mismatch = tuple[Path, str]

_TYPES: dict[str, tuple[Any, str]] = {
    "string": (str, "text"),
    "integer": (int, "an integer"),
    "number": (float, "a number"),
    "boolean": (bool, "true or false"),
    "array": (list, "a list"),
    "object": (dict, "a mapping"),
    "null": (None, "null"),
}


def misfit(value: Json, schema: Json, root: Mapping[str, Json], path: Path = ()) -> Mismatch | None:
    """Return the path of the first constant that does not fit, and why. `root` is the whole schema."""
    if isinstance(value, str) and (placeholder_paths(value) or rootless_paths(value)):
        return None  # A placeholder is not a constant. `Graph` warns of one that has no root.
    options = _alternatives(schema, root)
    fitting = [option for option in options if _has_type(value, option, path)]
    if not fitting:
        wanted = " or ".join(dict.fromkeys(_TYPES[option["type"]][1] for option in options))
        return path, f"must be {wanted}, not {value!r:.60}"
    found = [_within(value, option, root, path) for option in fitting]
    return found[0] if found and all(found) else None


def _alternatives(schema: Json, root: Mapping[str, Json], depth: int = 0) -> list[Mapping[str, Json]]:
    """Split a schema into alternatives of at most one type. A schema that is not understood allows all."""
    if not isinstance(schema, Mapping) or depth > 8:
        return [{}]
    if "$ref" in schema:
        members = [root.get("$defs", {}).get(str(schema["$ref"]).removeprefix("#/$defs/"))]
    elif isinstance(schema.get("type"), list):
        members = [{**schema, "type": name} for name in schema["type"]]
    elif not (members := schema.get("anyOf") or schema.get("oneOf") or []):
        return [schema]
    return [option for member in members for option in _alternatives(member, root, depth + 1)]


def _has_type(value: Json, schema: Mapping[str, Json], path: Path) -> bool:
    if (name := str(schema.get("type"))) not in _TYPES:
        return True
    # A number can fit a string: flows convert a top-level parameter, and dates and durations take numbers.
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


def _within(value: Json, schema: Mapping[str, Json], root: Mapping[str, Json], path: Path) -> Mismatch | None:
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
