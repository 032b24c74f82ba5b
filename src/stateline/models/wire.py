"""What the wire formats have in common."""

import json
import logging
import re
import weakref
from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import lru_cache
from typing import Any, TypeVar

from pydantic_core import from_json

from stateline.models.base import Request, ToolSpec
from stateline.models.tool_schema import tool_schema
from stateline.state.messages import Message

Body = dict[str, Any]
T = TypeVar("T")

logger = logging.getLogger("stateline")


def once(render: Callable[[Message], T]) -> Callable[[Message], T]:
    """Keep a message's rendering for as long as the message lives, since each step sends all history.

    Requests share what is returned, so they must copy it to change it.
    """
    kept: dict[int, tuple[T, object]] = {}  # By identity: hashing a message costs more than rendering it.

    def rendered(message: Message) -> T:
        if entry := kept.get(id(message)):
            return entry[0]
        key, value = id(message), render(message)
        kept[key] = value, weakref.ref(message, lambda _: kept.pop(key, None))
        return value

    return rendered


def with_tools(body: Body, tools: list[Body]) -> Body:
    """Add the agent's tools to any that the settings name, such as the provider's own web search."""
    if tools := [*tools, *(body.get("tools") or ())]:
        return body | {"tools": tools}
    # A session may disable every tool, and these are then refused.
    return body | dict.fromkeys(("tools", "tool_choice", "parallel_tool_calls"))


def function(tool: ToolSpec) -> Body:
    return {"name": tool.name, "description": tool.description, "parameters": tool_schema(tool.parameters)}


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


def with_object_arguments(call: Body) -> Body:
    """The call, with its arguments wrapped if they are not a JSON object."""
    if as_object(call["arguments"]) is not None:
        return call
    return call | {"arguments": json.dumps({"invalid_arguments": call["arguments"]})}


def whole_arguments(text: str, *, cut: bool) -> str:
    """No arguments means `{}`. If they were cut off they must not parse, or the call runs on defaults."""
    return text if text.strip() else "{" if cut else "{}"


def parts(message: Message) -> list[Body]:
    """The content as text and attachments."""
    if not isinstance(message.content, list):
        return [{"type": "text", "text": message.content or ""}]
    return [{"type": "text", "text": p["refusal"]} if p["type"] == "refusal" else p for p in message.content]


def plain_text(message: Message) -> str:
    """The content, where a format takes only text."""
    return "".join(p["text"] if p["type"] == "text" else left_out(p) for p in parts(message))


def with_fewer_attachments(request: Request) -> Request | None:
    """Without the older half of past attachments, since one whose link has expired would block every turn.

    Those from the last user message on stay: an answer that never saw them is worse than an error.
    """
    messages = list(request.messages)
    last = max((index for index, message in enumerate(messages) if message.role == "user"), default=0)
    past = [index for index in range(last) if any(part["type"] != "text" for part in parts(messages[index]))]
    for index in past[: (len(past) + 1) // 2]:
        messages[index] = replace(messages[index], content=plain_text(messages[index]))
    return replace(request, messages=messages) if past else None


def left_out(part: Mapping[str, Any]) -> str:
    """Stands in for an attachment that cannot be sent. An error would block every later turn."""
    kind = {"image_url": "An image", "input_audio": "An audio clip"}.get(part["type"], "A file")
    logger.warning("%s was left out of a request, as the model's API does not take it in that form.", kind)
    return f"[{kind} was attached here, in a form that this model cannot read.]"
