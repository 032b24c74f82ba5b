"""The log and the events say what happened."""

import contextvars
from dataclasses import replace

import httpx2 as httpx
import pytest

from stateline import (
    Agent,
    Edge,
    Event,
    Flow,
    Message,
    ModelError,
    Node,
    RemoveMessage,
    StateValidationError,
    ToolFinished,
    ToolResult,
    tool,
)
from stateline.models import Request
from stateline.server import create_app
from stateline.sessions import backup
from stateline.testing import FunctionModel, ScriptedModel, ToolCall
from tests.agent.helpers import Gate, results
from tests.models.helpers import sent
from tests.support.flaky import Flaky

# The first three are successes that read like failures.
RETURNED = ["Error: 0 found", "The call was denied by the bank", "Error: the tool raised the limit to 500"]
FAILED = [False, False, False, True, True, True]


async def act(n: int):
    if n == 4:
        raise OSError("secret")
    return RETURNED[n] if n < 3 else ToolResult(error="No.")


def make(store=":memory:", *, tools=(), **options):
    def respond(request):
        last = request.messages[-1]
        if last.text == "Act":
            return [*(ToolCall("act", {"n": n}, "reused") for n in range(5)), ToolCall("unknown")]
        return ToolCall(last.text[1:]) if last.text.startswith("/") else "Done."

    return Agent(model=FunctionModel(respond), tools=[act, *tools], store=store, **options)


async def failed_in_inspector(agent, id="s", branch="main"):
    transport = httpx.ASGITransport(create_app(agent))
    async with httpx.AsyncClient(transport=transport, base_url="http://127.0.0.1") as http:
        page = (await http.get(f"/inspector/sessions/{id}/messages?branch={branch}")).json()
    return [
        m.get("failed", False) for m in sorted(page["items"], key=lambda m: m["id"]) if m["role"] == "tool"
    ]


async def test_events_and_streams_take_a_results_status_from_the_log_and_not_from_its_text():
    agent, heard = make(), []
    agent.on(Event.TOOL_RESULT)(heard.append)
    streamed = [event async for event in agent.stream("Act") if isinstance(event, ToolFinished)]
    for events, expected in ((heard, FAILED), (streamed, FAILED[:5])):  # An unknown tool never starts.
        assert [event.error is not None for event in sorted(events, key=lambda e: e.call_id)] == expected


async def test_langchain_messages_have_the_stored_status():
    pytest.importorskip("langgraph")
    agent = make()
    await agent.run("Act", session_id="s")
    state = await agent.compiled_graph.aget_state(agent.get_langgraph_config("s"))
    found = sorted((m for m in state.values["messages"] if m.type == "tool"), key=lambda m: m.id)
    assert [message.status == "error" for message in found] == FAILED


async def test_anthropic_is_told_the_stored_status():
    agent, model = make(), ScriptedModel(["Ok."])
    await agent.run("Act", session_id="s")
    agent.model = model
    await agent.run("And?", session_id="s")
    body = await sent(Request(model.requests[0].messages, tools=model.requests[0].tools), "anthropic")
    assert [block.get("is_error", False) for block in body["messages"][2]["content"]] == FAILED


async def test_an_end_user_sees_a_success_whole_and_no_exception():
    agent = make(token="operator")
    await agent.run("Act", session_id="s", owner="ann")
    transport = httpx.ASGITransport(create_app(agent, authorize=lambda request: "ann"))
    async with httpx.AsyncClient(transport=transport, base_url="http://127.0.0.1") as http:
        state = await http.get("/sessions/s")
    assert set(RETURNED) <= {message["content"] for message in state.json()["messages"]}
    assert "secret" not in state.text


