"""Renders a flow as Mermaid text, or as JSON for another program to draw."""

import re
from collections.abc import Sequence
from dataclasses import fields

from stateline.flows.parts import Edge, Node
from stateline.state.values import Json, copy

_SHAPES = {"trigger": "([{}])", "prompt": "[{}]", "tool": "[[{}]]", "junction": "{{{}}}", "jump": ">{}]"}
_LABEL_LENGTH = 120


def mermaid(nodes: Sequence[Node], edges: Sequence[Edge], current: str | None) -> str:
    # Generate ids, because a node's name could be a Mermaid keyword such as `end`.
    ids = {node.name: f"n{number}" for number, node in enumerate(nodes)}
    lines = [ids[n.name] + _SHAPES[n.type].format(_quoted(n.display_name or n.name)) for n in nodes]
    arrows = [(edge.source, _arrow(edge), edge.target) for edge in edges]
    arrows += [(node.name, "==>", node.target) for node in nodes if node.target]
    for source, arrow, target in arrows:
        if target not in ids:  # The target is in another flow.
            ids[target] = f"n{len(ids)}"
            lines.append(f"{ids[target]}[/{_quoted(target)}/]")
        lines.append(f"{ids[source]} {arrow} {ids[target]}")
    if current in ids:
        lines += ["classDef current stroke-width:4px", f"class {ids[current]} current"]
    return "\n    ".join(["flowchart TD", *lines]) + "\n"


def node_json(node: Node) -> dict[str, Json]:
    return {field.name: copy(getattr(node, field.name)) for field in fields(node) if field.name != "place"}


def edge_json(edge: Edge) -> dict[str, Json]:
    ends = {"source": edge.source, "target": edge.target}
    return {**ends, "type": edge.kind, "condition": _condition(edge), "prompt": edge.prompt}


def _condition(edge: Edge) -> str | None:
    if callable(edge.condition):
        return f"{getattr(edge.condition, '__name__', type(edge.condition).__name__)}()"
    return edge.condition


def _arrow(edge: Edge) -> str:
    if edge.prompt:
        return f"-.->|{_quoted(edge.prompt)}|"
    return f"-->|{_quoted(condition)}|" if (condition := _condition(edge)) else "-->"


def _quoted(text: str) -> str:
    """Quote and escape a label, because Mermaid reads HTML, Markdown, icons and directives in labels."""
    text = " ".join(text.split()) or "?"
    if len(text) > _LABEL_LENGTH:
        text = text[: _LABEL_LENGTH - 1] + "…"
    markup = r"[^\w .,'?!=()/-]|(?<![^\W_])_|_(?![^\W_])|^-|(?<=\d)[.)](?= )"
    return '"' + re.sub(markup, lambda match: f"#{ord(match[0])};", text) + '"'
