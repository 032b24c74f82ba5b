from urllib.parse import quote

import httpx2 as httpx
import jsonpatch
import pytest
from fastapi import FastAPI

from stateline import Sessions, StoreError
from stateline.server import create_app, create_read_only_app
from tests.server.conftest import client_of, ok, problem


async def test_a_session_is_created_updated_read_and_erased(http):
    created = await http.post("/sessions", json={"id": "s", "memory": {"cart": ["pen"]}, "owner": "ann"})
    assert ok(created, 201)["version"] == 1 and created.headers["location"] == "/sessions/s"
    assert problem(await http.post("/sessions", json={"id": "s"}), 409)["code"] == "session_exists"
    update = {"memory": {"cart": "ink"}, "messages": [{"role": "user", "content": "hi"}], "author": "crm"}
    assert ok(await http.patch("/sessions/s", json=update))["memory"]["cart"] == ["pen", "ink"]
    assert ok(await http.get("/sessions/s?at=1"))["memory"]["cart"] == ["pen"]
    assert ok(await http.get("/sessions/s?last=0"))["messages"] == []
    assert ok(await http.get("/sessions/s/blame?path=cart"))["author"] == "crm"
    assert ok(await http.get("/sessions/s/blame?path=nothing")) is None
    assert (await http.delete("/sessions/s")).status_code == 204
    assert problem(await http.get("/sessions/s"), 404)["detail"].startswith("Session not found")


async def test_a_new_session_starts_from_the_agents_initial_memory(agent, http):
    agent.initial = {"user": {"name": "Guest"}, "cart": ["gift"]}
    memory = ok(await http.post("/sessions", json={"memory": {"cart": ["pen"]}}), 201)["memory"]
    assert (memory["user"]["name"], memory["cart"]) == ("Guest", ["pen"])


async def test_an_id_may_hold_any_character(agent, http):
    for id in ("a/b", "a/history", "/", "100%", "a%2Fb", "é ü?#&", "a/../b", "<b>\u2028"):
        created = await http.post("/sessions", json={"id": id})
        path = created.headers["location"]
        assert ok(await http.post(f"{path}/turns", json={"input": "hi"}))["session_id"] == id
        ok(await http.post(f"{path}/branches", json={"name": id}), 201)
        assert (await http.delete(f"{path}/branches/{quote(id, safe='')}")).status_code == 204
        assert ok(await http.get(path))["version"] == (await agent.get_state(id)).version == 3


async def test_if_match_refuses_a_stale_write_even_after_the_id_is_used_again(http):
    first = (await http.post("/sessions", json={"id": "s"})).headers["etag"]

    def write(tag, **headers):
        return http.patch(
            "/sessions/s", json={"memory": {"refunds": 1}}, headers={"If-Match": tag, **headers}
        )

    written = await write(first, **{"Idempotency-Key": "k"})
    assert written.headers["etag"] == (await http.get("/sessions/s")).headers["etag"] != first
    problem(await write(first), 412)
    problem(await write("nonsense"), 412)
    problem(await http.delete("/sessions/s", headers={"If-Match": first}), 412)
    assert ok(await write(first, **{"Idempotency-Key": "k"}))["version"] == 2
    assert [ok(await write(tag))["version"] for tag in ('"2"', "*", '"9", W/"4"')] == [3, 4, 5]
    await http.delete("/sessions/s")
    await http.post("/sessions", json={"id": "s"})
    problem(await write(first), 412)


@pytest.mark.parametrize(
    ("path", "body"),
    [
        ("turns", {"input": "hi"}),
        ("rewind", {"version": 1}),
        ("tools/disable", {"names": ["add"]}),
        ("branches", {"name": "b"}),
    ],
)
async def test_if_match_guards_the_other_writes_too(agent, http, path, body):
    await agent.run("hi", session_id="s")
    problem(await http.post(f"/sessions/s/{path}", json=body, headers={"If-Match": "2"}), 412)
    assert (await http.post(f"/sessions/s/{path}", json=body, headers={"If-Match": "3"})).is_success


