"""OpenAI's Chat Completions, and the many servers that speak it, through the official SDK."""

from collections.abc import Mapping
from typing import TYPE_CHECKING

from stateline.models.adapter import Adapter, Vendor
from stateline.models.base import Request
from stateline.models.chat_forms import in_dialect, without_signatures
from stateline.models.chat_messages import chat_messages
from stateline.models.chat_reply import NUMBERED_IDS, ChatParser
from stateline.models.dialects import Dialect
from stateline.models.output_formats import openai_output, with_output_form
from stateline.models.tool_schemas import openai_function
from stateline.models.wire import Body, with_tools

if TYPE_CHECKING:
    from openai import AsyncOpenAI  # noqa: F401

OPENAI = Vendor(
    package="openai",
    client="AsyncOpenAI",
    url="https://api.openai.com/v1",
    url_variable="OPENAI_BASE_URL",
    key_variables=("OPENAI_API_KEY",),
    options={"security": {"bearer_auth": True}},  # This stops the SDK from sending an admin key.
)


class OpenAIChat(Adapter["AsyncOpenAI"]):
    """A model behind OpenAI's Chat Completions API. Reads `OPENAI_API_KEY` and `OPENAI_BASE_URL`."""

    _provider = "openai"
    _vendor = OPENAI
    _api = "Chat Completions"
    _path = "/chat/completions"
    _parser = ChatParser

    def _body(self, request: Request, dialect: Dialect) -> Body:
        request, form = with_output_form(request, dialect)
        if dialect.call_ids == "given" and _numbers_its_calls(request):
            dialect = dialect._replace(call_ids="numbered")
        body: Body = {"stream_options": {"include_usage": True}} if dialect.stream_options else {}
        body |= request.settings
        body["messages"] = in_dialect(chat_messages(request.instructions, request.messages, dialect), dialect)
        if form == "json_schema":
            body["response_format"] = {"type": form, "json_schema": openai_output(request.output or {})}
        elif form:
            body["response_format"] = {"type": form}
        tools = [{"type": "function", "function": openai_function(tool, dialect)} for tool in request.tools]
        return with_tools(body, tools)

    def _repair(self, body: Body, status: int, reason: str) -> Body:
        if status == 400 and "signature" in reason.lower() and "missing" not in reason.lower():
            return body | {"messages": [*map(without_signatures, body["messages"])]}
        return body


def _numbers_its_calls(request: Request) -> bool:
    """Whether this model's past calls had Kimi's ids. If so, it is Kimi, whatever its name says."""
    kept = (message.opaque["data"] for message in request.messages if message.opaque)
    return any(isinstance(data, Mapping) and NUMBERED_IDS in data for data in kept)
