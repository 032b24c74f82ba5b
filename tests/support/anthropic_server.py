"""A Messages server on loopback, which refuses what Anthropic or a strict gateway refuses.

It is scripted like `OpenAIServer`. An answer may also be a list of content blocks.
"""

import json
import re
from hashlib import sha256

from tests.support.openai_server import TOOL_NAME, OpenAIServer, Raw, named_events, split

USAGE = {"input_tokens": 5, "cache_creation_input_tokens": 3, "cache_read_input_tokens": 2}

_KEYS = {
    *("model", "stream", "max_tokens", "messages", "system", "tools", "tool_choice", "thinking"),
    *("output_config", "temperature", "metadata", "stop_sequences"),
}
_BLOCKS = {
    "user": {"text", "image", "document", "tool_result"},
    "assistant": {"text", "tool_use", "thinking", "redacted_thinking", "server_tool_use"},
    "result": {"text", "image", "document"},
    "error": {"text"},
    "system": {"text"},
}
_SOURCES = {
    "image": {"url", "image/jpeg", "image/png", "image/gif", "image/webp"},
    "document": {"file", "application/pdf", "text/plain"},
}
_UNENFORCEABLE = {"oneOf", "prefixItems", "minimum", "maximum", "minLength", "maxLength", "maxItems"}


def text(content):
    return {"type": "text", "text": content}


def thinking(content):
    return {"type": "thinking", "thinking": content, "signature": sha256(content.encode()).hexdigest()}


def tool_use(name, arguments="", id="toolu_1"):
    """`arguments` is the text to stream."""
    return {"type": "tool_use", "id": id, "name": name, "input": arguments}


def complaint(body):
    """Why this request would be refused, or None."""
    return next(_complaints(body), None)


def _complaints(body):
    if unknown := body.keys() - _KEYS:
        yield f"{min(unknown)}: Extra inputs are not permitted"
    if body.get("max_tokens", 0) <= body.get("thinking", {}).get("budget_tokens", 0):
        yield "max_tokens: required, and must be greater than the budget"
    tools, messages = body.get("tools", []), body["messages"]
    if "tool_choice" in body and not tools:
        yield "tool_choice: only allowed with tools"
    for tool in tools:
        schema = tool.get("input_schema", {"type": "object"})
        if schema.get("type") != "object" or schema.keys() & {"anyOf", "oneOf", "allOf"}:
            yield "tools: input_schema must be an object, with no union at the top level"
        if not all(re.fullmatch(r"[a-zA-Z0-9_.-]{1,64}", key) for key in schema.get("properties", ())):
            yield "tools: input_schema.properties: Property keys should match pattern"
    if output := body.get("output_config", {}).get("format"):
        yield from _schema(output["schema"])
    if len(messages) % 2 == 0 or any(
        m["role"] != ("user", "assistant")[i % 2] for i, m in enumerate(messages)
    ):
        yield "messages: roles must alternate, starting and ending with the user"
    yield from _blocks(body.get("system", []), "system")
    blocks = [*tools, *body.get("system", []), *(block for m in messages for block in m["content"])]
    if sum("cache_control" in block for block in blocks) > 4:
        yield "A maximum of 4 blocks with cache_control may be provided"
    ids = [block["id"] for block in blocks if block.get("type") == "tool_use"]
    if len(ids) != len(set(ids)):
        yield "messages: tool_use ids must be unique"
    if ids and not tools:
        yield "Requests which include tool_use blocks must define tools"
    waiting = []
    for index, message in enumerate(messages):
        content = message["content"]
        yield from (f"messages.{index}: {problem}" for problem in _blocks(content, message["role"]))
        if not content or "thinking" in content[-1]["type"]:
            yield f"messages.{index}: must not be empty or end with reasoning"
        results = [block["tool_use_id"] for block in content if block["type"] == "tool_result"]
        if sorted(results) != waiting or any(b["type"] != "tool_result" for b in content[: len(results)]):
            yield f"messages.{index}: must start with one tool_result for each tool_use before it"
        waiting = sorted(block["id"] for block in content if block["type"] == "tool_use")


