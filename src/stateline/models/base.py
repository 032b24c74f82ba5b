"""What an agent needs from a model. An adapter turns a `Request` into one wire format."""

from collections.abc import AsyncIterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Protocol, runtime_checkable

from stateline.state.messages import Message, ToolCall

OPENING = "[The conversation begins.]"


@dataclass(frozen=True)
class ToolSpec:
    """A tool as the model sees it."""

    name: str
    description: str
    parameters: Mapping[str, Any]


@dataclass(frozen=True)
class Request:
    messages: Sequence[Message]
    """Ready for a strict provider: each call has a unique id and is directly followed by its one result,
    no assistant message is empty, and `opaque` data is present only if this model made it."""
    instructions: str = ""
    tools: Sequence[ToolSpec] = ()
    output: Mapping[str, Any] | None = None
    """The JSON Schema, always of an object, that the reply's text must follow."""
    settings: Mapping[str, Any] = field(default_factory=dict)
    """The agent's `model_settings`, in the provider's own words."""


@dataclass(frozen=True)
class Usage:
    input_tokens: int = 0
    output_tokens: int = 0
    cached_tokens: int = 0
    """The part of the input that the provider read from its cache."""
    requests: int = 0

    @property
    def total_tokens(self) -> int:
        return self.input_tokens + self.output_tokens

    def __add__(self, other: "Usage") -> "Usage":
        return Usage(*(a + b for a, b in zip(vars(self).values(), vars(other).values(), strict=True)))


@dataclass(frozen=True)
class Reply:
    """What a model's answer holds besides its text."""

    tool_calls: Sequence[ToolCall] = ()
    usage: Usage = Usage()
    opaque: Any = None
    """JSON, such as reasoning, to keep with the message. It returns as `message.opaque["data"]`."""
    truncated: bool = False
    """The provider cut the answer short, say at the token limit."""


@runtime_checkable
class Model(Protocol):
    @property
    def name(self) -> str:
        """Such as "openai:gpt-5". Opaque data returns only to a model of the same name."""

    def stream(self, request: Request) -> AsyncIterator[str | Reply]:
        """Yield the text in pieces, then one `Reply`. Raise `ModelError` when retrying is of no use."""
