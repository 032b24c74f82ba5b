"""What holds for each wire format, and for a session that moves between them."""

import asyncio
import contextlib
import gc
import json
import traceback
import weakref
from functools import partial
from itertools import permutations

import pytest
from pydantic import BaseModel

from stateline import Agent, ModelError, TextDelta, tool
from stateline.agent.entry import spec_of
from stateline.models import Request, adapter
from stateline.models.wire import cached_per_message
from stateline.state.errors import ContextOverflowError
from stateline.state.messages import Message
from tests.models.helpers import FORMATS, HI, ask, play
from tests.support import anthropic_server, openai_server, responses_server
from tests.support.openai_server import Raw, calls, fails

every = pytest.mark.parametrize("provider", FORMATS)


def find(id: int = 0) -> str:
    """Find an order."""
    return f"Order {id}"


@pytest.fixture
def serve(monkeypatch):
    """Starts a provider's server, and points the provider's name at it."""
    servers = []

    def start(provider, script):
        servers.append(server := stack.enter_context(FORMATS[provider][1](script)))
        monkeypatch.setenv(f"{provider.partition('-')[0].upper()}_BASE_URL", server.url)
        return server

    with contextlib.ExitStack() as stack:
        yield start
    assert [problem for server in servers for problem in server.refused] == []


def cut(provider, message):
    if provider == "anthropic":
        return anthropic_server.streamed(anthropic_server.blocks_of(message), "max_tokens")
    if provider == "openai-responses":
        return responses_server.streamed(responses_server.items_of(message), "incomplete")
    return openai_server.streamed(message, "length")


def broken(provider):
    """An answer whose connection drops after "On"."""
    (whole,) = cut(provider, {"content": "Once."}).pieces
    return Raw([whole[: whole.index('"ce"')]], then="drop")


def thoughtful(thought):
    """A turn's two answers. Each turn's call has the same id, which only some providers allow."""
    call = calls(("find", '{"id": 7}')) | {"reasoning_content": thought}
    call["tool_calls"][0]["id"] = "functions.find:0"
    return [call, "Found."]


@pytest.mark.parametrize(("first", "second"), list(permutations(FORMATS, 2)))
async def test_a_session_changes_provider_and_reasoning_returns_only_to_its_maker(serve, first, second):
    bodies = []
    async with Agent(model=f"{first}:m", tools=[find], store=":memory:") as agent:
        for provider, thought in (first, "ALPHA"), (second, "BETA"), (first, "GAMMA"):
            server = serve(provider, thoughtful(thought))
            turn = await agent.run("Find 7", session_id="s", config={"model": f"{provider}:m"})
            assert turn.response == "Found."
            bodies.append(json.dumps(server.requests[-1]))
            # Close the model, so that it reads the next server's address.
            await spec_of(agent).model_named(f"{provider}:m").close()
    thoughts = [[word for word in ("ALPHA", "BETA", "GAMMA") if word in body] for body in bodies]
    assert thoughts == [["ALPHA"], ["BETA"], ["ALPHA", "GAMMA"]]
    assert [body.count("Order 7") for body in bodies] == [1, 2, 3]


@every
async def test_reasoning_stays_with_its_call_through_restart_fork_and_trim(serve, provider, sqlite_store):
    server = serve(provider, thoughtful("ALPHA") + ["ok"] * 6)
    async with Agent(model=f"{provider}:m", tools=[find], store=sqlite_store) as agent:
        await agent.run("Find 7", session_id="s")
    key = "input" if provider == "openai-responses" else "messages"
    (original,) = [item for item in server.requests[-1][key] if "ALPHA" in str(item)]
    async with Agent(model=f"{provider}:m", tools=[find], store=sqlite_store) as agent:
        for limit in range(1, 6):
            await agent.session("s").fork(f"b{limit}")
            await agent.run("More", session_id="s", branch=f"b{limit}", config={"history_limit": limit})
            body = server.requests[-1]
            assert (original in body[key]) == ("Order 7" in str(body)) == (limit >= 4)
        await agent.run("More", session_id="s", config={"model": f"{provider}:other"})
    assert "ALPHA" not in str(server.requests[-1])


