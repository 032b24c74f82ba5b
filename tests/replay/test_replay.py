import asyncio
import hashlib
from pathlib import Path
from typing import Annotated

import pytest
from pydantic import BaseModel, Field

from stateline import (
    Add,
    Agent,
    Append,
    Blocked,
    Context,
    Edge,
    Event,
    Flow,
    ModelError,
    Node,
    PerOwner,
    Role,
    SessionNotFoundError,
    Sessions,
    StatelineError,
    ToolResult,
    Wait,
    tool,
)
from stateline.cli.shapes import conversation
from stateline.sessions import archive
from stateline.testing import ScriptedModel, ToolCall, replay
from tests.cli.shapes import SAMPLES

RAN = []


class Memory(BaseModel):
    name: str = ""
    total: Annotated[int, Add] = 0
    notes: Annotated[list[str], Append] = []
    points: Annotated[int, Add, PerOwner] = 0


@tool
def charge(ctx: Context[Memory], amount: int) -> str:
    RAN.append("charge")
    ctx.memory.total += amount
    ctx.memory.points += 1
    ctx.schedule("nudge", after=0.001, id="nudge")
    return f"{ctx.memory.name} has paid {ctx.memory.total}, and has {ctx.memory.points} points."


@tool(approval=True)
def refund(ctx: Context[Memory], amount: int) -> str:
    RAN.append("refund")
    ctx.memory.total -= amount
    return "Refunded."


@tool(answer=str)
def seat(ctx: Context[Memory], from_user: bool = False) -> Wait:
    RAN.append("seat")
    ctx.memory.notes.append("asked")
    return Wait("Which seat?", from_user=from_user)


@seat.answered
def save_seat(ctx: Context[Memory], answer: str) -> str:
    RAN.append("answered")
    ctx.memory.notes.append(answer)
    return "Saved."


def call(name, **arguments):
    return ToolCall(name, arguments)


@pytest.fixture
async def shop(store):
    agents = []

    def make(*replies, schema=Memory, tools=(charge, refund, seat), **options):
        agents.append(Agent(schema, model=ScriptedModel(replies), tools=tools, store=store, **options))
        return agents[-1]

    RAN.clear()
    yield make
    for agent in agents:
        await agent.close()


async def same(agent, **options):
    report = await replay(agent, "s", **options)
    assert report.same and report.text().count("\n") == 0, report
    return report


DAY = [
    *(call("charge", amount=5), "Paid.", "Still there?"),
    *(call("refund", amount=4), "Refunded.", call("refund", amount=9), "Sorry."),
    *(call("seat"), "Aisle it is.", call("seat", from_user=True), "Window it is."),
    *(call("charge", amount=1), "Paid again."),
]


async def a_day(agent):
    async def say(text):
        return await agent.run(text, session_id="s", owner="ann")

    await agent.sessions.owner("ann").update(memory={"points": 10})
    await say("Pay.")
    await asyncio.sleep(0.002)
    await agent.recover()
    await agent.update_state("s", memory={"name": "Ann"}, author="crm")
    await agent.approve("s", (await say("Refund.")).pending[0].id, arguments={"amount": 2}, by="bob")
    await agent.deny("s", (await say("More.")).pending[0].id, reason="No.")
    await agent.answer("s", (await say("A seat.")).pending[0].id, "aisle")
    await say("Another.")
    await say("window")
    await agent.sessions.owner("ann").update(memory={"points": 100})
    await agent.invoke("due", {"day": 1}, session_id="s", memory={"notes": ["due"]})
    RAN.clear()


