"""Questions, timers and deliveries over HTTP."""

import asyncio

import pytest

from stateline import Event
from stateline.server import create_app, create_read_only_app
from tests.agent.helpers import with_clock
from tests.server import shop
from tests.server.conftest import OPERATOR, SSE, ok, problem
from tests.server.shop import SECRET
from tests.support.serving import until

S = "/sessions/s"


@pytest.fixture
async def agent(sqlite_store):
    async with shop.asking(store=sqlite_store) as agent:
        yield agent


async def ask(http, text):
    *_, call = ok(await http.post(f"{S}/turns", json={"input": text}))["pending"]
    return call, f"{S}/approvals/{call['id']}"


async def test_a_question_is_answered_once_with_a_value_that_fits(agent, http):
    call, url = await ask(http, "/seat staff")
    assert (call["kind"], call["answer_schema"]["enum"]) == ("answer", ["window", "aisle"])
    assert "awaits an answer" in problem(await http.post(f"{url}/approve"), 409)["detail"]
    for body in ({}, {"answer": "roof"}, {"answer": None}):
        assert problem(await http.post(f"{url}/answer", json=body), 422)["errors"][0]["path"] == "answer"
    body, etag = {"answer": "aisle", "by": "jane"}, (await http.get(S)).headers["etag"]
    problem(await http.post(f"{url}/answer", json=body, headers={"If-Match": "1"}), 412)
    turn = ok(await http.post(f"{url}/answer", json=body, headers={"If-Match": etag}))
    assert turn["response"] == "Done: seat aisle" and ok(await http.post(f"{url}/answer", json=body)) == turn
    problem(await http.post(f"{url}/answer", json={"answer": "window"}), 409)
    assert "jane" in [commit.author async for commit in agent.session("s").history()]

    _, url = await ask(http, "/refund pen")
    assert "awaits an approval" in problem(await http.post(f"{url}/answer", json=body), 409)["detail"]


async def test_a_webhook_but_no_end_user_may_answer_while_the_tool_runs(agent, ann, latch):
    with_clock(agent, early_answer=0)
    running = asyncio.create_task(agent.run(f"/quote {latch.path}", session_id="s"))
    await until(latch.reached)
    url = f"{S}/approvals/{latch.path.with_suffix('.id').read_text()}/answer"
    problem(await ann.post(url, json={"answer": 1}), 403)
    assert ok(await ann.post(url, json={"answer": 42}, headers=OPERATOR))["status"] == "waiting"
    latch.open()
    assert (await running).response == "Done: 42"
    problem(await ann.post(url, json={"answer": 42}), 403)


async def test_an_end_user_sees_and_decides_only_the_questions_for_them(agent, as_ann):
    ann = await as_ann(approvable=["seat"])
    first, url = await ask(ann, "/seat twice")
    assert first["question"] == "Which seat?" and first["answer_schema"]
    problem(await ann.post(f"{url}/answer", json={"answer": "aisle", "by": "boss"}), 403)
    turn = ok(await ann.post(f"{url}/answer", json={"answer": "aisle"}))
    [second] = turn["pending"]
    assert (second["kind"], second["question"], second["answer_schema"]) == ("answer", None, None)
    staff = f"{S}/approvals/{second['id']}"
    shown = [(await ann.get(path)).text for path in (S, f"{S}/approvals", f"{S}/history", "/approvals")]
    shown.append((await ann.post(f"{S}/turns", json={"input": "/seat staff"}, headers=SSE)).text)
    shown.append((await ann.post("/ag-ui", json={"threadId": "s", "runId": "r", "messages": []})).text)
    assert not any(SECRET in text for text in shown)
    for _ in ("while it waits", "and once it is answered"):
        problem(await ann.post(f"{staff}/answer", json={"answer": "window"}), 403)
        problem(await ann.post(f"{staff}/deny"), 403)
        ok(await ann.post(f"{staff}/answer", json={"answer": "window"}, headers=OPERATOR))
        assert ok(await ann.post(f"{url}/answer", json={"answer": "aisle"})) == turn


