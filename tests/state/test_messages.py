import dataclasses
import json
import pickle

import pytest

from stateline.state.errors import StateValidationError
from stateline.state.messages import Message, RemoveMessage, ToolCall, as_message, as_messages

CALL = {"id": "c1", "type": "function", "function": {"name": "find", "arguments": '{ "broken": '}}
PARTS = [{"type": "text", "text": "Look"}, {"type": "image_url", "image_url": {"url": "data:,"}}]


@pytest.mark.parametrize(
    "chat",
    [
        {"role": "user", "content": "nul \0 and 😀", "name": "ann"},
        {"role": "user", "content": PARTS},
        {"role": "assistant", "content": None, "tool_calls": [CALL]},
        {"role": "assistant", "content": "Hi", "refusal": None, "annotations": []},
        {"role": "tool", "content": "", "tool_call_id": "c1"},
    ],
)
def test_an_openai_dict_comes_back_as_it_was_given(chat):
    message = as_message(chat)
    read = Message.unpack(json.loads(json.dumps(message.pack())))
    assert read.to_openai() == chat
    assert read == message == as_message(read) == as_message(read.to_json())
    assert pickle.loads(pickle.dumps(read)) == message


def test_marks_are_kept_but_never_sent_as_chat():
    message = Message("assistant", "Hi", interrupted=True, opaque={"model": "m", "data": [1]})
    assert as_message(message.to_json()) == Message.unpack(message.pack()) == message
    assert message.to_openai() == {"role": "assistant", "content": "Hi"}


def test_one_message_or_several_are_taken():
    message, removal = Message("user", "Hi"), RemoveMessage("m1")
    assert as_messages(message) == as_messages(message.to_json()) == [message]
    assert as_messages((message, removal)) == [message, removal]


def test_a_message_is_immutable_and_shares_nothing_with_its_source():
    parts = [{"type": "text", "text": "Hi"}]
    message = as_message({"role": "user", "content": parts})
    parts[0]["text"] = message.to_openai()["content"][0]["text"] = "changed"
    for frozen in (message, Message.unpack(json.loads(json.dumps(message.pack())))):
        with pytest.raises(dataclasses.FrozenInstanceError):
            frozen.content = "changed"
        with pytest.raises(TypeError, match="immutable"):
            frozen.content[0]["text"] = "changed"
        assert frozen.text == "Hi"


def test_a_lone_surrogate_is_replaced_on_entry():
    message = as_message(Message("assistant", "a\ud800", (ToolCall("f", '"\udc00"'),)))
    assert (message.content, message.tool_calls[0].arguments) == ("a\ufffd", '"\ufffd"')


@pytest.mark.parametrize(
    ("value", "text"),
    [
        ("Hi", "messages: must be a list"),
        (["Hi"], "messages.0: must be a message"),
        ({"role": "usr", "content": ""}, "0.role: .*mean 'user'"),
        ({"role": "user", "contnet": ""}, "0.contnet: .*mean 'content'"),
        ({"role": "user"}, "0.content"),
        ({"role": "user", "content": "", "id": 7}, "0.id"),
        ({"role": "user", "content": [{"type": "video"}]}, "0.content.0.type"),
        ({"role": "user", "content": [{"type": "text"}]}, "0.content.0.text"),
        ({"role": "user", "content": "", "tool_calls": [CALL]}, "0.tool_calls"),
        ({"role": "tool", "content": ""}, "0.tool_call_id"),
        ({"role": "assistant", "tool_calls": [{"id": "c1"}]}, "0.tool_calls.0.function"),
        ({"role": "assistant", "tool_calls": [{**CALL, "id": None}]}, "0.tool_calls.0.id"),
        (RemoveMessage(""), "0.id"),
    ],
)
def test_a_wrong_message_is_refused_by_path(value, text):
    with pytest.raises(StateValidationError, match=text):
        as_messages(value)
