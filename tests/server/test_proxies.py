"""What proxies, caches and stock clients need of the server."""

import asyncio
import resource

import pytest

from stateline.server import create_app, listen, sse
from tests.server.conftest import SSE, client_of, ok
from tests.support.serving import events, served, until


async def test_a_queued_turns_stream_opens_with_a_heartbeat(agent, http, latch, monkeypatch):
    monkeypatch.setattr(sse, "HEARTBEAT_SECONDS", 0.01)
    running = asyncio.create_task(agent.run(latch.input, session_id="s"))
    await until(latch.reached)
    async with http.stream("POST", "/sessions/s/turns", json={"input": "next"}, headers=SSE) as response:
        latch.open()
        *_, last = [event async for event in events(response)]
    assert last.data["response"] == "You said next"
    await running


async def test_no_answer_but_the_inspectors_files_may_be_cached(ann):
    for path in ("/sessions/s", "/sessions", "/sessions/bobs", "/openapi.json"):
        assert (await ann.get(path)).headers["cache-control"] == "no-store"
    assert (await ann.get("/static/icon.svg")).headers["cache-control"] == "no-cache"


async def test_unicode_line_separators_do_not_split_an_event(http):
    text = "a\x85b\u2028c\u2029d \\\u2028 é"
    async with http.stream("POST", "/sessions/s/turns", json={"input": text}, headers=SSE) as response:
        *_, last = [event async for event in events(response)]
    assert last.data["response"] == f"You said {text}"
    async with http.stream(
        "POST", "/ag-ui", json={"threadId": "s", "runId": "r", "messages": []}
    ) as response:
        [snapshot] = [event.data async for event in events(response) if "messages" in event.data]
    assert snapshot["messages"][0]["content"] == text


async def test_serve_names_its_routes_under_the_proxys_prefix(sqlite_store):
    with served(
        "serve", "tests.server.shop:agent", "--store", sqlite_store, "--root-path", "/bot/"
    ) as server:
        async with client_of(server.url) as http:
            created = await http.post("/sessions", json={"id": "a/b"})
            assert created.headers["location"] == "/bot/sessions/a%2Fb"
            assert ok(await http.get("/sessions/a%2Fb"))["id"] == "a/b"
            assert ok(await http.get("/openapi.json"))["servers"] == [{"url": "/bot"}]


@pytest.mark.parametrize(
    ("before", "after"),
    [((1024, 2**20), 65_536), ((256, 4096), 4096), ((256, -1), 65_536), ((2**20, 2**20), 2**20)],
)
def test_the_server_has_room_for_many_connections_and_keeps_them_open(agent, monkeypatch, before, after):
    limits, configs = [before], []
    monkeypatch.setattr(resource, "getrlimit", lambda _: limits[-1])
    monkeypatch.setattr(resource, "setrlimit", lambda _, limit: limits.append(limit))
    monkeypatch.setattr(listen.uvicorn.Config, "configure_logging", lambda config: configs.append(config))
    monkeypatch.setattr(listen._Server, "run", lambda *_: None)
    listen.run(create_app(agent), None)
    assert limits[-1] == (after, before[1])
    assert configs[0].timeout_keep_alive > 600  # The longest of the common load balancers.
    assert configs[0].ws_ping_timeout is None
