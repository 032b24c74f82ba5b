"""The inspector's routes, files and commands, without a browser."""

import os
import re
import signal
import subprocess
import sys

import httpx2 as httpx
import pytest

from stateline import RemoveMessage
from stateline.server import create_app
from stateline.server.inspector import routes
from stateline.server.inspector.files import STATIC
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
    monkeypatch.setattr(routes, "SEARCH_BATCH", 2)
    monkeypatch.setattr(routes, "SEARCH_BATCHES", 2)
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
    files = [file for file in STATIC.rglob("*") if file.is_file()]
    urls = {url for file in files for url in re.findall(r"https?://[\w./]+", file.read_text("utf-8"))}
    assert urls == {"http://www.w3.org/2000/svg"}
