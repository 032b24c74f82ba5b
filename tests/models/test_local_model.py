"""A real model on a real server. It is small, so these check the protocol and not its wit."""

import json
from dataclasses import replace
from typing import Literal

import pytest
from pydantic import BaseModel

from stateline import Agent
from stateline.models import Anthropic, OpenAIChat, OpenAIResponses, Request, ToolSpec
from stateline.state.errors import ContextOverflowError
from stateline.state.messages import Message, ToolCall
from tests.models.helpers import ask

pytestmark = pytest.mark.timeout(900)  # The first test may download and convert the model.

SETTINGS = {"temperature": 0, "max_tokens": 60}
BRIEF = SETTINGS | {"max_tokens": 8}
CITY = {"type": "object", "properties": {"city": {"enum": ["Paris", "Oslo"]}}, "required": ["city"]}
WEATHER = ToolSpec("get_weather", "Get the weather in a city.", CITY)
QUESTION = Message("user", "What is the weather in Paris?")

# So small a model calls a tool reliably only when it is told to, and has seen it done.
USE_TOOLS = "Answer a question with a <tool_call>."
EXAMPLE = [
    Message("user", "What is the weather in Oslo?"),
    Message("assistant", None, (ToolCall("get_weather", {"city": "Oslo"}, "call_1"),)),
    Message("tool", "Rain.", tool_call_id="call_1"),
    Message("assistant", "It rains in Oslo."),
]


class Capital(BaseModel):
    city: Literal["Paris", "Oslo"]


@pytest.fixture
def model(local_model_url):
    return OpenAIChat("smollm2", base_url=local_model_url)


async def test_text_streams_up_to_the_token_limit(model):
    request = Request([Message("user", "Tell me a long story.")], settings=BRIEF)
    *pieces, reply = [item async for item in model.stream(request)]
    assert len(pieces) > 1
    assert reply.truncated
    assert reply.usage.output_tokens == 8
    assert reply.usage.input_tokens > 0


async def test_an_answer_follows_the_schema(model):
    question = Message("user", "What is the capital of France? Answer in JSON.")
    text, reply = await ask(model, Request([question], output=Capital.model_json_schema(), settings=SETTINGS))
    assert Capital.model_validate_json(text).city in ("Paris", "Oslo")
    assert not reply.truncated


async def test_a_tool_is_called_and_its_result_is_taken(model):
    request = Request([*EXAMPLE, QUESTION], USE_TOOLS, [WEATHER], settings=SETTINGS)
    _, reply = await ask(model, request)
    [call] = reply.tool_calls
    assert call.name == "get_weather"
    assert json.loads(call.arguments).keys() == {"city"}

    result = [Message("assistant", None, (call,)), Message("tool", "Sunny.", tool_call_id=call.id)]
    _, after = await ask(model, replace(request, messages=[*request.messages, *result], settings=BRIEF))
    assert after.usage.input_tokens > reply.usage.input_tokens
    assert after.usage.cached_tokens > 0


async def test_a_tool_and_typed_output_work_together(model):
    class Weather(BaseModel):
        sky: Literal["sunny", "rainy"]

    asked = []

    def get_weather(city: Literal["Paris", "Oslo"]) -> str:
        """Get the weather in a city."""
        asked.append(city)
        return "Sunny."

    options = {"instructions": USE_TOOLS, "model_settings": SETTINGS, "max_steps": 3}
    async with Agent(model=model, tools=[get_weather], store=":memory:", **options) as agent:
        await agent.sessions.create("s", messages=EXAMPLE)
        turn = await agent.run(QUESTION, session_id="s", output=Weather)
    assert (asked, turn.output) == (["Paris"], Weather(sky="sunny"))


async def test_broken_arguments_in_the_history_do_not_block_the_conversation(model):
    call = ToolCall("get_weather", '{"city": "Par')
    history = [
        QUESTION,
        Message("assistant", None, (call,)),
        Message("tool", "Bad JSON.", tool_call_id=call.id),
    ]
    _, reply = await ask(model, Request(history, tools=[WEATHER], settings=SETTINGS))
    assert reply.usage.output_tokens > 0


async def test_too_long_a_conversation_says_what_to_do(model):
    with pytest.raises(ContextOverflowError, match="Send less"):
        await ask(model, Request([Message("user", "word " * 3000)]))


@pytest.mark.parametrize("adapter", [Anthropic, OpenAIResponses])
async def test_the_other_formats_work_on_a_server_that_is_not_ours(local_model_url, adapter):
    model = adapter("smollm2", base_url=local_model_url.removesuffix("/v1" if adapter is Anthropic else ""))
    settings = {
        "temperature": 0,
        "anthropic": {"max_tokens": 60},
        "openai-responses": {"max_output_tokens": 60},
    }
    _, reply = await ask(model, Request([*EXAMPLE, QUESTION], USE_TOOLS, [WEATHER], settings=settings))
    [call] = reply.tool_calls
    assert (call.name, json.loads(call.arguments).keys()) == ("get_weather", {"city"})
    assert reply.usage.input_tokens > 0
    with pytest.raises(ContextOverflowError):
        await ask(model, Request([Message("user", "word " * 3000)]))
