"""Rewrites a JSON Schema in the small subset that Gemini, Kimi and Ollama all read.

It has no references, and each of its parts has either one type or an `anyOf`.
"""

import json
from typing import Any

from stateline.models.subschemas import described, referenced
from stateline.models.wire import Body

_PLAIN = {
    *("type", "description", "enum", "anyOf", "properties", "required"),
    *("items", "minItems", "maxItems", "minimum", "maximum", "minLength", "maxLength"),
}
_SILENT = ("title", "$defs", "definitions", "$comment", "discriminator")
_SCALARS = [{"type": kind} for kind in ("string", "number", "boolean", "object")]
_ANYTHING = [*_SCALARS, {"type": "array", "items": {"anyOf": _SCALARS}}]
_TYPES = {str: "string", bool: "boolean", int: "integer", float: "number", type(None): "null"}
_MOST_REFERENCES = 200
"""Definitions that each use the next one twice would double the schema with every level."""
_MOST_PARTS = 5000
"""Nested parts with properties beside two alternatives double it too, and a client may send those."""


def plain_schema(schema: Body, root: Body) -> Body:
    """`root` is the schema that references point into."""
    return _Inliner(root).plain(schema, ("#",))


class _Inliner:
    def __init__(self, root: Body) -> None:
        self._root, self._references_left, self._parts_left = root, _MOST_REFERENCES, _MOST_PARTS

    def plain(self, part: Any, ancestors: tuple[str, ...]) -> Body:
        self._parts_left -= 1
        if self._parts_left < 0:
            return {"type": "object"}
        schema, ancestors = self._flattened(part, ancestors)
        if "const" in schema:
            schema["enum"] = [schema.pop("const")]
        if options := _options(schema):
            schema = _with_default_described(schema)
            note = {"description": schema.pop("description")} if "description" in schema else {}
            rest = {key: value for key, value in schema.items() if key not in ("anyOf", "oneOf")}
            plain = [self.plain(_both(rest, option), ancestors) for option in options]
            return note | {"anyOf": plain} if len(plain) > 1 else plain[0] | note
        if "type" not in schema:
            schema["type"] = "object" if "properties" in schema else "array"
        if schema["type"] == "array":
            schema["items"] = self.plain(schema.get("items"), ancestors)
        if isinstance(values := schema.get("additionalProperties"), dict) and values:
            schema["additionalProperties"] = self.plain(values, ancestors)
        if "properties" in schema:
            schema["properties"] = {k: self.plain(v, ancestors) for k, v in schema["properties"].items()}
        return _with_plain_keywords(_with_default_described(schema))

    def _flattened(self, part: Any, ancestors: tuple[str, ...]) -> tuple[Body, tuple[str, ...]]:
        """Merge into a copy of the part what it refers to. A recursive reference leaves only its type."""
        schema = dict(part) if isinstance(part, dict) else {}
        bases = list(schema.pop("allOf", ()))
        if reference := schema.pop("$ref", None):
            target = referenced(self._root, reference)
            self._references_left -= 1
            if reference in ancestors or self._references_left < 0:
                target = {"type": target["type"]} if "type" in target else {}
            bases, ancestors = [target, *bases], (*ancestors, reference)
        followed = ancestors
        for base in bases:
            base, more = self._flattened(base, ancestors)
            schema, followed = _both(base, schema), (*followed, *more[len(ancestors) :])
        return schema, followed


def _options(schema: Body) -> list[Any]:
    """The alternatives of a part that does not have exactly one type."""
    if options := schema.get("anyOf") or schema.get("oneOf"):
        return list(options)
    kinds = schema.get("type")
    if kinds is None and "enum" in schema:
        kinds = list(dict.fromkeys(_TYPES.get(type(value), "object") for value in schema["enum"]))
    if isinstance(kinds, list):
        return [{"type": kind} for kind in kinds]
    return [] if kinds or "properties" in schema or "items" in schema else _ANYTHING


def _both(first: Body, second: Any) -> Body:
    merged: Body = first | second if isinstance(second, dict) else dict(first)
    if "properties" in first:
        merged["properties"] = first["properties"] | merged["properties"]
    if "required" in first:
        merged["required"] = list(dict.fromkeys([*first["required"], *merged["required"]]))
    return merged


def _with_default_described(schema: Body) -> Body:
    if (default := schema.pop("default", None)) is not None:
        text = json.dumps(default, ensure_ascii=False)
        schema["description"] = f"{schema.get('description', '')} Default: {text}.".lstrip()
    return schema


def _with_plain_keywords(schema: Body) -> Body:
    kind = schema["type"]
    if kind == "null":
        return {"type": kind}
    useless = {*_SILENT, *(() if kind == "array" else ("items",))}
    useless |= set() if kind == "object" else {"properties", "required"}
    if isinstance(schema.get("additionalProperties"), bool):
        useless.add("additionalProperties")
    schema = {key: value for key, value in schema.items() if key not in useless}
    if "required" in schema:  # Gemini refuses a required name that is not a property.
        schema["required"] = [name for name in schema["required"] if name in schema.get("properties", ())]
    if kind == "string" and "enum" in schema:
        schema["enum"] = [value for value in schema["enum"] if isinstance(value, str)]
    # Gemini takes an enum only of strings, and none of them empty.
    kept = _PLAIN if kind == "string" and all(schema.get("enum", ())) else _PLAIN - {"enum"}
    return described(schema, *(key for key in schema if key not in kept))
