"""Flows: declaring, loading, checking and drawing them, and the planner that walks them."""

from stateline.flows.conditions import holds
from stateline.flows.flow import Flow
from stateline.flows.graph import Flows, Graph
from stateline.flows.parts import Edge, Node
from stateline.flows.placeholders import fill, fill_values
from stateline.flows.references import roots

__all__ = ["Edge", "Flow", "Flows", "Graph", "Node", "fill", "fill_values", "holds", "roots"]
