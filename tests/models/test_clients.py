"""Connections are reused, and none outlives its use."""

import asyncio
import os
import subprocess
import sys
from pathlib import Path

import pytest

from stateline.blocking import run_sync
from stateline.models import OpenAIChat
from tests.models.helpers import HI, ask
from tests.support.openai_server import OpenAIServer, chunk, events


def endless(_):
    return events(chunk(content="Once"), then="hang")


async def test_requests_share_a_connection_until_the_model_is_closed():
    with OpenAIServer(lambda _: "ok") as server:
        model = OpenAIChat("m", base_url=server.url)
        for _ in range(3):
            await ask(model)
        await model.close()
        assert server.connections == 1
        assert await asyncio.to_thread(server.all_closed)
        assert (await ask(model))[0] == "ok"


async def test_closing_the_iterator_early_closes_the_stream():
    with OpenAIServer(endless) as server:
        model = OpenAIChat("m", base_url=server.url)
        stream = model.stream(HI)
        assert await anext(stream) == "Once"
        await stream.aclose()
        assert await asyncio.to_thread(server.all_closed)


async def test_a_cancel_closes_the_stream():
    with OpenAIServer(endless) as server:
        model = OpenAIChat("m", base_url=server.url)
        stream = model.stream(HI)
        await anext(stream)
        waiting = asyncio.ensure_future(anext(stream))
        await asyncio.sleep(0)
        waiting.cancel()
        with pytest.raises(asyncio.CancelledError):
            await waiting
        assert await asyncio.to_thread(server.all_closed)


def test_a_dropped_model_is_closed_by_the_next_request_on_its_loop():
    with OpenAIServer(lambda _: "ok") as first, OpenAIServer(lambda _: "ok") as second:
        run_sync(ask(OpenAIChat("m", base_url=first.url)))
        model = OpenAIChat("m", base_url=second.url)
        run_sync(ask(model))
        assert first.all_closed()
        run_sync(model.close())


PRELUDE = """
import asyncio, gc, os, sys
from concurrent.futures import ThreadPoolExecutor
from stateline.models import OpenAIChat
from stateline.blocking import run_sync
from tests.models.helpers import HI, ask

model = OpenAIChat("m", base_url=sys.argv[1], max_retries=0, timeout=30)

async def three():
    assert [text for text, _ in await asyncio.gather(*(ask(model) for _ in range(3)))] == ["ok"] * 3
"""
SCRIPTS = {
    "repeated runs": "for _ in range(3): asyncio.run(three()); gc.collect()",
    "threads": "list(ThreadPoolExecutor(4).map(lambda _: asyncio.run(three()), range(8)))",
    "a dropped model": "asyncio.run(ask(OpenAIChat('m', base_url=sys.argv[1]))); gc.collect()",
    "a loop that never ends": "run_sync(three())",
    "fork": """
import warnings
warnings.filterwarnings("ignore", "This process .* is multi-threaded")  # Python's own, from 3.12 on.
run_sync(three())
if os.fork() == 0:
    asyncio.run(three()); run_sync(three()); gc.collect()
    os._exit(0)
assert os.wait()[1] == 0
run_sync(three())
""",
}


@pytest.mark.parametrize("name", SCRIPTS)
def test_one_model_survives_without_a_warning(name):
    if name == "fork" and not hasattr(os, "fork"):
        pytest.skip("needs fork")
    with OpenAIServer(lambda _: "ok") as server:
        command = [sys.executable, "-W", "always::ResourceWarning", "-c", PRELUDE + SCRIPTS[name], server.url]
        done = subprocess.run(command, cwd=Path(__file__).parents[2], capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (0, "")


def test_connections_close_when_their_loop_ends():
    with OpenAIServer(lambda _: "ok") as server:
        model = OpenAIChat("m", base_url=server.url)
        asyncio.run(ask(model))
        assert server.all_closed()
