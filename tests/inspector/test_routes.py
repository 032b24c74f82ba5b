"""The inspector's routes, files and commands, without a browser."""

import hashlib
import os
import re
import signal
import sqlite3
import subprocess
import sys
from contextlib import closing

import httpx2 as httpx
import pytest

from stateline import RemoveMessage
from stateline.server import create_app, create_read_only_app
from stateline.server.inspector import listing
from stateline.server.inspector.files import STATIC
from stateline.testing import ToolCall
from tests.inspector.shop import shop
from tests.support.serving import served

OPERATOR = {"Authorization": "Bearer secret"}
DIRECT = {"timeout": 60, "trust_env": False}


@pytest.fixture
async def agent():
    async with shop(":memory:", token="secret") as agent:
        yield agent


@pytest.fixture
async def client(agent):
    app = create_app(agent, authorize=lambda request: request.headers.get("user"))
    async with httpx.AsyncClient(transport=httpx.ASGITransport(app), base_url="http://127.0.0.1") as client:
        yield client


async def test_only_the_operator_gets_its_routes(client, agent):
    await agent.sessions.create("s", owner="jane")
    for method, path, body in (
        ("GET", "about", None),
        ("GET", "search?text=s", None),
        ("GET", "sessions/s/messages", None),
        ("GET", "hits?text=s", None),
        *(("GET", f"sessions/s/{name}", None) for name in ("pulse", "commits", "turns", "input", "node")),
        ("POST", "sessions/s/send", {"text": "Hi"}),
        ("POST", "preview", {"source": []}),
    ):
        for headers, status in (({}, 401), ({"user": "jane"}, 403), (OPERATOR, 200)):
            response = await client.request(method, f"/inspector/{path}", json=body, headers=headers)
            assert response.status_code == status, path


async def test_its_files_are_open_and_no_others(client):
    page = await client.get("/")
    assert "default-src 'none'" in page.headers["content-security-policy"]
    assert "unsafe" not in page.headers["content-security-policy"]
    assert (await client.get("/", headers={"If-None-Match": page.headers["etag"]})).status_code == 304
    assert (await client.get("/static/js/main.js")).headers["content-type"].startswith("text/javascript")
    for path in ("..%2Ffiles.py", "%2E%2E/files.py", "js", "%00", "%2E%2E/%2E%2E/inspector/about"):
        assert (await client.get(f"/static/{path}")).status_code == 404


@pytest.mark.parametrize("way", ["start", "end"])
async def test_windows_cover_the_conversation_across_removals(client, agent, way):
    session = await agent.sessions.create("s")
    for n in range(40):
        await session.update(messages=[{"role": "user", "content": "Hi", "id": str(n)}])
    await session.update(messages=[RemoveMessage(str(n)) for n in (0, *range(5, 35), 39)])
    for at in (42, 41, 8, 1):
        pages, query = [], {"start": 0} if way == "start" else {}
        while None not in query.values():
            params = {"at": at, "limit": 3, **query}
            page = (
                await client.get("/inspector/sessions/s/messages", params=params, headers=OPERATOR)
            ).json()
            pages.append([message["id"] for message in page["items"]])
            query = {way: page["next"]}
        assert all(len(page) == 3 for page in pages[:-1])
        found = [id for page in pages[:: 1 if way == "start" else -1] for id in page]
        assert found == [message.id for message in (await session.get(at=at)).messages]


async def test_a_search_looks_only_so_far_and_can_go_on(client, agent, monkeypatch):
    monkeypatch.setattr(listing, "SEARCH_BATCH", 2)
    monkeypatch.setattr(listing, "SEARCH_BATCHES", 2)
    for id, owner in (("a", "Jane"), ("janet", None), *((str(n), "sam") for n in range(4))):
        await agent.sessions.create(id, owner=owner)
    first = (await client.get("/inspector/search?text=JANE", headers=OPERATOR)).json()
    params = {"text": "JANE", "after": first["next"]}
    second = (await client.get("/inspector/search", params=params, headers=OPERATOR)).json()
    assert (first["items"], [one["id"] for one in second["items"]], second["next"]) == (
        [],
        ["janet", "a"],
        None,
    )


async def test_a_preview_reads_no_file(client, tmp_path):
    (file := tmp_path / "table.csv").write_text("Key,Operation\nhidden,Replace")
    for source in (str(file), f"{{a: {{value: null, default: () => require('fs').readFileSync('{file}')}}}}"):
        outcome = (await client.post("/inspector/preview", json={"source": source}, headers=OPERATOR)).json()
        assert list(outcome) == ["error"] and "hidden" not in outcome["error"]


def stateline(*args):
    env = {name: value for name, value in os.environ.items() if name != "STATELINE_TOKEN"}
    command = [sys.executable, "-m", "stateline", *map(str, args)]
    return subprocess.run(command, capture_output=True, text=True, env=env)


