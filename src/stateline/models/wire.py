"""Helpers that the providers' request and reply formats share."""

import json
import logging
import re
import weakref
from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import lru_cache
from typing import Any, TypeVar

from pydantic_core import from_json

from stateline.models.base import Request, Usage
from stateline.state.messages import Message

Body = dict[str, Any]
T = TypeVar("T")

logger = logging.getLogger("stateline")


def cached_per_message(render: Callable[[Message], T]) -> Callable[[Message], T]:
    """Cache a message's rendering for as long as the message lives, since each step sends all history.

    Requests share the cached value, so copy it before you change it.
    """
    cache: dict[int, tuple[T, object]] = {}  # Key by id, as hashing costs more than rendering.

    def rendered(message: Message) -> T:
        if entry := cache.get(id(message)):
            return entry[0]
        key, value = id(message), render(message)
        cache[key] = value, weakref.ref(message, lambda _: cache.pop(key, None))
        return value

    return rendered


def with_tools(body: Body, tools: list[Body]) -> Body:
    """Add the agent's tools to any that the settings name, such as the provider's own web search."""
    if tools := [*tools, *(body.get("tools") or ())]:
        return body | {"tools": tools}
    # A session may disable every tool, and providers refuse these keys in a request that has no tools.
    return body | dict.fromkeys(("tools", "tool_choice", "parallel_tool_calls"))


@lru_cache(maxsize=1024)
def safe_name(name: str) -> str:
    # A model can invent any name, and one that the provider refuses would block every later turn.
    return re.sub(r"[^a-zA-Z0-9_-]", "_", name)[:64] or "_"


def as_object(text: str) -> Body | None:
    try:
        value = from_json(text, allow_inf_nan=False)
    except (ValueError, TypeError):
        return None
    return value if isinstance(value, dict) else None


def object_arguments(text: str) -> str:
    """Wrap a past call's arguments in a JSON object if they are not one, as many servers parse them."""
    if as_object(text) is not None:
        return text
    return json.dumps({"invalid_arguments": text}) if text.strip() else "{}"


def final_arguments(text: str, truncated: bool) -> str:
    """Turn empty arguments into `{}`, or into invalid JSON if truncated, so that the call does not run."""
    return text if text.strip() else "{" if truncated else "{}"


def openai_usage(counts: Body, input_key: str, output_key: str) -> Usage:
    counts = counts | (counts.get(f"{input_key}_details") or {})

    def first(*keys: str) -> int:
        return int(next(filter(None, map(counts.get, keys)), 0))

    input = first(input_key)
    # Gemini and xAI count thinking only in the total.
    output = max(first(output_key), first("total_tokens") - input if input else 0)
    read = first("cached_tokens", "prompt_cache_hit_tokens", "num_cached_tokens", "cache_read_input_tokens")
    written = first("cache_write_tokens", "cache_creation_tokens", "cache_creation_input_tokens")
    return Usage(input, output, read, requests=1, cache_write_tokens=written)


def parts(message: Message) -> list[Body]:
    """Return the content as a list of text parts and attachments."""
    if not isinstance(message.content, list):
        return [{"type": "text", "text": message.content or ""}]
    return [{"type": "text", "text": p["refusal"]} if p["type"] == "refusal" else p for p in message.content]


def plain_text(message: Message) -> str:
    """Return the content as text, with a note in place of each attachment."""
    return "".join(p["text"] if p["type"] == "text" else left_out(p) for p in parts(message))


def with_fewer_attachments(request: Request) -> Request | None:
    """Drop the older half of past attachments, since one whose link has expired would fail every turn.

    Attachments from the last user message on are kept: a reply that ignores them is worse than an error.
    """
    messages = list(request.messages)
    last = max((index for index, message in enumerate(messages) if message.role == "user"), default=0)
    past = [index for index in range(last) if any(part["type"] != "text" for part in parts(messages[index]))]
    for index in past[: (len(past) + 1) // 2]:
        messages[index] = replace(messages[index], content=plain_text(messages[index]))
    return replace(request, messages=messages) if past else None


def left_out(part: Mapping[str, Any]) -> str:
    """Return a note to send in place of an unsupported attachment. An error would fail every later turn."""
    kind = {"image_url": "An image", "input_audio": "An audio clip"}.get(part["type"], "A file")
    logger.warning("%s was left out of a request, as the model's API does not take it in that form.", kind)
    return f"[{kind} was attached here, in a form that this model cannot read.]"
