import asyncio

import httpx2 as httpx

from stateline import Event
from stateline.server import create_app
from tests.server.conftest import SSE, client_of, ok, problem
from tests.server.shop import SECRET
from tests.support.serving import events, serving, until

TURNS = "/sessions/s/turns"


async def test_a_turn_creates_its_session_and_runs_once_for_a_key(agent, http):
    body, key = {"input": "/add pen", "memory": {"user": {"name": "Ann"}}}, {"Idempotency-Key": "k"}
    turn = ok(await http.post(TURNS, json=body, headers=key))
    assert (turn["status"], turn["response"]) == ("done", "Done: added pen")
    assert turn["state"]["memory"]["user"]["name"] == "Ann"
    assert ok(await http.post(TURNS, json=body, headers=key)) == turn
    assert (await agent.get_state("s")).memory.cart == ["pen"]


async def test_a_turn_streams_by_accept(http):
    async with http.stream("POST", TURNS, json={"input": "/add pen"}, headers=SSE) as response:
        seen = [event async for event in events(response)]
    assert [e.name for e in seen if e.name.startswith("tool")] == ["tool_started", "tool_finished"]
    assert [e.id for e in seen if e.name == "commit"] == ["1", "2", "3", "4", "5"]
    text = "".join(e.data["text"] for e in seen if e.name == "text_delta")
    assert (seen[-1].name, seen[-1].data["response"]) == ("turn", text)


async def test_a_refused_input_gets_its_status_on_a_stream_too(http):
    problem(await http.post(TURNS, json={"input": 5}, headers=SSE), 422)
    problem(await http.post(TURNS, json={"input": "hi", "on_busy": "wait"}), 422)


async def test_a_models_failure_is_a_502_or_an_error_event(http):
    assert problem(await http.post(TURNS, json={"input": "/fail"}), 502)["code"] == "model"
    async with http.stream("POST", TURNS, json={"input": "/fail"}, headers=SSE) as response:
        *_, last = [event async for event in events(response)]
    assert (last.name, last.data["status"]) == ("error", 502)


async def test_a_bug_in_the_users_code_is_logged_and_not_sent(http, caplog):
    assert SECRET not in problem(await http.post(TURNS, json={"input": "/crash"}), 500)["detail"]
    assert SECRET in caplog.text


async def test_a_turn_outlives_its_connection(agent, http, latch):
    async with http.stream("POST", TURNS, json={"input": latch.input}, headers=SSE):
        await until(latch.reached)
    queued = asyncio.create_task(http.post(TURNS, json={"input": "next"}))
    await anext(commit async for commit in agent.session("s").watch(after=1) if "queued" in commit.note)
    queued.cancel()
    problem(await http.post(TURNS, json={"input": "hi", "on_busy": "reject"}), 409)
    latch.open()
    await agent.run("last", session_id="s")
    assert [turn.status async for turn in agent.session("s").turns()] == ["done"] * 3
    assert (await agent.get_state("s")).memory.refunds == 10


async def test_a_turn_outlives_a_request_that_the_host_cancels(agent, latch):
    async with client_of("http://test", transport=httpx.ASGITransport(create_app(agent))) as http:
        request = asyncio.create_task(http.post(TURNS, json={"input": latch.input}))
        await until(latch.reached)
        request.cancel()
        await asyncio.wait([request])
    latch.open()
    assert (await agent.run("hi", session_id="s")).state.memory.refunds == 10


async def test_a_turn_that_outlasts_the_drain_is_closed(agent, latch):
    async with (
        serving(create_app(agent, drain_seconds=0)) as url,
        client_of(url) as http,
        http.stream("POST", TURNS, json={"input": latch.input}, headers=SSE),
    ):
        await until(latch.reached)
    state = await agent.get_state("s")
    assert state.status == "idle" and "outcome unknown" in state.messages[-1].text


async def test_cancel_stops_the_running_turn(http, latch):
    running = asyncio.create_task(http.post(TURNS, json={"input": latch.input}))
    await until(latch.reached)
    assert ok(await http.post("/sessions/s/cancel")) == {"cancelled": True}
    assert ok(await running)["status"] == "cancelled"
    assert ok(await http.post("/sessions/s/cancel")) == {"cancelled": False}


async def test_calls_are_approved_with_other_arguments_or_denied(http):
    for _ in range(2):
        await http.post(TURNS, json={"input": "/refund pen"})
    first, second = (
        f"/sessions/s/approvals/{call['id']}" for call in ok(await http.get("/sessions/s/approvals"))["items"]
    )
    turn = ok(await http.post(f"{first}/approve", json={"arguments": {"text": "ink"}, "by": "boss"}))
    assert "refunded ink" in turn["messages"][0]["content"]
    problem(await http.post(f"{first}/deny"), 409)
    turn = ok(await http.post(f"{second}/deny", json={"reason": "Too late"}))
    assert "Too late" in turn["messages"][0]["content"] and turn["state"]["memory"]["refunds"] == 1


async def test_a_trigger_takes_its_own_body(agent, http):
    bodies = []
    agent.on(Event.TRIGGER)(lambda event: bodies.append(event.body))
    for _ in range(2):
        turn = ok(await http.post("/triggers/paid", json={"sessionId": 7}, headers={"Idempotency-Key": "k"}))
    assert turn["session_id"] == "7"
    assert ok(await http.post("/triggers/paid?session_id=s", json=[1]))["session_id"] == "s"
    assert bodies == [{"sessionId": 7}, [1]]
    assert "no `sessionId`" in problem(await http.post("/triggers/paid", json={}), 422)["detail"]


async def test_a_turn_that_names_two_branches_is_refused(agent, http):
    await (await agent.sessions.create("s")).fork("b")
    problem(await http.post("/sessions/s/turns?branch=b", json={"input": "hi", "branch": "main"}), 422)
    turn = ok(await http.post("/sessions/s/turns?branch=b", json={"input": "hi", "branch": "b"}))
    assert turn["state"]["branch"] == "b"