@every
async def test_tuples_bare_arrays_and_unions_of_parameters_are_sent_in_a_form_that_is_taken(serve, provider):
    def move(to: tuple[int, str] | None) -> None: ...

    fields = {"items": {"type": ["array", "null"]}, "pair": {"type": "array", "items": [{"type": "number"}]}}
    schema = {"properties": fields, "anyOf": [{"required": ["items"]}, {"required": ["pair"]}]}
    schema["$schema"] = "http://json-schema.org/draft-07/schema#"
    pack = tool("pack", "Pack.", schema)(lambda **_: "Packed.")
    server = serve(provider, [calls(("pack", "{}"), ("pack", '{"pair": [1]}')), "ok"])
    async with Agent(model=f"{provider}:m", tools=[move, pack], store=":memory:") as agent:
        turn = await agent.run("Go")
    assert [m.text[:6] for m in turn.messages if m.role == "tool"] == ["Error:", "Packed"]
    sent = json.dumps(server.requests[0]["tools"])
    assert sent.count("prefixItems") == 2 and "Must match" in sent
    assert pack.parameters["properties"] == fields


class Total(BaseModel):
    amount: int


@every
async def test_typed_output_streams_with_its_usage(serve, provider):
    serve(provider, [calls(("find", "")), "Three.", '{"amount": 3}'])
    async with Agent(model=f"{provider}:m", tools=[find], store=":memory:") as agent:
        *events, turn = [event async for event in agent.stream("Total?", output=Total)]
    assert turn.output == Total(amount=3)
    assert sum(isinstance(event, TextDelta) for event in events) > 2
    assert (
        vars(turn.usage).items()
        >= {"input_tokens": 30, "output_tokens": 15, "cached_tokens": 6, "requests": 3}.items()
    )


@every
async def test_a_session_outlives_each_fault(serve, provider):
    script = [
        broken(provider),
        cut(provider, {"reasoning_content": "Hm"}),
        cut(provider, {"content": "Upon"}),
    ]
    script += [cut(provider, calls(("find", '{"id": 1'))), cut(provider, calls(("find", ""))), "Sorry."]
    serve(provider, [*script, "Fine."])
    async with Agent(model=f"{provider}:m", tools=[find], store=":memory:") as agent:
        for expected in ("lost the connection", "token limit"):
            with pytest.raises(ModelError, match=expected):
                await agent.run("Go", session_id="s")
        await agent.run("Go", session_id="s")
        await agent.run("Go", session_id="s")
        turn = await agent.run("Go", session_id="s", config={"enabled_tools": []})
    assert turn.response == "Fine."
    assert [m.text for m in turn.state.messages if m.interrupted and m.text] == ["On", "Upon"]
    assert [m.text[:5] for m in turn.state.messages if m.role == "tool"] == ["Error", "Error"]


@every
@pytest.mark.parametrize(
    "answer",
    [
        fails(400, code="context_length_exceeded"),
        fails(400, "This model's maximum context length is 4096 tokens."),
        fails(500, "the request exceeds the available context size"),
        anthropic_server.fails(400, "prompt is too long: 210000 tokens > 200000 maximum"),
        anthropic_server.fails(400, "input length and `max_tokens` exceed context limit"),
        fails(400, "The input token count (9) exceeds the maximum number of tokens allowed (8)."),
        fails(400, "This model's maximum prompt length is 8 but the request contains 9 tokens."),
        fails(400, "Please reduce the length of the messages or completion."),
        fails(400, "The input (9 tokens) is longer than the model's context length (8 tokens)."),
        fails(413),
    ],
)
async def test_an_overflow_has_its_own_error(provider, answer):
    with pytest.raises(ContextOverflowError, match="Send less"):
        await play(answer, provider=provider, max_retries=0)


@every
async def test_passing_failures_are_retried_as_the_provider_says(provider):
    assert (await play(fails(429), fails(529), "Back.", provider=provider))[0] == "Back."
    for headers in ({"x-should-retry": "false"}, {"retry-after": "3600"}):
        with pytest.raises(ModelError, match="answered 429"):
            await play(fails(429, headers=headers), "Never asked.", provider=provider)


def failing(provider, kind=None):
    """An answer that begins to think, and then reports this error, or loses its connection."""
    (whole,) = cut(provider, {"reasoning_content": "ALPHA"}).pieces
    start = "".join(f"{event}\n\n" for event in whole.split("\n\n")[:-3])
    if kind is None:
        return Raw([start], then="drop")
    return Raw([start, *openai_server.named_events([anthropic_server.error("Busy", kind)]).pieces])


@pytest.fixture
def no_wait(monkeypatch):
    monkeypatch.setattr(adapter, "_FIRST_WAIT", 0)


