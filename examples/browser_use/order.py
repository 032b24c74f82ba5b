# /// script
# requires-python = ">=3.11"
# dependencies = ["browser-use==0.13.14", "httpx", "websockets>=15"]
# ///
"""The browser's side: browser-use places an order, and an action of ours has the server save it."""

import argparse
import asyncio
import json
import os
from uuid import uuid4

# browser-use reads these from the moment that it is imported.
os.environ.update(
    ANONYMIZED_TELEMETRY="false",
    BROWSER_USE_CLOUD_SYNC="false",
    BROWSER_USE_VERSION_CHECK="false",
    BROWSER_USE_DISABLE_EXTENSIONS="true",
)

import httpx
from browser_use import ActionResult, BrowserSession, Tools
from websockets.asyncio.client import ClientConnection, connect


def actions(socket: ClientConnection, session_id: str) -> Tools:
    """browser-use's own actions, and ours. For a model to choose among them, pass them to its `Agent`."""
    tools = Tools()

    @tools.action("Save the order number that this page shows.")
    async def save_order(browser_session: BrowserSession) -> ActionResult:
        request = {
            "tool_name": "save_order",
            "tool_params": {"url": await browser_session.get_current_page_url()},
            "session_id": session_id,
            "request_id": uuid4().hex,
            "cdp_url": browser_session.cdp_url,
        }
        await socket.send(json.dumps(request))
        answer = json.loads(await socket.recv())  # Actions run one at a time, so this is its answer.
        return ActionResult(extracted_content=answer["result"], error=answer["error"])

    return tools


def report(result: ActionResult) -> None:
    if result.error:
        raise SystemExit(result.error)
    print(result.extracted_content)


async def main(cdp_url: str, server: str) -> None:
    async with (
        httpx.AsyncClient(base_url=server, trust_env=False) as http,
        connect(f"ws{server.removeprefix('http')}/tools", proxy=None) as socket,
    ):
        session_id = (await http.post("/sessions")).raise_for_status().json()["id"]
        tools, browser = actions(socket, session_id), BrowserSession(cdp_url=cdp_url)
        await browser.start()
        try:
            await browser.get_browser_state_summary(include_screenshot=False)  # It numbers the elements.
            button = await browser.get_index_by_id("order")
            if button is None:
                raise SystemExit("The browser's tab does not show checkout.html.")
            report(await tools.click(index=button, browser_session=browser))
            report(await tools.save_order(browser_session=browser))
        finally:
            await browser.stop()
        print("Memory:", (await http.get(f"/sessions/{session_id}")).json()["memory"])


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cdp_url", help="of a browser whose tab shows checkout.html")
    parser.add_argument("--server", default="http://127.0.0.1:8000", help="where shop.py is served")
    asyncio.run(main(**vars(parser.parse_args())))
