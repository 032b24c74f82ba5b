"""From a `Request` to the body of a Chat Completions call."""

from collections.abc import Callable, Mapping, Sequence

from stateline.models.base import OPENING, Request
from stateline.models.chat_reply import REASONING_KEYS
from stateline.models.strict_schema import described
from stateline.models.wire import Body, function, once, safe_name, with_object_arguments, with_tools
from stateline.state.messages import Message
from stateline.state.values import clean_text

_MEDIA = ("image_url", "file", "input_audio")
_UNSIGNED = {"google": {"thought_signature": "skip_thought_signature_validator"}}


def chat_body(request: Request) -> Body:
    body = {"stream_options": {"include_usage": True}, **request.settings}
    body["messages"] = _messages(request.instructions, request.messages)
    if request.output is not None:
        body["response_format"] = {"type": "json_schema", "json_schema": described(request.output)}
    return with_tools(body, [{"type": "function", "function": function(tool)} for tool in request.tools])


def wrap_broken_arguments(body: Body) -> Body:
    return _with_calls(body, lambda call: call | {"function": with_object_arguments(call["function"])})


def mark_unsigned_calls(body: Body) -> Body:
    """With Google's stand-in for a signature, for a call that a flow or another model made."""
    return _with_calls(body, lambda call: {"extra_content": _UNSIGNED} | call)


def without_signatures(body: Body) -> Body:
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
    for chat, moved in map(_chat, messages):
        if media and chat["role"] != "tool":  # Nothing may come between calls and their results.
            sent.append({"role": "user", "content": media})
            media = []
        sent.append(chat)
        media += moved
    return [*sent, {"role": "user", "content": media}] if media else sent


@once
def _chat(message: Message) -> tuple[Body, Sequence[Body]]:
    """The message, and the parts of it that must follow in a user message."""
    chat: Body = {"role": message.role, "content": message.content}
    moved: Sequence[Body] = ()
    if isinstance(message.content, list) and (message.role != "user" or not message.content):
        chat["content"], moved = _split_media(message, message.content)
    if message.tool_calls:
        chat["tool_calls"] = [
            {
                "id": c.id,
                "type": "function",
                "function": {"name": safe_name(c.name), "arguments": c.arguments},
            }
            for c in message.tool_calls
        ]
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
    """A message's text, and the parts that only a user message may hold."""
    text = "".join(part[part["type"]] for part in parts if part["type"] not in _MEDIA)
    if not (media := [part for part in parts if part["type"] in _MEDIA]):
        return text, []
    source = f"tool call {message.tool_call_id}" if message.tool_call_id else f"the {message.role}"
    label = {"type": "text", "text": f"Attachments from {source}:"}
    return f"{text}\n(Attachments follow.)".lstrip(), [label, *media]
