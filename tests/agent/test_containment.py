"""One bad tool, call or database harms no other."""

import asyncio
import json
import sqlite3
import sys
from contextlib import closing
from typing import Annotated

import pytest
from pydantic import AfterValidator, BaseModel

from stateline import (
    Agent,
    Context,
    Edge,
    Event,
    Flow,
    ModelError,
    Node,
    Sessions,
    StateValidationError,
    ToolExecutor,
    tool,
)
from stateline.state import limits
from stateline.testing import FunctionModel, ScriptedModel, ToolCall
from tests.agent.helpers import Gate, commits, results, with_clock


def make(*replies, **options):
    return Agent(model=ScriptedModel(replies), store=":memory:", **options)


def leave(*_):
    sys.exit(3)


async def leave_async(*_):
    sys.exit(3)


exits = pytest.mark.parametrize("leave", [leave, leave_async], ids=["sync", "async"])
Exiting = Annotated[int, AfterValidator(lambda n: leave() if n else n)]


@pytest.mark.parametrize("timeout", [None, 60])
@pytest.mark.parametrize("is_async", [False, True])
async def test_an_exit_in_a_tool_is_its_error(is_async, timeout):
    async def stop():
        leave()

    stop = tool(name="stop", timeout=timeout)(stop if is_async else lambda: leave())
    turn = await make(ToolCall("stop"), "Sorry.", tools=[stop]).run("Go")
    assert (turn.status, results(turn)) == ("done", ["Error: the tool raised RuntimeError: SystemExit(3)"])


@exits
async def test_an_exit_in_a_handler_is_reported_and_the_turn_goes_on(leave):
    agent, errors = make(ToolCall("find"), "Found.", tools=[tool(name="find")(lambda: 1)]), []
    agent.on(Event.ERROR)(lambda event: errors.append(str(event.error)))
    for event in (Event.INIT, Event.TOOL_RESULT, Event.AI_MESSAGE, Event.TURN_END, Event.ERROR):
        agent.on(event)(leave)
    assert (await agent.run("Go")).response == "Found."
    assert errors == ["SystemExit(3)"] * 4


@exits
async def test_an_exit_in_an_approval_rule_refuses_the_call(leave):
    pay = tool(name="pay", approval=leave)(lambda: "paid")
    turn = await make(ToolCall("pay"), "Sorry.", tools=[pay]).run("Go")
    assert results(turn) == ["The call was not run, because its approval rule raised RuntimeError."]


@exits
@pytest.mark.parametrize("place", ["deps", "instructions", "flows"])
async def test_an_exit_in_the_agents_functions_fails_only_that_turn(leave, place):
    def find(ctx: Context): ...

    nodes = [Node("start", "trigger"), Node("say", "prompt", prompt="Hi")]
    given = Flow("f", nodes, [Edge("start", "say", condition=leave)]) if place == "flows" else leave
    agent = make(ToolCall("find"), tools=[find], **{place: given})
    with pytest.raises(RuntimeError, match="SystemExit"):
        await agent.run("Go", session_id="s")
    assert (await agent.get_state("s")).status == "idle"


async def test_an_exit_in_a_validator_of_arguments_refuses_them():
    @tool(allow_execution_requests=True)
    def find(n: Exiting): ...

    agent = make(ToolCall("find", {"n": 1}), "Sorry.", tools=[find])
    refusal = "Invalid arguments: a validator raised SystemExit: 3"
    assert results(await agent.run("Go", session_id="s")) == [f"Error: {refusal}"]
    (executor := ToolExecutor(agent)).register_tools([find])
    assert (await executor.execute_tool("find", {"n": 1}, session_id="s", request_id="r")).error == refusal


async def test_an_exit_in_a_validator_of_the_output_refuses_the_answer():
    with pytest.raises(ModelError, match="SystemExit"):
        await make("1", "1", "1").run("Go", output=Exiting)


class Memory(BaseModel):
    n: Exiting = 0


async def test_an_exit_in_a_validator_of_the_memory_refuses_the_write():
    session = await Sessions(Memory, store=":memory:").create("s")
    with pytest.raises((RuntimeError, StateValidationError), match="SystemExit"):
        await session.update(memory={"n": 1})
    assert (await session.get()).version == 1


