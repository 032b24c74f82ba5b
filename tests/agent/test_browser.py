"""The tool executor with a real Chromium, over CDP."""

import asyncio
import base64
import logging
from pathlib import Path

import pytest
from pydantic import BaseModel

from stateline import Agent, Context, ToolExecutor, ToolResult, tool
from stateline.testing import ScriptedModel
from tests.support.browser import Chromium, serving
from tests.support.stored import stored_bytes

PAGE = """<title>Cart</title><button id="submit" onclick="document.title = 'Ordered'">Order</button>"""


class Memory(BaseModel):
    visited: str | None = None
    title: str | None = None


@tool(allow_execution_requests=True)
async def click(ctx: Context[Memory, asyncio.Event], url: str, selector: str):
    from playwright.async_api import async_playwright

    async with (
        async_playwright() as playwright,
        await playwright.chromium.connect_over_cdp(ctx.state.cdp.url) as browser,
    ):
        page = browser.contexts[0].pages[0]
        await page.goto(url)
        ctx.memory.visited = url
        ctx.deps.set()
        await page.click(selector, timeout=0)
        screenshot = base64.b64encode(await page.screenshot()).decode()
        return ToolResult({"screenshot": screenshot}, memory={"title": await page.title()})


class Desk:
    def __init__(self, chromium, site, store):
        self.chromium, self.site, self.store, self.loaded = chromium, site, Path(store), asyncio.Event()
        self.agent = Agent(Memory, model=ScriptedModel(["Still here."]), store=store, deps=self.loaded)
        self.executor = ToolExecutor(self.agent)
        self.executor.register_tools([click])

    async def click(self, selector, id):
        arguments = {"url": self.site, "selector": selector}
        return await self.executor.execute_tool(
            "click", arguments, session_id="s", request_id=id, cdp_url=self.chromium.cdp_url
        )

    async def leaks(self, *texts):
        """Whether the URL's secret is in these, or in the store."""
        stored = stored_bytes(self.store)
        assert self.site.encode() in stored
        return self.chromium.cdp_url.rpartition("/")[2] in repr([texts, stored])


@pytest.fixture
async def desk(sqlite_store, caplog):
    caplog.set_level(logging.DEBUG)
    with Chromium() as chromium, serving({"/": PAGE}) as site:
        desk = Desk(chromium, site, sqlite_store)
        async with desk.agent:
            await desk.agent.sessions.create("s")
            yield desk


async def test_a_tool_drives_the_browser_and_its_memory_change_lands(desk, caplog):
    response = await desk.click("#submit", "r1")
    assert response.error is None
    assert base64.b64decode(response.result["screenshot"]).startswith(b"\x89PNG")
    state = await desk.agent.get_state("s")
    assert (state.memory, state.cdp) == (Memory(visited=desk.site, title="Ordered"), None)
    assert not await desk.leaks(caplog.text)


async def test_a_browser_that_goes_away_is_a_tool_error_and_leaves_the_state_intact(desk, caplog):
    waiting = asyncio.create_task(desk.click("#never", "r1"))
    loaded = asyncio.create_task(desk.loaded.wait())
    await asyncio.wait([waiting, loaded], return_when=asyncio.FIRST_COMPLETED)
    assert not waiting.done(), waiting.result()
    desk.chromium.kill()
    during, after = await waiting, await desk.click("#submit", "r2")
    assert "browser has been closed" in during.error
    assert "ECONNREFUSED" in after.error and "[CDP URL]" in after.error
    assert not await desk.leaks(caplog.text, during, after)
    turn = await desk.agent.run("Hello?", session_id="s")
    assert (turn.response, turn.state.memory) == ("Still here.", Memory())
