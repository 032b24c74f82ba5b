"""Hold many conversations and subscribers on one `stateline serve`, and count what goes wrong.

    uv run python benchmarks/server_load.py [--conversations 200] [--subscribers 1000] [--store URL]

Each conversation sends its next turn as soon as the last is answered. A turn has one tool call, and so two
model calls, which each take `--model-seconds`. The clients are bare sockets, to leave the CPU to the server.
"""

import argparse
import asyncio
import json
import os
import re
import resource
import secrets
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import AsyncIterator
from datetime import datetime
from statistics import quantiles
from typing import Annotated

from pydantic import BaseModel

from stateline import Agent, Append, Context
from stateline.testing import FunctionModel, ToolCall


class Memory(BaseModel):
    orders: Annotated[list[str], Append] = []


async def find_order(ctx: Context[Memory], order_id: str) -> str:
    """Look up an order."""
    ctx.memory.orders.append(order_id)
    return "shipped"


async def reply(request):
    await asyncio.sleep(float(os.environ["MODEL_SECONDS"]))
    last = request.messages[-1]
    return ToolCall("find_order", {"order_id": last.text}) if last.role == "user" else "It has shipped."


agent = Agent(Memory, model=FunctionModel(reply), tools=[find_order])


async def request(port: int, method: str, path: str, body: object = None) -> AsyncIterator[bytes]:
    """The lines of a response's body. HTTP/1.0 spares us chunks."""
    reader, writer = await asyncio.open_connection("127.0.0.1", port)
    try:
        data = b"" if body is None else json.dumps(body).encode()
        head = f"{method} {path} HTTP/1.0\r\nHost: localhost\r\nContent-Length: {len(data)}\r\n\r\n"
        writer.write(head.encode() + data)
        status = (await reader.readuntil(b"\r\n\r\n")).split()[1]
        if not status.startswith(b"2"):
            raise RuntimeError(f"{method} {path}: {await reader.read()!r}")
        async for line in reader:
            yield line
    finally:
        writer.close()


class Load:
    def __init__(self, port: int, turns: int) -> None:
        self.port, self.turns = port, turns
        self.last = 1 + 4 * turns  # Creation is one commit, and each turn four.
        self.turn_seconds: list[float] = []
        self.event_seconds: list[float] = []
        self.misplaced = 0

    async def post(self, path: str, body: object) -> dict:
        return json.loads(b"".join([line async for line in request(self.port, "POST", path, body)]))

    async def converse(self, id: str) -> None:
        for number in range(self.turns):
            start = time.perf_counter()
            turn = await self.post(f"/sessions/{id}/turns", {"input": str(number)})
            self.turn_seconds.append(time.perf_counter() - start)
            if turn["state"]["memory"]["orders"] != [str(n) for n in range(number + 1)]:
                raise RuntimeError(f"Session {id} has the wrong memory: {turn}")

    async def subscribe(self, id: str) -> AsyncIterator[bytes]:
        lines = request(self.port, "GET", f"/sessions/{id}/events")
        await anext(lines)
        return lines

    async def listen(self, lines: AsyncIterator[bytes]) -> None:
        version = 1
        async for line in lines:
            if line.startswith(b"data:"):
                commit = json.loads(line[5:])
                self.event_seconds.append(time.time() - datetime.fromisoformat(commit["time"]).timestamp())
                self.misplaced += commit["version"] != version + 1
                if (version := commit["version"]) == self.last:
                    return


def resident(pid: int) -> str:
    try:
        with open(f"/proc/{pid}/status") as status:
            kib = next(line.split()[1] for line in status if line.startswith("VmRSS"))
    except FileNotFoundError:
        kib = subprocess.check_output(["ps", "-o", "rss=", "-p", str(pid)], text=True)
    return f"{int(kib) / 1024:.0f} MiB"


def spread(seconds: list[float]) -> str:
    if len(seconds) < 2:
        return "too few"
    cuts = quantiles(seconds, n=100, method="inclusive")
    return ", ".join(f"p{rank} {cuts[rank - 1] * 1000:.0f} ms" for rank in (50, 95, 99))


async def measure(port: int, pid: int, options: argparse.Namespace) -> bool:
    load, ids = Load(port, options.turns), [secrets.token_hex(6) for _ in range(options.conversations)]
    for id in ids:
        await load.post("/sessions", {"id": id})
    idle = resident(pid)
    streams = await asyncio.gather(*(load.subscribe(ids[n % len(ids)]) for n in range(options.subscribers)))
    subscribed, start = resident(pid), time.perf_counter()
    listeners = [asyncio.create_task(asyncio.wait_for(load.listen(lines), 600)) for lines in streams]
    outcomes = await asyncio.gather(*map(load.converse, ids), return_exceptions=True)
    seconds, loaded = time.perf_counter() - start, resident(pid)
    if listeners:
        done, _ = await asyncio.wait(listeners, timeout=30)
        outcomes += [listener.exception() for listener in done]
    errors = [outcome for outcome in outcomes if outcome]
    expected = options.subscribers * (load.last - 1)
    turns, lost = len(load.turn_seconds), expected - len(load.event_seconds)
    print(f"{len(ids)} conversations of {options.turns} turns, {options.subscribers} subscribers")
    print(f"turns          {turns} in {seconds:.1f} s ({turns / seconds:.0f}/s)")
    print(
        f"turn latency   {spread(load.turn_seconds)} (the model takes {2000 * options.model_seconds:.0f} ms)"
    )
    print(f"event latency  {spread(load.event_seconds)}")
    print(f"server memory  {idle} idle, {subscribed} subscribed, {loaded} after the turns")
    print(f"errors         {len(errors)}", *map(repr, errors[:3]))
    print(f"lost events    {lost} of {expected}, and {load.misplaced} out of order")
    return not (errors or lost or load.misplaced)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--conversations", type=int, default=200)
    parser.add_argument("--subscribers", type=int, default=1000)
    parser.add_argument("--turns", type=int, default=5)
    parser.add_argument("--model-seconds", type=float, default=0.5)
    parser.add_argument("--store", help="by default, a temporary SQLite file")
    options = parser.parse_args()
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(
        resource.RLIMIT_NOFILE, (max(soft, options.subscribers + options.conversations + 500), hard)
    )
    env = os.environ | {"MODEL_SECONDS": str(options.model_seconds), "STATELINE_TOKEN": ""}
    with tempfile.TemporaryDirectory() as folder:
        command = [sys.executable, "-m", "stateline", "serve", f"{__file__}:agent", "--port", "0"]
        command += ["--store", options.store or f"{folder}/load.db", "--name", "server-load"]
        with subprocess.Popen(command, env=env, stderr=subprocess.PIPE, text=True) as server:
            try:
                if not (address := re.search(r"http://[\d.]+:(\d+)", line := server.stderr.readline())):
                    sys.exit(line)
                threading.Thread(target=sys.stderr.writelines, args=[server.stderr], daemon=True).start()
                return 0 if asyncio.run(measure(int(address[1]), server.pid, options)) else 1
            finally:
                server.terminate()
                server.wait()


if __name__ == "__main__":
    sys.exit(main())
