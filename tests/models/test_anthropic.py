"""The Messages format, through the real SDK against a strict server."""

import base64
import json
import sys
from dataclasses import replace
from functools import partial
from typing import Any

import anthropic
import pytest
from pydantic import BaseModel, Field

from stateline import Agent, StatelineError
from stateline.models import Anthropic, Reply, Request, ToolSpec, Usage, open_model
from stateline.state.errors import ContextOverflowError, ModelError
from stateline.state.messages import Message, ToolCall, as_messages
from tests.models import helpers
from tests.models.helpers import HI, ask
from tests.models.test_chat_request import FIND, IMAGE, USER, called
from tests.support.anthropic_server import (
    AnthropicServer,
    answer_events,
    error,
    fails,
    streamed,
    text,
    thinking,
    tool_use,
)
from tests.support.openai_server import Raw, named_events

play, sent = partial(helpers.play, provider="anthropic"), partial(helpers.sent, provider="anthropic")
USAGE = Usage(input_tokens=10, output_tokens=5, cached_tokens=2, requests=1, cache_write_tokens=3)
MARK = {"cache_control": {"type": "ephemeral"}}
UNCACHED = {"cache_control": None}
REDACTED = {"type": "redacted_thinking", "data": "sealed"}
PNG = {"type": "image", "source": {"type": "base64", "media_type": "image/png", "data": "AAAA"}}


async def contents(*messages):
    body = await sent(Request(as_messages(messages), tools=[FIND], settings=UNCACHED))
    return [message["content"] for message in body["messages"]]


async def stored(*blocks, stop=None):
    """The message that an agent would keep for this answer."""
    said, reply = await play(streamed(blocks, stop))
    return Message("assistant", said, reply.tool_calls, opaque={"model": "m", "data": reply.opaque})


async def test_a_plain_request_holds_nothing_else():
    assert await sent(Request([Message("system", "Policy."), USER], "Be brief.")) == {
        "model": "gpt-test",
        "stream": True,
        "max_tokens": 16_000,
        "system": [text("Be brief."), text("Policy.") | MARK],
        "messages": [{"role": "user", "content": [text("Hi") | MARK]}],
    }


async def test_the_default_limit_leaves_room_for_thinking():
    settings = {"thinking": {"type": "enabled", "budget_tokens": 20_000}}
    assert (await sent(replace(HI, settings=settings)))["max_tokens"] == 36_000
    assert (await sent(replace(HI, settings={"max_tokens": 5})))["max_tokens"] == 5


async def test_cache_marks_move_with_the_conversation_and_leave_none_behind():
    messages = [Message(role, "x") for role in ("user", "assistant") * 4]
    mark = {"type": "ephemeral", "ttl": "1h"}
    for end in (3, 5, 7):
        body = await sent(Request(messages[:end], tools=[FIND], settings={"cache_control": mark}))
        marks = [message["content"][-1].get("cache_control") for message in body["messages"]]
        assert marks == [None] * (end - 3) + [mark, None, mark]
        assert body["tools"][0]["cache_control"] == mark
    assert "cache_control" not in str(await sent(Request(messages, "Be brief.", settings=UNCACHED)))


async def test_roles_alternate_and_the_user_has_the_first_and_last_word():
    roles = ["assistant", "assistant", "user", "system", "user", "assistant"]
    messages = [Message(role, content) for role, content in zip(roles, "abcd f", strict=True)]
    assert [[block["text"] for block in blocks] for blocks in await contents(*messages)] == [
        ["[The conversation begins.]"],
        ["a"],
        ["[Continue.]"],
        ["b"],
        ["c", "[A system message follows.]", "d", "[An empty message.]"],
        ["f"],
        ["[Continue.]"],
    ]
    assert await contents() == [[text("[The conversation begins.]")]]


async def test_results_come_first_in_one_message_and_may_hold_images():
    calls = Message("assistant", " \n", (ToolCall("find", id="a"), ToolCall("no such", id="b")))
    results = [Message("tool", ["See:", "", IMAGE], tool_call_id="a"), Message("tool", " ", tool_call_id="b")]
    _, uses, answers = await contents(USER, calls, *results, USER)
    assert uses == [tool_use("find", {}, "a"), tool_use("no_such", {}, "b")]
    assert answers == [
        {"type": "tool_result", "tool_use_id": "a", "content": [text("See:"), PNG]},
        {"type": "tool_result", "tool_use_id": "b", "content": ""},
        text("Hi"),
    ]


