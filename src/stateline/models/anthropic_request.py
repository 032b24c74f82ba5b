"""From a `Request` to the body of a Messages call."""

import json
from collections.abc import Mapping, Sequence
from itertools import takewhile

from stateline.models.anthropic_blocks import THINKING, text, turn
from stateline.models.anthropic_schema import enforceable
from stateline.models.base import OPENING, Request
from stateline.models.tool_schema import tool_schema
from stateline.models.wire import Body, plain_text, with_tools
from stateline.state.messages import Message
from stateline.state.values import clean_text

MAX_TOKENS = 16_000
CONTINUE = "[Continue.]"

_NO_TOOL = {"name": "no_tool", "description": "No tool is available.", "input_schema": {"type": "object"}}


def anthropic_body(request: Request) -> Body:
    body = dict(request.settings)
    mark = body.pop("cache_control", {"type": "ephemeral"})
    if body.get("max_tokens") is None:  # The API requires a limit, and one above the thinking budget.
        body["max_tokens"] = MAX_TOKENS + (body.get("thinking") or {}).get("budget_tokens", 0)
    leading = list(takewhile(lambda message: message.role in ("system", "developer"), request.messages))
    prompts = [clean_text(request.instructions), *map(plain_text, leading)]
    body["system"] = [text(prompt) for prompt in prompts if prompt.strip()] or None
    body["messages"] = _turns(request.messages[len(leading) :])
    tools = [
        {"name": tool.name, "description": tool.description, "input_schema": tool_schema(tool.parameters)}
        for tool in request.tools
    ]
    body = with_tools(body, tools)
    if not body["tools"] and any(message.tool_calls for message in request.messages):
        # Gateways refuse past calls in a request that defines no tool.
        body |= {"tools": [_NO_TOOL], "tool_choice": {"type": "none"}}
    if mark:
        _mark_for_caching(body, mark)
    return body if request.output is None else _with_output(body, request.output)


def without_thinking(body: Body) -> Body:
    """Drop past thinking. With none to drop, stop thinking: a call that has none may be refused too."""
    turns = [
        t | {"content": [b for b in t["content"] if b["type"] not in THINKING]} for t in body["messages"]
    ]
    return body | ({"thinking": None} if turns == body["messages"] else {"messages": turns})


def with_schema_in_prompt(body: Body) -> Body:
    """For a schema that is too complex to enforce, or a model that enforces none."""
    config = dict(body.get("output_config") or {})
    if not (output := config.pop("format", None)):
        return body
    return _asking_for(body | {"output_config": config or None}, output["schema"])


def _with_output(body: Body, schema: Mapping[str, object]) -> Body:
    if (enforced := enforceable(schema)) is None:
        return _asking_for(body, schema)
    output = {"type": "json_schema", "schema": enforced}
    return body | {"output_config": {**(body.get("output_config") or {}), "format": output}}


def _asking_for(body: Body, schema: Mapping[str, object]) -> Body:
    prompt = (
        f"Give your final answer as only a JSON object that follows this schema: {json.dumps(dict(schema))}"
    )
    return body | {"system": [*(body["system"] or ()), text(prompt)]}


def _turns(messages: Sequence[Message]) -> list[Body]:
    """Roles alternate, and the user has the first and the last word.

    The filler before a reply is the one that it was written after, so that the cache still hits.
    """
    turns: list[Body] = []
    role, merged = "", None
    for new in map(turn, messages):
        if not new["content"]:
            continue
        if new["role"] == "assistant" and role != "user":
            turns.append(_filler(turns))
        if new["role"] == role == "user":
            if turns[-1] is not merged:
                turns[-1] = merged = {"role": role, "content": [*turns[-1]["content"]]}
            turns[-1]["content"] += new["content"]
        else:
            turns.append(new)
            role = new["role"]
    return turns if role == "user" else [*turns, _filler(turns)]


def _filler(turns: list[Body]) -> Body:
    return {"role": "user", "content": [text(CONTINUE if turns else OPENING)]}


def _mark_for_caching(body: Body, mark: Body) -> None:
    """Three of the four marks allowed: on what all sessions share, and on this request's end and the last's.

    The API looks only 20 blocks back from a mark, and one step with many calls adds more than that.
    """

    def marked(blocks: list[Body]) -> list[Body]:
        return [*blocks[:-1], blocks[-1] | {"cache_control": mark}]

    if shared := next((key for key in ("system", "tools") if body[key]), None):
        body[shared] = marked(body[shared])
    turns = body["messages"]
    for index in range(len(turns))[::-2][:2]:
        turns[index] = turns[index] | {"content": marked(turns[index]["content"])}
