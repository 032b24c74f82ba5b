"""The `Model` protocol and its adapters. An adapter and its vendor's SDK are imported on first use."""

from typing import TYPE_CHECKING

from stateline.models.base import Model, Reasoning, Reply, Request, ToolSpec, Usage
from stateline.models.providers import PROVIDERS, open_model
from stateline.state.lazy import lazily

if TYPE_CHECKING:
    from stateline.models.anthropic_messages import Anthropic
    from stateline.models.hosted import Azure, DeepSeek, Gemini, Groq, Mistral, OpenRouter
    from stateline.models.ollama import Ollama
    from stateline.models.openai_chat import OpenAIChat
    from stateline.models.openai_responses import OpenAIResponses
else:
    __getattr__ = lazily(__name__, **dict(PROVIDERS.values()))

__all__ = [
    "Anthropic",
    "Azure",
    "DeepSeek",
    "Gemini",
    "Groq",
    "Mistral",
    "Model",
    "Ollama",
    "OpenAIChat",
    "OpenAIResponses",
    "OpenRouter",
    "Reasoning",
    "Reply",
    "Request",
    "ToolSpec",
    "Usage",
    "open_model",
]
