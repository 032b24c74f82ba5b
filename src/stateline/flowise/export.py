"""State from a flow that Flowise exported."""

from collections.abc import Mapping
from typing import Any

from stateline.flowise.files import FilePath, parse_json, read_text
from stateline.flowise.node import StateNode
from stateline.flowise.schema import DeclaredSchema
from stateline.flowise.table import state_from_grid
from stateline.state.errors import SchemaError
from stateline.state.values import Json

_START_NODE = "startAgentflow"


def state_from_export(
    path: FilePath, *, variables: Mapping[str, Any] | None = None, flow: Mapping[str, Any] | None = None
) -> DeclaredSchema:
    """The schema that an export's State node declares, or in a newer export its Start node."""
    export = parse_json(read_text(path), str(path))
    try:
        id, name, inputs = _declaring_node(export)
        if name == _START_NODE:
            return state_from_grid(inputs.get("startState"), f"{id}.startState")
        return StateNode(id, inputs).build(variables=variables, flow=flow).schema
    except SchemaError as error:
        raise SchemaError(f"{path}: {error}") from None


def _declaring_node(export: Json) -> tuple[str, str, dict[str, Json]]:
    match export:
        case {"nodes": list(nodes)}:
            pass
        case {"flowData": str(text)}:  # Flowise's API returns a flow in this form.
            return _declaring_node(parse_json(text, "flowData"))
        case _:
            raise SchemaError('This is not a Flowise export, which is an object with a list of "nodes".')
    found = []
    for node in nodes:
        match node:
            case {"data": {"name": str(name)} as data} if name in (StateNode.name, _START_NODE):
                id, inputs = str(data.get("id") or node.get("id") or name), data.get("inputs") or {}
                if not isinstance(inputs, dict):
                    raise SchemaError(f"Node {id}: its inputs must be an object, not {inputs!r:.60}.")
                found.append((id, name, inputs))
    if not found:
        raise SchemaError(f"The flow has no State node ({StateNode.name}) or Start node ({_START_NODE}).")
    if len(found) > 1:
        raise SchemaError(f"Several nodes declare state: {', '.join(id for id, _, _ in found)}. Keep one.")
    return found[0]
