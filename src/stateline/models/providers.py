"""Opens a model from a name such as "openai:gpt-5"."""

import re
from collections.abc import Sequence
from importlib import import_module

from stateline.models.base import Model
from stateline.models.fallback import Fallback
from stateline.state.errors import ModelError, closest

ModelLike = str | Model | Sequence[str | Model]

# The class of each provider's models, and its module.
PROVIDERS = {
    "openai": ("OpenAIChat", "openai_chat"),
    "openai-responses": ("OpenAIResponses", "openai_responses"),
    "anthropic": ("Anthropic", "anthropic_messages"),
    "ollama": ("Ollama", "ollama"),
    "gemini": ("Gemini", "hosted"),
    "groq": ("Groq", "hosted"),
    "mistral": ("Mistral", "hosted"),
    "deepseek": ("DeepSeek", "hosted"),
    "openrouter": ("OpenRouter", "hosted"),
    "azure": ("Azure", "hosted"),
}


def open_model(model: ModelLike) -> Model:
    """Return the model named "PROVIDER:NAME", or the given `Model`. This needs no key and does no I/O.

    A list gives one model that falls back from each to the next.
    """
    if isinstance(model, list | tuple) and model:
        return Fallback([*map(open_model, model)])
    if isinstance(model, Model) and not isinstance(model, type):
        return model
    forms = " or ".join(f"'{provider}:NAME'" for provider in PROVIDERS)
    if not isinstance(model, str):
        kind = "type" if isinstance(model, type) else type(model).__name__
        raise ModelError(f"A model must be {forms}, or a Model object, not {kind}.")
    provider, _, name = (part.strip() for part in model.partition(":"))
    if provider in PROVIDERS and name:
        kind, module = PROVIDERS[provider]
        opened: Model = getattr(import_module(f"stateline.models.{module}"), kind)(name)
        return opened
    raise ModelError(f"Unknown model {model[:100]!r}{_hint(model[:100].strip())}. Write {forms}.")


def _hint(spec: str) -> str:
    """Suggest a fix for a misspelt provider, a slash in place of the colon, or a missing provider."""
    provider, name = [*re.split("[:/]", spec, maxsplit=1), ""][:2]
    close = closest(provider, PROVIDERS, cutoff=0.8)
    # "llama3:8b" is a model's name, not a misspelt "ollama".
    if close and re.fullmatch("[a-zA-Z_-]+", provider):
        return f" (did you mean '{close}:{name or 'NAME'}'?)"
    if re.match(r"gpt-\d|o\d", spec):
        return f" (did you mean 'openai:{spec}'?)"
    if spec.startswith("gemini-"):
        return f" (did you mean 'gemini:{spec}'?)"
    if spec.startswith("claude-"):
        return f" (did you mean 'anthropic:{spec}'?)"
    return ""
