"""Anthropic's Messages API, through the official SDK."""

import re
from collections.abc import AsyncGenerator
from contextlib import aclosing
from typing import TYPE_CHECKING, Any

from stateline.models.adapter import Adapter, Vendor
from stateline.models.anthropic_reply import AnthropicAnswer
from stateline.models.anthropic_request import anthropic_body, with_schema_in_prompt, without_thinking
from stateline.models.base import Request
from stateline.models.wire import Body

if TYPE_CHECKING:
    from anthropic import AsyncAnthropic  # noqa: F401

_MOST_PAUSES = 10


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

    def _body(self, request: Request) -> Body:
        return anthropic_body(request)

    def _answer(self) -> AnthropicAnswer:
        return AnthropicAnswer()

    def _repaired(self, body: Body, status: int, complaint: str) -> Body:
        # A signature may cover all that came before it, so trimming or new instructions can void it.
        chosen = "block_binding" in (body.get("thinking") or {})
        if status == 400 and re.match(r"messages\b.*thinking|.*signature", complaint) and not chosen:
            return without_thinking(body)
        if status == 400 and re.search(r"(?i)output.(config|format)|grammar|\bschemas?\b", complaint):
            return with_schema_in_prompt(body)
        return body

    async def _events(
        self, client: Any, body: Body, options: Body, answer: AnthropicAnswer
    ) -> AsyncGenerator[Any]:
        """The API pauses a long run of its own tools, and goes on when it gets its answer back."""
        history = body["messages"]
        for _ in range(_MOST_PAUSES + 1):
            async with aclosing(super()._events(client, body, options, answer)) as events:
                async for event in events:
                    yield event
            if not (content := answer.paused()):
                return
            body = body | {"messages": [*history, {"role": "assistant", "content": content}]}