@pytest.mark.parametrize(
    ("result", "marked"),
    [
        ("Error: no order.", True),
        ("The call was denied and not run.", True),
        ('[The approver changed the arguments to {"n": 1}]\nError: no order.', True),
        ("No errors.", None),
        (["Error: see", IMAGE], None),
    ],
)
async def test_a_failed_call_is_marked(result, marked):
    *asked, answer = called(ToolCall("find"))
    *_, (block,) = await contents(*asked, replace(answer, content=result))
    assert block.get("is_error") is marked


@pytest.mark.parametrize(
    "arguments",
    ['{"a', "", "[1]", '{"a": NaN}', r'{"a": "\ud800"}', '{"a":' * 300 + "1" + "}" * 300],
    ids=lambda arguments: arguments[:12],
)
async def test_past_arguments_that_cannot_be_an_object_are_wrapped(arguments):
    _, (use,), _ = await contents(*called(ToolCall("find", arguments)))
    assert use["input"] == {"invalid_arguments": arguments}


async def test_the_deepest_arguments_that_parse_can_be_sent():
    arguments = '{"a":' * 200 + "1" + "}" * 200
    _, (use,), _ = await contents(*called(ToolCall("find", arguments)))
    assert use["input"] == json.loads(arguments)


async def test_past_calls_go_with_no_tool_on_offer():
    body = await sent(Request(called(ToolCall("find")), settings={"tool_choice": {"type": "any"}}))
    assert ([tool["name"] for tool in body["tools"]], body["tool_choice"]) == (["no_tool"], {"type": "none"})


async def test_a_union_of_parameters_is_described():
    tool = ToolSpec("find", "Find it.", {"anyOf": [{"required": ["id"]}, {"required": ["name"]}]})
    schema = (await sent(replace(HI, tools=[tool])))["tools"][0]["input_schema"]
    assert json.dumps(tool.parameters) in schema["description"]


def file(**fields):
    return {"type": "file", "file": fields}


async def test_images_and_files_are_sent():
    link = {"type": "image_url", "image_url": {"url": "https://images.example/a.png"}}
    note = base64.b64encode("é".encode()).decode()
    files = [file(file_data="data:application/pdf;base64,AAAA"), file(file_data=note, filename="a.txt")]
    (blocks,) = await contents(Message("user", [IMAGE, link, *files, file(file_id="file_01")]))
    assert [block["source"] for block in blocks] == [
        PNG["source"],
        {"type": "url", "url": "https://images.example/a.png"},
        {"type": "base64", "media_type": "application/pdf", "data": "AAAA"},
        {"type": "text", "media_type": "text/plain", "data": "é"},
        {"type": "file", "file_id": "file_01"},
    ]


@pytest.mark.parametrize(
    "part",
    [
        {"type": "input_audio", "input_audio": {"data": "AAAA", "format": "wav"}},
        {"type": "image_url", "image_url": "data:image/tiff;base64,AAAA"},
        {"type": "image_url", "image_url": "data:image/png;base64,é"},
        {"type": "image_url", "image_url": {}},
        file(file_id="file-of-openai"),
    ],
)
async def test_an_attachment_that_cannot_be_sent_is_named_and_logged(part, caplog):
    ((block,),) = await contents(Message("user", [part]))
    assert "cannot read" in block["text"] and "left out" in caplog.text


class Line(BaseModel):
    count: int = Field(1, ge=1)


class Order(BaseModel):
    lines: list[Line] | None


class Tree(BaseModel):
    children: list["Tree"]


async def test_typed_output_is_enforced():
    request = replace(HI, output=Order.model_json_schema(), settings={"output_config": {"effort": "low"}})
    output = {"type": "json_schema", "schema": anthropic.transform_schema(Order)}
    assert (await sent(request))["output_config"] == {"effort": "low", "format": output}


@pytest.mark.parametrize("kind", [dict[str, int], list[dict], Any, tuple[int, str], Tree])
async def test_a_schema_that_cannot_be_enforced_goes_in_the_prompt(kind):
    class Box(BaseModel):
        value: kind

    body = await sent(replace(HI, output=Box.model_json_schema()))
    assert "output_config" not in body
    assert json.dumps(Box.model_json_schema()) in body["system"][-1]["text"]


async def test_a_schema_that_the_server_refuses_goes_in_the_prompt():
    with AnthropicServer([fails(400, "Schema is too complex for compilation."), "{}"]) as server:
        await ask(Anthropic("m", base_url=server.url), replace(HI, output=Order.model_json_schema()))
    assert "output_config" not in server.requests[1] and "lines" in server.requests[1]["system"][0]["text"]


