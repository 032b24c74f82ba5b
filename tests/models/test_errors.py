"""Every failure is a `ModelError` of one line that says what to do."""

import socket
import traceback

import openai
import pytest

from stateline import Agent
from stateline.models import Ollama, OpenAIChat, Request
from stateline.state.errors import ContextOverflowError, ModelError
from tests.models.helpers import HI, ask, play
from tests.support.openai_server import DONE, OpenAIServer, Raw, chunk, events, fails

KEY = "sk-test-0123456789"
HALF = chunk(content="Half")
PAGE = "<html>\n" + "Bad gateway\n" * 500


@pytest.mark.parametrize(
    ("answer", "expected"),
    [
        (fails(400, "No such\nsetting"), r"400 \(No such setting\).*model_settings"),
        (fails(400, code="context_length_exceeded"), "Send less"),
        (fails(401), "OPENAI_API_KEY"),
        (fails(404), "the model's name"),
        (fails(429), "Try again later"),
        (fails(429, code="insufficient_quota"), "billing"),
        (Raw([PAGE], 502, "text/html"), "502 .*Bad gateway"),
        (Raw([PAGE], 200, "text/html"), "Chat Completions server"),
        (Raw(["[1]"], content_type="application/json"), "Chat Completions server"),
        (Raw(['{"error": "No model"}'], content_type="application/json"), r"error \(No model\)"),
        (Raw(['{"choi'], content_type="application/json", then="drop"), "lost the connection"),
        (events(HALF, then="drop"), "lost the connection"),
        (events(HALF), "without finishing"),
        (events(HALF, DONE), "without finishing"),
        (events(HALF, chunk("error"), DONE), "without finishing"),
        (events(HALF, chunk("insufficient_system_resource"), DONE), "without finishing"),
        (events(HALF, {"error": {"message": "Overloaded"}}), r"error \(Overloaded\)"),
        (events(HALF, {"object": "error", "message": "Overloaded"}), r"error \(Overloaded\)"),
        (events(HALF, "{not json"), "JSONDecodeError"),
    ],
)
async def test_a_failure_is_explained(answer, expected):
    with pytest.raises(ModelError, match=f"^openai:gpt-test at http://127.0.0.1:.*{expected}") as caught:
        await play(answer, max_retries=0)
    assert "\n" not in str(caught.value) and len(str(caught.value)) < 600
    assert caught.value.__cause__ is not None


@pytest.mark.parametrize(
    ("answer", "attempts"),
    [
        *((fails(status), 3) for status in (408, 409, 429, 500, 503)),
        *((fails(status), 1) for status in (400, 401, 404)),
        (fails(429, headers={"retry-after": "3600"}), 1),
        (events(HALF, then="drop"), 1),
    ],
)
async def test_only_passing_failures_are_retried_and_only_twice(answer, attempts):
    with OpenAIServer(lambda _: answer) as server, pytest.raises(ModelError):
        await ask(OpenAIChat("m", base_url=server.url))
    assert len(server.requests) == attempts


async def test_a_retry_can_succeed():
    assert (await play(*[fails(503)] * 3, "Back.", max_retries=3))[0] == "Back."


async def test_a_silent_server_times_out():
    with pytest.raises(ModelError, match="timed out.*timeout") as caught:
        await play(events(HALF, then="hang"), timeout=openai.Timeout(30, read=0.05), max_retries=0)
    assert isinstance(caught.value.__cause__, openai.APITimeoutError)


@pytest.mark.parametrize(("kind", "advice"), [(OpenAIChat, "OPENAI_BASE_URL"), (Ollama, "ollama serve")])
async def test_an_unreachable_server_is_named_without_its_password(kind, advice):
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{deaf.getsockname()[1]}/v1"
        with pytest.raises(ModelError, match=f"at http://{address} could not be reached.*{advice}"):
            await ask(kind("m", base_url=f"http://me:secret@{address}", max_retries=0))


@pytest.mark.parametrize(
    ("key", "answer"),
    [
        (KEY, fails(401, f"Wrong key {KEY}")),
        (KEY, events({"error": {"message": f"Wrong key {KEY}"}})),
        (KEY, Raw([f'{{"error": "{KEY}"}}'], content_type="application/json")),
        (f"{KEY}\nmore", "Never asked."),
    ],
)
async def test_no_traceback_holds_the_key(key, answer):
    with pytest.raises(ModelError) as caught:
        await play(answer, api_key=key)
    assert KEY not in "".join(traceback.format_exception(caught.value))


