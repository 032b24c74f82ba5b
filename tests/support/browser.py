"""A headless Chromium of a test's own, and pages on loopback for it to visit.

    with Chromium() as chromium, serving({"/": "<h1>Hi</h1>"}) as site:
        browser = await playwright.chromium.connect_over_cdp(chromium.cdp_url)

Import Playwright inside the test or its fixture, after `Chromium()` has found that it is installed.
"""

import contextlib
import importlib.util
import os
import shutil
import signal
import subprocess
import tempfile
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

from tests.conftest import unavailable

# Each of these starts renderers that no test needs: for the address bar, or for each page that is loaded.
# RenderDocument stays on, or a page's request for its icon could be made by the next page, and fail there.
_COSTLY = (
    *("WebUIOmniboxPopup", "WebUIOmniboxAimPopup", "PreloadTopChromeWebUI"),
    *(
        "SpareRendererForSitePerProcess",
        "ProactivelySwapBrowsingInstance",
        "BackForwardCache",
    ),
)
_FLAGS = (
    *(f"--disable-features={','.join(_COSTLY)}", "--disable-site-isolation-trials", "--disable-extensions"),
    *("--headless", "--remote-debugging-address=127.0.0.1", "--remote-debugging-port=0"),
    *("--disable-gpu", "--disable-quic", "--no-first-run", "--disable-background-networking"),
    *("--disable-component-update", "--disable-sync", "--disable-dev-shm-usage"),
    # Whatever a page or the browser itself asks for, nothing but loopback resolves.
    *("--no-proxy-server", "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"),
)


def require_browser():
    """The path of Chromium. Without it, or without Playwright, the test is unavailable."""
    if not importlib.util.find_spec("playwright"):
        unavailable("needs Playwright: uv sync --group browser")
    return shutil.which("chromium") or unavailable("needs `chromium` on PATH")


class Chromium:
    """Within `with`, a browser with one blank page listens at `cdp_url`."""

    def __init__(self):
        self._program = require_browser()

    def __enter__(self):
        with contextlib.ExitStack() as stack:
            home = Path(stack.enter_context(tempfile.TemporaryDirectory(ignore_cleanup_errors=True)))
            as_root = ["--no-sandbox"] if os.geteuid() == 0 else []  # Its sandbox refuses root.
            self._process = subprocess.Popen(
                [self._program, *_FLAGS, *as_root, f"--user-data-dir={home}", "about:blank"],
                env=os.environ | dict.fromkeys(("XDG_CONFIG_HOME", "XDG_CACHE_HOME", "TMPDIR"), str(home)),
                stdout=stack.enter_context((home / "log").open("w")),
                stderr=subprocess.STDOUT,
                start_new_session=True,
            )
            stack.callback(self.kill)
            self.cdp_url = self._endpoint(home)
            self._cleanup = stack.pop_all()
        return self

    def __exit__(self, *_):
        self._cleanup.close()

    def kill(self):
        """End the browser and its helper processes at once, as a crash would."""
        if self._process.returncode is None:
            os.killpg(self._process.pid, signal.SIGKILL)
            self._process.wait()

    def _endpoint(self, home):
        # Chromium picks a free port, and writes it there with the endpoint's secret path.
        file = home / "DevToolsActivePort"
        while len(lines := file.read_text().split() if file.exists() else []) < 2:
            assert self._process.poll() is None, f"Chromium did not start:\n{(home / 'log').read_text()}"
            time.sleep(0.02)
        return f"ws://127.0.0.1:{lines[0]}{lines[1]}"


@contextlib.contextmanager
def serving(pages):
    """The base URL of a server for these pages, which map paths to HTML."""

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            self.send_response(200 if self.path in pages else 404)
            self.send_header("Content-Type", "text/html; charset=utf-8")
            self.end_headers()
            self.wfile.write(pages.get(self.path, "").encode())

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.02], daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}"
        finally:
            server.shutdown()
