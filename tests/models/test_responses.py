"""The Responses format, through the real SDK against a strict server."""

import json
from dataclasses import replace
from functools import partial

import pytest

from stateline.models import OpenAIResponses, Reply, Request, Usage
from stateline.state.errors import ContextOverflowError, ModelError
from stateline.state.messages import Message, ToolCall, as_messages
from tests.models import helpers
from tests.models.helpers import HI, ask
from tests.models.test_chat_request import FIND, IMAGE, USER, Line, called
from tests.support.openai_server import Raw, fails, named_events
from tests.support.responses_server import (
    ResponsesServer,
    answer_events,
    function_call,
    message,
    reasoning,
    streamed,
)

play = partial(helpers.play, provider="openai-responses")
sent = partial(helpers.sent, provider="openai-responses")
USAGE = Usage(input_tokens=10, output_tokens=5, cached_tokens=2, requests=1)
RESULT = Message("tool", "ok", tool_call_id="call_1")


async def stored(*items):
    """The message that an agent would keep for this answer."""
    said, reply = await play(list(items))
    return Message("assistant", said, reply.tool_calls, opaque={"model": "m", "data": reply.opaque})


async def test_a_plain_request_holds_nothing_else():
    assert await sent(Request([USER], "Be brief.", [FIND])) == {
        "model": "gpt-test",
        "stream": True,
        "store": False,
        "include": ["reasoning.encrypted_content"],
        "instructions": "Be brief.",
        "input": [{"type": "message", "role": "user", "content": "Hi"}],
        "tools": [{"type": "function", **vars(FIND), "strict": False}],
    }


async def test_the_agent_can_speak_first():
    assert (await sent(Request([], "Greet.")))["input"][0]["content"] == "[The conversation begins.]"


async def test_settings_are_merged_with_what_the_adapter_needs():
    settings = {"text": {"verbosity": "low"}, "include": ["a"], "store": True, "tool_choice": "required"}
    body = await sent(replace(HI, output=Line.model_json_schema(), settings=settings))
    assert (body["store"], body["include"]) == (True, ["a", "reasoning.encrypted_content"])
    assert body["text"]["verbosity"] == "low" and "tool_choice" not in body
    assert body["text"]["format"].items() >= {"type": "json_schema", "name": "Line", "strict": True}.items()


async def test_images_and_files_go_in_messages_and_results():
    pdf = {"filename": "a.pdf", "file_data": "data:application/pdf;base64,AAAA"}
    files = [{"type": "file", "file": file} for file in (pdf, {"file_id": "file-1"})]
    parts = ["See:", IMAGE, *files, {"type": "input_audio", "input_audio": {}}]
    call = Message("assistant", None, (ToolCall("find", id="call_1"),))
    messages = as_messages([Message("user", parts), call, replace(RESULT, content=parts)])
    user, _, result = (await sent(Request(messages)))["input"]
    assert user["content"] == result["output"]
    assert user["content"][:-1] == [
        {"type": "input_text", "text": "See:"},
        {"type": "input_image", "image_url": IMAGE["image_url"]["url"], "detail": "auto"},
        {"type": "input_file", **pdf},
        {"type": "input_file", "file_id": "file-1"},
    ]
    assert "An audio clip" in user["content"][-1]["text"]


def whole(items):
    return Raw([json.dumps(answer_events(items)[-1]["response"])], content_type="application/json")


forms = pytest.mark.parametrize(
    "form",
    [streamed, whole, partial(streamed, output=[]), lambda items: named_events(answer_events(items)[-1:])],
    ids=["stream", "json", "no final list", "only the final list"],
)


@forms
async def test_commentary_is_set_off_from_the_final_answer_and_both_return_unchanged(form):
    items = [
        reasoning("Hm."),
        message("Let me see.", phase="commentary"),
        message("Sent.", phase="final_answer"),
    ]
    assert (await play(form(items)))[0] == "Let me see.\n\nSent."
    assert (await sent(Request([USER, await stored(*items), USER])))["input"][1:-1] == items


@forms
async def test_text_calls_and_usage_are_read(form):
    answer = form(
        [message("Looking."), function_call("find", '{ "é" :1}', "a"), function_call("find", "", "b")]
    )
    calls = (ToolCall("find", '{ "é" :1}', "a"), ToolCall("find", "{}", "b"))
    assert await play(answer) == ("Looking.", Reply(calls, USAGE))


