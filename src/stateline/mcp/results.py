"""Converts an MCP server's result to a `ToolResult`."""

import json
from typing import Any, TypeGuard

from mcp import types

from stateline.mcp.secrets import Secrets
from stateline.tools.result_text import result_text
from stateline.tools.tool import ToolResult

_IMAGE_TYPES = ("image/png", "image/jpeg", "image/gif", "image/webp")
_IMAGE_CHARACTERS = 5_000_000  # A provider would refuse a larger image on every later turn too.


def tool_result(result: types.CallToolResult, name: str, secrets: Secrets, *, images: bool) -> ToolResult:
    shown = [block for block in result.content if images and not result.is_error and _can_be_shown(block)]
    texts = [_text(block, block in shown) for block in result.content]
    value = _value(texts, _without_blobs(result.structured_content, set(map(_base64, result.content)) - {""}))
    if result.is_error:
        return ToolResult(error=secrets.hide(result_text(value)) or "the tool failed, and gave no reason.")
    urls = [f"data:{image.mime_type};base64,{image.data}" for image in shown]
    parts = [{"type": "image_url", "image_url": {"url": url}} for url in urls]
    message = {"role": "user", "content": [f"[Images from the tool {name!r}, not from the user.]", *parts]}
    return ToolResult(value, messages=[message] if parts else ())


def _value(texts: list[str], data: Any) -> Any:
    """Combine the text and the structured content, without repeating what a server sends as both."""
    text = "\n".join(texts)
    if isinstance(data, dict) and data.keys() == {"result"}:  # The official SDK wraps non-objects this way.
        data = data["result"]
    if data is None or (isinstance(data, dict) and texts and list(data.values()) == [text]):
        return text
    if not texts or data in (text, texts) or _parsed(texts) in ([data], data):
        return data
    return f"{text}\n{result_text(data)}"


def _parsed(texts: list[str]) -> list[Any] | None:
    try:
        return list(map(json.loads, texts))
    except (ValueError, RecursionError):
        return None


def _text(block: types.ContentBlock, shown: bool) -> str:
    match block:
        case types.TextContent():
            return block.text
        case types.EmbeddedResource(resource=types.TextResourceContents(text=text)):
            return text
        case types.ResourceLink():
            about = f"{block.name}: {block.description}" if block.description else block.name
            return f"[Link to {block.uri:.2000} ({about})]"
        case types.EmbeddedResource():
            what = f"{block.resource.uri:.200}, {block.resource.mime_type or 'binary'}"
        case _:
            what = block.mime_type
    size = len(_base64(block).rstrip("=")) * 3 // 4
    return f"[{what}, {size:,} bytes, {'shown below' if shown else 'not shown'}]"


def _base64(block: types.ContentBlock) -> str:
    if isinstance(block, types.EmbeddedResource):
        return getattr(block.resource, "blob", "")
    return getattr(block, "data", "")


def _without_blobs(data: Any, blobs: set[str]) -> Any:
    """Replace the binary data that some servers repeat in the structured content with a short note."""
    if blobs and isinstance(data, dict):
        return {key: _without_blobs(item, blobs) for key, item in data.items()}
    if blobs and isinstance(data, list):
        return [_without_blobs(item, blobs) for item in data]
    return "[binary]" if isinstance(data, str) and data in blobs else data


def _can_be_shown(block: types.ContentBlock) -> TypeGuard[types.ImageContent]:
    is_image = isinstance(block, types.ImageContent) and block.mime_type in _IMAGE_TYPES
    return is_image and 0 < len(_base64(block)) <= _IMAGE_CHARACTERS
