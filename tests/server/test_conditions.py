"""`If-Match` and `Idempotency-Key` on the writes whose Python calls take no `expect` or `key`."""

import pytest

from stateline.server.target import Target
from tests.server.conftest import ok, problem

KEY = {"Idempotency-Key": "k"}
COMMITS = [
    ("PUT", "/memory", {"refunds": 7}),
    ("POST", "/rewind", {"version": 1}),
    ("POST", "/merge", {"branch": "b"}),
    ("POST", "/tools/enable", {"names": ["add"]}),
    ("POST", "/tools/disable", {"names": ["add"]}),
]
OTHERS = [
    ("POST", "/branches", {"name": "c"}),
    ("POST", "/rebase", {"onto": "b", "name": "c"}),
    ("DELETE", "", None),
    ("DELETE", "/branches/b", None),
]


@pytest.fixture
async def session(agent):
    """Both of its branches are at version 2."""
    session = await agent.sessions.create("s")
    await (await session.fork("b")).update(memory={"cart": "pen"})
    await session.update(memory={"refunds": 1})
    return session


async def test_a_write_that_lands_after_the_request_came_still_fails_if_match(http, session, monkeypatch):
    find = Target.find

    async def overtaken(branch, caller):
        target = await find(branch, caller)
        await branch.update(memory={"refunds": 1})
        return target

    monkeypatch.setattr(Target, "find", overtaken)
    for method, path, body in COMMITS + OTHERS:
        headers = {"If-Match": "2" if path == "/branches/b" else str((await session.get()).version)}
        problem(await http.request(method, f"/sessions/s{path}", json=body, headers=headers), 412)
    assert await session.branches() == ["main", "b"]


async def test_if_match_is_about_the_branch_that_is_erased(agent, http, session):
    await agent.session("s", "b").fork("c")
    tags = {
        name: {"If-Match": (await http.get(f"/sessions/s?branch={name}")).headers["etag"]}
        for name in await session.branches()
    }
    for name, tag, status in (("c", "main", 412), ("main", "main", 409), ("b", "b", 409), ("c", "c", 204)):
        assert (await http.delete(f"/sessions/s/branches/{name}", headers=tags[tag])).status_code == status
    assert await session.branches() == ["main", "b"]
    assert (await http.delete("/sessions/s", headers=tags["main"])).status_code == 204
    problem(await http.get("/sessions/s?branch=b"), 404)


async def test_a_repeated_write_undoes_nothing_that_came_between(http, session):
    for method, path, body in COMMITS:
        headers = {"Idempotency-Key": path, "If-Match": str((await session.get()).version)}
        first = ok(await http.request(method, f"/sessions/s{path}", json=body, headers=headers))
        later = await session.update(memory={"refunds": 1})
        assert ok(await http.request(method, f"/sessions/s{path}", json=body, headers=headers)) == first
        assert (await session.get()).version == later.version
    reused = {"Idempotency-Key": "/tools/enable"}
    problem(await http.post("/sessions/s/tools/disable", json={"names": ["add"]}, headers=reused), 409)


async def test_a_key_creates_one_session_for_each_owner(agent, ann):
    for body in ({}, {"id": "named"}):
        first = ok(await ann.post("/sessions", json=body, headers=KEY), 201)
        await agent.update_state(first["id"], memory={"refunds": 1})
        assert ok(await ann.post("/sessions", json=body, headers=KEY), 201) == first
        other = await ann.post("/sessions", json=body | {"memory": {"cart": ["pen"]}}, headers=KEY)
        assert problem(other, 409)["code"] == "conflict"
    assert len((await agent.sessions.list(owner="ann")).items) == 3
    bob = KEY | {"X-User": "bob"}
    assert ok(await ann.post("/sessions", headers=bob), 201)["owner"] == "bob"
    for id, headers in (("named", bob), ("s", KEY)):
        refusal = problem(await ann.post("/sessions", json={"id": id}, headers=headers), 409)
        assert refusal["code"] == "session_exists"
