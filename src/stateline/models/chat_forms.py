"""Rewrites Chat Completions messages into a server's dialect.

Requests share their messages, so each function here copies those that it changes.
"""

import re
from base64 import b64encode
from collections.abc import Callable, Iterator
from functools import lru_cache
from hashlib import sha256

from stateline.models.chat_messages import with_name_in_text
from stateline.models.chat_reply import REASONING_KEYS
from stateline.models.dialects import Dialect
from stateline.models.wire import Body

_UNSIGNED = {"google": {"thought_signature": "skip_thought_signature_validator"}}
"""Google's placeholder, for a call that a flow or another model made."""


def in_dialect(messages: list[Body], dialect: Dialect) -> list[Body]:
    if not dialect.speaker_names:
        messages = [*map(with_name_in_text, messages)]
    if dialect.result_names:
        messages = [*_with_result_names(messages)]
    if dialect.call_ids == "nine characters":
        messages = [*_with_ids(messages, lambda call, _: _nine_characters(call["id"]))]
    elif dialect.call_ids == "numbered":
        messages = [*_with_ids(messages, lambda call, n: f"functions.{call['function']['name']}:{n}")]
    if dialect.reasoning != "given":
        change = _with_reasoning if dialect.reasoning == "always" else _without_reasoning
        messages = [change(chat) if chat["role"] == "assistant" else chat for chat in messages]
    if not dialect.text_with_calls:
        messages = [*_with_text_in_results(messages)]
    if dialect.signed_calls:
        messages = [_signed(chat) if "tool_calls" in chat else chat for chat in messages]
    return messages


def without_signatures(chat: Body) -> Body:
    """Remove the signatures of a message, after the server has found one of them wrong."""
    chat = {key: value for key, value in chat.items() if key != "reasoning_details"}
    if calls := chat.get("tool_calls"):
        chat["tool_calls"] = [c | {"extra_content": _UNSIGNED} if "extra_content" in c else c for c in calls]
    return chat


def _signed(chat: Body) -> Body:
    first, *rest = chat["tool_calls"]  # Gemini signs only the first of several calls.
    return chat | {"tool_calls": [{"extra_content": _UNSIGNED} | first, *rest]}


def _with_result_names(messages: list[Body]) -> Iterator[Body]:
    names: dict[str, str] = {}
    for chat in messages:
        for call in chat.get("tool_calls", ()):
            names[call["id"]] = call["function"]["name"]
        name = names.get(chat.get("tool_call_id", ""))
        yield chat | {"name": name} if name else chat


def _with_ids(messages: list[Body], new_id: Callable[[Body, int], str]) -> Iterator[Body]:
    ids: dict[str, str] = {}
    for chat in messages:
        if calls := chat.get("tool_calls"):
            for call in calls:
                ids[call["id"]] = new_id(call, len(ids))
            chat = chat | {"tool_calls": [call | {"id": ids[call["id"]]} for call in calls]}
        elif id := ids.get(chat.get("tool_call_id", "")):
            chat = chat | {"tool_call_id": id}
        yield chat


@lru_cache(maxsize=4096)
def _nine_characters(id: str) -> str:
    if re.fullmatch("[a-zA-Z0-9]{9}", id):
        return id
    return b64encode(sha256(id.encode()).digest(), b"AB").decode()[:9]


def _with_reasoning(chat: Body) -> Body:
    # Send a space, because some of DeepSeek's models treat empty reasoning as missing.
    return (
        chat if chat.get("reasoning_content") else chat | {"reasoning_content": chat.get("reasoning") or " "}
    )


def _without_reasoning(chat: Body) -> Body:
    chat = {key: value for key, value in chat.items() if key not in (*REASONING_KEYS, "reasoning_details")}
    if isinstance(chat["content"], list):
        chat["content"] = "".join(part.get("text", "") for part in chat["content"]) or None
    return chat


def _with_text_in_results(messages: list[Body]) -> Iterator[Body]:
    """Move a call's text into its result. As a reply of its own, it would teach the model to stop there."""
    said = ""
    for chat in messages:
        if said:
            chat, said = chat | {"content": f"[With this call you said: {said}]\n{chat['content']}"}, ""
        elif "tool_calls" in chat and isinstance(chat["content"], str):
            chat, said = chat | {"content": None}, chat["content"]
        yield chat
