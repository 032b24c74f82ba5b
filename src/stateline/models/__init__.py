"""The `Model` protocol and its adapters. No vendor's SDK is imported until a model is used."""

from stateline.models.anthropic_messages import Anthropic
from stateline.models.base import Model, Reasoning, Reply, Request, ToolSpec, Usage
from stateline.models.hosted import Azure, DeepSeek, Gemini, Groq, Mistral, OpenRouter
from stateline.models.ollama import Ollama
from stateline.models.openai_chat import OpenAIChat
from stateline.models.openai_responses import OpenAIResponses
from stateline.models.providers import open_model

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
