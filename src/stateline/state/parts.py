"""Finding the parts of a memory that are validated independently of each other.

It reads pydantic's core schema, which shows every validator and constraint, however it was declared.
"""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any

from stateline.state.changes import changed_indexes, changed_keys
from stateline.state.values import MISSING, Json

Core = Any
Restore = Callable[[Json], Json]

_HARMLESS_FACTORIES = (list, dict, set, tuple, frozenset, str, int, float, bool)


@dataclass(eq=False)
class Part:
    """A position in the memory. With neither `fields` nor `items`, its value is validated only as a whole."""

    fields: dict[str, "Part"] | None = None
    """For a model whose fields cannot see each other."""
    items: "Part | None" = None
    """For a list or dict whose items cannot see each other, and are valid or not by their value alone."""
    kinds: tuple[type, ...] = ()
    max_length: float = math.inf
    text_keys: bool = True
    any_text: bool = False
    """Every string is valid here, and is stored as it is."""

    def holds_items(self, value: Json) -> bool:
        return self.items is not None and type(value) in self.kinds and len(value) <= self.max_length


WHOLE = Part()
ANY = Part(kinds=(dict, list), any_text=True)
ANY.items = ANY


def pruned(old: Json, new: Json, part: Part) -> tuple[Json, Restore]:
    """Leave out of `new` what it shares with the valid value `old`, as far as that cannot affect the rest.

    Return what is left, and a function that puts the validated rest back together with what was left out.
    """
    if part.any_text and type(new) is str and new == old:
        return "", lambda _: new
    if type(old) is not type(new):
        return new, _itself
    if part.fields is not None and type(new) is dict:
        parts = {key: pruned(old.get(key, MISSING), new[key], part.fields.get(key, WHOLE)) for key in new}
        return {key: rest for key, (rest, _) in parts.items()}, partial(_restore_fields, parts)
    if not (part.items and part.holds_items(new)):
        return new, _itself
    if type(new) is dict:
        parts = {key: pruned(old.get(key, MISSING), new[key], part.items) for key in changed_keys(old, new)}
        return {key: rest for key, (rest, _) in parts.items()}, partial(_restore_keys, new, parts)
    items = {
        i: pruned(old[i] if i < len(old) else MISSING, new[i], part.items) for i in changed_indexes(old, new)
    }
    return [rest for rest, _ in items.values()], partial(_restore_indexes, new, items)


def _itself(value: Json) -> Json:
    return value


def _restore_fields(parts: dict[str, tuple[Json, Restore]], checked: Json) -> Json:
    return {key: parts[key][1](value) if key in parts else value for key, value in checked.items()}


def _restore_keys(new: Json, parts: dict[str, tuple[Json, Restore]], checked: Json) -> Json:
    if checked.keys() != parts.keys():
        raise LookupError("Validation changed a key, which may now clash with one that was left out.")
    return new | {key: restore(checked[key]) for key, (_, restore) in parts.items()} if parts else new


def _restore_indexes(new: Json, items: dict[int, tuple[Json, Restore]], checked: Json) -> Json:
    whole = list(new) if items else new
    for (index, (_, restore)), value in zip(items.items(), checked, strict=True):
        whole[index] = restore(value)
    return whole


class Analysis:
    """What one core schema allows to be validated in parts."""

    def __init__(self, schema: Core, whole: Callable[[type, str], bool] = lambda *_: False) -> None:
        """`whole` says whether a model's field must be left in one piece for another reason."""
        self.schema, self._whole = schema, whole
        self._definitions: dict[str, Core] = {}
        self._definitions = {node["ref"]: node for node in self._nodes(schema) if "ref" in node}
        self._models: dict[int, Part] = {}

    def runs_user_code(self) -> bool:
        """Whether validating or dumping a value may call a function of the user's, which could block."""
        return any(_calls_user(node) or _has_factory(node) for node in self._nodes(self.schema))

    def part(self, schema: Core = None, config: Core = None, within: tuple[int, ...] = ()) -> Part:
        schema, config = schema or self.schema, config or {}
        if id(schema) in self._models:
            return self._models[id(schema)]
        # A type that contains itself is split only once.
        if id(schema) in within or "serialization" in schema:
            return WHOLE
        inner = partial(self.part, config=config, within=(*within, id(schema)))
        match schema["type"]:
            case "definitions" | "nullable":
                return inner(schema["schema"])
            case "default" if "on_error" not in schema:
                return inner(schema["schema"])
            case "definition-ref":
                return inner(self._definitions[schema["schema_ref"]])
            case "any":
                return ANY
            case "str" if _unconstrained(schema) and not any(key.startswith("str_") for key in config):
                return Part(any_text=True)
            case "model" if self._has_independent_fields(schema):
                fields = schema["schema"]["fields"].items()
                parts = {name: inner(each["schema"], config=schema.get("config")) for name, each in fields}
                parts |= {name: WHOLE for name in parts if self._whole(schema["cls"], name)}
                return self._models.setdefault(id(schema), Part(parts))
            case "list" | "dict" if self._has_independent_items(schema):
                items = schema.get("items_schema") or schema.get("values_schema") or {"type": "any"}
                kind = list if schema["type"] == "list" else dict
                text_keys = schema.get("keys_schema", {}).get("type") != "int"
                return Part(None, inner(items), (kind,), schema.get("max_length", math.inf), text_keys)
        return WHOLE

    def _has_independent_fields(self, model: Core) -> bool:
        if _calls_user(model) or model.get("root_model") or model["schema"]["type"] != "model-fields":
            return False
        return not any(_sees_siblings(node) for node in self._nodes(model["schema"]))

    def _has_independent_items(self, schema: Core) -> bool:
        """An unchanged item is known to be valid only if no user's function or clock has a say in that."""
        # Other types of key may be equal though their texts differ.
        keys = schema.get("keys_schema", {"type": "any"})["type"] in ("str", "int", "any")
        pure = not any(
            _calls_user(node) or "now_op" in node or "on_error" in node for node in self._nodes(schema)
        )
        return keys and pure and not schema.get("min_length")

    def _nodes(self, schema: Core) -> Iterator[Core]:
        """Yield the schema and all that it contains or refers to."""
        pending, seen = [schema], set[int]()
        while pending:
            node = pending.pop()
            if isinstance(node, list | tuple):
                pending += node
            elif isinstance(node, dict) and id(node) not in seen:
                seen.add(id(node))
                if not isinstance(node.get("type"), str):  # This maps the names of fields to their schemas.
                    pending += node.values()
                    continue
                yield node
                pending += (
                    value for key, value in node.items() if key not in ("metadata", "default", "config")
                )
                pending += [self._definitions.get(node.get("schema_ref", ""))]


def _calls_user(node: Core) -> bool:
    calls = node.get("function") or node.get("post_init") or node.get("custom_init") or node.get("missing")
    return bool(calls) or callable(node.get("discriminator"))


def _has_factory(node: Core) -> bool:
    return node.get("default_factory", list) not in _HARMLESS_FACTORIES


def _sees_siblings(node: Core) -> bool:
    return bool(node["type"] == "with-info") or any(
        map(node.get, ("is_field_serializer", "default_factory_takes_data"))
    )


def _unconstrained(schema: Core) -> bool:
    return set(schema) <= {"type", "strict", "metadata", "ref"}
