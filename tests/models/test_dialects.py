"""Each server gets the form that it wants, and an unknown one is learned from its refusals."""

import json
from dataclasses import replace

import pytest
from pydantic import BaseModel

from stateline import Agent, Edge, Flow, ModelError, Node
from stateline.models import Azure, DeepSeek, Groq, Mistral, Ollama, OpenAIChat, OpenAIResponses, Request
from stateline.models.dialects import DIALECTS, Dialect, dialect_of
from stateline.state.messages import Message, ToolCall
from tests.models.helpers import HI, ask
from tests.models.test_chat_request import FIND, USER, called
from tests.models.test_every_format import find
from tests.support import provider_rules as rules
from tests.support.openai_server import OpenAIServer, Raw, calls, fails
from tests.support.provider_rules import StrictServer
from tests.support.responses_server import ResponsesServer


class Count(BaseModel):
    left: int


TYPED = Request([USER], "Help.", output=Count.model_json_schema())
CALLED = Request(called(ToolCall("find", id="call_1")), "Help.")


def test_a_server_is_known_by_its_provider_or_its_address():
    assert dialect_of("openai", "api.mistral.ai", "m") == dialect_of("mistral", "proxy", "m") != Dialect()
    assert dialect_of("openai", "shop.openai.azure.com", "m") == DIALECTS["azure"]
    assert dialect_of("openai-responses", "api.openai.com", "m").native_output
    assert dialect_of("openai", "not-api.openai.com", "m") == Dialect()


async def test_openais_own_models_get_system_messages_in_place_and_a_format_beside_tools():
    messages = [USER, Message("developer", "Be kind."), USER]
    with OpenAIServer(["ok"]) as server:
        await ask(Azure("m", base_url=server.url), replace(TYPED, messages=messages, tools=[FIND]))
    [body] = server.requests
    assert [m["content"] for m in body["messages"]] == ["Help.", "Hi", "Be kind.", "Hi"]
    assert body["response_format"]["type"] == "json_schema" and body["tools"]


def refusing(words, when, status=400):
    return lambda body: fails(status, words) if when(body) else "ok"


@pytest.mark.parametrize(
    ("request_", "script", "refusals"),
    [
        (CALLED, refusing("System role not supported", lambda b: "'system'" in str(b), 500), 1),
        (CALLED, refusing("Bad request", lambda b: "call_1" in str(b)), 1),
        (TYPED, refusing("json_schema is unavailable", lambda b: "json_schema" in str(b)), 1),
        (TYPED, refusing("Unknown field response_format", lambda b: "response_format" in b), 2),
    ],
)
async def test_a_refusal_selects_the_other_form_for_good(request_, script, refusals):
    with OpenAIServer(script) as server:
        model = OpenAIChat("m", base_url=server.url, max_retries=0)
        for _ in range(2):
            assert (await ask(model, request_))[0] == "ok"
    assert len(server.requests) == refusals + 2 and "Help." in str(server.requests[-1])


async def test_a_refusal_in_pydantics_form_is_read_without_the_input_that_it_quotes():
    problem = {"loc": ["body", "stream_options"], "msg": "Extra inputs", "input": "The prompt is too long"}
    refusal = Raw([json.dumps({"message": {"detail": [problem]}})], 422, "application/json")
    with OpenAIServer([refusal, "ok"]) as server:
        await ask(OpenAIChat("m", base_url=server.url))
    assert ["stream_options" in body for body in server.requests] == [True, False]


@pytest.mark.parametrize(
    "answers",
    [
        [fails(400, "Bad request")] * 2,
        [fails(500, "The response_format service is down")],
        [fails(400, "Invalid schema for response_format 'Count'"), "ok"],
    ],
)
async def test_nothing_is_learned_from_a_failure_or_from_one_output_type(answers):
    with OpenAIServer([*answers, "ok"]) as server:
        model = OpenAIChat("m", base_url=server.url, max_retries=0)
        if "ok" in answers:
            await ask(model, TYPED)
        else:
            with pytest.raises(ModelError):
                await ask(model, TYPED)
        await ask(model, TYPED)
    assert len(server.requests) == len(answers) + 1 and server.requests[-1] == server.requests[0]


async def test_kimi_under_another_name_gets_its_ids_back_even_after_a_restart(sqlite_store):
    answer = calls(("find", "{}"))
    answer["tool_calls"][0]["id"] = "functions.find:0"
    with OpenAIServer([answer, "Found."] * 2) as server:
        for _ in range(2):
            model = OpenAIChat("m", base_url=server.url)
            async with Agent(model=model, tools=[find], store=sqlite_store) as agent:
                await agent.run("Find it", session_id="s")
    ids = [m["tool_call_id"] for m in server.requests[-1]["messages"] if m["role"] == "tool"]
    assert ids == ["functions.find:0", "functions.find:1"]


@pytest.mark.parametrize("dialect", DIALECTS)
async def test_a_request_starts_with_the_one_before_it(dialect):
    log = [
        Message("assistant", "Hello."),
        USER,
        Message("assistant", "Looking.", (ToolCall("find", id="a"),)),
    ]
    log += [Message("tool", "ok", tool_call_id="a"), USER, Message("assistant", "One.")]
    log += [Message("assistant", None, (ToolCall("find", id="b"),)), Message("tool", "ok", tool_call_id="b")]
    with OpenAIServer(lambda _: "ok") as server:
        model = OpenAIChat("m", base_url=server.url)
        model._learned = DIALECTS[dialect]._asdict()
        for end in (0, 2, 4, 5, 6, 8):
            await ask(model, replace(HI, messages=log[:end]))
    *earlier, last = (body["messages"] for body in server.requests)
    assert all(messages == last[: len(messages)] for messages in earlier) and "Looking." in str(last)


@pytest.mark.parametrize(
    ("kind", "provider"),
    [
        (Ollama, rules.ollama),
        (OpenAIChat, rules.vllm),
        (DeepSeek, rules.deepseek),
        (Groq, rules.groq),
        (Mistral, rules.mistral),
    ],
)
async def test_typed_output_works_with_tools_and_in_flows(kind, provider):
    script = ['{"next": "b"}', '{"id": 7}', calls(("find", "{}")), "Four.", "Four!", '{"left": 4}']
    nodes = [Node("a", "trigger"), Node("b", "tool", tool_name="look"), Node("c", "prompt", prompt="Tell.")]
    flow = Flow("f", nodes, [Edge("a", "b", prompt="They ask."), Edge("b", "c")])

    def look(id: int): ...

    with StrictServer(script, provider) as server:
        model = kind("m", base_url=server.url)
        async with Agent(model=model, tools=[find, look], flows=flow, store=":memory:") as agent:
            turn = await agent.run("Pens?", output=Count)
    assert turn.output == Count(left=4) and server.refused == []
    # Only the last try gives up the tools, so that the server can enforce the schema.
    assert ["tools" in body for body in server.requests] == [False, False, True, True, True, False]
    for body in server.requests:
        assert ("response_format" in body) != ("tools" in body)
        assert "follows this schema" in body["messages"][0]["content"]


async def test_an_unknown_responses_server_is_left_free_to_call_tools():
    with ResponsesServer(["ok"]) as server:
        await ask(OpenAIResponses("m", base_url=server.url), replace(TYPED, tools=[FIND]))
    assert "text" not in server.requests[0] and '"left"' in server.requests[0]["instructions"]
