"""An agent as the LLM service of a Pipecat pipeline."""

from importlib.util import find_spec

from stateline.state.errors import MissingExtraError

if not find_spec("pipecat"):
    raise MissingExtraError("A Pipecat pipeline", "pipecat")

from stateline.pipecat.service import StatelineLLMService

__all__ = ["StatelineLLMService"]
