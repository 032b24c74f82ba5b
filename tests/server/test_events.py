import asyncio
import contextlib
import gc
import socket
from urllib.parse import urlsplit

import pytest

from stateline import Commit
from stateline.server import create_app, feeds, sse
from tests.server.conftest import client_of, ok, problem
from tests.support.serving import events, served, until

EVENTS = "/sessions/s/events"


async def take(stream, count):
    return [int((await anext(stream)).id) for _ in range(count)]


async def write(agent, count):
    for _ in range(count):
        await agent.update_state("s", memory={"refunds": 1})


async def test_a_subscriber_resumes_with_no_gap_or_repeat(agent, http):
    await agent.sessions.create("s")
    async with http.stream("GET", EVENTS) as response:
        await write(agent, 3)
        assert await take(events(response), 2) == [2, 3]
    await write(agent, 50)
    async with http.stream("GET", f"{EVENTS}?after=0", headers={"Last-Event-ID": "3"}) as response:
        _, seen = await asyncio.gather(write(agent, 50), take(events(response), 101))
    assert seen == list(range(4, 105))


async def test_a_position_that_the_session_never_had_is_refused(agent, http):
    problem(await http.get(EVENTS), 404)
    await agent.sessions.create("s")
    for position in ("2", "x", "-1"):
        assert (
            "Last-Event-ID"
            in problem(await http.get(EVENTS, headers={"Last-Event-ID": position}), 422)["detail"]
        )


async def test_the_stream_of_an_erased_session_says_so_and_ends(agent, http):
    await agent.sessions.create("s")
    async with http.stream("GET", f"{EVENTS}?after=0") as response:
        await take(stream := events(response), 1)
        await agent.sessions.delete("s")
        assert [(event.name, event.data["status"]) async for event in stream] == [("error", 404)]


async def test_a_quiet_stream_is_kept_alive_and_lets_go_when_its_client_leaves(agent, http, monkeypatch):
    monkeypatch.setattr(sse, "HEARTBEAT_SECONDS", 0.01)
    await agent.sessions.create("s")
    watched = agent.sessions.ledger.subscriptions.followed
    async with http.stream("GET", EVENTS) as response:
        lines = response.aiter_lines()
        assert [await anext(lines) for _ in range(3)] == [": open", "", ": still here"]
        await until(lambda: watched)
    await until(lambda: not watched)


@contextlib.asynccontextmanager
async def subscribers(app, count, room):
    """What each of so many clients has been sent. A client reads only while `room` is set."""
    received = [[] for _ in range(count)]
    scope = {"type": "http", "method": "GET", "path": EVENTS, "query_string": b""}

    async def subscribe(chunks):
        requests = asyncio.Queue()
        requests.put_nowait({"type": "http.request"})

        async def send(message):
            if message.get("body", b"").startswith((b"id:", b": open")):
                chunks.append(message["body"])
                await room.wait()

        await app(scope | {"headers": [(b"host", b"localhost")]}, requests.get, send)

    tasks = [asyncio.create_task(subscribe(chunks)) for chunks in received]
    try:
        await until(lambda: all(received))
        yield received
    finally:
        for task in tasks:
            task.cancel()
        await asyncio.wait(tasks)


async def test_a_thousand_subscribers_share_one_read_of_each_commit(agent, monkeypatch):
    await agent.sessions.create("s")
    reads, read = [], agent.sessions.store.read
    monkeypatch.setattr(agent.sessions.store, "read", lambda *a, **k: reads.append(a) or read(*a, **k))
    (room := asyncio.Event()).set()
    async with subscribers(create_app(agent), 1000, room) as received:
        await write(agent, 10)
        await until(lambda: all(len(chunks) == 11 for chunks in received))
    assert len(reads) <= 2 * 10  # The feed's, and the monitor's if it sees a commit before it is cached.
    assert all(chunks == received[0] for chunks in received)


async def test_a_stalled_subscriber_holds_no_backlog_and_still_misses_nothing(agent):
    def commits_in_memory():
        gc.collect()
        return sum(type(thing) is Commit for thing in gc.get_objects())

    await agent.sessions.create("s")
    room, before = asyncio.Event(), commits_in_memory()
    room.set()
    async with subscribers(create_app(agent), 1, room) as [chunks]:
        room.clear()
        await write(agent, 200)
        assert len(chunks) == 2 and commits_in_memory() - before <= 2 * feeds.RECENT
        room.set()
        await until(lambda: len(chunks) == 201)
    assert [int(chunk.split()[1]) for chunk in chunks[1:]] == list(range(2, 202))


async def test_a_stalled_subscriber_does_not_hold_the_exit(agent, sqlite_store):
    await agent.sessions.create("s", messages=[{"role": "user", "content": "x" * 2**23}])
    with (
        served("serve", "tests.server.shop:agent", "--store", sqlite_store) as server,
        socket.socket() as client,
    ):
        client.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 4096)
        client.connect(("127.0.0.1", urlsplit(server.url).port))
        client.sendall(f"GET {EVENTS}?after=0 HTTP/1.1\r\nHost: localhost\r\n\r\n".encode())
        while b"xxx" not in client.recv(4096):
            assert server.poll() is None
        server.terminate()
        assert (server.wait(), server.stderr.read()) == (0, "")  # uvicorn reports a drain that runs out.


@pytest.mark.both_databases
async def test_two_servers_serve_one_session(store):
    command = "serve", "tests.server.shop:agent", "--store", store
    with served(*command) as first, served(*command) as second:
        async with client_of(first.url) as one, client_of(second.url) as other:
            ok(await one.post("/sessions", json={"id": "s"}), 201)
            async with one.stream("GET", EVENTS) as response:
                senders = [other, one, other, one, other]
                turns = await asyncio.gather(
                    *(
                        http.post("/sessions/s/turns", json={"input": f"/add {n}"})
                        for n, http in enumerate(senders)
                    )
                )
                assert [ok(turn)["response"] for turn in turns] == [f"Done: added {n}" for n in range(5)]
                state = ok(await other.patch("/sessions/s", json={"memory": {"refunds": 1}}))
                assert await take(events(response), state["version"] - 1) == list(
                    range(2, state["version"] + 1)
                )
            assert ok(await one.get("/sessions/s")) == state
            assert sorted(state["memory"]["cart"]) == list("01234")
