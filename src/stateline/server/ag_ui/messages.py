"""Messages in AG-UI's form, and back."""

from collections.abc import Iterator

from ag_ui import core as ag

from stateline.state.errors import StateValidationError
from stateline.state.messages import Message, as_message
from stateline.state.values import Json, Path, dotted


def outgoing(message: Message) -> ag.Message:
    if message.role == "user":
        parts = message.content if isinstance(message.content, list) else None
        content = [shown for part in parts for shown in _outgoing_part(part)] if parts else message.text
        return ag.UserMessage(id=message.id, content=content)
    if message.role == "tool":
        return ag.ToolMessage(id=message.id, content=message.text, tool_call_id=message.tool_call_id or "")
    calls = [ag.ToolCall.model_validate(call.to_openai()) for call in message.tool_calls]
    return ag.AssistantMessage(id=message.id, content=message.text or None, tool_calls=calls or None)


def _outgoing_part(part: Json) -> Iterator[Json]:
    if part["type"] == "text":
        yield ag.TextPart(text=part["text"])
    elif part["type"] == "image_url":
        yield ag.ImagePart(source=_source(str(part["image_url"].get("url"))))
    elif part["type"] == "file" and "file_data" in part["file"]:
        yield ag.DocumentPart(source=_source(str(part["file"]["file_data"])))


def _source(url: str) -> ag.DataSource | ag.UrlSource:
    kind, inline, data = url.removeprefix("data:").partition(";base64,")
    return ag.DataSource(mime_type=kind, value=data) if inline else ag.UrlSource(value=url)


def incoming(message: ag.UserMessage, path: Path) -> Message:
    content: Json = message.content
    if isinstance(content, list):
        content = [_incoming_part(part, (*path, "content", index)) for index, part in enumerate(content)]
    return as_message({"id": message.id, "role": "user", "content": content}, path)


def _incoming_part(part: object, path: Path) -> Json:
    match part:
        case ag.TextPart():
            return {"type": "text", "text": part.text}
        case ag.ImagePart(source=ag.UrlSource() as source):
            return {"type": "image_url", "image_url": {"url": source.value}}
        case ag.ImagePart(source=ag.DataSource() as data):
            return {"type": "image_url", "image_url": {"url": _data_url(data)}}
        case ag.DocumentPart(source=ag.DataSource() as data):
            return {"type": "file", "file": {"filename": "document", "file_data": _data_url(data)}}
    raise StateValidationError.at(dotted(path), "must be text, an image, or a document with its data")


def _data_url(source: ag.DataSource) -> str:
    return f"data:{source.mime_type};base64,{source.value}"
