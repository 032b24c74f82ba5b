"""An agent as a LangGraph graph. It is a view: the session's log is the only state."""

from stateline.state.errors import missing_extra

try:
    import langgraph.types  # noqa: F401
except ImportError as error:
    raise missing_extra("`compiled_graph`", "langgraph") from error

from stateline.langgraph.graph import AgentGraph

__all__ = ["AgentGraph"]
