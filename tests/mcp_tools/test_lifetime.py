"""A connection belongs to no caller's loop, and leaves nothing behind."""

import asyncio
import gc
import json
import subprocess
import sys

from stateline import run_sync
from tests.mcp_tools.helpers import HERE, alive, call, plain, until


async def pid_of(tools):
    return json.loads(await call(tools, "echo"))["pid"]


def test_one_process_serves_every_loop():
    async def notebook():
        return run_sync(pid_of(run_sync(server.tools())))

    server = plain("echo")
    tools = asyncio.run(server.tools())
    pids = {asyncio.run(pid_of(tools)), run_sync(pid_of(tools)), asyncio.run(notebook())}
    run_sync(server.close())
    assert [alive(pid) for pid in pids] == [False]


async def test_calls_after_close_share_one_new_process():
    async with plain("echo") as server:
        tools = await server.tools()
        first = await pid_of(tools)
        await server.close()
        [second] = set(await asyncio.gather(*(pid_of(tools) for _ in range(5))))
        assert (alive(first), alive(second)) == (False, True)


async def test_a_server_lives_as_long_as_its_tools():
    tools = await plain("echo").tools()
    pid = json.loads((await tools[0]()).result)["pid"]
    gc.collect()
    assert json.loads((await tools[0]()).result)["pid"] == pid
    del tools
    gc.collect()
    await until(lambda: not alive(pid))


SCRIPT = """
import asyncio, os, sys, warnings
from stateline import run_sync
from tests.mcp_tools.helpers import plain
from tests.mcp_tools.test_lifetime import pid_of

warnings.filterwarnings("ignore", ".*fork")
tools, stubborn = run_sync(plain("echo").tools()), run_sync(plain("echo", mode="stubborn").tools())
print(asyncio.run(pid_of(tools)), flush=True)
if not os.fork():
    print(run_sync(pid_of(tools)))
    sys.exit()
os.wait()
print(run_sync(pid_of(tools)), run_sync(pid_of(stubborn)))
"""


def test_a_script_and_its_fork_exit_quietly_and_leave_no_process():
    command = [sys.executable, "-W", "default::ResourceWarning", "-c", SCRIPT]
    done = subprocess.run(command, cwd=HERE.parents[1], capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (0, "")
    before, forked, after, stubborn = map(int, done.stdout.split())
    assert before == after != forked
    assert not any(map(alive, (before, forked, stubborn)))