def test_inspect_refuses_a_missing_database(tmp_path):
    done = stateline("inspect", "--store", tmp_path / "typo.db")
    assert done.returncode == 1 and "typo.db" in done.stderr and len(done.stderr.splitlines()) == 1
    assert list(tmp_path.iterdir()) == []


async def test_inspect_takes_a_token_and_needs_one_beyond_loopback(sqlite_store):
    async with shop(sqlite_store) as agent:
        await agent.sessions.create("s")
    done = stateline("inspect", "--store", sqlite_store, "--host", "0.0.0.0")
    assert done.returncode == 1 and "STATELINE_TOKEN" in done.stderr
    with served("inspect", "--store", sqlite_store, env={"STATELINE_TOKEN": "secret"}) as server:
        assert httpx.get(f"{server.url}/sessions", **DIRECT).status_code == 401
        assert httpx.get(f"{server.url}/sessions/s", headers=OPERATOR, **DIRECT).status_code == 200
        server.send_signal(signal.SIGINT)
        assert server.wait() == 0


def test_the_demo_opens_its_session_in_the_browser(tmp_path):
    os.mkfifo(opened := tmp_path / "opened")
    (browser := tmp_path / "browser").write_text(f'#!/bin/sh\necho "$1" > {opened}\n')
    browser.chmod(0o755)
    with served("demo", "--inspect", "--store", ":memory:", env={"BROWSER": str(browser)}) as server:
        assert opened.read_text() == f"{server.url}/#session=demo-1\n"
        turn = httpx.post(f"{server.url}/sessions/demo-1/turns", json={"input": "Hi"}, **DIRECT).json()
        assert "--model" in turn["response"] and turn["state"]["memory"]["refunded"] == 35
        server.send_signal(signal.SIGINT)
        assert server.wait() == 0


def test_the_pages_files_name_no_other_host():
    files = [file for file in STATIC.rglob("*") if file.is_file() and "vendor" not in file.parts]
    urls = {url for file in files for url in re.findall(r"https?://[\w./]+", file.read_text("utf-8"))}
    assert urls == {"http://www.w3.org/2000/svg"}


def test_the_vendored_files_are_those_that_their_note_names():
    note = (STATIC / "vendor/README.md").read_text()
    for file in ("marked/marked.esm.js", "dompurify/purify.es.mjs"):
        assert hashlib.sha256((path := STATIC / "vendor" / file).read_bytes()).hexdigest() in note
        assert path.with_name("LICENSE").exists()


async def test_a_read_only_search_leaves_the_database_as_it_is(sqlite_store):
    def dump():
        with closing(sqlite3.connect(sqlite_store)) as db:
            return list(db.iterdump())

    async with shop(sqlite_store) as agent:
        await agent.run("My kettle leaks", session_id="s", memory={"refunded": 5})
        before, transport = dump(), httpx.ASGITransport(create_read_only_app(agent.sessions))
        async with httpx.AsyncClient(transport=transport, base_url="http://127.0.0.1") as client:
            value = 'memory={"refunded":5}'
            for path in (
                "search?q=leak",
                "inspector/hits?text=leak",
                f"sessions?{value}",
                f"inspector/search?{value}",
            ):
                assert (await client.get(f"/{path}")).json()["items"], path
            assert (await client.post("/inspector/sessions/s/send", json={"text": "Hi"})).status_code in (
                404,
                405,
            )
        assert dump() == before


async def test_a_message_that_is_refused_says_why_and_a_failed_turn_does_not(client, agent):
    @agent.guardrail("input")
    def broken(ctx, text):
        if text == "boom":
            raise RuntimeError

    await agent.sessions.create("s")
    for text, status in (("boom", 500), ("fail", 200)):
        response = await client.post("/inspector/sessions/s/send", json={"text": text}, headers=OPERATOR)
        assert response.status_code == status


async def test_a_turns_input_is_found_however_long_the_turn_is(client, agent, monkeypatch):
    replies = iter([*(ToolCall("find_order", {"order_id": str(n)}) for n in range(35)), "Done."])
    monkeypatch.setattr(agent.model, "fn", lambda request: next(replies))
    agent.max_steps = 100
    version = (await agent.run("Check them all", session_id="s")).state.version
    said = await client.get(f"/inspector/sessions/s/input?at={version - 1}", headers=OPERATOR)
    assert version > 70 and said.json()["content"] == "Check them all"


async def test_the_input_of_an_approved_call_is_the_message_that_asked_for_it(client, agent):
    request = 'call refund {"amount": 5}'
    [call] = (await agent.run(request, session_id="s")).state.pending
    await agent.run("Is it done yet?", session_id="s")
    await agent.approve("s", call.id)
    paid = await agent.sessions.open("s").blame("refunded")
    said = await client.get(f"/inspector/sessions/s/input?at={paid.version}", headers=OPERATOR)
    assert said.json()["content"] == request