@every
async def test_a_stream_that_fails_before_any_text_is_asked_for_again(provider, no_wait):
    faults = [failing(provider, "overloaded_error"), failing(provider), Raw([], then="drop")]
    assert await play(*faults, "Back.", provider=provider, max_retries=3) == await play(
        "Back.", provider=provider
    )


@pytest.mark.parametrize(
    ("provider", "answer"),
    [
        ("openai", openai_server.events({"error": {"code": 502, "message": "Upstream failed"}})),
        ("openai-responses", responses_server.streamed([], "failed", error={"code": "server_error"})),
    ],
)
async def test_a_passing_failure_in_a_stream_may_be_named_by_its_code(provider, answer, no_wait):
    assert (await play(answer, "Back.", provider=provider))[0] == "Back."


@every
async def test_a_stream_is_asked_for_again_only_while_that_is_safe_and_of_use(serve, provider, no_wait):
    async def attempts(answer, **settings):
        server = serve(provider, lambda _: answer)
        with pytest.raises(ModelError):
            await ask(FORMATS[provider][0]("m"), Request(HI.messages, settings=settings))
        return len(server.requests)

    assert await attempts(failing(provider, "api_error")) == await attempts(fails(503)) == 3
    assert await attempts(failing(provider, "invalid_request_error")) == await attempts(broken(provider)) == 1
    own = [{"type": "mcp", "function": {"name": "pay"}}]
    assert await attempts(failing(provider, "api_error"), tools=own) == 1


@every
async def test_an_attachment_that_is_refused_fails_its_own_turn_and_no_later_one(serve, provider, caplog):
    def showing(name):
        image = {"type": "image_url", "image_url": f"https://images.example/{name}.png"}
        return Message("user", [f"See {name}.", image])

    server = serve(
        provider, lambda b: fails(400, "Error while downloading") if "gone.png" in str(b) else "ok"
    )
    async with Agent(model=f"{provider}:m", store=":memory:") as agent:
        with pytest.raises(ModelError, match="downloading"):
            await agent.run(showing("gone"), session_id="s")
        await agent.run(showing("good"), session_id="s")
        turn = await agent.run("And now?", session_id="s")
    body = str(server.requests[-1])
    assert "See gone.[An image was attached" in body and "good.png" in body
    assert len(server.requests) == 5 and "left out" in caplog.text
    assert turn.state.messages[0].content[1]["type"] == "image_url"


async def test_an_answer_whose_own_tools_may_have_acted_is_not_repeated_without_an_attachment():
    failed = responses_server.streamed([], "failed", error={"code": "invalid_image"})
    messages = [Message("user", [{"type": "image_url", "image_url": {"url": "data:,"}}]), *HI.messages]
    run = partial(play, failed, "Back.", provider="openai-responses")
    assert (await run(request=Request(messages)))[0] == "Back."
    with pytest.raises(ModelError, match="invalid_image"):
        await run(request=Request(messages, settings={"tools": [{"type": "mcp"}]}))


@every
async def test_no_traceback_holds_the_key(provider):
    key = "sk-test-0123456789"
    with pytest.raises(ModelError) as caught:
        await play(fails(401, f"Wrong key {key}"), provider=provider, api_key=key)
    assert key not in "".join(traceback.format_exception(caught.value))


@every
async def test_settings_can_be_meant_for_one_provider(serve, provider):
    server, numbers = serve(provider, ["ok"]), {"openai": 0.1, "openai-responses": 0.2, "anthropic": 0.3}
    settings = {name: {"temperature": number} for name, number in numbers.items()}
    settings |= {"temperature": 1, "extra_headers": {"x-team": "a"}}
    await ask(FORMATS[provider][0]("m"), Request(HI.messages, settings=settings))
    assert (server.requests[0]["temperature"], server.headers[0]["x-team"]) == (numbers[provider], "a")


@every
async def test_a_connection_is_reused_and_closes_with_an_abandoned_stream(serve, provider):
    server = serve(provider, ["ok", "ok", Raw(broken(provider).pieces, then="hang")])
    model = FORMATS[provider][0]("m")
    await ask(model)
    await ask(model)
    stream = model.stream(HI)
    assert await anext(stream) == "On"
    await stream.aclose()
    assert server.connections == 1 and await asyncio.to_thread(server.all_closed)


def test_a_message_is_rendered_once_and_its_rendering_dies_with_it():
    render, message = cached_per_message(lambda message: {message.text}), Message("user", "Hi")
    rendering = weakref.ref(render(message))
    assert render(message) is rendering() == {"Hi"}
    del message
    gc.collect()
    assert rendering() is None
