"""Spans, as the SDK's in-memory exporter gets them."""

import json

import pytest
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter
from opentelemetry.semconv._incubating.attributes import gen_ai_attributes
from opentelemetry.trace import SpanKind, StatusCode, get_current_span

from stateline import Agent, Context, ModelError, ToolExecutor, otel, tool
from stateline.models import OpenAIChat
from stateline.testing import ScriptedModel, ToolCall
from tests.support import processes, team
from tests.support.openai_server import OpenAIServer, calls


@pytest.fixture
def provider():
    provider, exporter = TracerProvider(), InMemorySpanExporter()
    provider.add_span_processor(SimpleSpanProcessor(exporter))
    provider.spans = lambda: sorted(exporter.get_finished_spans(), key=lambda span: span.start_time)
    otel.instrument(provider)
    yield provider
    otel.instrument()


def find_order(order_id: str) -> str:
    get_current_span().set_attribute("mine", True)
    return "secret result"


async def a_turn():
    replies = iter([calls(("find_order", '{"order_id": "secret id"}')), "secret answer"])
    with OpenAIServer(lambda body: next(replies)) as server:
        model = OpenAIChat("gpt-5", base_url=server.url)
        settings = {"instructions": "secret rules", "model_settings": {"temperature": 0.5}, "name": "shop"}
        async with Agent(model=model, tools=[find_order], store=":memory:", **settings) as agent:
            return await agent.run("secret question", session_id="s1", memory={"card": "secret card"})


async def test_spans_name_the_role_and_nest_each_sub_agent_in_its_call(provider):
    async with team.make(":memory:") as agent:
        for text in ("A fraud", "transfer_to_refunds", "clerk/bank/pay"):
            await agent.run(text, session_id="s")
    spans = {span.context.span_id: span for span in provider.spans()}
    turns = [span for span in spans.values() if span.name.startswith("invoke_agent")]
    assert [span.attributes["stateline.turn.status"] for span in turns] == [
        "blocked",
        "done",
        *["waiting"] * 3,
    ]
    assert [(span.name, spans[span.parent.span_id].name) for span in turns[3:]] == [
        (f"invoke_agent {name}", f"execute_tool {name}") for name in ("clerk", "bank")
    ]
    roles = [span.attributes.get("stateline.role") for span in spans.values() if span.name.startswith("chat")]
    assert roles == ["main", "refunds", "refunds", None, None]
    assert all(span.attributes.get("stateline.branch", "").isprintable() for span in spans.values())


async def test_a_turn_is_one_trace_by_the_genai_conventions(provider):
    with provider.get_tracer("app").start_as_current_span("request"):
        turn = await a_turn()
    request, root, *children = provider.spans()
    assert (root.name, root.parent.span_id) == ("invoke_agent shop", request.context.span_id)
    assert [span.name for span in children] == [
        *("commit", "chat gpt-5", "commit", "execute_tool find_order", "commit", "chat gpt-5", "commit")
    ]
    assert {span.parent.span_id for span in children} == {root.context.span_id}

    chat, call = children[1], children[3]
    assert chat.kind is SpanKind.CLIENT and call.attributes["mine"]
    assert {
        "gen_ai.operation.name": "chat",
        "gen_ai.provider.name": "openai",
        "gen_ai.request.model": "gpt-5",
        "gen_ai.request.temperature": 0.5,
        "gen_ai.conversation.id": "s1",
        "gen_ai.response.finish_reasons": ("tool_call",),
    }.items() <= dict(chat.attributes).items()
    assert call.attributes["gen_ai.tool.call.id"] == turn.messages[2].id
    assert root.attributes["gen_ai.usage.input_tokens"] == turn.usage.input_tokens > 0
    assert (root.attributes["stateline.turn.id"], root.attributes["stateline.turn.status"]) == (
        turn.id,
        "done",
    )
    commits = [span.attributes for span in children if span.name == "commit"]
    assert [c["stateline.commit.author"] for c in commits] == ["user", "model", "tool:find_order", "model"]
    assert commits[-1]["stateline.commit.version"] == turn.state.version
    assert not any("secret" in span.to_json() for span in provider.spans())