async def test_by_default_only_the_model_runs(shop, store):
    await a_day(recorder := shop(*DAY))
    await recorder.close()
    stored = hashlib.sha256(Path(store).read_bytes()).digest()
    agent = shop(*DAY, instructions="New.")
    for event in Event:
        agent.on(event)(RAN.append)
    agent.on(Event.STATE_CHANGED, durable="crm")(RAN.append)

    report = await same(agent)
    assert RAN == []
    assert [request.instructions for request in agent.model.requests] == ["New."] * len(DAY)
    assert [turn.input for turn in report.turns][:4] == [
        "Pay.",
        "[Trigger nudge]",
        "Refund.",
        "[Approved by bob]",
    ]
    assert report.turns[-1].after.memory == {
        "name": "Ann",
        "total": 4,
        "notes": ["asked", "aisle", "asked", "window", "due"],
        "points": 112,
    }
    await agent.close()
    assert hashlib.sha256(Path(store).read_bytes()).digest() == stored


async def test_with_live_tools_no_model_is_asked(shop):
    await a_day(shop(*DAY))
    await same(agent := shop(), live="tools")
    assert RAN == ["charge", "refund", "seat", "answered", "seat", "answered", "charge"]
    assert agent.model.requests == []


async def test_new_code_differs_at_its_turn_and_is_shown_once(shop):
    @tool("refund", approval=True)
    def generous(ctx: Context[Memory], amount: int) -> str:
        ctx.memory.notes.append("sorry")
        ctx.memory.total -= amount
        return "Refunded."

    await a_day(shop(*DAY))
    report = await replay(shop(tools=[charge, generous, seat]), "s", live="tools")
    assert [turn.same for turn in report.turns][:5] == [True, True, True, False, False]
    assert report.turns[-1].after.memory["notes"] == ["sorry", "asked", "aisle", "asked", "window", "due"]
    assert str(report).splitlines()[2:] == ["    - memory.notes = []", '    + memory.notes = ["sorry"]']


async def test_a_call_that_matches_none_is_not_run_and_its_decision_is_skipped(shop):
    agent = shop(call("refund", amount=4), "Done.")
    await agent.approve("s", (await agent.run("Refund.", session_id="s")).pending[0].id)
    RAN.clear()
    report = await replay(agent := shop(call("charge", amount=4), "Oh."), "s")
    assert RAN == [] and "was not run" in agent.model.requests[-1].messages[-1].text
    assert [(turn.same, turn.after.status) for turn in report.turns] == [(False, "done"), (False, "skipped")]
    assert '+ call charge {"amount": 4} → no result' in str(report)


async def test_a_call_in_another_turn_gets_its_result_and_makes_its_change_once(shop):
    agent = shop("Sure?", call("charge", amount=5), "Paid.")
    for text in ("Pay.", "Yes."):
        await agent.run(text, session_id="s")
    first, second = (await replay(shop(*[call("charge", amount=5), "Paid."] * 2), "s")).turns
    assert first.after.calls == second.before.calls and not first.same
    assert second.same


async def test_a_dropped_approval_is_a_difference(shop):
    await shop(call("refund", amount=0)).run("Refund.", session_id="s")
    assert not (await replay(shop(tools=[tool(refund.fn)]), "s", live="none")).same


@pytest.mark.parametrize("live", ["tools", "none"])
async def test_a_write_in_mid_turn_lands_where_it_did(shop, live):
    is_recording = True

    async def rename(ctx: Context[Memory]) -> str:
        if is_recording:
            await agent.update_state("s", memory={"name": "Outside", "total": 100})
        ctx.memory.name, ctx.memory.total = "Tool", ctx.memory.total + 1
        return f"The total is {ctx.memory.total}."

    agent = shop(call("rename"), call("charge", amount=5), "Done.", tools=[rename, charge])
    await agent.run("Go.", session_id="s")
    is_recording = False
    [turn] = (await same(agent, live=live)).turns
    assert turn.after.calls[1].result.startswith("Outside has paid 106")


async def test_parallel_results_land_in_the_recorded_order(shop):
    async def name(to: str) -> ToolResult:
        while to == "slow" and not (await agent.get_state("s")).memory.name:
            await asyncio.sleep(0)
        return ToolResult("Named.", memory={"name": to})

    agent = shop([call("name", to="slow"), call("name", to="quick")], "Done.", tools=[name])
    await agent.run("Go.", session_id="s")
    assert (await same(agent, live="none")).turns[0].after.memory["name"] == "slow"


