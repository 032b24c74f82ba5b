"""A Responses server on loopback, which stores nothing and refuses what OpenAI refuses.

It is scripted like `OpenAIServer`. An answer may also be a list of output items.
"""

from itertools import count

from tests.support.openai_server import TOOL_NAME, OpenAIServer, named_events, schema_complaint, split

USAGE = {"input_tokens": 10, "output_tokens": 5, "input_tokens_details": {"cached_tokens": 2}}

_KEYS = {
    *("model", "stream", "input", "instructions", "tools", "tool_choice", "parallel_tool_calls"),
    *("store", "include", "text", "reasoning", "max_output_tokens", "temperature"),
}
_ITEMS = {
    "message": {"id", "role", "content", "status", "phase"},
    "function_call": {"id", "call_id", "name", "arguments", "status", "namespace"},
    "compaction": {"id", "encrypted_content"},
    "function_call_output": {"call_id", "output"},
    "reasoning": {"id", "summary", "encrypted_content"},
}
_INPUTS = {"input_text": {"text"}, "input_image": {"image_url", "detail"}, "input_file": set()}
_numbers = count(1)


def message(text, **fields):
    content = [{"type": "output_text", "text": text, "annotations": []}]
    item = {"type": "message", "id": f"msg_{next(_numbers)}", "role": "assistant", "status": "completed"}
    return item | {"content": content} | fields


def reasoning(text):
    id, summary = f"rs_{next(_numbers)}", [{"type": "summary_text", "text": text}]
    return {"type": "reasoning", "id": id, "summary": summary, "encrypted_content": f"sealed {id}"}


def function_call(name, arguments="{}", id="call_1"):
    call = {"call_id": id, "name": name, "arguments": arguments}
    return {"type": "function_call", "id": f"fc_{next(_numbers)}", **call}


def complaint(body):
    """Why this request would be refused, or None."""
    return next(_complaints(body), None)


def _complaints(body):
    if unknown := body.keys() - _KEYS:
        yield f"Unknown parameter: {min(unknown)}"
    if "tool_choice" in body and not body.get("tools"):
        yield "tool_choice: only allowed with tools"
    for tool in body.get("tools", ()):
        if tool["type"] == "function" and not tool.keys() >= {"name", "parameters", "strict"}:
            yield "tools: a function needs a name, parameters and strict"
        if problem := schema_complaint(tool.get("parameters", {})):
            yield problem
    if not (items := body["input"]):
        yield "input: must not be empty"
    seen, waiting = set(), set()
    for item, following in zip(items, [*items[1:], {}], strict=True):
        kind = item["type"]
        if unknown := item.keys() - _ITEMS[kind] - {"type"}:
            yield f"Unknown parameter: input.{min(unknown)}"
        if kind == "reasoning":
            if item.get("encrypted_content") != f"sealed {item['id']}":
                yield f"Item with id {item['id']!r} not found. Items are not persisted."
            if "id" not in following:
                yield f"Item {item['id']!r} was provided without its required following item."
        elif kind == "function_call":
            if item["call_id"] in seen or not TOOL_NAME.fullmatch(item["name"]):
                yield "input: repeated call id, or bad tool name"
            seen.add(item["call_id"])
            waiting.add(item["call_id"])
        elif kind == "function_call_output":
            if item["call_id"] not in waiting:
                yield f"No tool call found for output {item['call_id']}"
            waiting.discard(item["call_id"])
            yield from _parts(item["output"], _INPUTS)
        elif kind == "compaction":
            continue
        elif item["role"] == "assistant":
            if not item["content"]:
                yield "input: empty assistant message"
            yield from _parts(item["content"], {"output_text": {"text", "annotations"}})
        elif waiting:
            break
        else:
            yield from _parts(item["content"], _INPUTS)
    if waiting:
        yield f"No tool output found for function call {min(waiting)}"


def _parts(content, allowed):
    for part in () if isinstance(content, str) else content:
        if part["type"] not in allowed or not part.keys() >= allowed[part["type"]]:
            yield f"input: invalid {part['type']} part"


def answer_events(items, status="completed", **fields):
    events = [{"type": "response.created", "response": {"status": "in_progress", "error": None}}]
    for index, item in enumerate(items):
        at = {"output_index": index, "item_id": item["id"]}
        events.append({"type": "response.output_item.added", **at, "item": {"type": item["type"]}})
        texts = [("function_call_arguments", item.get("arguments", ""))]
        texts += [("reasoning_summary_text", part["text"]) for part in item.get("summary", ())]
        texts += [
            (part["type"], part.get("text") or part.get("refusal", "")) for part in item.get("content", ())
        ]
        events += [
            {"type": f"response.{k}.delta", **at, "delta": d} for k, text in texts for d in split(text)
        ]
        events.append({"type": "response.output_item.done", **at, "item": item})
    response = {"object": "response", "status": status, "output": items, "usage": USAGE, "error": None}
    return [*events, {"type": f"response.{status}", "response": response | fields}]


def streamed(items, status="completed", **fields):
    return named_events(answer_events(items, status, **fields))


def items_of(chat):
    """An OpenAI assistant dict as output items."""
    items = [reasoning(chat["reasoning_content"])] if "reasoning_content" in chat else []
    items += [message(chat["content"])] if chat.get("content") else []
    return items + [function_call(**call["function"], id=call["id"]) for call in chat.get("tool_calls") or ()]


class ResponsesServer(OpenAIServer):
    path = "/v1/responses"
    _complaint = staticmethod(complaint)

    def _render(self, message, body):
        return streamed(message if isinstance(message, list) else items_of(message))