@pytest.mark.parametrize("asked", ["argument", "variable"])
async def test_content_is_there_when_asked_for(provider, monkeypatch, asked):
    if asked == "argument":
        otel.instrument(provider, content=True)
    else:
        monkeypatch.setenv("OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT", "true")
    await a_turn()
    *_, call, _, chat, _ = (span.attributes for span in provider.spans())
    assert json.loads(call["gen_ai.tool.call.arguments"]) == {"order_id": "secret id"}
    assert call["gen_ai.tool.call.result"] == "secret result"
    assert json.loads(chat["gen_ai.system_instructions"]) == [{"type": "text", "content": "secret rules"}]
    kinds = [(m["role"], m["parts"][0]["type"]) for m in json.loads(chat["gen_ai.input.messages"])]
    assert kinds == [("user", "text"), ("assistant", "tool_call"), ("tool", "tool_call_response")]
    assert json.loads(chat["gen_ai.output.messages"]) == [
        {
            "role": "assistant",
            "parts": [{"type": "text", "content": "secret answer"}],
            "finish_reason": "stop",
        }
    ]
    assert not any("secret card" in span.to_json() for span in provider.spans())
    used = {name for span in provider.spans() for name in span.attributes if name.startswith("gen_ai.")}
    assert used <= {value for value in vars(gen_ai_attributes).values() if isinstance(value, str)}


async def test_failures_give_their_type_and_not_their_text(provider):
    def broken():
        raise KeyError("secret")

    agent = Agent(
        model=ScriptedModel([ToolCall("broken"), ModelError("secret")]), tools=[broken], store=":memory:"
    )
    with pytest.raises(ModelError):
        await agent.run("Hi")
    failed = [span for span in provider.spans() if span.status.status_code is StatusCode.ERROR]
    assert [(span.name.split()[0], span.attributes["error.type"]) for span in failed] == [
        *(("invoke_agent", "ModelError"), ("execute_tool", "KeyError"), ("chat", "ModelError"))
    ]
    assert not any("secret" in span.to_json() for span in provider.spans())


async def test_no_span_holds_a_cdp_url(provider):
    @tool(allow_execution_requests=True)
    def browse(ctx: Context):
        raise ConnectionError(ctx.state.cdp.url)

    otel.instrument(provider, content=True)
    executor = ToolExecutor(Agent(model=ScriptedModel([]), store=":memory:"))
    executor.register_tools([browse])
    await executor.agent.sessions.create("s")
    await executor.execute_tool(
        "browse", session_id="s", request_id="r", cdp_url="ws://localhost/secret-token"
    )
    assert "execute_tool browse" in [span.name for span in provider.spans()]
    assert not any("secret-token" in span.to_json() for span in provider.spans())


def test_the_global_provider_is_used_and_nothing_is_imported_without_one():
    imported, names = processes.run("""
        import sys
        from stateline.testing import ScriptedModel

        agent = Agent(model=ScriptedModel(["One.", "Two."]), store=":memory:")
        await agent.run("Hi")
        imported = "opentelemetry" in sys.modules

        from opentelemetry import trace
        from opentelemetry.sdk.trace import TracerProvider, export
        from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter

        provider, exporter = TracerProvider(), InMemorySpanExporter()
        provider.add_span_processor(export.SimpleSpanProcessor(exporter))
        trace.set_tracer_provider(provider)
        await agent.run("Hi")
        result = imported, [span.name.split()[0] for span in exporter.get_finished_spans()]
    """)
    assert not imported and names == ["commit", "chat", "commit", "invoke_agent"]


async def test_a_span_that_cannot_be_described_does_not_cost_the_turn(provider, monkeypatch, caplog):
    def fail(*_):
        raise ValueError("secret")

    otel.instrument(provider, content=True)
    monkeypatch.setattr("stateline.runtime.spans.result_text", fail)
    turn = await a_turn()
    assert [message.text for message in turn.messages[-2:]] == ["secret result", "secret answer"]
    assert caplog.messages == ["Could not describe a span: ValueError"]
