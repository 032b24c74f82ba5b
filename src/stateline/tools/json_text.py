"""Mends the arguments of a model that writes an object or an array as JSON text.

This is done before a call is stored, so an approver, an approval rule and the tool all get the same values.
"""

import json
import re
from collections.abc import Iterator, Mapping
from typing import Any

from pydantic_core import from_json

from stateline.models.subschemas import UNIONS, referenced
from stateline.state.messages import ToolCall
from stateline.state.values import Json

Schema = Mapping[str, Any]

_MAY_HOLD_JSON = re.compile(r'"(\s|\\[nrt])*+[\[{]')


def with_decoded_arguments(call: ToolCall, schema: Schema) -> ToolCall:
    """Return the same call, unless some of its text stands where the schema takes no text."""
    if not _MAY_HOLD_JSON.search(call.arguments) or (given := _parsed(call.arguments)) is None:
        return call
    arguments = decoded(given, schema)
    return (
        call
        if arguments == given
        else ToolCall(call.name, json.dumps(arguments, ensure_ascii=False), call.id)
    )


def decoded(value: Json, schema: Schema) -> Any:
    try:
        return _decoded(value, [schema], schema)
    except RecursionError:  # Leave it to validation, which tells the model what is wrong.
        return value


def _decoded(value: Json, schemas: list[Any], root: Schema) -> Json:
    if not isinstance(value, str | dict | list):
        return value
    options = [option for schema in schemas for option in _options(schema, root, set())]
    if isinstance(value, str):
        inner = None if any(_takes(option, "string") for option in options) else _parsed(value)
        kind = "object" if isinstance(inner, dict) else "array" if isinstance(inner, list) else None
        if not (kind and any(_takes(option, kind) for option in options)):
            return value
        value = inner
    if isinstance(value, dict):
        objects = [option for option in options if _takes(option, "object")]
        return {key: _decoded(item, _properties(objects, key), root) for key, item in value.items()}
    arrays = [option for option in options if _takes(option, "array")]
    return [_decoded(item, [_item(array, i) for array in arrays], root) for i, item in enumerate(value)]


def _parsed(text: str) -> Json:
    try:
        return from_json(text, allow_inf_nan=False)
    except (ValueError, TypeError):
        return None


def _options(schema: Any, root: Schema, followed: set[str]) -> Iterator[Schema]:
    """Yield the schemas that a value may follow, with references and unions resolved."""
    if not isinstance(schema, Mapping):
        yield from [{}] if schema else []
        return
    inner = [option for key in UNIONS for option in schema.get(key, ())]
    if not (inner or "$ref" in schema) or "type" in schema:
        yield schema
    if "$ref" in schema and schema["$ref"] not in followed:
        followed.add(schema["$ref"])
        inner.append(referenced(root, schema["$ref"]))
    for option in inner:
        for each in _options(option, root, followed):
            yield {"type": schema["type"], **each} if "type" in schema else each


def _takes(schema: Schema, kind: str) -> bool:
    return kind in schema.get("type", kind)


def _properties(objects: list[Schema], key: str) -> list[Any]:
    """The schemas for one key. An open object takes anything there, unless its fellows declare the key."""
    declared = [each["properties"][key] for each in objects if key in each.get("properties", ())]
    free = [each for each in objects if key not in each.get("properties", ())]
    others = [True if "patternProperties" in each else each.get("additionalProperties") for each in free]
    return [*declared, *(not declared if other is None else other for other in others)]


def _item(array: Schema, index: int) -> Any:
    items = array.get("items", True)
    first, rest = (items, True) if isinstance(items, list) else (array.get("prefixItems", ()), items)
    return first[index] if index < len(first) else rest
