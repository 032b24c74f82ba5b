"""Builds nodes and edges from mappings that use Stateline's keys or MindedJS's."""

import json
import re
import warnings
from collections.abc import Mapping, Sequence
from typing import Any

from stateline.flows.parts import Edge, Node
from stateline.flows.place import Place
from stateline.state.errors import suggest

_NODE_KEYS = (
    *("name", "type", "prompt", "tool_name", "parameters"),
    *("target", "human_in_the_loop", "display_name", "tools"),
)
_EDGE_KEYS = ("source", "target", "type", "condition", "prompt")
_EDGE_TYPES = {"stepForward": "plain", "logicalCondition": "condition", "promptCondition": "prompt"}
_SYNONYMS = {"target_node_id": "target"}
# Other tools use these keys. Errors suggest our key for each, since the closest spelling would mislead.
_SUGGESTIONS = {
    "from": "source",
    "to": "target",
    "if": "condition",
    "when": "condition",
    "tool": "tool_name",
    "args": "parameters",
    "arguments": "parameters",
}
# These keys hold only notes or a visual editor's own data.
_IGNORED = (
    *("id", "description", "version", "metadata", "label", "position", "width", "height", "viewport"),
    *("source_handle", "target_handle", "trigger_type", "app_trigger_id", "app_name", "app_img_src"),
    *("auto_trigger", "default_payload", "timezone"),
)
# These keys would change what the flow does, so ignoring them gives a warning.
_UNSUPPORTED = {
    "can_stay_on_node": "Add an edge from the node to itself, with a `prompt`.",
    "cron_expression": "Call `invoke` from a scheduler.",
    "llm_config": "Set the model on the agent, or in the session's config.",
}
_FLAGS = {"true": True, "yes": True, "on": True, "false": False, "no": False, "off": False}
_NULLS = ("", "~", "null", "Null", "NULL")
_NUMBER = re.compile(r"-?(0|[1-9][0-9]{0,99})(\.[0-9]+)?([eE][-+]?[0-9]{1,2})?")


class PlainScalar(str):
    """An unquoted YAML scalar. The field that holds it decides its type, so a node can be named `1`."""


def read_flow(given: object, place: Place) -> tuple[dict[str, Any], Place]:
    return _fields(given, place, "A flow", ("name", "nodes", "edges"), needed=("nodes",))


def read_node(given: object, place: Place) -> Node:
    if isinstance(given, Node):
        return given
    fields, place = _fields(given, place, "A node", _NODE_KEYS, needed=("name", "type"))
    if "parameters" in fields:
        fields["parameters"] = _typed(fields["parameters"])
    if isinstance(flag := fields.get("human_in_the_loop"), str):
        fields["human_in_the_loop"] = _FLAGS.get(flag.lower(), flag)
    if isinstance(tools := fields.get("tools"), list):
        fields["tools"] = [_text(tool) for tool in tools]
    return Node(**fields, place=place)


def read_edge(given: object, place: Place) -> Edge:
    if isinstance(given, Edge):
        return given
    fields, place = _fields(given, place, "An edge", _EDGE_KEYS, needed=("source", "target"))
    declared = fields.pop("type", None)
    for key in ("condition", "prompt"):
        # Refuse an empty condition, which would make a plain edge that is taken every time.
        if key in place.inner and key not in fields and declared is None:
            raise place.at(key).error(f"`{key}` is empty. Leave it out for a plain edge.")
    if isinstance(condition := fields.get("condition"), str) and condition.strip() == "else":
        del fields["condition"]
        declared = None
    edge = Edge(**fields, place=place)
    if declared is not None:
        _check_edge_type(edge, str(declared))
    return edge


def _check_edge_type(edge: Edge, declared: str) -> None:
    kind, place = _EDGE_TYPES.get(declared, declared), edge.place.at("type")
    if kind not in _EDGE_TYPES.values():
        hint = suggest(declared, _EDGE_TYPES)
        raise place.error(f"{edge}: unknown type {declared!r:.100}{hint}. An edge needs no type.")
    if kind != edge.kind:
        problem = f"takes no `{edge.kind}`" if kind == "plain" else f"needs `{kind}`"
        raise place.error(f"{edge}: a {declared} edge {problem}.")


def _fields(
    given: object, place: Place, what: str, known: Sequence[str], *, needed: Sequence[str]
) -> tuple[dict[str, Any], Place]:
    """Return the non-null values and their places, under the canonical keys."""
    if not isinstance(given, Mapping):
        raise place.error(f"{what} must be a mapping with {' and '.join(needed)}; got {given!r:.60}.")
    fields: dict[str, Any] = {}
    inner: dict[str, Place] = {}
    for written, value in given.items():
        key, at = _canonical_key(str(written)), place.at(written)
        if key in inner:
            raise at.error(f"{what} has `{key}` twice, once as {written!r}. Remove one.")
        if key in known:
            inner[key] = at
            if not _is_null(value, is_name=key in ("name", "source", "target")):
                fields[key] = _text(value)
        elif key in _UNSUPPORTED:
            if _typed(value):
                warnings.warn(str(at.error(f"`{written}` has no effect. {_UNSUPPORTED[key]}")), stacklevel=2)
        elif key not in _IGNORED and not key.startswith("x_"):
            meant = _SUGGESTIONS[key] if _SUGGESTIONS.get(key) in known else key
            hint = suggest(meant, known) or f" (it takes {', '.join(known)})"
            raise at.error(f"{what} has the unknown key {written!r:.100}{hint}.")
    for key in needed:
        if key not in fields:
            raise place.error(f"{what} needs `{key}`.")
    return fields, Place(place.source, place.line, inner if place.source else {})


def _canonical_key(key: str) -> str:
    name = re.sub(r"(?<=[a-z])(?=[A-Z])|-", "_", key).lower()
    return _SYNONYMS.get(name, name)


def _is_null(value: object, *, is_name: bool) -> bool:
    if not isinstance(value, PlainScalar):
        return value is None
    return value == "" if is_name else value in _NULLS


def _text(value: object) -> object:
    return str(value) if isinstance(value, PlainScalar) else value


def _typed(value: object) -> object:
    """Parse plain scalars as JSON does. YAML 1.1 would make `no` false, `010` eight and `1:30` ninety."""
    if isinstance(value, Mapping):
        return {key: _typed(item) for key, item in value.items()}
    if isinstance(value, list):
        return [_typed(item) for item in value]
    if not isinstance(value, PlainScalar):
        return value
    if value in _NULLS:
        return None
    is_json = value.lower() in ("true", "false") or _NUMBER.fullmatch(value)
    return json.loads(value.lower()) if is_json else str(value)