@pytest.mark.parametrize("move", ["stay", "rewind", "fork", "copy", "rebase", "restore", "write back"])
async def test_a_status_goes_wherever_its_result_goes(store, move):
    async with make(store) as agent:
        session, id, branch = await agent.sessions.create("s"), "s", "main"
        await session.fork("early")
        state = (await agent.run("Act", session_id="s")).state
        if move == "rewind":  # Go to before the results, and then to the middle of the turn that made them.
            await session.reset()
            await session.rewind(3)
        elif move == "fork":
            branch = (await session.fork("b")).branch
        elif move == "copy":
            id = (await session.copy(agent.sessions)).id
        elif move == "rebase":
            branch = (await session.rebase("early", name="b")).branch
        elif move == "restore":
            saved = backup.back_up(agent.sessions, "s")
            await agent.sessions.delete("s")
            await backup.restore(agent.sessions, saved)
        elif move == "write back":
            await session.update(messages=[RemoveMessage(message.id) for message in state.messages])
            await session.update(messages=state.messages)
    async with make(store) as cold:
        assert await failed_in_inspector(cold, id, branch) == FAILED


@pytest.mark.parametrize("move", ["rewind", "fork", "copy", "takeover"])
async def test_a_call_that_has_started_is_never_said_not_to_have_run(sqlite_store, monkeypatch, move):
    gate = Gate()

    @tool(approval=True)
    async def pay():
        await gate.hold()

    async with make(sqlite_store, tools=[pay], lease_seconds=0.01) as agent, make(sqlite_store) as other:
        monkeypatch.setattr(agent.sessions.store, "renew", lambda leases: None)
        asked, session = await agent.run("/pay", session_id="s"), other.session("s")
        running = await gate.after_starting(agent.approve("s", asked.pending[0].id))
        if move == "rewind":
            await session.reset()
            await session.rewind(asked.state.version)
        elif move == "fork":
            session = await session.fork("b", at=asked.state.version)
        elif move == "copy":
            session = await session.copy(other.sessions, at=asked.state.version)
        else:
            await other.resume("s")
        [result] = results(await session.get())
        assert result.startswith("Error: outcome unknown")
        assert await failed_in_inspector(other, session.id, session.branch) == [True]
        gate.opened.set()
        await running


async def test_an_events_state_includes_its_commit():
    async def add(n: int):
        return ToolResult("added", memory={f"k{n}": n})

    model = ScriptedModel([["Adding.", *(ToolCall("add", {"n": n}) for n in range(4))], "Done."])
    agent, changed, finished, spoken = Agent(model=model, tools=[add], store=":memory:"), [], [], []
    agent.on(Event.STATE_CHANGED)(changed.append)
    agent.on(Event.TOOL_RESULT)(finished.append)
    agent.on(Event.AI_MESSAGE)(spoken.append)
    await agent.run("Go", session_id="s", memory={"first": 1})
    await agent.update_state("s", memory={"last": 1})
    assert (len(changed), len(finished), len(spoken)) == (8, 4, 2)
    for event in changed:
        assert event.state.version >= event.commit.version
        assert all(event.state.memory[path[1]] == value for _, path, value in event.commit.changes)
        assert all(message in event.state.messages for message in event.commit.messages)
    assert all(event.call_id in [m.id for m in event.state.messages] for event in finished)
    assert all(event.message in event.state.messages for event in spoken)


@pytest.mark.parametrize("way", ["update", "by key", "input", "after a removal"])
async def test_an_open_call_cannot_be_given_a_second_result(way):
    agent = make(tools=[tool(name="pay", approval=True)(lambda: "paid")])
    asked = await agent.run("/pay", session_id="s")
    reply, key = asked.messages[-1], asked.pending[0].id
    result = Message("tool", "paid by hand", tool_call_id=reply.tool_calls[0].id)
    writes = {
        "update": [result],
        "by key": [replace(result, id=key, tool_call_id="other")],
        "after a removal": [RemoveMessage(reply.id), reply, result],
    }
    with pytest.raises(StateValidationError, match="open call"):
        if way == "input":
            await agent.run([result, Message("user", "Hi")], session_id="s")
        else:
            await agent.update_state("s", messages=writes[way])
    assert results((await agent.approve("s", key)).state) == ["paid"]


