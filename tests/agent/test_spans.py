"""Spans say what really happened, and recording them changes nothing."""

import json
from datetime import date

from pydantic import BaseModel

from stateline import Agent, otel
from stateline.agent.entry import client
from stateline.runtime.recovery import recover
from stateline.testing import ScriptedModel, ToolCall
from tests.support.anthropic_server import AnthropicServer
from tests.test_otel import provider  # noqa: F401


class Guest(BaseModel):
    name: str


def attributes(traced, name):
    return next(span.attributes for span in traced.spans() if span.name.startswith(name))


async def test_typed_arguments_are_recorded_as_json_and_cost_no_result(provider):  # noqa: F811
    def book(nights: dict[date, Guest]) -> str:
        return "Booked."

    otel.instrument(provider, content=True)
    arguments = {"nights": {"2030-01-02": {"name": "Jane"}}}
    model = ScriptedModel([ToolCall("book", arguments), "Done."])
    turn = await Agent(model=model, tools=[book], store=":memory:").run("Book it")
    assert turn.messages[2].text == "Booked."
    assert json.loads(attributes(provider, "execute_tool")["gen_ai.tool.call.arguments"]) == arguments


async def test_spans_name_the_model_and_the_settings_that_were_used(provider, monkeypatch):  # noqa: F811
    settings = {"temperature": 1, "anthropic": {"temperature": 0.2, "max_tokens": 50}, "openai": {"seed": 1}}
    with AnthropicServer(["ok"]) as server:
        monkeypatch.setenv("ANTHROPIC_BASE_URL", server.url)
        async with Agent(model=ScriptedModel([]), model_settings=settings, store=":memory:") as agent:
            await agent.run("Hi", config={"model": "anthropic:claude"})
    turn, chat = attributes(provider, "invoke_agent"), attributes(provider, "chat")
    assert (turn["gen_ai.provider.name"], turn["gen_ai.request.model"]) == ("anthropic", "claude")
    sent = {key.rpartition(".")[2]: value for key, value in chat.items() if ".request." in key}
    assert sent == {"model": "claude", "temperature": 0.2, "max_tokens": 50}


async def test_a_turn_that_is_handed_over_counts_its_usage_once(provider):  # noqa: F811
    worker = Agent(model=ScriptedModel(["Hello."]), store=":memory:")
    caller = Agent(model=worker.model, store=worker.sessions.store)
    caller.wiring.dispatch = lambda session, branch: recover(client(worker, session, branch))
    await caller.run("Hi")
    turns = [span.attributes for span in provider.spans() if span.name.startswith("invoke_agent")]
    assert len(turns) == 2 and len({turn["stateline.turn.id"] for turn in turns}) == 1
    assert sum("gen_ai.usage.input_tokens" in turn for turn in turns) == 1
