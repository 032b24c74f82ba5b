"""Signed reasoning over Chat Completions, as Gemini and OpenRouter send it and want it back."""

import json

import pytest

from stateline import Agent, ModelError
from stateline.models import OpenAIChat, Request
from stateline.state.messages import Message, ToolCall
from tests.models.helpers import ask, play
from tests.models.test_chat_request import USER, called
from tests.models.test_every_format import find
from tests.support.openai_server import OpenAIServer, Raw, calls, chunk, events, streamed, whole

SIGNED = {"google": {"thought_signature": "c2lnbmVk"}}
UNSIGNED = {"google": {"thought_signature": "skip_thought_signature_validator"}}


def refusal(body):
    return Raw([json.dumps(body)], 400, "application/json")


MISSING = refusal([{"error": {"code": 400, "message": "Function call is missing a thought_signature."}}])
CORRUPT = refusal([{"error": {"code": 400, "message": "Corrupted thought signature."}}])
RAW = json.dumps({"error": {"message": "Invalid `signature` in `thinking` block"}})
RELAYED = refusal({"error": {"message": "Provider returned error", "metadata": {"raw": RAW}}})


def signatures(body):
    return [call.get("extra_content") for m in body["messages"] for call in m.get("tool_calls", ())]


@pytest.mark.parametrize("form", [streamed, whole])
async def test_a_thought_signature_returns_on_its_call_and_only_to_its_model(form, sqlite_store):
    answer = calls(("find", '{"id": 1}'), ("find", '{"id": 2}'))
    answer["tool_calls"][0]["extra_content"] = SIGNED
    with OpenAIServer([form(answer), "Found.", "Again.", "Other."]) as server:
        for name in ("gemini", "gemini", "other"):
            model = OpenAIChat(name, base_url=server.url)
            async with Agent(model=model, tools=[find], store=sqlite_store) as agent:
                await agent.run("Find both", session_id="s")
    assert [*map(signatures, server.requests[1:])] == [[SIGNED, None], [SIGNED, None], [None, None]]


async def test_a_call_that_gemini_did_not_make_is_marked_when_it_objects():
    with OpenAIServer([MISSING, "ok"]) as server:
        await ask(OpenAIChat("m", base_url=server.url), Request(called(ToolCall("find"))))
    assert [*map(signatures, server.requests)] == [[None], [UNSIGNED]]


@pytest.mark.parametrize("answer", [CORRUPT, RELAYED])
async def test_signatures_that_are_refused_are_dropped_once(answer):
    data = {"extra_content": [SIGNED], "reasoning_details": [{"type": "reasoning.encrypted", "data": "x"}]}
    reply = Message("assistant", None, (ToolCall("find", id="a"),), opaque={"model": "m", "data": data})
    request = Request([USER, reply, Message("tool", "ok", tool_call_id="a")])
    with OpenAIServer([answer, MISSING]) as server, pytest.raises(ModelError, match=r"400 \(Function call"):
        await ask(OpenAIChat("m", base_url=server.url), request)
    assert [*map(signatures, server.requests)] == [[SIGNED], [UNSIGNED]]
    assert ["reasoning_details" in body["messages"][1] for body in server.requests] == [True, False]


async def test_a_gateway_error_quotes_the_provider_behind_it():
    with pytest.raises(ModelError, match=r"\(Provider returned error: Invalid `signature`"):
        await play(RELAYED)


async def test_reasoning_details_return_as_whole_blocks():
    def block(kind, **fields):
        return {"type": f"reasoning.{kind}", "index": 0, **fields}

    sealed = [block("encrypted", data="a"), block("encrypted", data="b")]
    pieces = [
        block("text", text="Let ", signature=""),
        block("text", text="me."),
        block("text", signature="s"),
    ]
    pieces += [
        block("text", text="Next."),
        block("summary", summary="In "),
        block("summary", summary="short."),
    ]
    deltas = [chunk(reasoning_details=[piece]) for piece in (*pieces, *sealed)]
    with OpenAIServer([events(*deltas, chunk("stop", content="Yes.")), "ok"]) as server:
        async with Agent(model=OpenAIChat("m", base_url=server.url), store=":memory:") as agent:
            for _ in range(2):
                await agent.run("Well?", session_id="s")
    assert server.requests[1]["messages"][1]["reasoning_details"] == [
        block("text", text="Let me.", signature="s"),
        block("text", text="Next."),
        block("summary", summary="In short."),
        *sealed,
    ]