async def test_an_end_user_declines_their_question_and_is_told_when_it_has_ended(ann):
    _, url = await ask(ann, "/seat")
    for _ in range(2):
        assert "was declined" in ok(await ann.post(f"{url}/deny"))["response"]
    _, url = await ask(ann, "/seat")
    ok(await ann.post(f"{S}/cancel"))
    problem(await ann.post(f"{url}/answer", json={"answer": "aisle"}), 409)


async def test_timers_are_set_listed_and_removed(agent, http):
    await agent.sessions.create("s")
    url, keyed = f"{S}/timers", {"Idempotency-Key": "k"}
    weekly = {"name": "digest", "at": "2999-01-01T09:00:00+01:00", "every": 604800, "id": "a/b"}
    assert ok(await http.post(url, json=weekly), 201) == {"id": "a/b"}
    nudge = {"name": "nudge", "body": {"order": 7}, "after": 3600, "unless_input": True}
    made, again = [ok(await http.post(url, json=nudge, headers=keyed), 201) for _ in range(2)]
    soon, late = ok(await http.get(url))["items"]
    assert made == again and (soon["id"], soon["body"], soon["unless_input"]) == (
        made["id"],
        {"order": 7},
        True,
    )
    assert (late["at"], late["every"]) == ("2999-01-01T08:00:00+00:00", 604800)
    for bad in ({}, {"at": "2999-01-01T09:00:00"}, {"every": 0.1}, {"after": -1}, {"after": 1, "id": ".."}):
        problem(await http.post(url, json={"name": "x"} | bad), 422)
    problem(await http.post(url, json=nudge, headers={"If-Match": "1"}), 412)
    problem(await http.delete(f"{url}/a%2Fb", headers={"If-Match": "1"}), 412)
    assert (await http.delete(f"{url}/a%2Fb")).status_code == 204
    assert "no timer 'a/b'" in problem(await http.delete(f"{url}/a%2Fb"), 404)["detail"]
    assert ok(await http.get(url))["items"] == [soon]


async def test_a_stuck_delivery_is_listed_retried_skipped_and_dropped(agent, connect):
    @agent.on(Event.STATE_CHANGED, durable="crm")
    def to_crm(event):
        raise ConnectionError("The CRM is down.")

    with_clock(agent, delivery_retry=600)
    await agent.sessions.create("s")
    await agent.deliver()
    await agent.update_state("s", memory={"cart": "pen"})
    await agent.deliver()
    http, reader = await connect(create_app(agent)), await connect(create_read_only_app(agent.sessions))
    listed = ok(await reader.get("/deliveries?session_id=s"))
    [stuck] = listed["items"]
    assert (listed["names"], stuck["version"], stuck["error"]) == (
        ["crm"],
        2,
        "ConnectionError: The CRM is down.",
    )
    assert "did you mean 'crm'" in problem(await http.post("/deliveries/crn/retry"), 422)["detail"]
    assert ok(await http.post("/deliveries/crm/retry")) == {"retried": 1}
    while ok(await http.get("/deliveries"))["items"][0]["attempts"] < 2:
        await agent.deliver()
    skip = {"session_id": "s", "version": 2}
    assert ok(await http.post("/deliveries/crm/skip", json=skip)) == {"skipped": 2}
    problem(await http.post("/deliveries/crm/skip", json=skip), 409)
    assert ok(await http.get("/deliveries?name=crm"))["items"] == []
    agent.wiring.handlers.durable.clear()
    assert (await http.delete("/deliveries/crm")).status_code == 204


async def test_timers_and_deliveries_are_the_operators(agent, ann):
    await agent.session("s").schedule(SECRET, after=3600, id="t")
    for method, path, body in [
        ("get", f"{S}/timers", None),
        ("post", f"{S}/timers", {"name": "x", "after": 1}),
        ("delete", f"{S}/timers/t", None),
        ("get", "/deliveries", None),
        ("post", "/deliveries/crm/retry", None),
        ("post", "/deliveries/crm/skip", {"session_id": "s"}),
        ("delete", "/deliveries/crm", None),
    ]:
        problem(await ann.request(method, path, json=body), 403)
    assert not any([SECRET in (await ann.get(path)).text for path in (S, f"{S}/history")])
