"""Naming a model, and where its address and key come from."""

import subprocess
import sys

import openai
import pytest

from stateline import Agent
from stateline.models import Azure, Groq, Ollama, OpenAIChat, Request, open_model
from stateline.models.ollama import ollama_url
from stateline.models.providers import PROVIDERS
from stateline.state.errors import ModelError
from tests.models.helpers import HI, ask
from tests.support.openai_server import OpenAIServer, fails


@pytest.fixture
def server():
    with OpenAIServer(lambda _: "ok") as server:
        yield server


def test_opening_a_model_needs_no_key_and_imports_no_sdk():
    code = "import sys, stateline.models as m; [m.open_model(f'{p}:a') for p in m.providers.PROVIDERS]"
    code += "; print({'openai', 'anthropic', 'httpx2'} & sys.modules.keys())"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "set()"


@pytest.mark.parametrize("spec", ["openai:ft:gpt-5:acme::1", "ollama:hf.co/a/b:Q4"])
def test_a_name_may_hold_colons(spec):
    model = open_model(spec)
    assert (model.name, model.model) == (spec, spec[7:])
    assert open_model(model) is model


@pytest.mark.parametrize(
    ("spec", "expected"),
    [
        ("opnai:gpt-5", "did you mean 'openai:gpt-5'"),
        ("OpenAI/gpt-5", "did you mean 'openai:gpt-5'"),
        ("gpt-5", "did you mean 'openai:gpt-5'"),
        ("olama:qwen3:8b", "did you mean 'ollama:qwen3:8b'"),
        ("openai:", "did you mean 'openai:NAME'"),
        ("llama3:8b", r"'llama3:8b'\. Write 'openai:NAME' or .* or 'ollama:NAME'"),
        ("claude-opus-5", "did you mean 'anthropic:claude-opus-5'"),
        ("openai_responses:gpt-5", "did you mean 'openai-responses:gpt-5'"),
        ("", "Write 'openai:NAME'"),
        (None, "not NoneType"),
        (OpenAIChat, "not type"),
    ],
)
def test_a_bad_spec_gets_a_suggestion(spec, expected):
    with pytest.raises(ModelError, match=expected):
        open_model(spec)


async def test_a_missing_key_is_named_on_first_use_and_can_still_be_set(server, monkeypatch):
    monkeypatch.setattr(OpenAIChat, "_vendor", OpenAIChat._vendor._replace(url=server.url))
    monkeypatch.setenv("OPENAI_BASE_URL", "")
    model = open_model("openai:gpt-test")
    with pytest.raises(ModelError, match="Set OPENAI_API_KEY"):
        await ask(model)
    monkeypatch.setenv("OPENAI_API_KEY", "sk-late\n")
    await ask(model)
    assert [headers["authorization"] for headers in server.headers] == ["Bearer sk-late"]


async def test_a_custom_base_url_needs_no_key(server, monkeypatch):
    monkeypatch.setenv("OPENAI_BASE_URL", server.url)
    assert (await ask(open_model("openai:gpt-test")))[0] == "ok"


async def test_arguments_win_over_the_environment(server, monkeypatch):
    monkeypatch.setenv("OPENAI_BASE_URL", f"{server.url}/elsewhere")
    monkeypatch.setenv("OPENAI_API_KEY", "sk-environment")
    await ask(OpenAIChat("m", api_key="sk-given", base_url=server.url))
    assert server.headers[0]["authorization"] == "Bearer sk-given"


async def test_a_bad_address_names_its_variable(server):
    with pytest.raises(ModelError, match="not a URL.*OPENAI_BASE_URL"):
        await ask(OpenAIChat("m", base_url=server.url.removeprefix("http://")))
    with pytest.raises(ModelError, match="not a URL.*OLLAMA_HOST"):
        await ask(Ollama("m", base_url="127.0.0.1:port"))


async def test_your_own_client_is_used_and_left_open():
    with OpenAIServer(["ok", fails(500)]) as server:
        async with openai.AsyncOpenAI(api_key="sk-own", base_url=server.url) as client:
            model = OpenAIChat("m", client=client, max_retries=0)
            await ask(model)
            await model.close()
            with pytest.raises(ModelError, match="answered 500"):
                await ask(model)
    assert [headers["authorization"] for headers in server.headers] == ["Bearer sk-own"] * 2


def test_a_blocking_client_is_refused(server):
    with openai.OpenAI(api_key="k", base_url=server.url) as client, pytest.raises(ModelError, match="Async"):
        OpenAIChat("m", client=client)


