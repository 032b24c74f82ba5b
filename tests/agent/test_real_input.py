"""The main job: recorded conversations through the real SDK, and a real model."""

import json
import socket
import subprocess
import sys

import pytest

from stateline import Agent, Context, ModelError, TextDelta
from stateline.models import OpenAIChat
from tests.agent.helpers import Memory, results, said
from tests.models.helpers import FORMATS
from tests.models.test_local_model import EXAMPLE, SETTINGS, USE_TOOLS, Capital
from tests.support.airline import Replay, conversations
from tests.support.openai_server import OpenAIServer

READ_BACK = """
import json, sys
from stateline import Sessions, run_sync
sessions = Sessions(store=sys.argv[1])
ids = [summary.id for summary in run_sync(sessions.list(limit=1000)).items]
print(json.dumps({id: [m.to_openai() for m in run_sync(sessions.open(id).get()).messages] for id in ids}))
"""


@pytest.mark.parametrize("provider", FORMATS)
async def test_each_airline_conversation_reads_back_as_it_was_recorded(tmp_path, provider, some):
    adapter, serve = FORMATS[provider]
    recordings = some(conversations(), len(FORMATS), list(FORMATS).index(provider))
    replay, store = Replay(recordings), tmp_path / "airline.db"
    with serve(lambda _: replay.reply()) as server:
        await replay.through(adapter("test", base_url=server.url), store)
    assert server.refused == []
    stored = json.loads(subprocess.check_output([sys.executable, "-c", READ_BACK, store]))
    assert len(stored) == len(recordings) >= 33
    assert stored == {recording["id"]: recording["messages"] for recording in replay.recordings}


async def test_an_unreachable_model_or_a_missing_key_keeps_the_users_message(store):
    with socket.socket() as ours:
        ours.bind(("127.0.0.1", 0))  # Bound and not listening, so that it refuses.
        url = f"http://127.0.0.1:{ours.getsockname()[1]}/v1"
        cases = (
            (OpenAIChat("gpt-test", base_url=url, max_retries=0), "127.0.0.1"),
            ("openai:x", "OPENAI_API_KEY"),
        )
        for model, cause in cases:
            agent = Agent(model=model, store=store)
            with pytest.raises(ModelError, match=cause):
                await agent.run("Hi", session_id=cause)
            assert said(await agent.get_state(cause)) == [("user", "Hi")]


async def test_a_sessions_config_switches_the_model(store, monkeypatch):
    with OpenAIServer(["a", "b"]) as server:
        monkeypatch.setenv("OPENAI_BASE_URL", server.url)
        async with Agent(model="openai:small", store=store, model_settings={"temperature": 0}) as agent:
            await agent.run("Hi", session_id="s")
            await agent.run("Hi", session_id="s", config={"model": "openai:large"})
    assert [(r["model"], r["temperature"]) for r in server.requests] == [("small", 0), ("large", 0)]


@pytest.mark.timeout(900)
async def test_a_real_local_model_completes_turns(tmp_path, local_model_url, monkeypatch):
    def get_weather(ctx: Context[Memory], city: str) -> str:
        """Get the weather in a city."""
        ctx.memory.items.append(city)
        return "Sunny."

    monkeypatch.setenv("OPENAI_BASE_URL", local_model_url)
    options = {
        "instructions": USE_TOOLS,
        "model_settings": SETTINGS,
        "store": tmp_path / "a.db",
        "max_steps": 2,
    }
    async with Agent(Memory, model="openai:smollm2", tools=[get_weather], **options) as agent:
        await agent.sessions.create("s", messages=EXAMPLE)
        turn = await agent.run("What is the weather in Paris?", session_id="s")
        assert results(turn)[0] == "Sunny." and turn.state.memory.items
        assert turn.usage.requests == 2 and turn.usage.input_tokens > 0

        plain = {"enabled_tools": [], "instructions": "Answer in JSON."}
        events = [
            e async for e in agent.stream("What is the capital of France?", config=plain, output=Capital)
        ]
        assert isinstance(events[-1].output, Capital)
        assert "".join(e.text for e in events if isinstance(e, TextDelta)) == events[-1].response


async def test_an_agent_with_no_instructions_can_speak_first(store):
    with OpenAIServer(["Hello."]) as server:
        turn = await Agent(model=OpenAIChat("gpt-test", base_url=server.url), store=store).run(None)
    assert said(turn.state) == [("assistant", "Hello.")]
