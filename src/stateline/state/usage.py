"""What requests to a model cost, and how a commit's note records that."""

from collections.abc import Mapping
from dataclasses import dataclass
from operator import add
from typing import Any


@dataclass(frozen=True)
class Usage:
    """The tokens that requests to a model used, as the provider reported them. Add two with `+`."""

    input_tokens: int = 0
    """The whole input, including the parts that were read from or written to the provider's cache."""
    output_tokens: int = 0
    """The whole output, including reasoning."""
    cached_tokens: int = 0
    """The part of the input that the provider read from its cache."""
    requests: int = 0
    """The number of requests to the model."""
    cache_write_tokens: int = 0
    """The part of the input that the provider wrote to its cache."""

    @property
    def total_tokens(self) -> int:
        """The input and output tokens together."""
        return self.input_tokens + self.output_tokens

    def __add__(self, other: "Usage") -> "Usage":
        return Usage(*map(add, vars(self).values(), vars(other).values()))


def usage_note(usage: Usage, model: str) -> dict[str, Any]:
    """The first release reads exactly four counts under `usage`, so the fifth has a key of its own."""
    *counts, written = vars(usage).values()
    return {"usage": counts, "model": model} | ({"cache_write_tokens": written} if written else {})


def noted_usage(note: Mapping[str, Any]) -> Usage | None:
    if "usage" not in note:
        return None
    input, output, cached, requests = note["usage"]
    return Usage(input, output, cached, requests, note.get("cache_write_tokens", 0))