async def test_reasoning_returns_unchanged_and_in_its_place():
    items = [reasoning("Hm."), message("One.", phase="commentary"), reasoning("So."), function_call("find")]
    body = await sent(Request([USER, await stored(*items), RESULT]))
    assert body["input"][1:-1] == items


async def test_reasoning_that_was_not_handed_over_is_not_referred_to():
    kept = await stored(reasoning("Hm.") | {"encrypted_content": None}, message("One.", phase="final_answer"))
    assert (await sent(Request([USER, kept])))["input"][1:] == [
        {"type": "message", "role": "assistant", "content": "One.", "phase": "final_answer"}
    ]


async def test_reasoning_that_the_server_cannot_read_is_dropped_with_the_ids():
    request = Request([USER, await stored(reasoning("Hm."), function_call("find")), RESULT])
    with ResponsesServer([fails(400, "The encrypted content could not be verified."), "ok"]) as server:
        await ask(OpenAIResponses("m", base_url=server.url), request)
    assert [[("id" in item) for item in body["input"]] for body in server.requests] == [
        [False, True, True, False],
        [False, False, False],
    ]


async def test_a_model_with_no_reasoning_is_not_asked_for_it_again():
    with ResponsesServer([fails(400, "Encrypted content is not supported with this model."), "ok"]) as server:
        await ask(OpenAIResponses("m", base_url=server.url))
    assert "include" not in server.requests[1]


async def test_broken_arguments_are_sent_wrapped():
    body = await sent(Request(called(ToolCall("find", '{"a'))))
    assert json.loads(body["input"][1]["arguments"]) == {"invalid_arguments": '{"a'}


async def test_a_calls_namespace_and_a_closing_summary_are_sent_back():
    summary = {"type": "compaction", "id": "cmp_1", "encrypted_content": "sealed"}
    _, reply = await play([function_call("find") | {"namespace": "shop"}, reasoning("Hm."), summary])
    answer = Message("assistant", None, reply.tool_calls, opaque={"model": "m", "data": reply.opaque})
    body = await sent(Request([Message("user", "Hi"), answer, Message("tool", "ok", tool_call_id="call_1")]))
    assert (body["input"][1]["namespace"], body["input"][2]) == ("shop", summary)


async def test_a_refusal_is_text():
    refusal = message("", content=[{"type": "refusal", "refusal": "I cannot."}])
    assert await play([refusal]) == await play(whole([refusal])) == ("I cannot.", Reply(usage=USAGE))


async def test_only_the_last_call_of_a_cut_answer_is_cut():
    _, reply = await play(streamed([function_call("find", "", "a"), function_call("find", "")], "incomplete"))
    assert reply.truncated and [call.arguments for call in reply.tool_calls] == ["{}", "{"]


HALF = answer_events([message("Half")])[:3]


@pytest.mark.parametrize(
    ("answer", "expected"),
    [
        (fails(401), "OPENAI_API_KEY"),
        (streamed([], "failed", error={"code": "server_error", "message": "Oops"}), r"error \(Oops\)"),
        (named_events([*HALF, {"type": "error", "message": "Oops"}]), r"error \(Oops\)"),
        (named_events([*HALF, {"type": "error", "error": {"message": "Oops"}}]), r"error \(Oops\)"),
        (named_events(HALF, then="drop"), "lost the connection"),
        (named_events(HALF), "without finishing.*Responses API server"),
        (streamed([reasoning("Hm")], "incomplete"), "token limit.*model_settings"),
    ],
)
async def test_a_failure_is_explained(answer, expected):
    with pytest.raises(ModelError, match=f"^openai-responses:gpt-test at http://127.*{expected}") as caught:
        await play(answer, max_retries=0)
    assert type(caught.value) is ModelError


async def test_an_overflow_may_be_reported_in_the_stream():
    error = {"code": "context_length_exceeded", "message": "Too much."}
    for answer in streamed([], "failed", error=error), named_events([{"type": "error", "error": error}]):
        with pytest.raises(ContextOverflowError):
            await play(answer)
