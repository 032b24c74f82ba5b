"""The `Model` protocol, and the requests and replies that pass between an agent and a model."""

from collections.abc import AsyncIterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Protocol, runtime_checkable

from stateline.state.messages import Message, ToolCall
from stateline.state.usage import Usage as Usage

# These are sent where a provider needs a message from the user, or some text in one.
OPENING = "[The conversation begins.]"
CONTINUE = "[Continue.]"
EMPTY = "[An empty message.]"


@dataclass(frozen=True)
class ToolSpec:
    """A tool as the model sees it."""

    name: str
    """The tool's name."""
    description: str
    """What the tool is for."""
    parameters: Mapping[str, Any]
    """The JSON Schema of the tool's arguments."""


@dataclass(frozen=True)
class Request:
    """What an agent sends to a `Model` to get one reply."""

    messages: Sequence[Message]
    """The conversation, oldest first.

    It already meets a strict provider's rules. Each call has a unique id and one result right after it, no
    assistant message is empty, and `opaque` data is present only if this model made it.
    """
    instructions: str = ""
    """The system prompt."""
    tools: Sequence[ToolSpec] = ()
    """The tools that the model may call."""
    output: Mapping[str, Any] | None = None
    """The JSON Schema, always of an object, that the reply's text must follow."""
    settings: Mapping[str, Any] = field(default_factory=dict)
    """The agent's `model_settings`, which use the provider's own parameter names."""
    reasoning: bool = False
    """Whether the caller wants the model's reasoning streamed, as `Reasoning` pieces."""
    last_try: bool = False
    """Whether earlier answers failed to follow `output`. If so, leave out the tools if that helps."""


@dataclass(frozen=True)
class Reasoning:
    """A piece of a model's reasoning. A model yields these only for a request that asks for them."""

    text: str
    """The new text, which follows the earlier pieces."""


@dataclass(frozen=True)
class Reply:
    """Everything in a model's reply except its text, which is streamed."""

    tool_calls: Sequence[ToolCall] = ()
    """The tools that the model calls."""
    usage: Usage = field(default=Usage())
    """The tokens that the request used."""
    opaque: Any = None
    """Provider JSON, such as reasoning, to store. Later requests have it in `message.opaque["data"]`."""
    truncated: bool = False
    """Whether the provider cut the reply short, for example at the token limit."""
    model: str | None = None
    """The name of the model that answered, if that is not the one that was asked."""


@runtime_checkable
class Model(Protocol):
    """What an agent needs of a model. Any object with these two members is one."""

    @property
    def name(self) -> str:
        """A name such as "openai:gpt-5". Opaque data is sent back only to a model of the same name."""

    def stream(self, request: Request) -> AsyncIterator[str | Reasoning | Reply]:
        """Yield the text in pieces, then one `Reply`. Raise `ModelError` when retrying is of no use."""
