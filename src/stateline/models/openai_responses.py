"""OpenAI's Responses API, through the official SDK. The conversation stays in the log, not with OpenAI."""

import re
from typing import TYPE_CHECKING

from stateline.models.adapter import Adapter
from stateline.models.base import Request
from stateline.models.openai_chat import OPENAI
from stateline.models.responses_reply import ResponsesAnswer
from stateline.models.responses_request import responses_body, without_reasoning, wrap_broken_arguments
from stateline.models.wire import Body

if TYPE_CHECKING:
    from openai import AsyncOpenAI  # noqa: F401


class OpenAIResponses(Adapter["AsyncOpenAI"]):
    """A model behind OpenAI's Responses API. Reads `OPENAI_API_KEY` and `OPENAI_BASE_URL`."""

    _provider = "openai-responses"
    _vendor = OPENAI
    _api = "Responses API"
    _path = "/responses"

    def _body(self, request: Request) -> Body:
        return responses_body(request)

    def _answer(self) -> ResponsesAnswer:
        return ResponsesAnswer()

    def _repaired(self, body: Body, status: int, complaint: str) -> Body:
        # Reasoning can be read only by the organisation that it was encrypted for.
        if status in (400, 404) and re.search(r"(?i)encrypted|\bitem\b", complaint):
            return without_reasoning(body)
        return wrap_broken_arguments(body) if status in (400, 422, 500) else body