@pytest.mark.parametrize("live", ["model", "tools"])
async def test_roles_and_sub_agents_replay_and_no_sub_agent_runs(shop, live):
    replies = [call("transfer_to_desk"), call("ask", input="Refund."), "Refunded."]

    def team(*below):
        clerk = shop(*below, tools=[charge, refund])
        return shop(*replies, tools=[], roles=[Role("desk", tools=[clerk.as_tool("ask", "Ask.")])])

    agent = team(call("charge", amount=1), call("refund", amount=1), "It is done.")
    await agent.approve("s", (await agent.run("Hi.", session_id="s", owner="ann")).pending[0].id)
    RAN.clear()
    waiting, approved = (await same(team(), live=live)).turns
    assert RAN == [] and waiting.after.calls[1].waits
    assert (approved.after.calls[0].result, approved.after.memory["points"]) == ("It is done.", 1)


async def test_a_guardrail_does_not_act_twice_and_a_blocked_call_never_runs(shop):
    def guarded(*replies):
        agent = shop(*replies)

        @agent.guardrail("input")
        @agent.guardrail("output")
        def words(ctx, text):
            if "bad" in text:
                raise Blocked(reply="No.")
            return f"{text}!" if text.startswith("mark") else None

        @agent.guardrail("call")
        def calls(ctx, name, arguments):
            if arguments.get("from_user"):
                raise Blocked("private")

        return agent

    agent = guarded("mark that", "bad words", call("seat", from_user=True), "Sorry.")
    for text in ("mark this", "bad input", "Say it.", "A seat."):
        await agent.run(text, session_id="s")
    report = await same(guarded(), live="tools")
    assert [turn.after.reply for turn in report.turns] == ["mark that!", "No.", "No.", "Sorry."]
    assert RAN == []


@pytest.mark.parametrize("kind", ["input", "call", "result"])
async def test_a_new_guardrail_is_tried(shop, kind):
    def block(ctx, *_):
        raise Blocked

    await shop(call("charge", amount=5), "Paid.").run("Pay.", session_id="s")
    (agent := shop()).guardrail(kind)(block)
    assert not (await replay(agent, "s", live="none")).turns[0].same_calls


async def test_a_flows_conditions_are_tested_anew(shop):
    def flow(limit):
        nodes = [
            Node("start", "trigger"),
            Node("pay", "tool", tool_name="charge"),
            Node("no", "prompt", prompt="No."),
        ]
        edges = [
            Edge("start", "pay", condition=lambda state: state.memory.total < limit),
            Edge("start", "no"),
        ]
        return Flow("shop", nodes, edges)

    await shop('{"amount": 5}', flows=flow(1)).run("Pay.", session_id="s")
    await same(shop(flows=flow(1)), live="tools")
    assert not (await replay(shop(flows=flow(0)), "s", live="tools")).same


async def test_a_failed_turn_ends_where_it_did_and_a_failing_model_is_raised(shop):
    agent = shop(call("charge", amount=5), ModelError("Down."), "Back.")
    with pytest.raises(ModelError):
        await agent.run("Pay.", session_id="s")
    await agent.run("Hello?", session_id="s")
    report = await same(shop(call("charge", amount=5), "Back."))
    assert [turn.after.status for turn in report.turns] == ["failed", "done"]
    with pytest.raises(ModelError, match="No key"):
        await replay(shop(ModelError("No key.")), "s")


async def test_any_other_error_is_a_difference(shop):
    await shop("Hi.").run("Hi.", session_id="s")
    [turn] = (await replay(shop(instructions=lambda state: 1 / 0), "s")).turns
    assert not turn.same and "ZeroDivisionError" in turn.error


