"""Describes an agent's steps as a graph that LangChain can draw."""

from collections.abc import Iterator
from typing import Any

from langchain_core.runnables.graph import Edge, Graph
from langgraph.constants import END, START

from stateline import flows
from stateline.agent.agent import Agent
from stateline.flows.drawing import edge_json


def drawing(agent: Agent[Any]) -> Graph:
    if agent.flows:
        names, edges = list(agent.graph.nodes), list(_flow_edges(agent.graph))
    else:
        names = ["agent", "tools"] if agent.tools or agent.roles else ["agent"]
        loop = [Edge("agent", "tools", conditional=True), Edge("tools", "agent")] if "tools" in names else []
        edges = [Edge(START, "agent"), *loop, Edge("agent", END, conditional=bool(loop))]
    graph = Graph(edges=edges)
    for name in (START, *names, END):
        graph.add_node(None, name)
    return graph


def _flow_edges(graph: flows.Graph) -> Iterator[Edge]:
    for name, node in graph.nodes.items():
        if node.type == "trigger":
            yield Edge(START, name, conditional=node is not graph.entry)
        edges = graph.edges(name)
        chosen = any(edge.kind != "plain" for edge in edges)
        for edge in edges:
            yield Edge(name, edge.target, edge.prompt or edge_json(edge)["condition"], chosen)
        if node.type == "jump":
            yield Edge(name, graph.target(node))
        elif all(edge.kind != "plain" for edge in edges):
            yield Edge(name, END, conditional=chosen)
