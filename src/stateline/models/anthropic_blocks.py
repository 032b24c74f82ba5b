"""From one message to Anthropic's content blocks."""

import base64
import mimetypes

from stateline.models.base import EMPTY
from stateline.models.layout import arranged
from stateline.models.wire import Body, as_object, cached_per_message, left_out, parts, safe_name
from stateline.state.messages import Message, ToolCall
from stateline.state.results import Result

THINKING = ("thinking", "redacted_thinking")

_IMAGES = ("image/jpeg", "image/png", "image/gif", "image/webp")


def text(content: str) -> Body:
    return {"type": "text", "text": content}


@cached_per_message
def turn(message: Message) -> Body:
    if message.role == "assistant":
        return {"role": "assistant", "content": [_output(piece) for piece, _ in arranged(message)]}
    blocks = [_input(part) for part in parts(message) if part["type"] != "text" or part["text"].strip()]
    if message.role == "tool":
        content = blocks if blocks and isinstance(message.content, list) else message.text if blocks else ""
        blocks = [{"type": "tool_result", "tool_use_id": message.tool_call_id, "content": content}]
        # The API refuses `is_error` beside an image.
        if isinstance(content, str) and Result.of(message).failed:
            blocks[0]["is_error"] = True
    elif message.role == "user":
        blocks = blocks or [text(EMPTY)]
    elif blocks:  # Only some models take this role after the start, and only in some places.
        blocks = [text(f"[A {message.role} message follows.]"), *blocks]
    return {"role": "user", "content": blocks}


def _output(piece: Body | str | ToolCall) -> Body:
    if not isinstance(piece, ToolCall):
        return text(piece) if isinstance(piece, str) else piece
    arguments = as_object(piece.arguments)
    if arguments is None:
        arguments = {"invalid_arguments": piece.arguments}
    return {"type": "tool_use", "id": piece.id, "name": safe_name(piece.name), "input": arguments}


def _input(part: Body) -> Body:
    block = None
    match part:
        case {"type": "text", "text": content}:
            block = text(content)
        case {"type": "image_url", "image_url": {"url": str(url)}} if url.startswith(("https://", "http://")):
            block = {"type": "image", "source": {"type": "url", "url": url}}
        case {"type": "image_url", "image_url": {"url": str(url)}}:
            block = _inline(url, "")
        case {"type": "file", "file": {"file_data": str(data)} as file}:
            block = _inline(data, str(file.get("filename") or ""))
        # Anthropic's ids start with "file_". Any other is OpenAI's, which Anthropic cannot read.
        case {"type": "file", "file": {"file_id": str(id)}} if id.startswith("file_"):
            block = {"type": "document", "source": {"type": "file", "file_id": id}}
    return block or text(left_out(part))


def _inline(data: str, name: str) -> Body | None:
    """The block for a base64 data URL, or for bare base64 whose type the file's name gives."""
    kind = mimetypes.guess_type(name)[0] or ""
    if data.startswith("data:"):
        header, _, data = data.removeprefix("data:").partition(",")
        kind = header.partition(";")[0].lower().replace("/jpg", "/jpeg") if header.endswith(";base64") else ""
    try:
        content = base64.b64decode(data := "".join(data.split()), validate=True)
    except ValueError:
        return None
    if not content:
        return None
    source = {"type": "base64", "media_type": kind, "data": data}
    if kind in _IMAGES:
        return {"type": "image", "source": source}
    if kind.startswith("text/") or kind == "application/json":
        source = {"type": "text", "media_type": "text/plain", "data": content.decode(errors="replace")}
    elif kind != "application/pdf":
        return None
    return {"type": "document", "source": source} | ({"title": name} if name else {})
