"""Anthropic's Messages API, through the official SDK."""

import re
from collections.abc import AsyncGenerator, Mapping, Sequence
from contextlib import aclosing
from itertools import takewhile
from typing import TYPE_CHECKING, Any

from stateline.models.adapter import Adapter, Vendor
from stateline.models.anthropic_blocks import THINKING, text, turn
from stateline.models.anthropic_reply import AnthropicParser
from stateline.models.base import CONTINUE, OPENING, Request
from stateline.models.dialects import Dialect
from stateline.models.output_formats import anthropic_output, schema_prompt
from stateline.models.tool_schemas import tool_schema
from stateline.models.wire import Body, plain_text, with_tools
from stateline.state.messages import Message
from stateline.state.values import clean_text

if TYPE_CHECKING:
    from anthropic import AsyncAnthropic  # noqa: F401

MAX_TOKENS = 16_000
_NO_TOOL = {"name": "no_tool", "description": "No tool is available.", "input_schema": {"type": "object"}}
_MAX_PAUSES = 10


class Anthropic(Adapter["AsyncAnthropic"]):
    """A model behind Anthropic's Messages API. Reads `ANTHROPIC_API_KEY` and `ANTHROPIC_BASE_URL`."""

    _provider = "anthropic"
    _vendor = Vendor(
        package="anthropic",
        client="AsyncAnthropic",
        url="https://api.anthropic.com",
        url_variable="ANTHROPIC_BASE_URL",
        key_variables=("ANTHROPIC_API_KEY", "ANTHROPIC_AUTH_TOKEN"),
    )
    _api = "Messages API"
    _path = "/v1/messages"
    _parser = AnthropicParser

    def _body(self, request: Request, dialect: Dialect) -> Body:
        body = dict(request.settings)
        cache_control = body.pop("cache_control", {"type": "ephemeral"})
        if body.get("max_tokens") is None:  # The API requires a limit above the thinking budget.
            body["max_tokens"] = MAX_TOKENS + (body.get("thinking") or {}).get("budget_tokens", 0)
        leading = list(takewhile(lambda message: message.role in ("system", "developer"), request.messages))
        prompts = [clean_text(request.instructions), *map(plain_text, leading)]
        body["system"] = [text(prompt) for prompt in prompts if prompt.strip()] or None
        body["messages"] = _turns(request.messages[len(leading) :])
        tools = [
            {"name": tool.name, "description": tool.description, "input_schema": tool_schema(tool, dialect)}
            for tool in request.tools
        ]
        body = with_tools(body, tools)
        if not body["tools"] and any(message.tool_calls for message in request.messages):
            # Gateways refuse past calls in a request that defines no tool.
            body |= {"tools": [_NO_TOOL], "tool_choice": {"type": "none"}}
        if cache_control:
            _add_cache_breakpoints(body, cache_control)
        return body if request.output is None else _with_output(body, request.output)

    def _repair(self, body: Body, status: int, reason: str) -> Body:
        # A thinking block's signature may cover the whole prompt, so trimming or new instructions void it.
        binding_is_set = "block_binding" in (body.get("thinking") or {})
        if status == 400 and re.match(r"messages\b.*thinking|.*signature", reason) and not binding_is_set:
            return _without_thinking(body)
        if status == 400 and re.search(r"(?i)output.(config|format)|grammar|\bschemas?\b", reason):
            return _with_schema_in_prompt(body)
        return body

    async def _events(
        self, client: Any, body: Body, options: Body, parser: AnthropicParser
    ) -> AsyncGenerator[Any]:
        """Yield the events. If the API pauses, amid its own tools or after a summary, send its reply back."""
        history = body["messages"]
        for _ in range(_MAX_PAUSES + 1):
            async with aclosing(super()._events(client, body, options, parser)) as events:
                async for event in events:
                    yield event
            if not (content := parser.paused_content()):
                return
            body = body | {"messages": [*history, {"role": "assistant", "content": content}]}


def _without_thinking(body: Body) -> Body:
    """Drop past thinking blocks. If there are none, turn thinking off, as the API may be demanding them."""
    turns = [
        t | {"content": [b for b in t["content"] if b["type"] not in THINKING]} for t in body["messages"]
    ]
    return body | ({"thinking": None} if turns == body["messages"] else {"messages": turns})


def _with_schema_in_prompt(body: Body) -> Body:
    """Ask for the output schema in the system prompt, after the API has refused to enforce it."""
    config = dict(body.get("output_config") or {})
    if not (output := config.pop("format", None)):
        return body
    return _prompt_for_schema(body | {"output_config": config or None}, output["schema"])


def _with_output(body: Body, schema: Mapping[str, object]) -> Body:
    if (enforced := anthropic_output(schema)) is None:
        return _prompt_for_schema(body, schema)
    output = {"type": "json_schema", "schema": enforced}
    return body | {"output_config": {**(body.get("output_config") or {}), "format": output}}


def _prompt_for_schema(body: Body, schema: Mapping[str, object]) -> Body:
    return body | {"system": [*(body["system"] or ()), text(schema_prompt(schema))]}


def _turns(messages: Sequence[Message]) -> list[Body]:
    """Build turns that alternate in role, with filler added so that the first and last are the user's.

    A past reply follows the same filler turn as when it was generated, so the prompt cache still hits.
    """
    turns: list[Body] = []
    role, merged = "", None
    for new in map(turn, messages):
        if not new["content"]:
            continue
        if new["role"] == "assistant" and role != "user":
            turns.append(_filler_turn(turns))
        if new["role"] == role == "user":
            if turns[-1] is not merged:
                turns[-1] = merged = {"role": role, "content": [*turns[-1]["content"]]}
            turns[-1]["content"] += new["content"]
        else:
            turns.append(new)
            role = new["role"]
    return turns if role == "user" else [*turns, _filler_turn(turns)]


def _filler_turn(turns: list[Body]) -> Body:
    return {"role": "user", "content": [text(CONTINUE if turns else OPENING)]}


def _add_cache_breakpoints(body: Body, cache_control: Body) -> None:
    """Set cache breakpoints on the prefix that all sessions share and on the last two user turns.

    The previous turn needs its own, because the API looks only 20 blocks back and one step can add more.
    """

    def marked(blocks: list[Body]) -> list[Body]:
        return [*blocks[:-1], blocks[-1] | {"cache_control": cache_control}]

    if shared := next((key for key in ("system", "tools") if body[key]), None):
        body[shared] = marked(body[shared])
    turns = body["messages"]
    for index in range(len(turns))[::-2][:2]:
        turns[index] = turns[index] | {"content": marked(turns[index]["content"])}
