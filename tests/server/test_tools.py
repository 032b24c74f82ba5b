import json

import pytest
from websockets.asyncio.client import connect as websocket
from websockets.exceptions import InvalidStatus

from stateline.server import create_app
from tests.server.conftest import OPERATOR, ok, problem

ADD = {"tool_name": "add", "tool_params": {"text": "pen"}, "session_id": "s", "request_id": "r"}


def socket_of(http, headers=None):
    return websocket(
        str(http.base_url.join("/tools")).replace("http", "ws"), additional_headers=headers, proxy=None
    )


async def ask(socket, request):
    await socket.send(request if isinstance(request, str) else json.dumps(request))
    return json.loads(await socket.recv())


async def test_a_tool_runs_once_for_a_request_id(agent, http):
    await agent.sessions.create("s")
    body = {"session_id": "s", "arguments": {"text": "pen"}, "request_id": "r"}
    answer = {"request_id": "r", "result": "added pen", "error": None, "pending": None}
    assert ok(await http.post("/tools/add", json=body)) == answer
    async with socket_of(http) as socket:
        assert await ask(socket, ADD) == answer
    assert (await agent.get_state("s")).memory.cart == ["pen"]


async def test_a_frame_can_be_posted_to_its_own_tool(agent, http):
    await agent.sessions.create("s")
    assert ok(await http.post("/tools/add", json=ADD))["result"] == "added pen"
    assert "tool_name" in problem(await http.post("/tools/refund", json=ADD), 422)["detail"]


async def test_authorize_sees_a_handshake_as_a_get_request(agent, connect):
    await agent.sessions.create("s", owner="ann")
    http = await connect(create_app(agent, authorize=lambda request: request.method == "GET" and "ann"))
    async with socket_of(http) as socket:
        assert (await ask(socket, ADD))["result"] == "added pen"


async def test_only_tools_that_opted_in_are_served_and_their_errors_are_returned(agent, http):
    problem(await http.post("/tools/add", json={"session_id": "s"}), 404)
    await agent.sessions.create("s")
    problem(await http.post("/tools/private", json={"session_id": "s"}), 404)
    assert "text" in ok(await http.post("/tools/add", json={"session_id": "s"}))["error"]
    assert ok(await http.post("/tools/refund", json={"session_id": "s", "params": {"text": "x"}}))["pending"]


async def test_a_slow_request_does_not_hold_up_the_socket(agent, http, latch):
    await agent.sessions.create("s")
    async with socket_of(http) as socket:
        slow = {
            "toolName": "wait",
            "params": {"text": str(latch.path)},
            "sessionId": "s",
            "requestId": "slow",
        }
        await socket.send(json.dumps(slow))
        assert (await ask(socket, ADD))["request_id"] == "r"
        latch.open()
        assert json.loads(await socket.recv())["result"] == "waited"


async def test_a_bad_frame_gets_an_error_and_the_socket_goes_on(agent, connect):
    await agent.sessions.create("s")
    async with socket_of(await connect(create_app(agent, max_body_bytes=50_000))) as socket:
        for frame, status in (("{", 422), ("[]", 422), ("[" * 40_000, 422), (" " * 60_000, 413)):
            assert (await ask(socket, frame))["problem"]["status"] == status
        refusal = await ask(socket, {"request_id": "x", "tool_name": "add"})
        assert refusal["request_id"] == "x" and "session_id" in refusal["error"]
        assert (await ask(socket, ADD))["result"] == "added pen"


async def test_the_socket_checks_the_token_and_the_origin(agent, http, ann):
    foreign = {"Origin": "https://foreign.example"}
    for client, headers in (
        (ann, {}),
        (ann, {"Authorization": "Bearer wrong"}),
        (ann, {"X-User": "ann", **foreign}),
        (http, foreign),
    ):
        with pytest.raises(InvalidStatus, match="403"):
            await socket_of(client, headers)
    async with socket_of(ann, OPERATOR) as socket:
        assert (await ask(socket, ADD | {"session_id": "bobs"}))["result"] == "added pen"


async def test_an_end_user_is_confined_on_the_socket(agent, ann):
    async with socket_of(ann, {"X-User": "ann"}) as socket:
        assert (await ask(socket, ADD | {"session_id": "bobs"}))["error"].startswith("Session not found")
        assert "CDP host" in (await ask(socket, ADD | {"cdp_url": "ws://browser.example/x"}))["error"]
        assert (await ask(socket, ADD))["result"] == "added pen"
    assert (await agent.get_state("bobs")).version == 1


async def test_an_end_user_names_only_a_listed_cdp_host(as_ann):
    ann = await as_ann(cdp_hosts=["Browser.example", "pool.example:9222"])

    def browse(url):
        return ann.post("/tools/browse", json={"session_id": "s", "cdp_url": url})

    for url in ("wss://browser.example/x?key=1", "ws://browser.example:1/x", "http://pool.example:9222"):
        assert ok(await browse(url))["result"] == len(url)
    for url in (
        "ws://other.example/browser.example",
        "ws://browser.example.other.example",
        "ws://browser.example@other.example",
        "ws://other.example\\@browser.example",
        "ws://brow\tser.example",
        "ws://pool.example:9223",
        "file://browser.example/x",
        "ws://[",
    ):
        problem(await browse(url), 403)
