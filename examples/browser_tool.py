"""A browser agent asks Stateline to run a tool in the browser that it has open. The request lends the tool
the CDP URL, which is never stored. The tool clicks a button and takes a screenshot, and its change to
the memory is committed with its result. Set CDP_URL to use a running browser instead of starting Chromium."""

import asyncio
import base64
import os
import shutil
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

from playwright.async_api import async_playwright
from pydantic import BaseModel

from stateline import Agent, Context, ToolExecutor, ToolResult, tool
from stateline.testing import ScriptedModel

PAGE = b"""<title>Cart</title><button onclick="document.title = 'Ordered'">Order</button>"""
FLAGS = [
    *("--remote-debugging-port=0", "--disable-gpu", "--disable-quic"),
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",  # This browser stays on loopback.
]


class Memory(BaseModel):
    last_title: str | None = None


@tool(allow_execution_requests=True, timeout=60)
async def click(ctx: Context[Memory], url: str, selector: str) -> ToolResult:
    """Open a page, click an element, and take a screenshot."""
    if not ctx.state.cdp:
        return ToolResult(None, error="This tool needs a browser.")
    async with (
        async_playwright() as playwright,
        await playwright.chromium.connect_over_cdp(ctx.state.cdp.url) as browser,
    ):
        page = await browser.contexts[0].new_page()
        await page.goto(url)
        await page.click(selector)
        ctx.memory.last_title = await page.title()
        return ToolResult({"screenshot": base64.b64encode(await page.screenshot()).decode()})


async def serve_page(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
    if await reader.read(65536):
        writer.write(b"HTTP/1.0 200 OK\r\nContent-Type: text/html\r\n\r\n" + PAGE)
    writer.close()


@asynccontextmanager
async def browser_url(profile: Path) -> AsyncIterator[str]:
    if url := os.environ.get("CDP_URL"):
        yield url
        return
    as_root = os.name == "posix" and os.geteuid() == 0  # Chromium's sandbox refuses root.
    async with async_playwright() as playwright:
        browser = await playwright.chromium.launch_persistent_context(
            profile, executable_path=shutil.which("chromium"), args=FLAGS, chromium_sandbox=not as_root
        )
        async with browser:
            port, path = (profile / "DevToolsActivePort").read_text().split()
            yield f"ws://127.0.0.1:{port}{path}"


async def main(folder: Path) -> None:
    agent = Agent(Memory, model=ScriptedModel([]), store=folder / "shop.db")  # A request calls no model.
    executor = ToolExecutor(agent)
    executor.register_tools([click])

    site = await asyncio.start_server(serve_page, "127.0.0.1", 0)
    url = f"http://127.0.0.1:{site.sockets[0].getsockname()[1]}/"

    async with agent, browser_url(folder / "profile") as cdp_url:
        await agent.sessions.create("jane")
        response = await executor.execute_tool(
            "click", {"url": url, "selector": "button"}, session_id="jane", request_id="r1", cdp_url=cdp_url
        )
        if response.error:
            raise SystemExit(response.error)
        state = await agent.get_state("jane")
        print("Screenshot:", len(base64.b64decode(response.result["screenshot"])), "bytes")
        print("Memory:", state.memory)
        print("CDP in the state:", state.cdp)
    site.close()


if __name__ == "__main__":
    with TemporaryDirectory() as folder:
        asyncio.run(main(Path(folder)))
