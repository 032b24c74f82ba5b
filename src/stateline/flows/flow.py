"""A flow: named steps, and the edges between them."""

import re
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any, Self

from stateline.flows import drawing, files
from stateline.flows.mappings import read_edge, read_flow, read_node
from stateline.flows.parts import Edge, Node, check_name, refuse
from stateline.flows.place import NOWHERE, Place
from stateline.state.errors import SchemaError, suggest
from stateline.state.text import decode_declaration


class Flow:
    """Named steps and the edges between them, which steer an agent's conversation.

    Args:
        name: The flow's name.
        nodes: The steps, as `Node` objects or as dicts in the form that YAML has.
        edges: The transitions, as `Edge` objects or dicts.
        place: Where the flow was read from, for error messages. `load` sets it.
    """

    def __init__(
        self,
        name: str,
        nodes: Iterable[Node | Mapping[str, Any]],
        edges: Iterable[Edge | Mapping[str, Any]] = (),
        *,
        place: Place = NOWHERE,
    ) -> None:
        check_name(name, "A flow's name", place.at("name"))
        self.name, self.place = name, place
        self.nodes = [read_node(*item) for item in _items(nodes, "nodes", place)]
        self.edges = [read_edge(*item) for item in _items(edges, "edges", place)]
        if not self.nodes:
            raise place.at("nodes").error(f"Flow {name!r} has no nodes.")
        self._check_sources(by_name(self.nodes))

    def __repr__(self) -> str:
        return f"<Flow {self.name!r}: {len(self.nodes)} nodes, {len(self.edges)} edges>"

    @classmethod
    def load(cls, path: files.FilePath) -> Self:
        """Read a YAML file. A flow with no `name` is named after the file."""
        return cls._parse(files.read_text(path), str(path), Path(path).stem)

    @classmethod
    def from_yaml(cls, text: str) -> Self:
        """Read a flow from YAML text."""
        if not isinstance(text, str | bytes) or re.fullmatch(r"(?i)\S+\.ya?ml", str(text)):
            raise SchemaError(f"`from_yaml` takes YAML text, not {text!r:.200}. For a file, use Flow.load.")
        files.check_size(len(text), "The flow's YAML")
        if isinstance(text, bytes):
            text = decode_declaration(text, "The flow's YAML", stacklevel=2)
        return cls._parse(text, "<yaml>", "flow")

    @classmethod
    def _parse(cls, text: str, source: str, default_name: str) -> Self:
        from stateline.flows.yaml_text import parse  # PyYAML is slow to import.

        fields, place = read_flow(*parse(text, source))
        return cls(**{"name": default_name, **fields}, place=place)

    @property
    def start(self) -> Node:
        """Where a jump to this flow lands: its first trigger, or else its first node."""
        return next((node for node in self.nodes if node.type == "trigger"), self.nodes[0])

    def to_mermaid(self, current: str | None = None) -> str:
        """A Mermaid flowchart, with the node named `current` marked."""
        return drawing.mermaid(self.nodes, self.edges, current)

    def to_json(self) -> dict[str, Any]:
        """The name, nodes and edges as plain JSON. A condition that is a function is given by its name."""
        nodes, edges = map(drawing.node_json, self.nodes), map(drawing.edge_json, self.edges)
        return {"name": self.name, "nodes": list(nodes), "edges": list(edges)}

    def _check_sources(self, nodes: Mapping[str, Node]) -> None:
        plain: dict[str, Edge] = {}
        for edge in self.edges:
            if edge.source not in nodes:
                hint = suggest(edge.source, nodes)
                refuse(edge, "source", f"flow {self.name!r} has no node {edge.source!r}{hint}.")
            if nodes[edge.source].type == "jump":
                refuse(edge, "source", "a jump goes to its `target`, so no edge may leave it.")
            if edge.kind == "plain":
                if first := plain.get(edge.source):
                    problem = f"{edge.source!r} has a plain edge already, to {first.target!r}"
                    refuse(edge, "source", f"{problem}. Give one of them a `condition` or a `prompt`.")
                plain[edge.source] = edge


def by_name(nodes: Iterable[Node]) -> dict[str, Node]:
    named: dict[str, Node] = {}
    for node in nodes:
        if first := named.get(node.name):
            where = f" (first at {first.place})" if first.place.source else ""
            refuse(node, "name", f"duplicate name{where}. Rename one: names are unique across all flows.")
        named[node.name] = node
    return named


def _items(given: object, key: str, flow: Place) -> list[tuple[object, Place]]:
    place = flow.at(key)
    if isinstance(given, str | Mapping) or not isinstance(given, Iterable):
        raise place.error(f"`{key}` must be a list. In YAML, start each item with '- '.")
    return [(item, place.at(index)) for index, item in enumerate(given)]