async def test_old_memory_is_migrated_and_a_write_that_no_longer_fits_is_reported(shop):
    class Old(BaseModel):
        sum: int = 0

    class New(BaseModel):
        total: Annotated[int, Add, Field(le=10)] = 0

    def add(ctx: Context[New]) -> str:
        ctx.memory.total += 5
        return "Added."

    agent = shop(call("add"), "Done.", "Hi.", schema=Old, tools=[tool(lambda: "Added.", name="add")])
    await agent.run("Add.", session_id="s")
    await agent.update_state("s", memory={"sum": 8})
    await agent.run("Hi.", session_id="s")
    agent = shop(schema=New, tools=[add], migrations=[lambda memory: {"total": memory["sum"]}])
    assert (await same(agent, live="none")).turns[1].after.memory == {"total": 8}
    assert "version 6 no longer fits" in (await replay(agent, "s", live="tools")).turns[1].error


@pytest.mark.parametrize("shape", ["anthropic", "chatgpt"])
async def test_an_import_replays_although_it_has_no_memory_and_no_approvals(shop, store, shape):
    @tool(approval=True)
    def track(ctx: Context[Memory], item: str) -> dict:
        ctx.memory.notes.append(item)
        return '{"sent": true}'

    async with Sessions(store=store) as sessions:
        await archive.add(sessions, conversation(SAMPLES[shape] | {"id": "s", "conversation_id": "s"}))
    [turn] = (await same(shop(tools=[track]), live="tools")).turns
    assert (turn.before.memory, turn.after.memory["notes"]) == (None, ["lamp"])


async def test_imported_calls_that_share_an_id_get_their_results_in_order(shop, store):
    calls = [ToolCall("charge", {"amount": amount}, id="0").to_openai() for amount in (2, 1)]
    results = [{"role": "tool", "tool_call_id": "0", "content": text} for text in ("Two.", "One.")]
    messages = [{"role": "user", "content": "Pay."}, {"role": "assistant", "tool_calls": calls}, *results]
    async with Sessions(store=store) as sessions:
        await archive.add(sessions, conversation({"id": "s", "messages": messages}))
    [turn] = (await same(shop(), live="none")).turns
    assert {made.arguments["amount"]: made.result for made in turn.after.calls} == {2: "Two.", 1: "One."}


@pytest.mark.parametrize(
    ("recorded", "now", "is_same"),
    [('{"b": 1, "a": 2}', {"a": 2, "b": 1}, True), ("[true]", [1], False), ("3.10", "3.1", False)],
)
async def test_an_object_or_a_list_is_compared_as_json(store, recorded, now, is_same):
    def find():
        return now

    call = {"role": "assistant", "tool_calls": [ToolCall("find", id="0").to_openai()]}
    messages = [
        {"role": "user", "content": "Hi"},
        call,
        {"role": "tool", "tool_call_id": "0", "content": recorded},
    ]
    async with Agent(model=ScriptedModel([]), tools=[find], store=store) as agent:
        await archive.add(agent.sessions, conversation({"id": "s", "messages": messages}))
        report = await replay(agent, "s", live="tools")
    assert (report.same, "call find" not in report.text()) == (is_same, is_same)


async def test_mistakes_are_named_and_create_no_file(shop, tmp_path):
    await shop("Hi.").run("Hi.", session_id="s")
    with pytest.raises(SessionNotFoundError, match="name is 'other', and the source has 'default'"):
        await replay(shop(name="other"), "s")
    with pytest.raises(StatelineError, match="live: must be"):
        await replay(shop(), "s", live="tool")
    with pytest.raises(StatelineError, match="gone.db"):
        await replay(shop(), "s", source=tmp_path / "gone.db")
    assert not (tmp_path / "gone.db").exists()
    (tmp_path / "chat.json").write_text('{"messages": []}')
    with pytest.raises(StatelineError, match="`stateline import` them first"):
        await replay(shop(), "s", source=tmp_path / "chat.json")
