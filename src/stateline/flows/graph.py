"""All of an agent's flows, checked against each other, its tools and its schema."""

import os
import re
import warnings
from collections.abc import Iterable, Iterator, Mapping
from functools import reduce
from typing import Any

from stateline.flows.arguments import misfit
from stateline.flows.conditions import condition_paths
from stateline.flows.files import FilePath, flow_files
from stateline.flows.flow import Flow, by_name
from stateline.flows.parts import Edge, Node, refuse
from stateline.flows.place import Place
from stateline.flows.placeholders import placeholder_paths, rootless_paths
from stateline.flows.references import check_path
from stateline.state.errors import SchemaError, suggest
from stateline.state.schema import Schema
from stateline.state.values import dotted

Flows = Flow | FilePath | Iterable[Flow | FilePath]
"""Flows, YAML files and folders of them, or a single one of those."""
Tools = Mapping[str, Mapping[str, Any]]

_EDGE_ORDER = ("condition", "prompt", "plain")


class Graph:
    """`tools` maps each tool's name to the JSON Schema of its parameters."""

    def __init__(self, flows: Flows, tools: Tools, schema: Schema) -> None:
        self.flows = list(_load(flows))
        self._starts = _starts(self.flows)
        self.nodes = by_name(node for flow in self.flows for node in flow.nodes)
        self.entry = next((node for node in self.nodes.values() if node.type == "trigger"), None)
        if self.flows and not self.entry:
            advice = "Add a node with `type: trigger`, and an edge from it to the first step."
            raise self.flows[0].place.at("nodes").error(f"No flow has a trigger to start at. {advice}")

        edges = [edge for flow in self.flows for edge in flow.edges]
        self._edges: dict[str, list[Edge]] = {}
        for edge in sorted(edges, key=lambda edge: _EDGE_ORDER.index(edge.kind)):
            self._edges.setdefault(edge.source, []).append(edge)

        tool_nodes = {name for name, node in self.nodes.items() if node.type == "tool"}
        for node in self.nodes.values():
            _check_tools(node, tools)
        parts: list[Node | Edge] = [*self.nodes.values(), *edges]
        for part in parts:
            self._check_target(part)
            _check_paths(part, schema, tool_nodes)
            _warn_of_missing_roots(part, schema)
        for node in self.nodes.values():
            if node.type == "jump":
                self._edges[node.name] = [Edge(node.name, self.target(node))]
        self.node_tools = {node.tool_name for node in self.nodes.values()}
        self.filled_tools = {n.tool_name for n in self.nodes.values() if n.tool_name and n.parameters}
        """The tools whose arguments a flow fills from the state, which end users must not see."""

    def edges(self, node_name: str) -> list[Edge]:
        """The edges from a node in the order to try them: conditions, prompts, then the plain one."""
        return list(self._edges.get(node_name, ()))

    def target(self, node: Node) -> str:
        """The name of the node that a jump goes to. A node wins over a flow of the same name."""
        name = node.target or ""
        return name if name in self.nodes else self._starts[name]

    def warn_of_unhandled_failures(self) -> None:
        """Warn of a tool node that takes the same edge after an error or a denial as after a success."""
        for node in self.nodes.values():
            edges = self.edges(node.name) if node.type == "tool" else []
            if edges and edges[-1].condition is None and not any(map(_tests_result, edges)):
                advice = f"Add an edge such as {{source: {node.name}, target: NODE, condition: failed}}."
                text = f"{edges[-1]} is followed even if {node.tool_name!r} fails or is denied. {advice}"
                warnings.warn(str(edges[-1].place.error(text)), stacklevel=3)

    def _check_target(self, part: Node | Edge) -> None:
        if (name := part.target) is None or name in self.nodes:
            return
        if isinstance(part, Edge):
            hint = " (only a jump goes to a flow)" if name in self._starts else suggest(name, self.nodes)
            refuse(part, "target", f"unknown node {name!r}{hint}.")
        if name not in self._starts:
            hint = suggest(name, [*self.nodes, *self._starts])
            refuse(part, "target", f"unknown node or flow {name!r:.100}{hint}.")