async def test_text_calls_and_usage_are_read():
    answer = [text("Looking."), tool_use("find", '{ "é" :1}', "a"), tool_use("find", "", "b")]
    calls = (ToolCall("find", '{ "é" :1}', "a"), ToolCall("find", "{}", "b"))
    assert await play(answer) == ("Looking.", Reply(calls, USAGE))


async def test_plain_json_in_place_of_a_stream_is_read():
    body = {"type": "message", "content": [text("Hi"), tool_use("find", {"a": 1})], "stop_reason": "tool_use"}
    said, reply = await play(Raw([json.dumps(body)], content_type="application/json"))
    assert (said, reply.tool_calls) == ("Hi", (ToolCall("find", '{"a": 1}', "toolu_1"),))


async def test_thinking_returns_unchanged_and_in_its_place():
    blocks = [thinking("Hm."), REDACTED, text("One. "), thinking(""), text("Two."), tool_use("find")]
    message = await stored(*blocks)
    assert message.text == "One. Two." and "Two" not in str(message.opaque)
    _, back, _ = await contents(USER, message, Message("tool", "ok", tool_call_id="toolu_1"))
    assert back == [*blocks[:-1], tool_use("find", {})]


async def test_an_edited_message_is_sent_as_edited():
    message = await stored(thinking("Hm."), text("One. "), thinking("More."), text("Two."))
    assert (await contents(USER, replace(message, content="On")))[1] == [thinking("Hm."), text("On")]


async def test_thinking_that_was_cut_off_is_not_sent():
    message = await stored(text("One."), {"type": "thinking", "thinking": "And"}, stop="max_tokens")
    assert (await contents(USER, message))[1] == [text("One.")]


async def test_thinking_that_the_server_refuses_is_dropped_for_that_request():
    request = Request([USER, await stored(thinking("Hm."), text("One.")), USER])
    refusal = fails(400, "messages.1.content.0: Invalid `signature` in `thinking` block.")
    with AnthropicServer([refusal, "ok", "ok", refusal]) as server:
        model = Anthropic("m", base_url=server.url)
        await ask(model, request)
        await ask(model, request)
        with pytest.raises(ModelError, match="signature"):
            await ask(model, replace(request, settings={"thinking": {"block_binding": {}}}))
    assert ["Hm." in str(body) for body in server.requests] == [True, False, True, True]


async def test_thinking_is_turned_off_to_finish_another_models_call():
    settings = {"thinking": {"type": "enabled", "budget_tokens": 1024}}
    refusal = fails(400, "messages.1.content.0.type: Expected `thinking` or `redacted_thinking`.")
    with AnthropicServer([refusal, "ok"]) as server:
        await ask(Anthropic("m", base_url=server.url), Request(called(ToolCall("find")), settings=settings))
    assert ["thinking" in body for body in server.requests] == [True, False]


@pytest.mark.parametrize("arguments", ["", '{"a'])
async def test_only_the_last_call_of_a_cut_answer_is_cut(arguments):
    _, reply = await play(streamed([tool_use("find", "", "a"), tool_use("find", arguments)], "max_tokens"))
    assert reply.truncated and [call.arguments for call in reply.tool_calls] == ["{}", arguments or "{"]


async def test_a_refusal_is_text_and_its_calls_are_dropped():
    refusal = streamed([tool_use("find")], "refusal", stop_details={"explanation": "It is unsafe."})
    assert await play(refusal) == ("The model refused to answer. It is unsafe.", Reply(usage=USAGE))
    assert await play(streamed([text("First")], "refusal")) == ("First", Reply(usage=USAGE, truncated=True))


class PausingServer(AnthropicServer):
    def _complaint(self, body):  # A paused answer is the one thing that may come last.
        return super()._complaint(body | {"messages": body["messages"][:1]})


async def test_a_paused_answer_goes_on_but_not_for_ever():
    search = tool_use("web_search", '{"query": "a"}') | {"type": "server_tool_use"}
    pause = streamed([text("Looking. "), search], "pause_turn")
    request = replace(HI, tools=[FIND], settings={"tools": [{"type": "web_search", "name": "web_search"}]})
    with PausingServer([pause, "Found.", *[pause] * 11]) as server:
        model = Anthropic("m", base_url=server.url)
        said, reply = await ask(model, request)
        assert (said, reply.usage, reply.truncated) == ("Looking. Found.", USAGE + USAGE, False)
        assert (await ask(model, request))[1].truncated
    body = server.requests[1]
    assert [tool["name"] for tool in body["tools"]] == ["find", "web_search"]
    assert body["messages"][1]["content"] == [text("Looking. "), search | {"input": {"query": "a"}}]