@pytest.mark.parametrize("key", ["", "ollama-key"])
async def test_ollama_gets_nothing_that_is_meant_for_openai(server, monkeypatch, key):
    for name in ("API_KEY", "ADMIN_KEY", "ORG_ID", "PROJECT_ID"):
        monkeypatch.setenv(f"OPENAI_{name}", "private")
    monkeypatch.setenv("OPENAI_CUSTOM_HEADERS", "authorization: private\nX-Key: private")
    monkeypatch.setenv("OPENAI_BASE_URL", f"{server.url}/elsewhere")
    monkeypatch.setenv("OLLAMA_HOST", server.url.removeprefix("http://").removesuffix("/v1"))
    monkeypatch.setenv("OLLAMA_API_KEY", key)
    await ask(open_model("ollama:qwen3:8b"))
    assert server.requests[0]["model"] == "qwen3:8b"
    assert "private" not in str(server.headers)
    assert server.headers[0]["authorization"] == f"Bearer {key or 'none'}"


HOSTED = {
    "gemini": (
        "GEMINI_BASE_URL",
        "GEMINI_API_KEY",
        "https://generativelanguage.googleapis.com/v1beta/openai",
    ),
    "groq": ("GROQ_BASE_URL", "GROQ_API_KEY", "https://api.groq.com/openai/v1"),
    "mistral": ("MISTRAL_BASE_URL", "MISTRAL_API_KEY", "https://api.mistral.ai/v1"),
    "deepseek": ("DEEPSEEK_BASE_URL", "DEEPSEEK_API_KEY", "https://api.deepseek.com/v1"),
    "openrouter": ("OPENROUTER_BASE_URL", "OPENROUTER_API_KEY", "https://openrouter.ai/api/v1"),
    "azure": ("AZURE_OPENAI_ENDPOINT", "AZURE_OPENAI_API_KEY", "https://shop.openai.azure.com/openai/v1"),
}


@pytest.mark.parametrize("provider", HOSTED)
async def test_a_provider_gets_its_own_key_and_settings_and_none_of_openais(server, monkeypatch, provider):
    address, key, url = HOSTED[provider]
    for name in ("API_KEY", "ADMIN_KEY", "ORG_ID", "PROJECT_ID"):
        monkeypatch.setenv(f"OPENAI_{name}", "private")
    monkeypatch.setenv("OPENAI_CUSTOM_HEADERS", "authorization: private\nX-Key: private")
    monkeypatch.setenv(address, server.url)
    settings = {name: {"user": name} for name in PROVIDERS}
    await ask(open_model(f"{provider}:m"))
    monkeypatch.setenv(key, "own")
    await ask(open_model(f"{provider}:m"), Request(HI.messages, settings=settings))
    assert [headers["authorization"] for headers in server.headers] == ["Bearer none", "Bearer own"]
    assert "private" not in str(server.headers)
    assert server.requests[1]["user"] == provider and not server.requests[1].keys() & settings.keys()
    monkeypatch.setenv(address, "/".join(url.split("/")[:3]) + "/")
    assert open_model(f"{provider}:m")._url() == url


async def test_each_provider_may_have_settings_of_its_own(server):
    settings = {provider: {"user": provider} for provider in PROVIDERS}
    await ask(OpenAIChat("m", base_url=server.url), Request(HI.messages, settings=settings))
    [request] = server.requests
    assert request["user"] == "openai" and request.keys().isdisjoint(PROVIDERS)


@pytest.mark.parametrize(
    ("first", "settings", "expected"),
    [
        ("groq:m", {}, "Set GROQ_API_KEY"),
        ("azure:m", {}, "AZURE_OPENAI_ENDPOINT"),
        (Ollama("m", base_url="127.0.0.1:port"), {}, "not a URL"),
        (Ollama("m", api_key="a\nb"), {}, "stray character"),
        ("openai:m", {"openai": {"stop": {"."}}}, "plain JSON"),
    ],
)
async def test_a_fallback_does_not_hide_a_mistake_in_the_setup(
    server, monkeypatch, first, settings, expected
):
    # Even if a check is broken, no request leaves the machine.
    for kind in Groq, Azure, OpenAIChat:
        monkeypatch.setattr(kind, "_vendor", kind._vendor._replace(url=server.url))
    monkeypatch.setenv("OLLAMA_HOST", server.url)
    monkeypatch.setenv("OPENAI_API_KEY", "k")
    agent = Agent(model=[first, "ollama:spare"], model_settings=settings, store=":memory:")
    with pytest.raises(ModelError, match=expected):
        await agent.run("Hi")
    assert server.requests == []


@pytest.mark.parametrize(
    ("host", "url"),
    [
        ("", "http://127.0.0.1:11434/v1"),
        (":8000", "http://127.0.0.1:8000/v1"),
        ("0.0.0.0", "http://127.0.0.1:11434/v1"),
        (' "gpu.example" ', "http://gpu.example:11434/v1"),
        ("http://gpu.example", "http://gpu.example/v1"),
        ("https://gpu.example:8443/ollama/", "https://gpu.example:8443/ollama/v1"),
        ("http://localhost:11434/v1/", "http://localhost:11434/v1"),
        ("::1", "http://[::1]:11434/v1"),
        ("[::]:8000", "http://[::1]:8000/v1"),
    ],
)
def test_ollama_host_is_read_as_ollama_reads_it(host, url):
    assert ollama_url(host) == url
