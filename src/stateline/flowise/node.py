"""Flowise's State node, which builds a schema from the node's inputs."""

import warnings
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from stateline.flowise.code import state_from_code
from stateline.flowise.rows import blank
from stateline.flowise.schema import DeclaredSchema, Key
from stateline.flowise.table import state_from_grid
from stateline.state.errors import SchemaError

START = "__start__"  # This is the name of LangGraph's start node.
_TABLE, _CODE = _TABS = "stateMemoryUI", "stateMemoryCode"


@dataclass(frozen=True)
class BuiltNode:
    id: str
    schema: DeclaredSchema
    """Pass this to `Sessions` or `Agent`."""
    name: str = "state"
    label: str = "state"
    type: str = "state"
    output: str = START

    @property
    def node(self) -> dict[str, Key]:
        return dict(self.schema.keys)


class StateNode:
    """Flowise's State node. `inputs` is the node's `data.inputs` in an export."""

    name = "seqState"
    label = "State"
    type = "State"
    category = "Sequential Agents"
    version = 2.0
    default_code = "{ aggregate: { value: (items, more) => items.concat(more), default: () => [] } }"

    def __init__(self, id: str, inputs: Mapping[str, Any] | None = None) -> None:
        if not isinstance(inputs, Mapping | None):
            raise SchemaError(f"Node {id}: its inputs must be an object, not {inputs!r:.60}.")
        self.id, self.inputs = id, dict(inputs or {})

    def build(
        self, *, variables: Mapping[str, Any] | None = None, flow: Mapping[str, Any] | None = None
    ) -> BuiltNode:
        """Read the node's inputs. The `schema` of the result is what `Sessions` and `Agent` take."""
        return BuiltNode(self.id, self._schema(variables, flow))

    def _schema(self, variables: Mapping[str, Any] | None, flow: Mapping[str, Any] | None) -> DeclaredSchema:
        override = self.inputs.get("stateMemory")
        if not blank(override) and override not in _TABS:
            return state_from_grid(override, f"{self.id}.stateMemory")
        choice = f"selectedStateTab_{self.id}"
        if not (self.inputs.get(choice) or self.inputs.get(_TABLE) or blank(self.inputs.get(_CODE))):
            text = f"Node {self.id}: the state is empty, since its code counts only if {choice} is {_CODE}."
            warnings.warn(text, stacklevel=3)
        tab = str(self.inputs.get(choice) or _TABLE).removesuffix(f"_{self.id}")
        if tab == _TABLE:
            return state_from_grid(self.inputs.get(_TABLE), f"{self.id}.{_TABLE}")
        if tab != _CODE:
            raise SchemaError(f"Node {self.id}: the selected tab is {_TABLE} or {_CODE}, not {tab!r:.60}.")
        code = self.inputs.get(_CODE, self.default_code)
        return DeclaredSchema({}) if blank(code) else state_from_code(code, variables=variables, flow=flow)
