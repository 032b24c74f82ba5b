"""The server's side: a tool that reads a page in the caller's browser, and saves what it finds."""

from typing import Annotated

from playwright.async_api import async_playwright
from pydantic import BaseModel

from stateline import Agent, Append, Context, ToolResult, tool
from stateline.testing import ScriptedModel


class Memory(BaseModel):
    orders: Annotated[list[str], Append] = []


@tool(allow_execution_requests=True, timeout=60)
async def save_order(ctx: Context[Memory], url: str) -> ToolResult:
    """Save the order number that the tab at this URL shows."""
    if not ctx.state.cdp:
        return ToolResult(None, error="This tool needs a browser.")
    async with (
        async_playwright() as playwright,
        await playwright.chromium.connect_over_cdp(ctx.state.cdp.url) as browser,
    ):
        for page in browser.contexts[0].pages:
            if page.url == url:
                number = await page.inner_text("output")
                return ToolResult(f"Saved order {number}.", memory={"orders": [number]})
    return ToolResult(None, error=f"No tab shows {url}.")


agent = Agent(Memory, model=ScriptedModel([]), tools=[save_order])  # A request calls no model.
