"""Usage counts each request once, and prices it where the model is known."""

from datetime import UTC, datetime, timedelta

import pytest

from stateline import Agent, PricedUsage, StateValidationError, Usage
from stateline.models import Reply
from stateline.testing import FunctionModel, ScriptedModel, ToolCall

MODEL = "openai:gpt-4o-2024-08-06"  # A million tokens cost $2.50 in, $1.25 from the cache, and $10 out.
COST = (600 * 2.5 + 400 * 1.25 + 100 * 10) / 1e6


async def spend(store, session_id, model=MODEL, usage=None, **options):
    reply = ["Hello.", Reply(usage=usage or Usage(1000, 100, 400))]
    await Agent(model=FunctionModel(lambda _: reply, name=model), store=store).run(
        "Hi", session_id=session_id, **options
    )


async def test_usage_by_each_key_and_filter(sessions):
    await spend(sessions.store, "a", owner="ann")
    await sessions.open("a").fork("f")
    middle = datetime.now(UTC)
    await spend(sessions.store, "a", branch="f")
    await spend(sessions.store, "a", "ollama:llama3:8b")
    await spend(sessions.store, "guest")

    assert await sessions.usage() == {
        "ollama:llama3:8b": PricedUsage(1000, 100, 400, 1, cost=None, unpriced_tokens=1100),
        MODEL: PricedUsage(3000, 300, 1200, 3, cost=pytest.approx(3 * COST)),
    }
    by_owner = await sessions.usage(by="owner")
    assert {key: (u.requests, u.cost, u.unpriced_tokens) for key, u in by_owner.items()} == {
        "ann": (3, pytest.approx(2 * COST), 1100),
        None: (1, pytest.approx(COST), 0),
    }
    assert (await sessions.usage(owner="ann", since=middle))[MODEL].requests == 1
    assert list(await sessions.usage(session_id="guest", by="session")) == ["guest"]
    assert middle.date().isoformat() in await sessions.usage(by="day")
    assert await sessions.usage(since=middle + timedelta(days=2)) == await sessions.usage(owner="bob") == {}


async def test_a_sub_sessions_usage_counts_once_under_its_session_and_its_messages_are_not_found(sessions):
    spent = Reply(usage=Usage(10, 1))
    helper = Agent(model=ScriptedModel([["Found.", spent]], name="small"))
    model = ScriptedModel(
        [[ToolCall("research", {"input": "kettle"}), spent], ["Done.", spent]], name="large"
    )
    agent = Agent(model=model, tools=[helper.as_tool("research", "Look it up.")], store=sessions.store)
    await sessions.index.update()
    turn = await agent.run("Hi", session_id="a", owner="ann")
    assert {name: u.requests for name, u in (await sessions.usage()).items()} == {"large": 2, "small": 1}
    assert (
        (await sessions.usage(owner="ann", by="session"))["a"].input_tokens == turn.usage.input_tokens == 30
    )
    assert [(hit.branch, hit.message.role) for hit in await sessions.search("kettle")] == [
        ("main", "assistant")
    ]


async def test_odd_names_and_counts_have_no_price_and_bad_arguments_are_named(sqlite_store):
    async with Agent(model=FunctionModel(str), store=sqlite_store) as agent:
        for model in ("scripted", "openai:unheard-of", ":"):
            await spend(agent.sessions.store, "s", model)
        await spend(agent.sessions.store, "s", usage=Usage(10, 1, 99))
        assert [spent.cost for spent in (await agent.sessions.usage()).values()] == [None] * 4
        for options in ({"by": "week"}, {"since": datetime(2026, 1, 1)}, {"session_id": 7}):
            with pytest.raises(StateValidationError, match=next(iter(options))):
                await agent.sessions.usage(**options)
