"""A LangGraph checkpointer. It reaches the store only through the public `Sessions` and `Session`."""

from stateline.langgraph.saver.saver import StatelineSaver

__all__ = ["StatelineSaver"]
