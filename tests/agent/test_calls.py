import asyncio
import contextvars
import threading

import pytest

from stateline import Agent, Context, Message, SessionBusyError, ToolResult, run_sync, tool
from stateline.models import Reply
from stateline.testing import ToolCall
from tests.agent.helpers import Gate, Memory, Strict, User, commits, results, said


def agent_calling(store, fn, *more, arguments="{}", **options):
    """An agent whose model calls `fn` once, and then answers twice."""
    model = Strict([ToolCall(getattr(fn, "name", fn.__name__), arguments), "ok", "next"])
    return Agent(Memory, model=model, tools=[fn, *more], store=store, **options)


async def test_five_calls_of_one_reply_lose_no_write(store):
    async def add(ctx: Context[Memory], name: str):
        await asyncio.sleep(0)
        ctx.memory.items.append(name)
        ctx.memory.count += 1
        ctx.memory.keys[name] = ctx.memory.count

    model = Strict([[ToolCall("add", {"name": name}) for name in "abcde"], "ok"])
    memory = (await Agent(Memory, model=model, tools=[add], store=store).run("Go")).state.memory
    assert (memory.items, memory.count) == (list("abcde"), 5)
    assert memory.keys == {"a": 1, "b": 2, "c": 3, "d": 4, "e": 5}


async def test_tools_without_the_context_run_at_once_and_off_the_loop(store):
    barrier, tenant = threading.Barrier(3), contextvars.ContextVar("tenant")

    def meet(n: int):
        barrier.wait(30)
        return ToolResult(f"{tenant.get()}{n}", memory={"total": n})

    tenant.set("t")
    model = Strict([[ToolCall("meet", {"n": n}) for n in (1, 2, 3)], "ok"])
    turn = await Agent(Memory, model=model, tools=[meet], store=store).run("Go")
    assert (results(model.requests[1]), turn.state.memory.total) == (["t1", "t2", "t3"], 6)


async def test_a_result_and_all_its_changes_are_one_commit(store):
    def handover(ctx: Context[Memory]):
        ctx.memory.total += 1
        config = {"instructions": "You are billing.", "enabled_tools": []}
        return ToolResult(
            {"to": "billing"}, memory={"total": 10}, messages=[Message("user", "FYI")], config=config
        )

    agent = agent_calling(store, handover)
    turn = await agent.run("Go", session_id="s")
    [commit] = [c for c in await commits(agent.session("s")) if c.author == "tool:handover"]
    assert said(commit) == [("tool", '{"to":"billing"}'), ("user", "FYI")]
    assert {change.path[0] for change in commit.changes} == {"memory", "config"}
    assert turn.state.memory.total == 11
    assert (agent.model.requests[1].instructions, agent.model.requests[1].tools) == ("You are billing.", [])


async def test_json_schema_parameters_are_checked_before_the_call(store):
    schema = {"type": "object", "properties": {"a": {"type": "number"}}, "required": ["a"]}
    double = tool(lambda a: a * 2, name="double", parameters=schema)
    model = Strict([ToolCall("double", {"a": "x"}), ToolCall("double", {"a": 2}), "ok"])
    refused, doubled = results(await Agent(model=model, tools=[double], store=store).run("Go"))
    assert refused.startswith("Error") and "number" in refused
    assert doubled == "4"


@pytest.mark.parametrize(
    ("call", "told"),
    [
        (ToolCall("brek"), "unknown tool 'brek' (did you mean 'break_'?)"),
        (ToolCall("break_", '{"how": '), "JSON"),
        (ToolCall("break_", {"hwo": "raise"}), "hwo"),
        (ToolCall("break_", {"how": "raise"}), "KeyError: 'order 7'"),
        (ToolCall("break_", {"how": "hang"}), "timed out after 0.05 s, outcome unknown"),
        (ToolCall("break_", {"how": "cancel"}), "cancelled"),
        (ToolCall("break_", {"how": "validate"}), "id: Input should be a valid string"),
    ],
)
async def test_a_failed_call_is_a_result_and_its_draft_is_dropped(store, call, told):
    @tool(timeout=0.05 if "timed out" in told else 60)
    async def break_(ctx: Context[Memory], how: str):
        ctx.memory.count = 1
        if how == "hang":
            await asyncio.Event().wait()
        if how == "validate":
            User(id=4242424242)
        raise asyncio.CancelledError if how == "cancel" else KeyError("order 7")

    turn = await Agent(Memory, model=Strict([call, "Sorry."]), tools=[break_], store=store).run("Go")
    [result] = results(turn)
    assert result.startswith("Error") and told in result and "4242" not in result
    assert (turn.status, turn.state.memory.count) == ("done", 0)


@pytest.mark.parametrize("bad", [{"count": "4242" * 3 + "x"}, {"cuont": 1}, Memory()])
async def test_an_invalid_change_is_dropped_whole_and_the_result_is_kept(store, bad):
    def pay(ctx: Context[Memory]):
        ctx.memory.items.append("paid")
        return ToolResult("receipt 1", memory=bad)

    agent = agent_calling(store, pay)
    turn = await agent.run("Go", session_id="s")
    [result] = results(turn)
    assert result.startswith("receipt 1\n") and "not saved" in result and "4242" not in result
    assert turn.state.memory == Memory()
    assert any("dropped" in commit.note for commit in await commits(agent.session("s")))


async def test_an_invalid_mutation_is_dropped(store):
    def spoil(ctx: Context[Memory]):
        ctx.memory.user.name, ctx.memory.count = "Jane", -1
        return "done"

    turn = await agent_calling(store, spoil).run("Go")
    assert "memory.count" in results(turn)[0]
    assert turn.state.memory == Memory()