async def test_settings_that_are_not_json_are_named():
    with pytest.raises(ModelError, match="not JSON serializable.*model_settings"):
        await play("ok", request=Request(HI.messages, settings={"stop": {"."}}))


async def test_ollama_says_how_to_get_a_missing_model():
    with OpenAIServer([fails(404)]) as server, pytest.raises(ModelError, match="ollama pull qwen3:8b"):
        await ask(Ollama("qwen3:8b", base_url=server.url))


@pytest.mark.parametrize(
    "words",
    [
        "Input tokens exceed the configured limit of 900 tokens.",
        "Prompt contains 999 tokens, too large for model with 900 maximum context length",
        "input length and `max_tokens` exceed context limit: 800 + 200 > 900",
        "Range of input length should be [1, 900]",
        "invalid params, context window exceeds limit",
        "prompt token count of 999 exceeds the limit of 900",
        "The decoder prompt (length 999) is longer than the maximum model length of 900.",
        "Your request exceeded model token limit: 900",
        "Input is too long for requested model.",
        "`inputs` tokens + `max_new_tokens` must be <= 900",
        "This model's maximum context length is 900 tokens. However, you requested 1000 tokens"
        " (800 in the messages, 200 in the completion).",
        "Too many tokens in this conversation",
    ],
)
async def test_an_overflow_is_known_however_it_is_worded(words):
    with pytest.raises(ContextOverflowError):
        await play(fails(400, words))


@pytest.mark.parametrize(
    ("status", "words", "refused"),
    [
        (413, "Request too large for model on tokens per minute (TPM): Limit 6000, Requested 9000", False),
        (429, "This request would exceed your limit of 900 input tokens", False),
        (402, "Prompt tokens limit exceeded: 999 > 900", False),
        (400, "max_tokens: 9000 > 8000, which is the maximum allowed number of output tokens", True),
        (400, "max_tokens is too large: 9000. This model supports at most 8000 completion tokens", True),
        (
            400,
            "`max_tokens` must be less than or equal to 8000, which is less than the `context_window`",
            True,
        ),
        (400, "max_tokens: Input should be less than or equal to 8000", True),
        (
            400,
            "'max_tokens' is too large: 5000. This model's maximum context length is 4096 tokens"
            " and your request has 20 input tokens.",
            True,
        ),
        (400, "Invalid 'messages[1].tool_calls[0].id': string too long. Expected maximum length 40", True),
        (400, "The input image exceeds the maximum size", True),
    ],
)
async def test_other_limits_are_not_taken_for_an_overflow(status, words, refused):
    with OpenAIServer(lambda _: fails(status, words)) as server, pytest.raises(ModelError) as caught:
        await ask(OpenAIChat("m", base_url=server.url, max_retries=0))
    assert (type(caught.value), caught.value.status, caught.value.refused) == (ModelError, status, refused)


async def test_a_session_outlives_a_cap_on_the_tokens_of_one_request():
    def capped(body):
        too_large = fails(413, "Request too large on tokens per minute (TPM)", code="rate_limit_exceeded")
        return too_large if len(str(body)) > 8000 else "ok"

    with OpenAIServer(capped) as server:
        async with Agent(model=OpenAIChat("m", base_url=server.url), store=":memory:") as agent:
            for _ in range(7):
                assert (await agent.run("word " * 300, session_id="s")).response == "ok"
    assert any(len(str(body)) > 8000 for body in server.requests)


@pytest.mark.parametrize("provider", ["openai", "anthropic"])
@pytest.mark.parametrize(
    "headers",
    [
        {"retry-after": "3600.5"},
        {"retry-after": "inf"},
        {"retry-after": "Fri, 01 Jan 2100 00:00:00 GMT"},
        {"retry-after-ms": "3600000"},
        {"retry-after-ms": "soon", "retry-after": "3600", "x-should-retry": "true"},
    ],
)
async def test_no_form_of_retry_after_holds_a_turn(provider, headers):
    with pytest.raises(ModelError, match="answered 429"):
        await play(fails(429, headers=headers), "Never asked.", provider=provider)
