"""LangGraph, both ways: an agent as a graph, and a checkpointer that keeps a graph's threads as sessions."""

from stateline.state.errors import MissingExtraError

try:
    import langgraph.types  # noqa: F401
except ImportError as error:
    raise MissingExtraError("`compiled_graph` or `StatelineSaver`", "langgraph") from error

from stateline.langgraph.graph import AgentGraph
from stateline.langgraph.saver import StatelineSaver

__all__ = ["AgentGraph", "StatelineSaver"]