async def test_outside_writes_during_a_tool_merge_and_a_clash_is_reported(store):
    gate = Gate()

    async def slow(ctx: Context[Memory]):
        ctx.memory.user.name, ctx.memory.count = "tool", 1
        ctx.memory.items.append("tool")
        ctx.memory.total += 2
        await gate.hold()
        return "booked"

    agent = agent_calling(store, slow)
    running = await gate.after_starting(agent.run("Go", session_id="s"))
    outside = Agent(Memory, model=Strict([]), store=store)
    patch = {"user": {"name": "webhook", "city": "Oslo"}, "items": "webhook", "total": 5}
    state = await outside.update_state("s", memory=patch, messages=[Message("user", "Hurry")])
    assert state.status == "running"
    gate.opened.set()
    turn = await running

    expected = Memory(user=User(name="webhook", city="Oslo"), items=["webhook", "tool"], total=7, count=1)
    assert turn.state.memory == expected
    assert results(turn)[0].startswith("booked") and "user.name" in results(turn)[0]
    assert (await agent.session("s").blame("count")).note["dropped"]["paths"] == ["user.name"]
    assert [m.role for m in agent.model.requests[1].messages] == ["user", "assistant", "tool", "user"]


async def test_a_tools_own_update_is_an_outside_write(store):
    def update(ctx: Context[Memory]):
        run_sync(ctx.agent.update_state(ctx.state.session_id, memory={"count": 3}))
        ctx.memory.user.name = "Jane"
        return ctx.memory.count

    turn = await agent_calling(store, update).run("Go")
    assert (results(turn), turn.state.memory) == (["0"], Memory(count=3, user=User(name="Jane")))


async def test_a_tool_cannot_wait_for_a_turn_of_its_own_session(store):
    async def recurse(ctx: Context):
        with pytest.raises(SessionBusyError):
            await ctx.agent.run("Again", session_id=ctx.state.session_id)
        return (await ctx.agent.run("Other", session_id="other")).response

    assert results(await agent_calling(store, recurse).run("Go")) == ["ok"]


async def test_a_cancel_reaches_the_caller_and_the_calls_are_closed_truthfully(store):
    gate = Gate()

    async def slow(ctx: Context[Memory]):
        ctx.memory.count = 1
        await gate.hold()

    model = Strict([[ToolCall("slow"), ToolCall("slow")], "ok"])
    agent = Agent(Memory, model=model, tools=[slow], store=store)
    running = await gate.after_starting(agent.run("Go", session_id="s"))
    running.cancel()
    with pytest.raises(asyncio.CancelledError):
        await running
    state = await agent.get_state("s")
    assert "outcome unknown" in results(state)[0] and "not run" in results(state)[1]
    assert (state.status, state.memory.count) == ("idle", 0)
    assert (await agent.run("Again", session_id="s")).response == "ok"


async def test_a_tool_that_is_not_enabled_is_not_offered_and_does_not_run(store):
    ran = []

    async def revoke(ctx: Context):
        await ctx.session.disable_tools(["pay"])

    async def pay(ctx: Context):
        ran.append("pay")

    model = Strict([[ToolCall("revoke"), ToolCall("pay")], "ok", ToolCall("revoke"), "ok"])
    agent = Agent(model=model, tools=[revoke, pay], store=store)
    first = await agent.run("Go", session_id="s")
    second = await agent.run("Go", session_id="s", config={"enabled_tools": []})
    assert "not enabled" in results(first)[1] and "not enabled" in results(second)[0]
    assert [[t.name for t in r.tools] for r in model.requests] == [["revoke", "pay"], ["revoke"], [], []]
    assert ran == []


async def test_a_result_past_the_limit_is_cut_and_its_change_kept(store):
    def dump(ctx: Context[Memory]):
        ctx.memory.count = 1
        return "x" * 2**25

    turn = await agent_calling(store, dump).run("Go")
    assert results(turn)[0].endswith("characters are over the limit.]")
    assert turn.state.memory.count == 1


async def test_failing_deps_fail_the_turn_before_the_tool_runs(store):
    def needy(ctx: Context):
        raise AssertionError

    agent = agent_calling(store, needy, deps=lambda state: 1 / 0)
    with pytest.raises(ZeroDivisionError):
        await agent.run("Go", session_id="s")
    assert results(await agent.get_state("s")) == ["The call was not run, because the turn failed."]


async def test_a_call_cut_off_before_its_arguments_does_not_run_on_its_defaults():
    ran = []

    def refund(amount: int = 500):
        ran.append(amount)

    class Cut:
        name = "cut"

        async def stream(self, request):
            first = request.messages[-1].role == "user"
            yield Reply([ToolCall("refund", "")] if first else (), truncated=first)

    turn = await Agent(model=Cut(), tools=[refund], store=":memory:").run("Refund $1")
    assert ran == [] and "cut off" in turn.messages[-1].text


async def test_a_coroutine_that_an_async_tool_forgot_to_await_is_run():
    async def pay():
        return "Paid."

    async def forgetful():
        return pay()

    assert results(await agent_calling(":memory:", forgetful).run("Go")) == ["Paid."]


async def test_a_misspelt_disabled_tool_is_warned_of_once(caplog):
    def reimburse():
        return "Done."

    agent = agent_calling(":memory:", reimburse)
    await agent.sessions.create("s", config={"disabled_tools": ["reimbruse", "screenshot"]})
    await agent.run("Go", session_id="s")
    [warning] = caplog.messages
    assert "'reimbruse'" in warning and "did you mean 'reimburse'?" in warning
