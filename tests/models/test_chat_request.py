"""What is sent, checked by a strict server."""

import datetime
import json
from dataclasses import replace
from typing import Any, Literal

import pytest
from pydantic import AnyUrl, BaseModel, ConfigDict, Field

from stateline.models import OpenAIChat, Request, ToolSpec
from stateline.models.chat_messages import NO_ANSWER
from stateline.state.messages import Message, ToolCall, as_messages
from tests.models.helpers import HI, ask, sent
from tests.support.openai_server import OpenAIServer

USER = HI.messages[0]
FIND = ToolSpec("find", "Find it.", {"type": "object", "properties": {}})
IMAGE = {"type": "image_url", "image_url": {"url": "data:image/png;base64,AAAA"}}


def called(call):
    return [USER, Message("assistant", None, (call,)), Message("tool", "ok", (), call.id, call.name)]


async def test_a_plain_request_holds_nothing_else():
    assert await sent(Request([USER], "Be brief.")) == {
        "model": "gpt-test",
        "messages": [{"role": "system", "content": "Be brief."}, {"role": "user", "content": "Hi"}],
        "stream": True,
        "stream_options": {"include_usage": True},
    }


async def test_tools_calls_and_raw_arguments_go_as_they_are():
    messages = called(ToolCall("find", '{ "é" :1}', "c1"))
    body = await sent(Request(messages, tools=[FIND]))
    assert body["messages"] == [replace(message, name=None).to_openai() for message in messages]
    assert body["tools"] == [{"type": "function", "function": vars(FIND)}]


async def test_ids_marks_and_extra_keys_stay_behind():
    imported = {"role": "assistant", "content": "Hel", "annotations": [], "weight": 1, "interrupted": True}
    body = await sent(Request(as_messages([USER, imported | {"reasoning_content": "Another model's."}])))
    assert body["messages"][1] == {"role": "assistant", "content": "Hel"}


async def test_reasoning_returns_with_its_message():
    opaque = {"model": "openai:gpt-test", "data": {"reasoning_content": "Hm.", "role": "system"}}
    body = await sent(Request([USER, Message("assistant", "Yes.", opaque=opaque)]))
    assert body["messages"][1] == {"role": "assistant", "content": "Yes.", "reasoning_content": "Hm."}


@pytest.mark.parametrize(("name", "expected"), [("functions.find it", "functions_find_it"), ("", "_")])
async def test_an_invented_tool_name_does_not_block_later_turns(name, expected):
    body = await sent(Request(called(ToolCall(name))))
    assert body["messages"][1]["tool_calls"][0]["function"]["name"] == expected


async def test_broken_arguments_are_sent_wrapped():
    body = await sent(Request(called(ToolCall("find", '{"a'))))
    [call] = body["messages"][1]["tool_calls"]
    assert json.loads(call["function"]["arguments"]) == {"invalid_arguments": '{"a'}


async def test_messages_are_merged_and_gaps_filled_until_the_roles_alternate():
    log = [("developer", "Be kind."), ("assistant", "Hello."), ("user", "One."), ("system", "A member.")]
    messages = [*(Message(*each) for each in log), *called(ToolCall("find"))[1:]]
    messages += [Message("user", "Me.", name="ann"), Message("user", [IMAGE], name="bob")]
    messages += [Message("assistant", "Yes."), Message("assistant", "No."), Message("user", " ")]
    body = await sent(Request(messages, "Help."))
    assert [(m["role"], m["content"]) for m in body["messages"]] == [
        ("system", "Help.\n\nBe kind."),
        ("user", "[The conversation begins.]"),
        ("assistant", "Hello."),
        ("user", "One.\n\n[A system message follows.]\nA member."),
        ("assistant", None),
        ("tool", "ok"),
        ("assistant", NO_ANSWER),
        ("user", [{"type": "text", "text": "ann: Me."}, {"type": "text", "text": "bob:"}, IMAGE]),
        ("assistant", "Yes."),
        ("user", "[Continue.]"),
        ("assistant", "No."),
        ("user", "[An empty message.]"),
    ]


@pytest.mark.parametrize("later", [[], [Message("assistant", "A cat.")]])
async def test_images_in_results_follow_the_last_result(later):
    calls = Message("assistant", None, (ToolCall("find", id="a"), ToolCall("find", id="b")))
    results = [Message("tool", ["See:", IMAGE], tool_call_id="a"), Message("tool", [], tool_call_id="b")]
    body = await sent(Request(as_messages([Message("user", [IMAGE]), calls, *results, *later])))
    assert body["messages"][0]["content"] == [IMAGE]
    assert body["messages"][2:] == [
        {"role": "tool", "content": "See:\n(Attachments follow.)", "tool_call_id": "a"},
        {"role": "tool", "content": "", "tool_call_id": "b"},
        {"role": "assistant", "content": NO_ANSWER},
        {"role": "user", "content": [{"type": "text", "text": "Attachments from tool call a:"}, IMAGE]},
        *(message.to_openai() for message in later),
        *({"role": "user", "content": "[Continue.]"} for _ in later),
    ]


async def test_settings_reach_the_body_but_cannot_replace_the_conversation():
    settings = {"temperature": 0, "extra_body": {"top_k": 3}, "stream_options": None}
    body = await sent(Request([USER], settings=settings | {"model": "x", "stream": False, "messages": []}))
    expected = {"model": "gpt-test", "stream": True, "messages": [USER.to_openai()]}
    assert body == expected | {"temperature": 0, "top_k": 3}


async def test_sdk_settings_go_to_the_sdk():
    request = Request([USER], settings={"extra_headers": {"x-team": "a"}, "timeout": 60})
    with OpenAIServer(["ok"]) as server:
        await ask(OpenAIChat("m", base_url=server.url), request)
    assert server.headers[0]["x-team"] == "a"
    assert not server.requests[0].keys() & request.settings.keys()


async def test_tool_settings_go_only_with_tools():
    settings = {"tool_choice": "auto", "parallel_tool_calls": False}
    assert settings.items() <= (await sent(Request([USER], tools=[FIND], settings=settings))).items()
    assert not (await sent(Request([USER], settings=settings))).keys() & settings.keys()


class Line(BaseModel):
    kind: Literal["a", "b"]
    day: datetime.date | None


class Order(BaseModel):
    first: Line = Field(description="The first line.")
    rest: list["Order"]


async def test_a_schema_that_permits_it_is_closed_and_strict():
    schema = Order.model_json_schema()
    schema |= schema["$defs"]["Order"]
    del schema["$ref"]
    described = (await sent(Request([USER], output=schema)))["response_format"]["json_schema"]
    assert (described["name"], described["strict"]) == ("Order", True)
    closed = described["schema"]
    assert [s["additionalProperties"] for s in (closed, *closed["$defs"].values())] == [False] * 3
    assert closed["properties"]["first"] == {"$ref": "#/$defs/Line"}
    assert "additionalProperties" not in schema


class Optional(BaseModel):
    note: str = ""


class Open(BaseModel):
    model_config = ConfigDict(extra="allow")


@pytest.mark.parametrize(
    "kind", [Optional, list[Open], dict[str, int], Any, set[int], tuple[int, str], AnyUrl]
)
async def test_any_other_schema_goes_unchanged_and_not_strict(kind):
    class Box(BaseModel):
        value: kind

    schema = Box.model_json_schema()
    assert (await sent(Request([USER], output=schema)))["response_format"] == {
        "type": "json_schema",
        "json_schema": {"name": "Box", "schema": schema, "strict": False},
    }
