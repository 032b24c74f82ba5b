"""OpenAI's Responses API, through the official SDK. The conversation stays in the log, not with OpenAI."""

import re
from typing import TYPE_CHECKING

from stateline.models.adapter import Adapter
from stateline.models.base import OPENING, Request
from stateline.models.dialects import Dialect
from stateline.models.layout import arranged
from stateline.models.openai_chat import OPENAI
from stateline.models.output_formats import openai_output, with_output_form
from stateline.models.responses_reply import ResponsesParser
from stateline.models.tool_schemas import openai_function
from stateline.models.wire import (
    Body,
    cached_per_message,
    left_out,
    object_arguments,
    parts,
    plain_text,
    safe_name,
    with_tools,
)
from stateline.state.messages import Message, ToolCall
from stateline.state.values import clean_text

if TYPE_CHECKING:
    from openai import AsyncOpenAI  # noqa: F401

_ENCRYPTED = "reasoning.encrypted_content"


class OpenAIResponses(Adapter["AsyncOpenAI"]):
    """A model behind OpenAI's Responses API. Reads `OPENAI_API_KEY` and `OPENAI_BASE_URL`."""

    _provider = "openai-responses"
    _vendor = OPENAI
    _api = "Responses API"
    _path = "/responses"
    _parser = ResponsesParser

    def _body(self, request: Request, dialect: Dialect) -> Body:
        request, form = with_output_form(request, dialect)
        body: Body = {"store": False, **request.settings}
        if (include := body.get("include", ())) is not None:
            body["include"] = list(dict.fromkeys([*include, _ENCRYPTED]))
        body["instructions"] = clean_text(request.instructions) or None
        items = [item for message in request.messages for item in _items(message)]
        body["input"] = items or [{"type": "message", "role": "user", "content": OPENING}]
        if form:
            schema = openai_output(request.output or {}) if form == "json_schema" else {}
            body["text"] = {**(body.get("text") or {}), "format": {"type": form, **schema}}
        # This API's tools are strict by default, which would make every optional parameter required.
        tools = [
            {"type": "function", **openai_function(tool, dialect), "strict": False} for tool in request.tools
        ]
        return with_tools(body, tools)

    def _repair(self, body: Body, status: int, reason: str) -> Body:
        # Only the organisation that reasoning was encrypted for can send it back.
        if status in (400, 404) and re.search(r"(?i)encrypted|\bitem\b", reason):
            return _without_reasoning(body)
        return body


def _without_reasoning(body: Body) -> Body:
    """Drop past reasoning and the ids that refer to it. If there is none, stop asking for reasoning."""
    items = [
        {key: value for key, value in item.items() if key != "id"}
        for item in body["input"]
        if item["type"] in ("message", "function_call", "function_call_output")
    ]
    if items != body["input"]:
        return body | {"input": items}
    return body | {"include": [name for name in body["include"] or () if name != _ENCRYPTED] or None}


@cached_per_message
def _items(message: Message) -> list[Body]:
    if message.role == "assistant":
        return [_output(piece, fields) for piece, fields in arranged(message)]
    content: str | list[Body]
    if message.role in ("user", "tool") and isinstance(message.content, list) and message.content:
        content = [_part(part) for part in parts(message)]
    else:
        content = plain_text(message)
    if message.role == "tool":
        return [{"type": "function_call_output", "call_id": message.tool_call_id, "output": content}]
    return [{"type": "message", "role": message.role, "content": content}]


def _output(piece: Body | str | ToolCall, fields: Body) -> Body:
    if isinstance(piece, ToolCall):
        call = {
            "call_id": piece.id,
            "name": safe_name(piece.name),
            "arguments": object_arguments(piece.arguments),
        }
        return {"type": "function_call", **fields, **call}
    if not isinstance(piece, str):
        return piece
    message = {"type": "message", "role": "assistant", **fields}
    if "id" not in fields:
        return message | {"content": piece}
    text = {"type": "output_text", "text": piece, "annotations": []}
    return message | {"status": "completed", "content": [text]}


def _part(part: Body) -> Body:
    match part:
        case {"type": "text", "text": text}:
            return {"type": "input_text", "text": text}
        case {"type": "image_url", "image_url": {"url": str(url)} as image}:
            return {"type": "input_image", "image_url": url, "detail": image.get("detail") or "auto"}
        case {"type": "file", "file": {"file_data": str(data)} as file}:
            return {"type": "input_file", "filename": file.get("filename") or "file", "file_data": data}
        # An id that starts with "file_" is Anthropic's, which OpenAI cannot read.
        case {"type": "file", "file": {"file_id": str(id)}} if not id.startswith("file_"):
            return {"type": "input_file", "file_id": id}
    return {"type": "input_text", "text": left_out(part)}