async def test_a_conditional_turn_can_be_repeated_and_expect_holds_beside_if_match(agent, http):
    await agent.sessions.create("s")
    turn = {"json": {"input": "hi"}, "headers": {"If-Match": "1", "Idempotency-Key": "k"}}
    assert [ok(await http.post("/sessions/s/turns", **turn))["version"] for _ in range(2)] == [3, 3]
    for tag, expect, status in (("3", 1, 409), ("1", 3, 412), ("3", 3, 200)):
        update = {"memory": {"refunds": 1}, "expect": expect}
        ok(await http.patch("/sessions/s", json=update, headers={"If-Match": tag}), status)


async def test_a_wrong_path_or_method_is_explained_under_any_prefix(agent):
    host = FastAPI()
    host.mount("/{tenant}", create_app(agent))
    async with client_of("http://test/%E6%97%A5%20100%25", transport=httpx.ASGITransport(host)) as http:
        created = await http.post("/sessions", json={"id": "a/b"})
        assert created.headers["location"] == "/%E6%97%A5%20100%25/sessions/a%2Fb"
        assert "no route" in problem(await http.get("/session"), 404)["detail"]
        refusal = await http.put("/sessions/s")
        assert "not PUT" in problem(refusal, 405)["detail"]
        assert refusal.headers["allow"] == "GET, PATCH, DELETE"
        assert (await http.head("/health")).status_code == 200


async def test_a_key_makes_a_write_land_once_and_a_stale_expect_names_the_paths(http):
    await http.post("/sessions", json={"id": "s"})
    key = {"Idempotency-Key": "k"}
    for _ in range(2):
        state = ok(await http.patch("/sessions/s", json={"memory": {"refunds": 1}}, headers=key))
        assert state["memory"]["refunds"] == 1
    problem(await http.patch("/sessions/s", json={"memory": {"refunds": 2}}, headers=key), 409)
    assert problem(await http.patch("/sessions/s", json={"expect": 1}), 409)["paths"] == ["refunds"]


async def test_keys_and_messages_can_be_removed_and_the_memory_replaced(http):
    said = [{"id": "m", "role": "user", "content": "hi"}]
    await http.post(
        "/sessions", json={"id": "s", "memory": {"notes": {"a": "1", "b": "2"}}, "messages": said}
    )
    update = {"memory": {"notes": {"a": {"$delete": True}}, "refunds": 5}, "messages": [{"remove": "m"}]}
    state = ok(await http.patch("/sessions/s", json=update))
    assert (state["memory"]["notes"], state["messages"]) == ({"b": "2"}, [])
    assert ok(await http.put("/sessions/s/memory", json={"refunds": 1}))["memory"]["refunds"] == 1


async def test_a_refused_write_lists_each_path(agent, http):
    await agent.sessions.create("s")
    for body, paths in [
        ({"memory": {"usr": 1, "user": {"name": 5}}}, {"memory.usr", "memory.user.name"}),
        ({"memroy": {}, "expect": "1"}, {"memroy", "expect"}),
        ({"memory": {"$delete": True}}, {"memory"}),
        ({"config": {"model": "opnai:x"}}, {"config.model"}),
        ({"messages": [{"role": "robot"}]}, {"messages.0.role"}),
        ([], {"body"}),
    ]:
        refusal = problem(await http.patch("/sessions/s", json=body), 422)
        assert {error["path"] for error in refusal["errors"]} == paths
    assert (await agent.get_state("s")).version == 1


async def test_sessions_and_approvals_are_filtered_and_paged(agent, http):
    for id, owner in (("a", "ann"), ("b", "bob"), ("c", "ann")):
        await agent.run("/refund pen" if id != "c" else "hi", session_id=id, owner=owner)
    first = ok(await http.get("/sessions?owner=ann&limit=1"))
    rest = ok(await http.get("/sessions", params={"owner": "ann", "after": first["next"]}))
    assert [item["id"] for item in first["items"] + rest["items"]] == ["c", "a"] and rest["next"] is None
    assert [item["id"] for item in ok(await http.get("/sessions?status=waiting"))["items"]] == ["b", "a"]
    assert [item["session_id"] for item in ok(await http.get("/approvals?owner=bob"))["items"]] == ["b"]
    problem(await http.get("/sessions?after=nonsense"), 422)


