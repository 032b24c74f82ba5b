"""What is made of the answers of OpenAI, and of servers that only resemble it."""

import pytest

from stateline import ContextOverflowError, ModelError
from stateline.models import OpenAIChat, Reply, Usage, adapter
from tests.models.helpers import HI, play
from tests.support import anthropic_server
from tests.support.openai_server import DONE, OpenAIServer, Raw, calls, chunk, events, fails, streamed, whole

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


@pytest.mark.parametrize(
    ("usage", "expected"),
    [
        ({"total_tokens": 215}, Usage(50, 165, 0, 1)),
        ({"total_tokens": 55, "completion_tokens_details": {"reasoning_tokens": 3}}, Usage(50, 5, 0, 1)),
        ({"num_cached_tokens": 40}, Usage(50, 5, 40, 1)),
        ({"prompt_cache_hit_tokens": 40, "prompt_tokens_details": None}, Usage(50, 5, 40, 1)),
        ({"prompt_tokens_details": {"cached_tokens": 30, "cache_write_tokens": 10}}, Usage(50, 5, 30, 1, 10)),
        ({"cache_read_input_tokens": 30, "cache_creation_input_tokens": 10}, Usage(50, 5, 30, 1, 10)),
    ],
)
async def test_usage_counts_thinking_and_the_cache_wherever_it_is_reported(usage, expected):
    usage = {"usage": {"prompt_tokens": 50, "completion_tokens": 5} | usage}
    end = chunk("stop", content="Hi")
    for last in end | usage, end | {"x_groq": usage}, {"choices": [end["choices"][0] | usage]}:
        assert (await play(events(last)))[1].usage == expected


@pytest.mark.parametrize("end", [chunk("finished"), {"choices": [], "usage": {"prompt_tokens": 9}}])
async def test_an_answer_that_ends_in_an_unknown_way_is_kept(end):
    text, reply = await play(events(chunk(content="Four."), end, DONE))
    assert (text, reply.truncated) == ("Four.", False)


async def test_a_stream_that_is_cut_is_not_finished_by_its_running_usage():
    with pytest.raises(ModelError, match="without finishing"):
        await play(events(chunk(content="Fo") | {"usage": {"prompt_tokens": 9}}))


@pytest.mark.parametrize(
    ("provider", "answer"),
    [
        ("openai", events(chunk("function_call_filter: MALFORMED_FUNCTION_CALL"))),
        ("openai", events(chunk("network_error"))),
        ("openai", events(chunk("something_new", reasoning_content="Hm."))),
        ("openai", events(chunk("tool_calls"))),
        ("openai", events(chunk("stop", content="<think>Hm."))),
        ("openai", events({"error": {"message": "Bad arguments.", "code": "tool_use_failed"}})),
        ("openai", fails(400, "Failed to call a function.", code="tool_use_failed")),
        ("anthropic", anthropic_server.streamed([], "something_new")),
    ],
)
async def test_no_answer_for_an_unknown_reason_is_asked_for_again_or_raised(provider, answer, monkeypatch):
    monkeypatch.setattr(adapter, "_FIRST_WAIT", 0)
    assert (await play(answer, "Four.", provider=provider))[0] == "Four."
    with pytest.raises(ModelError) as caught:
        await play(answer, provider=provider, max_retries=0)
    assert not caught.value.refused


async def test_a_full_context_as_the_finish_reason_is_an_overflow():
    with pytest.raises(ContextOverflowError):
        await play(events(chunk("model_context_window_exceeded")))
