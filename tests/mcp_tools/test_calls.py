"""A server made with the official SDK, called through an agent over each transport."""

import asyncio
import json

import pytest

from stateline.testing import ToolCall
from tests.agent.helpers import results
from tests.mcp_tools.helpers import KEY, agent_with, call


async def test_every_page_of_tools_is_listed(shop):
    tools = await shop.server.tools()
    assert (
        " ".join(each.name for each in tools)
        == "greet ship refund orders_list_all fail refuse photo hold pid variables"
    )
    assert (tools[0].description, tools[0].parameters["required"]) == ("Say hello.", ["name"])


async def test_text_comes_as_it_is_and_structured_content_as_json(shop):
    tools = await shop.server.tools(prefix="shop_")
    assert await call(tools, "shop_greet", name="Zoë") == "Hello, Zoë!"
    assert await call(tools, "shop_ship", to={"city": "Oslo"}) == '{"city":"Oslo"}'
    assert await call(tools, "shop_orders_list_all") == "[7,8]"


async def test_errors_reach_the_model_without_the_key(shop):
    tools = await shop.server.tools()
    failed, refused = await call(tools, "fail"), await call(tools, "refuse")
    assert failed.startswith("Error: ") and failed.endswith("The key *** has expired.")
    assert "'shop' answered with an error: No access for ***." in refused
    assert KEY not in failed + refused


async def test_arguments_are_checked_before_they_are_sent(shop):
    result = await call(await shop.server.tools(), "ship", to={"city": 5})
    assert result == "Error: Invalid arguments: to.city: 5 is not of type 'string'"


async def test_a_call_runs_only_once_it_is_approved(shop):
    tools = await shop.server.tools(approval={"refund": lambda ctx, arguments: arguments["amount"] > 100})
    calls = [ToolCall("refund", {"amount": amount}) for amount in (1, 200, 300)]
    async with agent_with(tools, calls) as agent:
        first, second = (await agent.run("Go", session_id="s")).pending
        assert [event for event in shop.events if event in ("refund 1", "refund 200")] == ["refund 1"]
        await agent.deny("s", second.id)
        assert (await agent.approve("s", first.id)).response == "Done."
    assert [shop.events.count(f"refund {amount}") for amount in (1, 200, 300)] == [1, 1, 0]


async def test_a_disabled_tool_is_neither_offered_nor_run(shop):
    tools = await shop.server.tools(include=["greet", "refund"])
    async with agent_with(tools, ToolCall("refund", {"amount": 9})) as agent:
        turn = await agent.run("Go", config={"disabled_tools": ["refund"]})
    assert [each.name for each in agent.model.requests[0].tools] == ["greet"]
    assert "not enabled" in results(turn)[0]
    assert "refund 9" not in shop.events


async def test_a_time_out_leaves_the_outcome_unknown_and_the_server_usable(shop):
    tools = await shop.server.tools(timeout={"hold": 0.2})
    before = await call(tools, "pid")
    assert "timed out after 0.2 s, outcome unknown" in await call(tools, "hold", label="slow")
    assert await call(tools, "pid") == before


async def test_a_cancel_reaches_the_server_and_spares_other_calls(shop):
    tools = await shop.server.tools()
    other = asyncio.create_task(call(tools, "hold", label="other"))
    async with agent_with(tools, ToolCall("hold", {"label": "mine"})) as agent:
        running = asyncio.create_task(agent.run("Go", session_id="s"))
        await shop.reaches("hold mine")
        await shop.reaches("hold other")
        assert await agent.cancel("s")
        assert (await running).status == "cancelled"
    await shop.reaches("cancelled mine")
    (shop.folder / "release other").touch()
    assert await other == "Released."


async def test_a_large_image_becomes_a_note(shop):
    result = await call(await shop.server.tools(), "photo", size=2_000_000)
    assert result == "[image/png, 2,000,000 bytes, not shown]"


async def test_images_are_shown_on_request_after_all_results(shop):
    calls = [ToolCall("photo", {"size": 3}), ToolCall("photo", {"size": 6})]
    async with agent_with(await shop.server.tools(images=True), calls) as agent:
        assert (await agent.run("Go")).response == "Done."
    sent = agent.model.requests[1].messages[2:]
    assert [message.role for message in sent] == ["tool", "tool", "user", "user"]
    assert sent[0].text == "[image/png, 3 bytes, shown below]"
    urls = sorted(message.content[1]["image_url"]["url"] for message in sent[2:])
    assert urls == ["data:image/png;base64,eHh4", "data:image/png;base64,eHh4eHh4"]


async def test_hints_make_a_tool_idempotent_only_if_they_are_trusted(shop):
    async def idempotent(**options):
        return [each.name for each in await shop.server.tools(**options) if each.idempotent]

    assert await idempotent() == []
    assert await idempotent(trust_hints=True, idempotent=["pid"]) == ["greet", "pid"]
    assert await idempotent(trust_hints=True, idempotent={"greet": False}) == []


@pytest.mark.parametrize("shop", ["stdio"], indirect=True)
async def test_a_child_gets_its_env_and_not_the_parents_keys(shop, monkeypatch):
    monkeypatch.setenv("PROVIDER_KEY", "private")
    await shop.server.close()
    names = json.loads(await call(await shop.server.tools(), "variables"))
    assert {"PATH", "SHOP_KEY", "PROVIDER_KEY"}.intersection(names) == {"PATH", "SHOP_KEY"}
