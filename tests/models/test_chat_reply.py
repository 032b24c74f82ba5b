"""What is made of the answers of OpenAI, and of servers that only resemble it."""

import pytest

from stateline.models import OpenAIChat, Reply, Usage
from tests.models.helpers import HI, play
from tests.support.openai_server import DONE, OpenAIServer, Raw, calls, chunk, events, streamed, whole

USAGE = Usage(input_tokens=10, output_tokens=5, cached_tokens=2, requests=1)


async def test_text_arrives_before_the_answer_ends():
    with OpenAIServer([events(chunk(content="Hé"), chunk(content="llo"), then="hang")]) as server:
        stream = OpenAIChat("m", base_url=server.url).stream(HI)
        assert [await anext(stream), await anext(stream)] == ["Hé", "llo"]
        await stream.aclose()


@pytest.mark.parametrize("form", [streamed, whole])
class TestStreamedOrWhole:
    async def test_text_and_usage(self, form):
        assert await play(form({"content": "Héllo\u2028🙂"})) == ("Héllo\u2028🙂", Reply(usage=USAGE))

    async def test_calls_keep_their_ids_and_raw_arguments(self, form):
        message = calls(("find", '{ "id":\n7.0 }'), ("find", "{broken"), content="Looking.")
        message["tool_calls"][1]["id"] = message["tool_calls"][0]["id"]
        text, reply = await play(form(message))
        assert (text, [call.to_openai() for call in reply.tool_calls]) == ("Looking.", message["tool_calls"])

    async def test_reasoning_is_kept_apart_from_the_text(self, form):
        text, reply = await play(form({"content": "4", "reasoning_content": "Two and two."}))
        assert (text, reply.opaque) == ("4", {"reasoning_content": "Two and two."})

    async def test_a_refusal_is_text(self, form):
        assert (await play(form({"content": None, "refusal": "I cannot."})))[0] == "I cannot."

    @pytest.mark.parametrize("finish", ["length", "model_length", "content_filter"])
    async def test_a_cut_answer_is_truncated(self, form, finish):
        assert await play(form({"content": "Once"}, finish)) == ("Once", Reply(usage=USAGE, truncated=True))

    @pytest.mark.parametrize(("finish", "arguments"), [("tool_calls", "{}"), ("length", "{")])
    async def test_no_arguments_are_an_empty_object_unless_cut_off(self, form, finish, arguments):
        _, reply = await play(form(calls(("find", "")), finish))
        assert reply.tool_calls[0].arguments == arguments


def delta(name=None, arguments=None, **keys):
    return {"function": {"name": name, "arguments": arguments}, **keys}


TWO_CALLS = {
    "interleaved": [
        *(delta("f", '{"a"', index=0, id="1"), delta("g", "{", index=1, id="2")),
        *(delta(None, ":1}", index=0), delta(None, "}", index=1)),
    ],
    "no ids": [delta("f", '{"a"', index=0), delta(None, ":1}", index=0), delta("g", "{}", index=1)],
    "no indices": [delta("f", '{"a"', id="1"), delta("g", "{}", id="2"), delta(None, ":1}", id="1")],
    "neither": [delta("f"), delta(None, '{"a"'), delta(None, ":1}"), delta("g")],
    "one index": [delta("f", '{"a":1}', index=0, id="1"), delta("g", "{}", index=0, id="2")],
    "one index, no ids": [delta("f", '{"a":1}', index=0, id=""), delta("g", {}, index=0, id="")],
    "repeated name": [delta("f", '{"a"', index=0), delta("f", ":1}", index=0), delta("g", index=1)],
    "changing id": [delta("f", '{"a"', index=0, id="1"), delta("", ":1}", index=0, id="2"), delta("g")],
}


@pytest.mark.parametrize("deltas", TWO_CALLS.values(), ids=TWO_CALLS)
async def test_calls_are_put_together_from_irregular_deltas(deltas):
    _, reply = await play(events(*(chunk(tool_calls=[d]) for d in deltas), chunk("stop"), DONE))
    assert [(call.name, call.arguments) for call in reply.tool_calls] == [("f", '{"a":1}'), ("g", "{}")]
    assert len({call.id for call in reply.tool_calls} - {""}) == 2


async def test_a_name_in_pieces_and_arguments_as_an_object():
    deltas = [delta("find_", index=0), delta("order", {"é": 1}, index=0)]
    [call] = (await play(events(chunk("stop", tool_calls=deltas))))[1].tool_calls
    assert (call.name, call.arguments) == ("find_order", '{"é": 1}')


async def test_comments_nulls_and_a_missing_usage_or_done_are_harmless():
    stream = events(
        {"choices": [], "prompt_filter_results": []},
        {"choices": None, "usage": None},
        chunk("", content=None, tool_calls=None, reasoning="Hm", reasoning_content=""),
        chunk(content=[{"type": "thinking", "thinking": []}, {"type": "text", "text": "Hi"}]),
        {"choices": [{"index": 1, "delta": {"content": "Another choice"}}]},
        {"choices": [{"delta": None, "finish_reason": "eos"}]},
    )
    answer = await play(Raw([": ping\n\n", *stream.pieces], content_type="text/plain"))
    assert answer == ("Hi", Reply(usage=Usage(requests=1), opaque={"reasoning": "Hm"}))
