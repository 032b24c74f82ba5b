"""OpenAI's Chat Completions, and the many servers that speak it, through the official SDK."""

from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING

from stateline.models.adapter import Adapter, Vendor
from stateline.models.base import OPENING, Request
from stateline.models.chat_reply import REASONING_KEYS, ChatParser
from stateline.models.schemas import openai_function, openai_output
from stateline.models.wire import Body, once, safe_name, with_object_arguments, with_tools
from stateline.state.messages import Message, ToolCall
from stateline.state.values import clean_text

if TYPE_CHECKING:
    from openai import AsyncOpenAI  # noqa: F401

_MEDIA = ("image_url", "file", "input_audio")
_UNSIGNED = {"google": {"thought_signature": "skip_thought_signature_validator"}}
OPENAI = Vendor(
    package="openai",
    client="AsyncOpenAI",
    url="https://api.openai.com/v1",
    url_variable="OPENAI_BASE_URL",
    key_variables=("OPENAI_API_KEY",),
    options={"security": {"bearer_auth": True}},  # This stops the SDK from sending an admin key.
)


class OpenAIChat(Adapter["AsyncOpenAI"]):
    """A model behind OpenAI's Chat Completions API. Reads `OPENAI_API_KEY` and `OPENAI_BASE_URL`."""

    _provider = "openai"
    _vendor = OPENAI
    _api = "Chat Completions"
    _path = "/chat/completions"
    _parser = ChatParser

    def _body(self, request: Request) -> Body:
        body = {"stream_options": {"include_usage": True}, **request.settings}
        body["messages"] = _messages(request.instructions, request.messages)
        if request.output is not None:
            body["response_format"] = {"type": "json_schema", "json_schema": openai_output(request.output)}
        tools = [{"type": "function", "function": openai_function(tool)} for tool in request.tools]
        return with_tools(body, tools)

    def _repair(self, body: Body, status: int, reason: str) -> Body:
        if status == 400 and "signature" in reason.lower():
            return _mark_unsigned_calls(body) if "missing" in reason else _without_signatures(body)
        # Some servers reject past calls whose arguments are not JSON, and each words the error differently.
        return _wrap_broken_arguments(body) if status in (400, 422, 500) else body


def _wrap_broken_arguments(body: Body) -> Body:
    return _with_calls(body, lambda call: call | {"function": with_object_arguments(call["function"])})


def _mark_unsigned_calls(body: Body) -> Body:
    """Add Google's placeholder signature to calls that a flow or another model made."""
    return _with_calls(body, lambda call: {"extra_content": _UNSIGNED} | call)


def _without_signatures(body: Body) -> Body:
    body = _with_calls(body, lambda c: c | {"extra_content": _UNSIGNED} if "extra_content" in c else c)
    messages = [{key: m[key] for key in m if key != "reasoning_details"} for m in body["messages"]]
    return body | {"messages": messages}


def _with_calls(body: Body, changed: Callable[[Body], Body]) -> Body:
    messages = [
        m | {"tool_calls": [*map(changed, m["tool_calls"])]} if "tool_calls" in m else m
        for m in body["messages"]
    ]
    return body | {"messages": messages}


def _messages(instructions: str, messages: Sequence[Message]) -> list[Body]:
    sent: list[Body] = [{"role": "system", "content": clean_text(instructions)}] if instructions else []
    if not sent and not messages:  # The agent speaks first, and providers refuse an empty list.
        return [{"role": "user", "content": OPENING}]
    media: list[Body] = []
    for chat, moved in map(_chat_message, messages):
        if media and chat["role"] != "tool":  # Nothing may come between calls and their results.
            sent.append({"role": "user", "content": media})
            media = []
        sent.append(chat)
        media += moved
    return [*sent, {"role": "user", "content": media}] if media else sent


@once
def _chat_message(message: Message) -> tuple[Body, Sequence[Body]]:
    """Return the chat message, and any attachments that must be moved to a user message after it."""
    chat: Body = {"role": message.role, "content": message.content}
    moved: Sequence[Body] = ()
    if isinstance(message.content, list) and (message.role != "user" or not message.content):
        chat["content"], moved = _split_media(message, message.content)
    if message.tool_calls:
        calls = (ToolCall(safe_name(call.name), call.arguments, call.id) for call in message.tool_calls)
        chat["tool_calls"] = [call.to_openai() for call in calls]
    if message.tool_call_id is not None:
        chat["tool_call_id"] = message.tool_call_id
    if message.name:
        chat["name"] = safe_name(message.name)
    if message.opaque and isinstance(data := message.opaque["data"], Mapping):
        chat |= {key: data[key] for key in (*REASONING_KEYS, "reasoning_details") if key in data}
        for call, extra in zip(chat.get("tool_calls", ()), data.get("extra_content") or (), strict=False):
            if extra:
                call["extra_content"] = extra
    return chat, moved


def _split_media(message: Message, parts: list[Body]) -> tuple[str, list[Body]]:
    """Split the content into its text and the attachments, which only a user message may hold."""
    text = "".join(part[part["type"]] for part in parts if part["type"] not in _MEDIA)
    if not (media := [part for part in parts if part["type"] in _MEDIA]):
        return text, []
    source = f"tool call {message.tool_call_id}" if message.tool_call_id else f"the {message.role}"
    label = {"type": "text", "text": f"Attachments from {source}:"}
    return f"{text}\n(Attachments follow.)".lstrip(), [label, *media]