def _blocks(blocks, place):
    for block in blocks:
        kind = block["type"]
        if kind not in _BLOCKS[place]:
            yield f"unexpected {kind} block"
        elif kind == "text" and not block["text"].strip():
            yield "text content blocks must contain non-whitespace text"
        elif kind == "thinking" and block != thinking(block["thinking"]):
            yield "Invalid `signature` in `thinking` block"
        elif kind == "tool_use":
            if not (TOOL_NAME.fullmatch(block["name"]) and re.fullmatch(r"[\w-]+", block["id"], re.ASCII)):
                yield "bad tool name or id"
            if not isinstance(block["input"], dict):
                yield "input must be a dictionary"
        elif kind == "tool_result" and block.get("is_error") and not block["content"]:
            yield "content cannot be empty if `is_error` is true"
        elif kind == "tool_result" and isinstance(block["content"], list):
            yield from _blocks(block["content"], "error" if block.get("is_error") else "result")
        elif (
            kind in _SOURCES
            and block["source"].get("media_type", block["source"]["type"]) not in _SOURCES[kind]
        ):
            yield f"unsupported {kind} source"


def _schema(schema):
    open_object = schema.get("type") == "object" and schema.get("additionalProperties") is not False
    if open_object or schema.keys() & _UNENFORCEABLE:
        yield "output_config.format.schema: not supported"
    children = [*schema.get("properties", {}).values(), *schema.get("$defs", {}).values()]
    for child in filter(None, [*children, *schema.get("anyOf", ()), schema.get("items")]):
        yield from _schema(child)


def error(message, kind="invalid_request_error"):
    return {"type": "error", "error": {"type": kind, "message": message}}


def fails(status, message="It failed.", *, headers=None):
    """An HTTP error, which asks for any retry to come at once."""
    body = json.dumps(error(message))
    return Raw([body], status, "application/json", headers or {"retry-after-ms": "1"})


def answer_events(blocks, stop=None, **details):
    start = {"type": "message", "role": "assistant", "content": [], "usage": USAGE | {"output_tokens": 1}}
    items = [{"type": "message_start", "message": start}, {"type": "ping"}]
    for index, block in enumerate(blocks):
        empty, deltas = dict(block), []
        for key in [key for key in ("text", "thinking", "signature") if key in block]:
            empty[key] = ""
            pieces = [block[key]] if key == "signature" else split(block[key])
            deltas += [{"type": f"{key}_delta", key: piece} for piece in pieces]
        if "input" in block:
            empty["input"] = {}
            deltas += [{"type": "input_json_delta", "partial_json": p} for p in ["", *split(block["input"])]]
        items.append({"type": "content_block_start", "index": index, "content_block": empty})
        items += [{"type": "content_block_delta", "index": index, "delta": delta} for delta in deltas]
        items.append({"type": "content_block_stop", "index": index})
    stop = stop or ("tool_use" if any(block["type"] == "tool_use" for block in blocks) else "end_turn")
    usage = {"output_tokens": 5, "input_tokens": None}
    end = {"type": "message_delta", "delta": {"stop_reason": stop, **details}, "usage": usage}
    return [*items, end, {"type": "message_stop"}]


def streamed(blocks, stop=None, **details):
    return named_events(answer_events(blocks, stop, **details))


def blocks_of(message):
    """An OpenAI assistant dict as content blocks."""
    blocks = [thinking(message["reasoning_content"])] if "reasoning_content" in message else []
    blocks += [text(message["content"])] if message.get("content") else []
    calls = message.get("tool_calls") or ()
    return blocks + [tool_use(**call["function"], id=call["id"]) for call in calls]


class AnthropicServer(OpenAIServer):
    prefix, path = "", "/v1/messages"
    _fails = staticmethod(fails)
    _complaint = staticmethod(complaint)

    def _render(self, message, body):
        return streamed(message if isinstance(message, list) else blocks_of(message))
