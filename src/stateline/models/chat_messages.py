"""From the conversation to Chat Completions messages, in the order that every server accepts.

That is one system message, and then the user and the assistant in turn, with the user first and last. Calls
and their results stand between a user's message and the answer to it. Short fillers close any gap. They
depend only on the messages before them, so that a provider's prompt cache still hits.
"""

from collections.abc import Iterator, Mapping, Sequence
from itertools import takewhile

from stateline.models.base import CONTINUE, EMPTY, OPENING
from stateline.models.chat_reply import REASONING_KEYS
from stateline.models.dialects import Dialect
from stateline.models.wire import Body, cached_per_message, object_arguments, plain_text, safe_name
from stateline.state.messages import Message, ToolCall
from stateline.state.values import clean_text

NO_ANSWER = "[No answer was given at this point.]"

_MEDIA = ("image_url", "file", "input_audio")
_SYSTEM = ("system", "developer")


def chat_messages(instructions: str, messages: Sequence[Message], dialect: Dialect) -> list[Body]:
    sent: list[Body] = []
    prompt = clean_text(instructions)
    if dialect.system != "anywhere":
        leading = list(takewhile(lambda message: message.role in _SYSTEM, messages))
        prompt = "\n\n".join(filter(str.strip, [prompt, *map(plain_text, leading)]))
        messages = messages[len(leading) :]
    if prompt:
        sent.append({"role": "user" if dialect.system == "nowhere" else "system", "content": prompt})
    last = "user" if prompt and dialect.system == "nowhere" else ""
    for chat in _with_media_after_results(messages):
        role = chat["role"]
        if role in _SYSTEM:
            if dialect.system == "anywhere":
                sent.append(chat)
                continue
            chat = {"role": "user", "content": f"[A {role} message follows.]\n{chat['content']}"}
            role = "user"
        if role == "assistant":
            if last == "assistant" or not last:
                sent.append({"role": "user", "content": CONTINUE if last else OPENING})
        elif role == "user":
            if last == "tool":
                sent.append({"role": "assistant", "content": NO_ANSWER})
            elif last == "user" and sent[-1]["role"] == "user":
                chat = _merged(sent.pop(), chat)
        sent.append(chat)
        last = role
    if last == "assistant" or not last:
        sent.append({"role": "user", "content": CONTINUE if last else OPENING})
    return sent


def with_name_in_text(chat: Body) -> Body:
    if "name" not in chat:
        return chat
    plain = {key: value for key, value in chat.items() if key != "name"}
    # The assistant would copy such a label into its own answers.
    if chat["role"] != "user":
        return plain
    return plain | {"content": _joined(f"{chat['name']}:", chat["content"], " ")}


def _merged(first: Body, second: Body) -> Body:
    if first.get("name") != second.get("name"):
        first, second = with_name_in_text(first), with_name_in_text(second)
    return first | {"content": _joined(first["content"], second["content"], "\n\n")}


def _joined(first: str | list[Body], second: str | list[Body], gap: str) -> str | list[Body]:
    if isinstance(first, str) and isinstance(second, str):
        return first + gap + second
    return [*_as_parts(first), *_as_parts(second)]


def _as_parts(content: str | list[Body]) -> list[Body]:
    return [{"type": "text", "text": content}] if isinstance(content, str) else content


def _with_media_after_results(messages: Sequence[Message]) -> Iterator[Body]:
    media: list[Body] = []
    for chat, moved in map(_chat_message, messages):
        if media and chat["role"] != "tool":  # Nothing may come between calls and their results.
            yield {"role": "user", "content": media}
            media = []
        yield chat
        if moved:
            media += moved
    if media:
        yield {"role": "user", "content": media}


@cached_per_message
def _chat_message(message: Message) -> tuple[Body, Sequence[Body]]:
    """Return the chat message, and any attachments that must be moved to a user message after it."""
    chat: Body = {"role": message.role, "content": message.content}
    moved: Sequence[Body] = ()
    if message.role == "user":
        chat["content"] = _user_content(message)
    elif isinstance(message.content, list):
        chat["content"], moved = _split_media(message, message.content)
    if message.tool_calls:
        chat["tool_calls"] = [
            ToolCall(safe_name(call.name), object_arguments(call.arguments), call.id).to_openai()
            for call in message.tool_calls
        ]
        if not (chat["content"] or "").strip():
            chat["content"] = None
    if message.tool_call_id is not None:
        chat["tool_call_id"] = message.tool_call_id
    elif message.name:
        chat["name"] = safe_name(message.name)
    if message.opaque and isinstance(data := message.opaque["data"], Mapping):
        _add_reasoning(chat, data)
    return chat, moved


def _user_content(message: Message) -> str | list[Body]:
    """Some servers refuse blank text, and those that read only text refuse a list of parts."""
    parts = [p for p in _as_parts(message.content or "") if p["type"] in _MEDIA or p[p["type"]].strip()]
    if any(part["type"] in _MEDIA for part in parts):
        return parts
    return "\n".join(part[part["type"]] for part in parts) or EMPTY


def _split_media(message: Message, parts: list[Body]) -> tuple[str, list[Body]]:
    """Split the content into its text and the attachments, which only a user message may hold."""
    text = "".join(part[part["type"]] for part in parts if part["type"] not in _MEDIA)
    if not (media := [part for part in parts if part["type"] in _MEDIA]):
        return text, []
    source = f"tool call {message.tool_call_id}" if message.tool_call_id else f"the {message.role}"
    label = {"type": "text", "text": f"Attachments from {source}:"}
    return f"{text}\n(Attachments follow.)".lstrip(), [label, *media]


def _add_reasoning(chat: Body, data: Mapping[str, object]) -> None:
    """Put reasoning back in the form that it came in."""
    chat |= {key: data[key] for key in (*REASONING_KEYS, "reasoning_details") if key in data}
    if isinstance(extras := data.get("extra_content"), list):
        for call, extra in zip(chat.get("tool_calls", ()), extras, strict=False):
            if extra:
                call["extra_content"] = extra
    if "think_tag" in data:
        chat["content"] = f"<think>{data['think_tag']}</think>\n\n{chat['content'] or ''}"
    elif "thinking_part" in data:
        part = {"type": "thinking", "thinking": [{"type": "text", "text": data["thinking_part"]}]}
        chat["content"] = [part, *(_as_parts(chat["content"]) if chat["content"] else ())]