def _load(flows: Flows) -> Iterator[Flow]:
    single = isinstance(flows, str | bytes | Mapping) or not isinstance(flows, Iterable)
    given: Iterable[object] = [flows] if single else flows  # type: ignore[assignment]
    for item in given:
        if isinstance(item, Flow):
            yield item
        elif isinstance(item, str | os.PathLike):
            yield from map(Flow.load, flow_files(item))
        else:
            raise SchemaError(f"`flows` takes Flow objects, YAML files or a folder; got {item!r:.80}.")


def _starts(flows: list[Flow]) -> dict[str, str]:
    named: dict[str, Flow] = {}
    for flow in flows:
        if first := named.get(flow.name):
            where = f" (first in {first.place.source})" if first.place.source else ""
            raise flow.place.at("name").error(f"Flow {flow.name!r}: duplicate name{where}. Rename one.")
        named[flow.name] = flow
    return {name: flow.start.name for name, flow in named.items()}


def _check_tools(node: Node, tools: Tools) -> None:
    key, names = ("tool_name", [node.tool_name]) if node.tool_name else ("tools", node.tools or ())
    for name in names:
        if name not in tools:
            hint = suggest(name, tools) or " (pass it to the agent in `tools`)"
            refuse(node, key, f"unknown tool {name!r:.100}{hint}.")
    for name in node.parameters:
        schema = tools[node.tool_name or ""]
        if not _takes(schema, name):
            known = schema.get("properties", {})
            hint = suggest(name, known) or f" (it takes {', '.join(known) or 'none'})"
            problem = f"the tool {node.tool_name!r} has no parameter {name!r:.100}{hint}."
            raise node.place.at("parameters").at(name).error(f"{node}: {problem}")
    if node.tool_name and (found := misfit(node.parameters, tools[node.tool_name], tools[node.tool_name])):
        path, problem = ("parameters", *found[0]), found[1]
        raise reduce(Place.at, path, node.place).error(f"{node}: {dotted(path)} {problem}.")


def _takes(schema: Mapping[str, Any], name: str) -> bool:
    """Unlike in JSON Schema, a list of properties is taken as complete unless the schema says otherwise."""
    if name in schema.get("properties", ()) or schema.keys() & {"$ref", "allOf", "anyOf", "oneOf"}:
        return True
    if any(re.search(pattern, name) for pattern in schema.get("patternProperties", ())):
        return True
    return schema.get("additionalProperties", "properties" not in schema) is not False


def _check_paths(part: Node | Edge, schema: Schema, tool_nodes: set[str]) -> None:
    found = [(path, place) for text, place in part.templates() for path in placeholder_paths(text)]
    if isinstance(part, Edge) and isinstance(part.condition, str):
        found += [(path, part.place.at("condition")) for path in condition_paths(part.condition)]
    for path, place in found:
        with place.blamed(str(part)):
            check_path(path, schema.shape, tool_nodes)


def _tests_result(edge: Edge) -> bool:
    if not isinstance(edge.condition, str):
        return callable(edge.condition)  # What a function reads cannot be known.
    results = [("failed",), ("tools",), ("tools", edge.source)]
    return any(path[:2] in results for path in condition_paths(edge.condition))


def _warn_of_missing_roots(part: Node | Edge, schema: Schema) -> None:
    """This is only a warning, since a prompt may show the model a template such as "Dear {name}"."""
    for text, place in part.templates():
        for path in rootless_paths(text):
            if path[0] in schema.shape.fields:
                advice = f"For the memory's value, write {{memory.{dotted(path)}}}."
                warning = place.error(f"{part}: {{{dotted(path)}}} is left as it is. {advice}")
                warnings.warn(str(warning), stacklevel=2)
