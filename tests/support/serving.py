"""Real servers on free loopback ports, and a reader for their event streams."""

import asyncio
import contextlib
import json
import os
import re
import subprocess
import sys
from pathlib import Path
from typing import Any, NamedTuple

import uvicorn

from stateline.server import listen

ROOT = Path(__file__).parents[2]


@contextlib.asynccontextmanager
async def serving(app):
    """The URL of an app on uvicorn, in this event loop."""
    server = uvicorn.Server(uvicorn.Config(app, log_config=None, timeout_graceful_shutdown=5))
    server.main_loop = (stop := asyncio.Event()).wait  # Its own polls, which would slow each test.
    with listen.bind("127.0.0.1", 0, guarded=False) as listener:
        task = asyncio.create_task(server.serve([listener]))
        try:
            yield listen.url_of(listener)
        finally:
            stop.set()
            await task


@contextlib.contextmanager
def served(*args, env=()):
    """The process of `stateline ARGS --port 0`, with its `url`."""
    command = [sys.executable, "-m", "stateline", *map(str, args), "--port", "0"]
    env = {name: value for name, value in os.environ.items() if name != "STATELINE_TOKEN"} | dict(env)
    with subprocess.Popen(command, cwd=ROOT, env=env, stderr=subprocess.PIPE, text=True) as process:
        try:
            found = re.search(r"http://[\d.:]+", line := process.stderr.readline())
            assert found, line
            process.url = found[0]
            yield process
        finally:
            process.kill()


class Event(NamedTuple):
    name: str | None
    data: Any
    id: str | None


async def events(response):
    """The events of an httpx response, as they come."""
    assert response.status_code == 200, await response.aread()
    assert response.headers["content-type"].startswith("text/event-stream")
    fields = {}
    async for line in response.aiter_lines():
        name, _, value = line.partition(": ")
        if line:
            fields[name] = value
            continue
        if "data" in fields:
            yield Event(fields.get("event"), json.loads(fields["data"]), fields.get("id"))
        fields = {}


async def until(condition):
    """Wait for a sync or async function to give something true. The test's timeout bounds it."""
    while not (await found if asyncio.iscoroutine(found := condition()) else found):
        await asyncio.sleep(0.01)
