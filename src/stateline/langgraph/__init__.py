"""Presents an agent as a LangGraph graph. The graph keeps no state: it reads and writes the session's log."""

from stateline.state.errors import missing_extra

try:
    import langgraph.types  # noqa: F401
except ImportError as error:
    raise missing_extra("`compiled_graph`", "langgraph") from error

from stateline.langgraph.graph import AgentGraph

__all__ = ["AgentGraph"]
