"""A session is erased just after a request was admitted, and another owner takes its id."""

import pytest

from stateline.server.target import Target
from tests.server.conftest import problem
from tests.support.serving import events


@pytest.fixture
def taken(agent, ann, monkeypatch):
    find = Target.find

    async def find_and_lose(session, caller):
        target = await find(session, caller)
        await agent.sessions.delete("s")
        await agent.run("Bob's own words", session_id="s", owner="bob", memory={"cart": ["Bob's pen"]})
        return target

    monkeypatch.setattr(Target, "find", find_and_lose)


@pytest.mark.parametrize("route", ["", "/turns", "/diff", "/blame?path=cart", "/approvals"])
async def test_a_read_does_not_reach_the_new_session(ann, taken, route):
    problem(await ann.get(f"/sessions/s{route}"), 404)


@pytest.mark.parametrize(
    ("method", "route", "body"),
    [("PATCH", "", {"memory": {"cart": ["ink"]}}), ("POST", "/tools/disable", {"names": []})],
)
async def test_a_write_does_not_reach_the_new_session(agent, ann, taken, method, route, body):
    response = await ann.request(method, f"/sessions/s{route}", json=body, headers={"Idempotency-Key": "k"})
    problem(response, 404)
    assert [commit.key async for commit in agent.session("s").history() if commit.key] == []


async def test_a_subscription_does_not_follow_the_new_session(ann, taken):
    async with ann.stream("GET", "/sessions/s/events") as response:
        event = await anext(events(response))
    assert (event.name, event.data["status"]) == ("error", 404)


async def test_ag_ui_does_not_show_the_new_session(ann, taken):
    response = await ann.post("/ag-ui", json={"threadId": "s", "runId": "r", "messages": []})
    assert "session_not_found" in response.text and "Bob" not in response.text


async def test_a_cancel_does_not_deny_the_new_sessions_call(agent, ann, monkeypatch):
    async def find_and_lose(session, caller, find=Target.find):
        target = await find(session, caller)
        await agent.sessions.delete("s")
        await agent.run("/refund pen", session_id="s", owner="bob")
        return target

    monkeypatch.setattr(Target, "find", find_and_lose)
    problem(await ann.post("/sessions/s/cancel"), 404)
    assert (await agent.get_state("s")).status == "waiting"
