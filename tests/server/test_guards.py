import hmac
import re

import httpx2 as httpx
import pytest
from fastapi import FastAPI, HTTPException

from stateline import Agent, SchemaError
from stateline.flowise import state_from_table
from stateline.server import create_app
from tests.server.conftest import OPERATOR, TOKEN, client_of, ok, problem


async def test_with_a_token_every_route_but_health_needs_it(agent, connect):
    agent.token = TOKEN
    http = await connect(app := create_app(agent))
    routes = [(method, path) for path, methods in app.openapi()["paths"].items() for method in methods]
    for method, path in {*routes, ("get", "/openapi.json")} - {("get", "/health")}:
        response = await http.request(method, re.sub(r"{\w+}", "s", path), json={})
        assert problem(response, 401) and response.headers["www-authenticate"] == "Bearer"
    ok(await http.get("/health"))
    for wrong in (b"Bearer", b"Bearer operator", f"Basic {TOKEN}".encode(), "Bearer é".encode()):
        problem(await http.get("/sessions", headers={"Authorization": wrong}), 401)
    ok(await http.get("/sessions", headers={**OPERATOR, "Host": "agent.example"}))


async def test_a_mounted_app_keeps_its_guards(agent):
    agent.token, host = TOKEN, FastAPI()
    host.mount("/static", create_app(agent))
    async with client_of("http://test/static", transport=httpx.ASGITransport(host)) as http:
        problem(await http.get("/sessions"), 401)
        ok(await http.get("/health"))


async def test_tokens_are_compared_in_constant_time(agent, connect, monkeypatch):
    agent.token = TOKEN
    http = await connect(create_app(agent), headers=OPERATOR)
    monkeypatch.setattr(hmac, "compare_digest", lambda *_: False)
    problem(await http.get("/sessions"), 401)


async def test_without_a_token_foreign_hosts_and_origins_are_refused(agent, connect):
    http = await connect(create_app(agent, hosts=["Agent.example"], origins=["https://app.example"]))
    port = http.base_url.port
    for host in (
        "foreign.example",
        "localhost.foreign.example",
        "foreign.example@localhost",
        "testserver",
        "[",
    ):
        problem(await http.get("/sessions", headers={"Host": host}), 403)
    for origin in ("https://foreign.example", f"http://foreign.example:{port}", "http://localhost:1", "null"):
        problem(await http.post("/sessions", headers={"Origin": origin}), 403)
    assert not (await agent.sessions.list()).items
    for host in (f"localhost:{port}", "[::1]", "agent.example"):
        ok(await http.get("/sessions", headers={"Host": host, "Origin": f"http://{host}"}))
    ok(await http.get("/sessions", headers={"Origin": "https://app.example"}))


async def test_a_listed_origin_and_no_other_may_call_from_a_browser(agent, connect):
    agent.token, page = TOKEN, {"Origin": "https://app.example"}
    http = await connect(create_app(agent, origins=["https://App.example/"]))
    asking = {"Access-Control-Request-Method": "PATCH", "Access-Control-Request-Headers": "authorization"}
    allowed = await http.options("/sessions/s", headers=page | asking)
    created = await http.post("/sessions", headers=page | OPERATOR)
    refused = await http.get("/sessions", headers=page)
    assert [response.status_code for response in (allowed, created, refused)] == [200, 201, 401]
    for response in (allowed, created, refused):
        assert response.headers["access-control-allow-origin"] == page["Origin"]
    assert "ETag" in created.headers["access-control-expose-headers"]
    foreign = await http.options("/sessions/s", headers={"Origin": "https://foreign.example"} | asking)
    assert "access-control-allow-origin" not in foreign.headers


async def test_a_test_client_may_make_up_a_name_but_not_a_domain(agent):
    transport = httpx.ASGITransport(create_app(agent))
    for host, status in (("test", 200), ("test-server", 200), ("app1", 200), ("foreign.example", 403)):
        async with client_of(f"http://{host}", transport=transport) as http:
            assert (await http.get("/sessions")).status_code == status