async def test_history_and_turns_are_paged_with_no_gap(agent, http):
    for text in "abc":
        await agent.run(text, session_id="s")

    async def pages(path, cursor, field, **params):
        found = []
        while True:
            page = ok(await http.get(f"/sessions/s/{path}", params=params))
            found.append([item[field] for item in page["items"]])
            if page["next"] is None:
                return found
            params[cursor] = page["next"]

    assert await pages("history", "after", "version", limit=3) == [[1, 2, 3], [4, 5, 6], [7]]
    assert await pages("history", "before", "version", limit=3, order="desc", after=1) == [
        [7, 6, 5],
        [4, 3, 2],
    ]
    assert await pages("history", "after", "version", after=99) == [[]]
    assert await pages("turns", "after", "input", limit=2) == [["a", "b"], ["c"]]


async def test_a_page_of_turns_reads_the_log_only_from_there(agent, http, monkeypatch):
    await agent.run("a", session_id="s")
    for _ in range(300):
        await agent.update_state("s", memory={"refunds": 1})
    for text in ("/add pen", "c"):
        await agent.run(text, session_id="s")
    starts, read = [], agent.sessions.store.read
    monkeypatch.setattr(agent.sessions.store, "read", lambda *a, **k: starts.append(a[1]) or read(*a, **k))
    for after, inputs in ((304, ["c"]), (305, ["c"]), (308, []), (309, [])):
        assert [
            turn["input"] for turn in ok(await http.get(f"/sessions/s/turns?after={after}"))["items"]
        ] == inputs
    assert min(starts) > 3
    assert len(ok(await http.get("/sessions/s/turns?after=303"))["items"]) == 2


async def test_branches_fork_merge_rebase_and_rewind(agent, http):
    await agent.run("/add pen", session_id="s")
    assert ok(await http.post("/sessions/s/branches", json={"name": "b", "at": 1}), 201)["branch"] == "b"
    ok(await http.patch("/sessions/s?branch=b", json={"memory": {"cart": "ink"}}))
    branches = ok(await http.get("/sessions/s/branches"))["items"]
    assert [(b["name"], b["parent"], b["base"], b["version"]) for b in branches] == [
        ("main", None, 0, 5),
        ("b", "main", 1, 2),
    ]
    rebased = ok(await http.post("/sessions/s/rebase?branch=b", json={"onto": "main", "name": "c"}), 201)
    merged = ok(await http.post("/sessions/s/merge", json={"branch": "b"}))
    assert merged["memory"]["cart"] == rebased["memory"]["cart"] == ["pen", "ink"]
    start = ok(await http.post("/sessions/s/rewind", json={"version": 1}))
    assert (
        jsonpatch.apply_patch(start["memory"], ok(await http.get("/sessions/s/diff?a=1&b=6")))
        == merged["memory"]
    )
    problem(await http.delete("/sessions/s?branch=b"), 422)
    problem(await http.delete("/sessions/s/branches/main"), 409)
    problem(await http.post("/sessions/s/rewind", json={"version": 99}), 404)


async def test_tools_are_switched_off_and_on(agent, http):
    await agent.sessions.create("s")
    for action, response in (("disable", "not enabled"), ("enable", "added")):
        ok(await http.post(f"/sessions/s/tools/{action}", json={"names": ["add"]}))
        assert response in ok(await http.post("/sessions/s/turns", json={"input": "/add pen"}))["response"]


async def test_the_read_only_app_needs_no_schema_and_has_no_way_to_write(agent, connect, sqlite_store):
    await agent.run("/add pen", session_id="s")
    async with Sessions(store=sqlite_store) as sessions:
        app = create_read_only_app(sessions, token="t")
        http = await connect(app, headers={"Authorization": "Bearer t"})
        assert ok(await http.get("/sessions/s"))["memory"]["cart"] == ["pen"]
        for path in ("history", "turns", "diff", "blame?path=cart", "branches", "approvals"):
            ok(await http.get(f"/sessions/s/{path}"))
        assert {method for path in app.openapi()["paths"].values() for method in path} == {"get"}
        problem(await http.delete("/sessions/s"), 405)
        problem(await http.get("/sessions", headers={"Authorization": ""}), 401)