@pytest.mark.parametrize("pause", [False, True])
async def test_the_apis_own_summary_is_sent_back_and_counted(pause):
    summary = {"type": "compaction", "content": "They want pens.", "encrypted_content": "sealed"}
    events = answer_events(
        [{"type": "compaction", "content": None}, text("" if pause else "Four.")],
        "compaction" if pause else None,
    )
    events.insert(
        3, {"type": "content_block_delta", "index": 0, "delta": summary | {"type": "compaction_delta"}}
    )
    steps = [
        {"type": "compaction", "input_tokens": 100, "output_tokens": 20},
        {"type": "message", "input_tokens": 5},
    ]
    events[-2]["usage"]["iterations"] = steps
    with PausingServer([named_events(events), "Four.", "ok"]) as server:
        async with Agent(model=Anthropic("m", base_url=server.url), store=":memory:") as agent:
            turn = await agent.run("Pens?", session_id="s")
            await agent.run("Ink?", session_id="s")
    assert (turn.response, turn.usage.total_tokens) == ("Four.", 120 + 15 * (1 + pause))
    assert server.requests[-1]["messages"][1]["content"] == [summary, text("Four.")]


HALF = answer_events([text("Half")])[:4]


@pytest.mark.parametrize(
    ("answer", "expected"),
    [
        (fails(401, "Bad key"), r"401 \(Bad key\).*ANTHROPIC_API_KEY"),
        (fails(400, "Your credit balance is too low"), "billing"),
        (fails(404), "does not end in /v1"),
        (fails(529, "Overloaded"), "529 .*Try again later"),
        (named_events([*HALF, error("Overloaded", "overloaded_error")]), r"error \(Overloaded\). Try again"),
        (named_events(HALF, then="drop"), "lost the connection"),
        (named_events(HALF), "without finishing"),
        (Raw(["<html>"], 200, "text/html"), "Messages API server"),
        (streamed([tool_use("find")], "schema_enforcement_failed"), "broke its schema"),
        (streamed([thinking("Hm")], "max_tokens"), "token limit.*model_settings"),
    ],
)
async def test_a_failure_is_explained(answer, expected):
    with pytest.raises(ModelError, match=f"^anthropic:gpt-test at http://127.0.0.1:.*{expected}") as caught:
        await play(answer, max_retries=0)
    assert type(caught.value) is ModelError


async def test_a_full_context_cuts_the_answer_or_is_an_overflow():
    assert (await play(streamed([text("Once")], "model_context_window_exceeded")))[1].truncated
    with pytest.raises(ContextOverflowError):
        await play(streamed([], "model_context_window_exceeded"))


@pytest.mark.parametrize("variable", ["ANTHROPIC_API_KEY", "ANTHROPIC_AUTH_TOKEN"])
async def test_the_key_comes_from_the_environment(monkeypatch, variable):
    with AnthropicServer(["ok"]) as server:
        monkeypatch.setattr(Anthropic, "_vendor", Anthropic._vendor._replace(url=server.url))
        monkeypatch.setenv("OPENAI_API_KEY", "private")
        model = open_model("anthropic:m")
        with pytest.raises(ModelError, match="Set ANTHROPIC_API_KEY"):
            await ask(model)
        monkeypatch.setenv(variable, "sk-ant")
        await ask(model)
    (headers,) = server.headers
    assert headers["authorization"] == "Bearer sk-ant" and headers["anthropic-version"]


async def test_your_own_client_is_used_and_must_be_async():
    with AnthropicServer(["ok"]) as server:
        options = {"api_key": "sk-own", "base_url": server.url, "open_telemetry": False}
        async with anthropic.AsyncAnthropic(**options) as client:
            assert (await ask(Anthropic("m", client=client)))[0] == "ok"
        with anthropic.Anthropic(**options) as client, pytest.raises(ModelError, match="AsyncAnthropic"):
            Anthropic("m", client=client)
    assert "sk-own" in str(server.headers)


async def test_a_missing_sdk_names_the_extra(monkeypatch):
    monkeypatch.setitem(sys.modules, "anthropic", None)
    with pytest.raises(StatelineError, match=r"anthropic:m needs.*\[anthropic\]"):
        await ask(open_model("anthropic:m"))