async def test_authorize_may_be_async_refuse_or_raise(agent, connect):
    async def authorize(request):
        if request.headers.get("x-user") == "banned":
            raise HTTPException(403, "Banned.")
        return {"ann": "ann", "bug": True}.get(request.headers.get("x-user"))

    http = await connect(create_app(agent, authorize=authorize))
    for user, status in (("nobody", 401), ("banned", 403), ("bug", 500)):
        problem(await http.get("/sessions", headers={"X-User": user}), status)
    assert ok(await http.post("/sessions", headers={"X-User": "ann"}), 201)["owner"] == "ann"


async def test_an_oversized_body_is_refused_before_it_is_all_read(agent):
    sent = 0

    async def endless():
        nonlocal sent
        while True:
            sent += 1
            yield b" " * 2**20

    async with client_of("http://test", transport=httpx.ASGITransport(create_app(agent))) as http:
        problem(await http.post("/sessions", content=endless(), headers={"Content-Length": str(2**40)}), 413)
        assert sent == 0
        problem(await http.post("/sessions", content=endless()), 413)
        assert sent == 9


async def test_a_body_that_is_too_deep_or_not_json_is_a_422(http):
    deep = b'{"memory":' + b'{"a":' * 100 + b"1" + b"}" * 101
    for body in (deep, b"[" * 10**6, b"{", b"\xff\xfe{", b'{"ttl": NaN}', b'{"ttl": 1e999}', b"9" * 5000):
        for path in ("/sessions", "/triggers/t", "/ag-ui", "/ai-sdk"):
            problem(await http.post(path, content=body), 422)


async def test_a_body_of_very_many_values_is_refused_and_a_refusal_stays_short(agent, http):
    wide = {"memory": {"cart": [[0] * 1000] * 132}}
    assert "131,072 values" in problem(await http.post("/sessions", json=wide), 413)["detail"]
    assert (
        len(problem(await http.post("/sessions", json={"memory": {"cart": [0] * 1000}}), 422)["errors"])
        == 100
    )
    ok(await http.post("/sessions/s/turns", json={"input": "[0]," * 132_000}))


async def test_text_stays_text(http):
    turn = await http.post("/sessions/s/turns", content=rb'{"input": "<script>\ud83d\u0000\n\ndata: x"}')
    assert turn.headers["content-type"] == "application/json"
    assert ok(turn)["response"] == "You said <script>\ufffd\0\n\ndata: x"


@pytest.mark.parametrize(
    ("options", "error"),
    [
        ({"visible": ["user.nme"]}, "did you mean 'name'"),
        ({"visible": "cart"}, "is a list"),
        ({"visible": ["cart.0"]}, "only through the named keys"),
        ({"models": [None]}, "is a list"),
        ({"hosts": ["agent.example:8000"]}, "bare names"),
        ({"hosts": ["https://agent.example"]}, "bare names"),
        ({"hosts": ["*"]}, "bare names"),
        ({"origins": ["app.example"]}, "a scheme and a host"),
        ({"origins": ["https://app.example/chat"]}, "a scheme and a host"),
        ({"origins": ["*"]}, "a scheme and a host"),
        ({"authorize": "ann"}, "is a function"),
    ],
)
async def test_a_wrong_option_is_refused_at_once(agent, options, error):
    with pytest.raises(SchemaError, match=error):
        create_app(agent, **options)


async def test_an_empty_token_and_a_writable_part_of_a_replaced_field_are_refused(agent):
    schema = state_from_table([{"key": "user", "operation": "Replace"}])
    with pytest.raises(SchemaError, match="writes whole"):
        create_app(Agent(schema, model=agent.model), writable=["user.name"])
    with pytest.raises(SchemaError, match="not empty"):
        create_app(Agent(model=agent.model, token=""))