async def test_the_routes_work_when_mounted_and_without_a_lifespan(agent):
    host = FastAPI()
    host.mount("/agent", create_app(agent))
    async with client_of("http://test/agent", transport=httpx.ASGITransport(host)) as http:
        assert (await http.post("/sessions", json={"id": "a/b"})).headers[
            "location"
        ] == "/agent/sessions/a%2Fb"
        assert ok(await http.post("/sessions/a%2Fb/turns", json={"input": "hi"}))["response"] == "You said hi"
        assert ok(await http.get("/openapi.json"))["servers"] == [{"url": "/agent"}]
        problem(await http.get("/nowhere"), 404)


async def test_openapi_is_typed_by_the_schema(http):
    api = ok(await http.get("/openapi.json"))
    schemas = api["components"]["schemas"]
    assert schemas["State"]["properties"]["memory"] == {"$ref": "#/components/schemas/Memory"}
    assert schemas["Memory"]["properties"]["user"]["$ref"] == "#/components/schemas/Memory.User"
    assert schemas["MemoryPatch.User"]["properties"]["name"]["type"] == "string"
    turn = ok(await http.post("/sessions/s/turns", json={"input": "hi"}))
    assert turn.keys() == schemas["Turn"]["properties"].keys()
    assert ok(await http.get("/sessions/s")).keys() == schemas["State"]["properties"].keys()


@pytest.mark.parametrize("operator", [True, False])
async def test_a_store_failure_is_a_503_whose_cause_only_the_operator_reads(
    agent, ann, monkeypatch, operator
):
    def fail(*_):
        raise StoreError("postgresql://db.internal is down")

    monkeypatch.setattr(agent.sessions.store, "append", fail)
    ann.headers["Authorization"] = f"Bearer {agent.token}" if operator else ""
    for path, body in (
        ("/sessions/s/turns", {"input": "hi"}),
        ("/tools/add", {"session_id": "s", "tool_params": {"text": "pen"}}),
    ):
        assert ("db.internal" in problem(await ann.post(path, json=body), 503)["detail"]) == operator


@pytest.mark.parametrize(
    ("method", "url", "body", "advice"),
    [
        ("DELETE", "/sessions/s?brnch=b", None, "did you mean 'branch'"),
        ("DELETE", "/sessions/s?name=b", None, "it takes branch"),
        ("PATCH", "/sessions/s?Branch=b", {"memory": {"cart": "ink"}}, "did you mean 'branch'"),
        ("PATCH", "/sessions/s?expect=9", {"memory": {"cart": "ink"}}, "it takes branch, last"),
        ("POST", "/sessions/s/turns?brnch=b", {"input": "hi"}, "did you mean 'branch'"),
        ("POST", "/tools/refund?branch=b", {"session_id": "s"}, "it takes none"),
    ],
)
async def test_a_write_with_an_unknown_query_parameter_changes_nothing(http, method, url, body, advice):
    ok(await http.post("/sessions", json={"id": "s"}), 201)
    ok(await http.post("/sessions/s/branches", json={"name": "b"}), 201)
    assert advice in problem(await http.request(method, url, json=body), 422)["detail"]
    assert [each["version"] for each in ok(await http.get("/sessions/s/branches"))["items"]] == [1, 1]


async def test_reads_and_webhooks_may_carry_other_query_parameters(http):
    ok(await http.post("/triggers/paid?session_id=s&signature=x", json={}))
    ok(await http.get("/sessions/s?_=123"))


async def test_an_end_user_may_carry_a_query_parameter_for_authorize(ann):
    ok(await ann.post("/sessions/s/turns?ticket=x", json={"input": "hi"}))


async def test_any_write_may_carry_last_as_the_inspector_sends_it(http):
    ok(await http.post("/sessions/s/turns?last=0", json={"input": "hi"}))
    ok(await http.post("/sessions/s/cancel?branch=main&last=0", json={}))
