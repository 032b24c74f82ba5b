"""OpenAI's Chat Completions, and the many servers that speak it, through the official SDK."""

from typing import TYPE_CHECKING

from stateline.models.adapter import Adapter, Vendor
from stateline.models.base import Request
from stateline.models.chat_reply import ChatAnswer
from stateline.models.chat_request import (
    chat_body,
    mark_unsigned_calls,
    without_signatures,
    wrap_broken_arguments,
)
from stateline.models.wire import Body

if TYPE_CHECKING:
    from openai import AsyncOpenAI  # noqa: F401

OPENAI = Vendor(
    package="openai",
    client="AsyncOpenAI",
    url="https://api.openai.com/v1",
    url_variable="OPENAI_BASE_URL",
    key_variables=("OPENAI_API_KEY",),
    options={"security": {"bearer_auth": True}},  # Never the admin key.
)


class OpenAIChat(Adapter["AsyncOpenAI"]):
    """A model behind OpenAI's Chat Completions API. Reads `OPENAI_API_KEY` and `OPENAI_BASE_URL`."""

    _provider = "openai"
    _vendor = OPENAI
    _api = "Chat Completions"
    _path = "/chat/completions"

    def _body(self, request: Request) -> Body:
        return chat_body(request)

    def _answer(self) -> ChatAnswer:
        return ChatAnswer()

    def _repaired(self, body: Body, status: int, complaint: str) -> Body:
        if status == 400 and "signature" in complaint.lower():
            return mark_unsigned_calls(body) if "missing" in complaint else without_signatures(body)
        # Some servers parse past calls, and each has its own words for a broken one.
        return wrap_broken_arguments(body) if status in (400, 422, 500) else body