@pytest.mark.parametrize("stopped_by", ["timeout", "cancel", "caller"])
async def test_a_tool_that_swallows_its_cancellation_is_left_behind(stopped_by):
    gate, ended = Gate(), asyncio.Event()

    @tool(timeout=0.01 if stopped_by == "timeout" else 60)
    async def stubborn(ctx: Context):
        while not gate.opened.is_set():
            try:
                await gate.hold()
            except asyncio.CancelledError:
                continue
        ctx.memory["late"] = True
        ended.set()
        return "late"

    agent = with_clock(make(ToolCall("stubborn"), "Next.", "Next.", tools=[stubborn]), tool_cleanup=0.01)
    running = await gate.after_starting(agent.run("Go", session_id="s"))
    if stopped_by == "cancel":
        await agent.cancel("s")
    elif stopped_by == "caller":
        running.cancel()
    await asyncio.wait([running])
    gate.opened.set()
    await ended.wait()
    state = (await agent.run("And?", session_id="s")).state
    [result] = results(state)
    assert "outcome unknown" in result and state.memory == {}


def nested(levels):
    return json.loads('{"a":' * levels + "1" + "}" * levels)


@pytest.mark.parametrize("levels", range(limits.DEPTH - 1, limits.DEPTH + 3))
async def test_arguments_nested_to_the_limit_break_no_reader(levels):
    @tool(approval=True, allow_execution_requests=True)
    def pay(a: dict | None = None):
        return "paid"

    def respond(request):
        last = request.messages[-1]
        return ToolCall("pay", last.text) if last.role == "user" else "Done."

    agent, arguments = Agent(model=FunctionModel(respond), tools=[pay], store=":memory:"), nested(levels)
    (executor := ToolExecutor(agent)).register_tools([pay])
    await agent.run("{}", session_id="other")
    turn = await agent.run(json.dumps(arguments), session_id="s")
    await executor.execute_tool("pay", arguments, session_id="s", request_id="r")
    # A model's arguments may have one level more, since a caller's are counted from the key `arguments`.
    from_caller, from_model = levels <= limits.DEPTH, levels <= limits.DEPTH + 1
    assert turn.status == ("waiting" if from_model else "done")
    listed = [call.to_json()["arguments"] for call in await agent.sessions.approvals()]
    assert listed == [arguments] * (from_caller + from_model) + [{}]
    for call in (await agent.update_state("s", memory={"x": 1})).pending:
        approved = await agent.approve("s", call.id, arguments=arguments if from_caller else None)
        assert results(approved)[0].endswith("paid")
    assert json.dumps([commit.to_json() for commit in await commits(agent.session("s"))])


async def test_writes_that_wait_for_a_locked_database_hold_up_no_read(tmp_path):
    async with Sessions(store=tmp_path / "a.db") as locked, Sessions(store=tmp_path / "b.db") as healthy:
        busy = [await locked.create(f"s{n}") for n in range(40)]
        other, append, waiting = await healthy.create("other"), locked.store.append, []
        locked.store.append = lambda writes: waiting.extend(writes) or append(writes)
        with closing(sqlite3.connect(tmp_path / "a.db", isolation_level=None)) as db:
            db.execute("BEGIN IMMEDIATE")
            writes = [asyncio.create_task(session.update(memory={"x": 1})) for session in busy]
            while len(waiting) + len(locked.ledger.appender._waiting) < 40:
                await asyncio.sleep(0.01)
            assert (await other.update(memory={"x": 2})).memory == (await other.get()).memory == {"x": 2}
            assert (await busy[0].get()).memory == {} and len((await locked.list()).items) == 40
            assert not any(write.done() for write in writes)
        assert [state.memory for state in await asyncio.gather(*writes)] == [{"x": 1}] * 40


async def test_an_exit_in_a_validator_of_the_memory_keeps_the_tools_result():
    def count(ctx: Context[Memory]):
        ctx.memory.n = 1
        return "counted"

    turn = await make(ToolCall("count"), "Ok.", schema=Memory, tools=[count]).run("Go")
    assert results(turn)[0].startswith("counted")