async def test_a_tool_cannot_add_a_second_result_to_its_own_call():
    def pay():
        return ToolResult("paid", messages=[Message("tool", "paid twice", tool_call_id="c1")])

    model = ScriptedModel([ToolCall("pay", id="c1"), "Done."])
    [result] = results(await Agent(model=model, tools=[pay], store=":memory:").run("Go"))
    assert result.startswith("paid\n[The tool ran, but a change was not saved.")


async def test_a_rebase_leaves_one_result_for_a_call_that_both_sides_closed():
    agent = make(tools=[tool(name="pay", approval=True)(lambda: "paid")])
    [call] = (await agent.run("/pay", session_id="s")).pending
    main, fork = agent.session("s"), await agent.session("s").fork("b")
    await agent.approve("s", call.id)
    for rebased in (await fork.rebase(main, name="c"), await main.rebase(fork, name="d")):
        assert results(await rebased.get()) == ["paid"]


LOOP = Flow(
    "loop",
    [Node("start", "trigger"), Node("say", "prompt", prompt="Go on.")],
    [Edge("start", "say"), Edge("say", "say")],
)


@pytest.mark.parametrize("flows", [(), LOOP], ids=["chat", "flow"])
@pytest.mark.parametrize("by", ["key", "resume", "takeover"])
async def test_max_steps_counts_across_retries_and_takeovers(sqlite_store, flows, by):
    async def try_once():
        """A new worker gets one reply, and then its model or its database fails."""

        async def respond(request):
            if not replied:
                replied.append(1)
                return "Again." if flows else ToolCall("act", {"n": 0})
            if by == "takeover":
                flaky.fail()
            raise ModelError("Overloaded.")

        options = {"tools": [act], "flows": flows, "max_steps": 3, "lease_seconds": 0.05}
        async with Agent(model=FunctionModel(respond), store=sqlite_store, **options) as agent:
            replied, flaky = [], Flaky(agent)
            if by == "resume" and (await agent.sessions.list()).items:
                return await agent.resume("s")
            return await agent.run("Go", session_id="s", key="k")

    for _ in range(2):
        with pytest.raises(ModelError):
            await try_once()
    turn = await try_once()
    assert (turn.status, [m.role for m in turn.messages].count("assistant")) == ("step_limit", 3)


@pytest.mark.parametrize("move", ["fork", "copy", "rebase", "rewind"])
async def test_a_failed_turn_can_be_resumed_only_where_it_failed(move):
    agent = Agent(model=ScriptedModel([ModelError("Overloaded."), "Done."]), store=":memory:")
    session = await agent.sessions.create("s")
    early = await session.fork("early")
    with pytest.raises(ModelError):
        await agent.run("Go", session_id="s")
    if move == "rewind":
        await session.reset()
        assert await agent.resume("s") is None
        return
    moves = {
        "fork": lambda: session.fork("b"),
        "copy": lambda: session.copy(agent.sessions),
        "rebase": lambda: early.rebase(session, name="b"),
    }
    other = await moves[move]()
    assert await agent.resume(other.id, branch=other.branch) is None
    assert (await agent.resume("s")).response == "Done."


async def test_replacing_a_message_gives_an_open_call_no_second_result():
    pay = tool(name="pay", approval=True)(lambda: "paid")
    agent = Agent(model=ScriptedModel([ToolCall("pay", id="c1")]), tools=[pay], store=":memory:")
    await agent.run("Pay", session_id="s")
    await agent.update_state("s", messages=Message("user", "Note", id="m"))
    with pytest.raises(StateValidationError, match="open call"):
        await agent.update_state("s", messages=Message("tool", "paid by hand", tool_call_id="c1", id="m"))


async def test_a_context_variable_that_a_trigger_handler_sets_reaches_the_tools():
    tenant = contextvars.ContextVar("tenant", default="nobody")
    who = tool(name="who")(lambda: tenant.get())
    agent = Agent(model=ScriptedModel([ToolCall("who"), "Done."]), tools=[who], store=":memory:")

    @agent.on(Event.TRIGGER)
    async def identify(event):
        tenant.set("acme")

    assert results(await agent.invoke("hook", {}, session_id="s")) == ["acme"]
