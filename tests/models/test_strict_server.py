"""Other tests trust the loopback server to refuse what a provider would."""

import openai
import pytest

from tests.support.openai_server import OpenAIServer, complaint

USER = {"role": "user", "content": "Hi"}


def call(*ids, name="find"):
    made = [{"id": id, "type": "function", "function": {"name": name, "arguments": "{}"}} for id in ids]
    return {"role": "assistant", "content": None, "tool_calls": made}


def result(id, content=""):
    return {"role": "tool", "tool_call_id": id, "content": content}


def test_a_well_formed_conversation_passes():
    assert complaint([USER, call("a", "b"), result("b"), result("a"), USER]) is None


@pytest.mark.parametrize(
    ("messages", "expected"),
    [
        ([], "must not be empty"),
        ([USER, call("a")], "unanswered"),
        ([USER, call("a"), USER, result("a")], "messages[2]: unanswered"),
        ([USER, result("a")], "does not directly follow"),
        ([USER, call("a"), result("a"), result("a")], "does not directly follow"),
        ([USER, call("a"), result("a"), call("a"), result("a")], "duplicate call id"),
        ([USER, {"role": "assistant", "content": ""}], "empty assistant"),
        ([USER | {"id": "m1"}], "unknown keys ['id']"),
        ([USER, call("a", name="find order"), result("a")], "bad tool name"),
        ([USER, call("a"), result("a", [{"type": "image_url", "image_url": {}}])], "cannot hold"),
    ],
)
def test_a_broken_conversation_is_refused(messages, expected):
    assert expected in complaint(messages)


@pytest.mark.parametrize("names", [[], ["a.b"], ["a" * 65], ["a", "a"]])
def test_bad_tools_are_refused(names):
    assert complaint([USER], [{"function": {"name": name}} for name in names]).startswith("tools:")


def test_the_plain_sdk_gets_answers_and_refusals():
    with OpenAIServer(lambda _: "Hello.") as server, openai.OpenAI(api_key="k", base_url=server.url) as sdk:
        create = sdk.chat.completions.create
        assert create(model="m", messages=[USER]).choices[0].message.content == "Hello."
        chunks = create(model="m", messages=[USER], stream=True)
        assert "".join(c.choices[0].delta.content or "" for c in chunks) == "Hello."
        with pytest.raises(openai.BadRequestError, match="unanswered"):
            create(model="m", messages=[USER, call("a")])
    assert (len(server.requests), len(server.refused)) == (3, 1)
