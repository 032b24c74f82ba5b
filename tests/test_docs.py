"""Each page's Python examples run, top to bottom, as one script."""

import contextlib
import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support.openai_server import OpenAIServer, calls
from tests.support.temporal import Temporal

ROOT = Path(__file__).parents[1]
PAGES = [*sorted(ROOT.glob("*.md")), ROOT / "examples" / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]
EXAMPLE = re.compile(r"^```python\n(.*?)^```", re.MULTILINE | re.DOTALL)
RUN = """
import ast, asyncio, sys
code = compile(sys.stdin.buffer.read(), sys.argv[1], "exec", ast.PyCF_ALLOW_TOP_LEVEL_AWAIT)
if coroutine := eval(code):
    asyncio.run(coroutine)
"""


def name(page):
    return page.relative_to(ROOT).as_posix()


def provider(body):
    names = [tool["function"]["name"] for tool in body.get("tools", ())]
    asked = "find_order" in names and body["messages"][-1]["role"] == "user"
    return calls(("find_order", '{"order_id": "7"}')) if asked else "It ships tomorrow."


@pytest.mark.parametrize("page", [p for p in PAGES if EXAMPLE.search(p.read_text("utf-8"))], ids=name)
def test_the_examples_run(page, tmp_path):
    script = "\n".join(EXAMPLE.findall(page.read_text("utf-8"))).encode()
    with OpenAIServer(provider) as server, contextlib.ExitStack() as stack:
        if b"localhost:7233" in script:
            script = script.replace(b"localhost:7233", stack.enter_context(Temporal()).address.encode())
        env = os.environ | {"OPENAI_BASE_URL": server.url, "OLLAMA_HOST": server.url.removesuffix("/v1")}
        done = subprocess.run(
            [sys.executable, "-c", RUN, page], input=script, cwd=tmp_path, env=env, capture_output=True
        )
    assert done.returncode == 0, done.stderr.decode()


@pytest.mark.parametrize("page", PAGES, ids=name)
def test_links_lead_somewhere(page):
    for target, anchor in re.findall(r"\]\((?!\w+:)([^)#]*)#?([^)]*)\)", page.read_text("utf-8")):
        file = page.parent / target if target else page
        assert file.exists(), target
        if anchor:
            headings = re.findall(r"(?m)^#+ (.*)", file.read_text("utf-8"))
            assert anchor in [re.sub(r"[^\w -]", "", h).lower().replace(" ", "-") for h in headings]
