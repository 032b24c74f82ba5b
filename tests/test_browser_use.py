"""The browser-use example: the real library in its own environment, a real server and a real browser."""

import os
import shutil
import subprocess
import sys
from pathlib import Path
from urllib.parse import urlsplit

from stateline import Sessions
from tests.conftest import unavailable
from tests.support.browser import Chromium, serving
from tests.support.serving import served

EXAMPLE = Path(__file__).parents[1] / "examples" / "browser_use"


async def show(cdp_url, url):
    """In the blank tab, where browser-use would otherwise load a logo from its own site."""
    from playwright.async_api import async_playwright

    async with (
        async_playwright() as playwright,
        await playwright.chromium.connect_over_cdp(cdp_url) as browser,
    ):
        await browser.contexts[0].pages[0].goto(url)


async def test_an_action_has_the_server_read_the_page_that_it_changed(tmp_path, sqlite_store):
    uv = shutil.which("uv") or unavailable("needs `uv` on PATH")
    env = os.environ | dict.fromkeys(("BROWSER_USE_CONFIG_DIR", "TMPDIR"), str(tmp_path))
    env["PYTHONPATH"] = str(EXAMPLE.parent)  # The folder has the library's name, and must not shadow it.
    with (
        Chromium() as chromium,
        serving({"/": (EXAMPLE / "checkout.html").read_text()}) as site,
        served("serve", f"{EXAMPLE / 'shop.py'}:agent", "--store", sqlite_store) as server,
    ):
        await show(chromium.cdp_url, site)
        command = [uv, "run", "--python", sys.executable, EXAMPLE / "order.py"]
        done = subprocess.run(
            [*command, chromium.cdp_url, "--server", server.url],
            cwd=tmp_path,
            env=env,
            capture_output=True,
            text=True,
        )
        server.terminate()
        log = server.stderr.read()
    assert done.returncode == 0, done.stderr
    assert done.stdout.splitlines()[-2:] == ["Saved order A-1042.", "Memory: {'orders': ['A-1042']}"]

    async with Sessions(store=sqlite_store) as sessions:
        [summary] = await sessions.list()
        session = sessions.open(summary.id)
        state = await session.get()
        assert (state.memory, state.cdp) == ({"orders": ["A-1042"]}, None)
        assert (await session.blame("orders")).author == "tool:save_order"
        # The records as they are stored, with what a `Commit` leaves out. The file is compressed.
        stored = await session._read(lambda head: repr(head.log.entries(0, head.version)))
    assert "Saved order A-1042." in stored
    assert urlsplit(chromium.cdp_url).path not in stored + log
