"""What clients are told, and what is left undone, when a server stops."""

import asyncio

from stateline.server import create_app
from tests.server.conftest import SSE, problem
from tests.support.serving import events, until


def run_input(*texts):
    messages = [{"id": f"m{n}", "role": "user", "content": text} for n, text in enumerate(texts)]
    return {"threadId": "s", "runId": "r", "messages": messages}


async def test_a_turn_that_outlasts_the_drain_is_a_503(agent, connect, latch):
    http = await connect(app := create_app(agent, drain_seconds=0.01))
    turn = asyncio.create_task(http.post("/sessions/s/turns", json={"input": latch.input}))
    await until(latch.reached)
    app.state.service.tasks.stop()
    assert "server stopped" in problem(await turn, 503)["detail"]
    assert [turn.status async for turn in agent.session("s").turns()] == ["cancelled"]
    problem(await http.post("/sessions/late/turns", json={"input": "Hello"}), 503)


async def test_a_stream_that_outlasts_the_drain_ends_with_an_error(agent, connect, latch):
    http = await connect(app := create_app(agent, drain_seconds=0.01))
    async with http.stream("POST", "/sessions/s/turns", json={"input": latch.input}, headers=SSE) as response:
        await until(latch.reached)
        app.state.service.tasks.stop()
        *_, last = [event async for event in events(response)]
    assert (last.name, last.data["status"]) == ("error", 503)


async def test_an_ag_ui_run_that_outlasts_the_drain_ends_with_a_run_error(agent, connect, latch):
    http = await connect(app := create_app(agent, drain_seconds=0.01))
    async with http.stream("POST", "/ag-ui", json=run_input(latch.input)) as response:
        await until(latch.reached)
        app.state.service.tasks.stop()
        *_, last = [event.data async for event in events(response)]
    assert (last["type"], last["code"]) == ("RUN_ERROR", "service_unavailable")


async def test_an_ag_ui_client_that_only_follows_does_not_hold_the_exit(agent, connect, latch):
    http = await connect(app := create_app(agent))
    turn = asyncio.create_task(agent.run(latch.input, session_id="s"))
    await until(latch.reached)
    async with http.stream("POST", "/ag-ui", json=run_input()) as response:
        app.state.service.tasks.stop()
        *_, last = [event.data async for event in events(response)]
    assert last["type"] == "RUN_ERROR"
    latch.open()
    assert (await turn).status == "done"


async def test_recovery_ends_when_the_drain_begins(agent, monkeypatch):
    app, upkeep = create_app(agent), agent.lifespan()
    monkeypatch.setattr(agent, "lifespan", lambda **_: upkeep)
    async with app.router.lifespan_context(app):
        await until(lambda: upkeep._loops)
        app.state.service.tasks.stop()
        await until(lambda: all(loop.done() for loop in upkeep._loops))
