import asyncio
import json
import os
import subprocess
import sys
from pathlib import Path

from stateline import Agent
from stateline.mcp import HTTPServer, StdioServer
from stateline.testing import ToolCall
from tests.agent.helpers import Strict, results

HERE = Path(__file__).parent
KEY = "key-0123456789"


class Shop:
    """The SDK's server on one transport: stdio or http, each also as -legacy, the older protocol."""

    def __init__(self, transport, folder, script="shop.py"):
        self.transport, self.folder, self.port, self.process = transport, folder, 0, None
        self.command = [sys.executable, HERE / script, folder]
        (folder / "events").touch()
        self.start()
        self.server = self.connect()

    def connect(self, **options):
        options |= {"name": "shop", "legacy": "legacy" in self.transport}
        if "stdio" in self.transport:
            return StdioServer(self.command, env={"SHOP_KEY": KEY}, **options)
        self.url = f"http://127.0.0.1:{self.port}/mcp"
        return HTTPServer(self.url, headers={"Authorization": f"Bearer {KEY}"}, **options)

    def start(self):
        """Over HTTP. On stdio that is the client's job."""
        if "http" in self.transport:
            self.process = subprocess.Popen([*self.command, str(self.port)], stdout=subprocess.PIPE)
            with self.process.stdout:
                self.port = int(self.process.stdout.readline())

    def stop(self):
        if self.process:
            self.process.kill()
            self.process.wait()

    async def kill(self, pid):
        self.stop() if self.process else os.kill(pid, 9)
        await until(lambda: not alive(pid))

    @property
    def events(self):
        return (self.folder / "events").read_text().splitlines()

    async def reaches(self, event):
        await until(lambda: event in self.events)


def plain(*tools, mode="", **options):
    listed = [{"name": each} if isinstance(each, str) else each for each in tools]
    return StdioServer([sys.executable, "-S", HERE / "plain.py", json.dumps(listed), mode], **options)


def agent_with(tools, *replies):
    return Agent(model=Strict([*replies, "Done."]), tools=tools, store=":memory:")


async def call(tools, name, /, **arguments):
    """What the model reads after it calls a tool."""
    async with agent_with(tools, ToolCall(name, arguments)) as agent:
        turn = await agent.run("Go")
    assert turn.response == "Done."
    [result] = results(turn)
    return result


async def until(check):
    while not check():
        await asyncio.sleep(0.01)


def alive(pid):
    try:
        os.kill(pid, 0)
    except ProcessLookupError:
        return False
    return True
