"""Whatever a log holds, each provider takes the request that is made from it."""

import asyncio
import contextlib
from dataclasses import replace

import pytest

from stateline.models import (
    Anthropic,
    DeepSeek,
    Gemini,
    Groq,
    Mistral,
    Ollama,
    OpenAIChat,
    OpenAIResponses,
    dialects,
)
from stateline.prompts.conversation import SUMMARY
from stateline.prompts.window import AWAITING, CUT
from tests.models.helpers import ask
from tests.models.random_logs import RandomSession
from tests.models.test_strict_server import USER, result
from tests.support import mistral_validator
from tests.support import provider_rules as rules
from tests.support.anthropic_server import AnthropicServer
from tests.support.openai_server import calls, chunk, events
from tests.support.provider_rules import StrictServer
from tests.support.responses_server import ResponsesServer

OK = events(chunk("stop", content="ok"))


@pytest.fixture(scope="module")
def requests(pytestconfig):
    async def record():
        seeds = range(100 if pytestconfig.getoption("--all-data") else 8)
        return [request for seed in seeds for request in await RandomSession(seed).play(turns=8)]

    return asyncio.run(record())


async def send(model, requests, *, reasoning=False):
    """Reasoning returns only to the model that made it, so `reasoning` says if this could be that one."""
    for request in requests:
        messages = [m if reasoning or not m.opaque else replace(m, opaque=None) for m in request.messages]
        assert (await ask(model, replace(request, messages=messages)))[0] == "ok"
    await model.close()


def test_the_logs_hold_every_awkward_thing(requests):
    windows = [request.messages for request in requests]
    texts = "\n".join(message.text for window in windows for message in window)
    for sign in (SUMMARY, AWAITING, CUT, "denied", "cancelled", "unknown tool", "Invalid arguments"):
        assert sign in texts
    roles = [" ".join(message.role for message in window) for window in windows]
    for order in ("user user", "tool user", "assistant assistant", "tool system"):
        assert any(order in each for each in roles), order
    assert any(window and window[0].tool_calls for window in windows)  # `history_limit` cut a turn.
    assert any(each.endswith("assistant") for each in roles)
    assert any(request.output for request in requests)
    # A summary that was made within a turn follows that turn's request.
    assert any(w[0].role == "user" and SUMMARY in w[1].text for w in windows if len(w) > 1)


@pytest.mark.parametrize(
    ("kind", "provider"),
    [
        (Gemini, rules.gemini),
        (DeepSeek, rules.deepseek),
        (Groq, rules.groq),
        (Ollama, rules.ollama),
        (OpenAIChat, rules.vllm),
    ],
)
async def test_a_provider_takes_each_request_at_the_first_try(requests, kind, provider):
    with StrictServer(lambda _: OK, provider) as server:
        await send(kind("m", base_url=server.url), requests, reasoning=kind in (DeepSeek, OpenAIChat))
    assert server.refused == []


async def test_kimi_takes_each_request_at_the_first_try(requests, monkeypatch):
    monkeypatch.setitem(dialects._DOMAINS, "127.0.0.1", "kimi")
    with StrictServer(lambda _: OK, rules.kimi) as server:
        await send(OpenAIChat("m", base_url=server.url), requests, reasoning=True)
    assert server.refused == []


@pytest.mark.parametrize("age", mistral_validator.VERSIONS)
async def test_mistrals_own_validator_takes_each_request(requests, age):
    with mistral_validator.validator(age) as validator:
        both = calls(("find", "{}"), content="Looking.")
        assert "not both" in validator(
            {"model": "m", "messages": [USER, both, result(both["tool_calls"][0]["id"])]}
        )
        with StrictServer(lambda _: OK, rules.mistral, validator) as server:
            await send(Mistral("m", base_url=server.url), requests)
    assert server.refused == []


@pytest.mark.parametrize(
    ("kind", "serve"), [(Anthropic, AnthropicServer), (OpenAIResponses, ResponsesServer)]
)
async def test_the_other_formats_take_each_request(requests, kind, serve):
    with serve(lambda _: "ok") as server:
        await send(kind("m", base_url=server.url), requests)
    assert server.refused == []


@pytest.mark.parametrize("provider", [rules.gemini, rules.deepseek, rules.groq, rules.kimi, rules.mistral])
async def test_an_unknown_server_refuses_each_form_only_once(requests, provider):
    with contextlib.ExitStack() as stack:
        old = [stack.enter_context(mistral_validator.validator("old"))] if provider is rules.mistral else []
        server = stack.enter_context(StrictServer(lambda _: OK, provider, *old))
        model = OpenAIChat("kimi-k2" if provider is rules.kimi else "m", base_url=server.url)
        await send(model, requests[::4], reasoning=True)
    assert 0 < len(server.refused) == len(set(server.refused)) <= 5
