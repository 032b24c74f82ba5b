"""Saturate `stateline serve` with conversations and subscribers, and count what goes wrong.

Each conversation sends its next turn as soon as the last is answered, and by default the model answers at
once. The clients are bare sockets that parse events only after the clock stops, which leaves the CPU
to the server.
"""

import asyncio
import contextlib
import json
import re
import resource
import subprocess
import sys
import threading
import time
from collections.abc import AsyncIterator, Iterator, Mapping
from dataclasses import dataclass
from datetime import datetime
from statistics import quantiles

from benchmarks import environments, usage
from benchmarks.contenders import Entry
from benchmarks.databases import Database
from benchmarks.timing import interleave, typical
from benchmarks.workload import Json

CONVERSATIONS, SUBSCRIBERS_EACH, TURNS = 200, 5, 4
VERSIONS = range(2, 2 + 4 * TURNS)
"""A subscriber is due these. Creating the session is version 1, and each turn makes four commits."""
MOST_ROUNDS = 3
TURN_TIMEOUT, EVENT_TIMEOUT = 120, 30


@dataclass(frozen=True)
class Server:
    port: int
    pid: int


def measure(
    releases: Mapping[str, Entry], database: Database, shrink: int, rounds: int, model_seconds: float
) -> Json:
    conversations = max(CONVERSATIONS // shrink, 2)
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(
        resource.RLIMIT_NOFILE, (max(soft, conversations * (SUBSCRIBERS_EACH + 1) + 500), hard)
    )

    def round(server: Server, name: object, count: int = conversations) -> Json:
        return asyncio.run(_round(server, database, [f"round-{name}-{n}" for n in range(count)]))

    with contextlib.ExitStack() as stack:
        servers = {
            name: stack.enter_context(_serve(entry, stack.enter_context(database.fresh()), model_seconds))
            for name, entry in releases.items()
        }
        for server in servers.values():
            round(server, "warm-up", min(conversations, 10))
        idle = {name: usage.resident_mb(server.pid) for name, server in servers.items()}
        readings = interleave(servers, range(min(rounds, MOST_ROUNDS)), round)

    totals = ("errors", "events", "lost", "misplaced")
    return {
        name: typical(each)
        | {key: sum(reading[key] for reading in each) for key in totals}
        | {"mb": [idle[name], *each[0]["mb"]], "model_seconds": model_seconds}
        for name, each in readings.items()
    }


@contextlib.contextmanager
def _serve(entry: Entry, location: str, model_seconds: float) -> Iterator[Server]:
    command = [sys.executable, "-m", "stateline", "serve", "benchmarks.server_app:agent", "--port", "0"]
    env = environments.variables(entry.commit) | {"MODEL_SECONDS": str(model_seconds / 2)}
    with subprocess.Popen(
        [*command, "--store", location], cwd=environments.ROOT, env=env, stderr=subprocess.PIPE, text=True
    ) as process:
        relay = threading.Thread(target=sys.stderr.writelines, args=[process.stderr], daemon=True)
        try:
            if not (address := re.search(r"http://[\d.]+:(\d+)", line := process.stderr.readline())):
                raise RuntimeError(f"The server of {entry.label} did not start: {line}")
            relay.start()
            yield Server(int(address[1]), process.pid)
        finally:
            process.terminate()
            process.wait()


async def _round(server: Server, database: Database, ids: list[str]) -> Json:
    """The clock runs until every turn is answered and every event has arrived."""
    async with _client(server) as client:
        for id in ids:
            await client.post("/sessions", {"id": id})
    subscribers = await asyncio.gather(*(_subscribe(server, id) for id in ids * SUBSCRIBERS_EACH))
    subscribed, own_cpu, turn_seconds = usage.resident_mb(server.pid), time.process_time(), []

    with usage.metered({"Stateline": [server.pid], "Postgres": [database.pid]}) as reading:
        conversations = (_converse(server, id, turn_seconds) for id in ids)
        errors = [error for error in await asyncio.gather(*conversations, return_exceptions=True) if error]
        await asyncio.wait([subscriber.finished for subscriber in subscribers], timeout=EVENT_TIMEOUT)
    reading["cores"]["Clients"] = (time.process_time() - own_cpu) / reading["seconds"]
    loaded = usage.resident_mb(server.pid)

    for error in errors[:3]:
        print(repr(error), file=sys.stderr)
    lost, misplaced, event_seconds = 0, 0, []
    for subscriber in subscribers:
        subscriber.transport.close()
        versions = []
        for arrival, commit in subscriber.commits():
            versions.append(commit["version"])
            event_seconds.append(arrival - datetime.fromisoformat(commit["time"]).timestamp())
        lost += len({*VERSIONS} - {*versions})
        misplaced += sum(later <= earlier for earlier, later in zip([1, *versions], versions, strict=False))
    return reading | {
        "rate": len(turn_seconds) / reading["seconds"],
        "sessions": len(ids),
        "subscribers": len(subscribers),
        "turn_ms": _median_and_p95(turn_seconds),
        "event_ms": _median_and_p95(event_seconds),
        "mb": [subscribed, loaded],
        "errors": len(errors),
        "events": len(subscribers) * len(VERSIONS),
        "lost": lost,
        "misplaced": misplaced,
    }


async def _converse(server: Server, id: str, turn_seconds: list[float]) -> None:
    async with _client(server) as client:
        for number in range(TURNS):
            start = time.perf_counter()
            turn = await client.post(f"/sessions/{id}/turns", {"input": str(number)})
            if turn["state"]["memory"]["orders"] != [str(n) for n in range(number + 1)]:
                raise RuntimeError(f"Session {id} has the wrong memory: {turn}")
            turn_seconds.append(time.perf_counter() - start)


@dataclass(frozen=True)
class Client:
    """One connection that is kept alive between requests."""

    reader: asyncio.StreamReader
    writer: asyncio.StreamWriter

    async def post(self, path: str, body: Json) -> Json:
        data = json.dumps(body)
        request = f"POST {path} HTTP/1.1\r\nHost: localhost\r\nContent-Length: {len(data)}\r\n\r\n{data}"
        self.writer.write(request.encode())
        async with asyncio.timeout(TURN_TIMEOUT):
            head = await self.reader.readuntil(b"\r\n\r\n")
            answer = await self.reader.readexactly(int(re.search(rb"(?i)content-length: (\d+)", head)[1]))
        if not head.startswith(b"HTTP/1.1 2"):
            raise RuntimeError(f"POST {path}: {answer!r}")
        return json.loads(answer)


@contextlib.asynccontextmanager
async def _client(server: Server) -> AsyncIterator[Client]:
    reader, writer = await asyncio.open_connection("127.0.0.1", server.port)
    with contextlib.closing(writer):
        yield Client(reader, writer)


class Subscriber(asyncio.Protocol):
    """Keeps each piece of an event stream with the time of its arrival."""

    def __init__(self) -> None:
        loop = asyncio.get_running_loop()
        self.opened, self.finished = loop.create_future(), loop.create_future()
        self.pieces: list[tuple[float, bytes]] = []
        self.unfinished, self.events = b"", 0

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self.transport = transport

    def data_received(self, data: bytes) -> None:
        whole, _, self.unfinished = (self.unfinished + data).rpartition(b"\n\n")
        self.pieces.append((time.time(), whole))
        self.events += whole.count(b"\ndata:")
        if whole and not self.opened.done():
            self.opened.set_result(None)
        if self.events >= len(VERSIONS) and not self.finished.done():
            self.finished.set_result(None)

    def connection_lost(self, _: Exception | None) -> None:
        if not self.opened.done():
            self.opened.set_exception(RuntimeError(f"A subscription was refused: {self.unfinished!r}"))
        if not self.finished.done():
            self.finished.set_result(None)

    def commits(self) -> Iterator[tuple[float, Json]]:
        for arrival, piece in self.pieces:
            for line in piece.splitlines():
                if line.startswith(b"data:") and "version" in (data := json.loads(line[5:])):
                    yield arrival, data


async def _subscribe(server: Server, id: str) -> Subscriber:
    loop = asyncio.get_running_loop()
    transport, subscriber = await loop.create_connection(Subscriber, "127.0.0.1", server.port)
    # With HTTP/1.0 the stream is not chunked.
    transport.write(f"GET /sessions/{id}/events HTTP/1.0\r\nHost: localhost\r\n\r\n".encode())
    await asyncio.wait_for(subscriber.opened, TURN_TIMEOUT)
    return subscriber


def _median_and_p95(seconds: list[float]) -> list[float | None]:
    if len(seconds) < 2:
        return [None, None]
    cuts = quantiles(seconds, n=100, method="inclusive")
    return [cuts[49] * 1000, cuts[94] * 1000]
