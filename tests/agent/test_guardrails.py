"""A guardrail runs before its subject is stored, streamed or acted on."""

import asyncio

import pytest
from pydantic import BaseModel

from stateline import (
    Agent,
    Blocked,
    ConflictError,
    Context,
    Edge,
    Flow,
    ModelError,
    Node,
    SchemaError,
    TextDelta,
    ToolExecutor,
    ToolResult,
    VoiceSession,
    Wait,
    tool,
)
from stateline.models import Reasoning, Reply
from stateline.sessions.check import check
from stateline.testing import FunctionModel, ToolCall
from tests.agent.helpers import Gate, Memory, Strict, commits, results, said

CARD = "4111-1111"


def mask(text):
    if "fraud" in text:
        raise Blocked("It smells.", reply="No.")
    if "crash" in text:
        raise ValueError("The classifier is down.")
    return text.replace(CARD, "[card]")


def guarded(*replies, kinds=("input", "output", "call", "result"), **settings):
    ran = []

    @tool(allow_execution_requests=True)
    def echo(ctx: Context[Memory], text: str, end: bool = False):
        ran.append(text)
        ctx.memory.count += 1
        return ToolResult(
            text.replace("CARD", CARD).replace("FRAUD", "fraud").replace("CRASH", "crash"), end_turn=end
        )

    def fails():
        raise ValueError(CARD)

    @tool(approval=True)
    def pay(text: str = ""):
        ran.append(text)

    @tool(answer=dict[str, str])
    def ask():
        return Wait("Details?")

    agent = Agent(
        Memory, **{"model": Strict(replies), "tools": [echo, fails, pay, ask], "store": ":memory:"} | settings
    )
    rules = {
        "input": lambda ctx, text: mask(text),
        "output": lambda ctx, text: mask(text),
        "call": lambda ctx, name, given: {k: mask(v) if isinstance(v, str) else v for k, v in given.items()},
        "result": lambda ctx, name, text: mask(text),
    }
    for kind in kinds:
        agent.guardrail(kind)(rules[kind])
    agent.ran = ran
    return agent


async def verdicts(agent, *hidden):
    """What the guardrails did. None of the hidden words may be anywhere in the log."""
    entries = await agent.session("s").ref.read(lambda head: head.log.entries(0, head.version))
    stored = str([entry.to_json() for entry in entries])
    assert [word for word in (CARD, *hidden) if word in stored] == []
    return [
        (v["kind"], v["action"])
        for c in await commits(agent.session("s"))
        for v in c.note.get("guardrails", ())
    ]


async def test_input_is_replaced_before_it_is_stored():
    agent, seen = guarded("Thanks.", "Noted."), []
    agent.guardrail("input")(lambda ctx, text: seen.append((ctx.memory.count, ctx.deps, text)))
    turn = await agent.run(["Mine is", f"{CARD}."], session_id="s", initial={"count": 3}, deps="db")
    assert turn.messages[0].text == "Mine is[card]." and seen == [(3, "db", "Mine is"), (3, "db", "[card].")]
    turn = await agent.invoke("paid", {CARD: [f"x {CARD}", 1]}, session_id="s")
    assert turn.messages[0].text == '[Trigger paid] {"[card]":["x [card]",1]}'
    assert await verdicts(agent) == [("input", "replaced")] * 2


async def test_blocked_input_ends_its_turn_with_the_reply_and_a_repeat_is_not_screened_again():
    agent, seen = guarded("Hello."), []
    agent.wiring.guardrails["input"].insert(0, lambda ctx, text: seen.append(text))
    *events, turn = [e async for e in agent.stream("A fraud", session_id="s", key="k", memory={"count": 1})]
    assert (turn.status, said(turn), turn.state.memory.count) == ("blocked", [("assistant", "No.")], 0)
    assert [event.text for event in events if isinstance(event, TextDelta)] == ["No."]
    assert await agent.run("A fraud", session_id="s", key="k", memory={"count": 1}) == turn and len(seen) == 1
    assert (await commits(agent.session("s")))[1].note["guardrails"][0]["reason"] == "It smells."
    assert (await agent.run("Hi", session_id="s")).response == "Hello."
    assert await verdicts(agent, "fraud") == [("input", "blocked")]


async def test_a_blocked_first_message_still_gives_the_session_its_required_field():
    class Needs(BaseModel):
        user: str

    agent = Agent(Needs, model=Strict([]), store=":memory:")
    agent.guardrail("input")(lambda ctx, text: mask(text))
    turn = await agent.run("fraud", memory={"user": "ann"})
    assert (turn.status, turn.state.memory.user) == ("blocked", "ann")


@pytest.mark.parametrize("on_busy", ["queue", "steer", "interrupt"])
async def test_input_that_waits_is_screened_before_it_is_queued_and_a_blocked_one_stops_nothing(on_busy):
    gate = Gate()

    async def model(request):
        await gate.hold()
        return "Done."

    agent = guarded(model=FunctionModel(model), on_busy=on_busy)
    running = await gate.after_starting(agent.run("Hi", session_id="s"))
    blocked = asyncio.create_task(agent.run("fraud", session_id="s"))
    await anext(agent.session("s").watch(after=2))
    assert (await agent.session("s").ref.head()).doc["turn"].get("stop") is None
    later = asyncio.create_task(agent.run(CARD, session_id="s"))
    await anext(agent.session("s").watch(after=3))
    gate.opened.set()
    await asyncio.gather(running, blocked)
    assert "[card]" in [message.text for message in (await later).messages]
    assert await verdicts(agent, "fraud") == [("input", "blocked"), ("input", "replaced")]


async def test_a_timers_body_is_screened_when_it_fires():
    agent = guarded("Noted.")
    await (await agent.sessions.create("s")).schedule("t", CARD, after=0)
    [turn] = await agent.recover()
    assert turn.messages[0].text == "[Trigger t] [card]"


async def test_a_reply_is_streamed_only_once_it_has_passed():
    agent = guarded(
        [Reasoning(CARD), f"It is {CARD} indeed.", Reply(opaque=CARD)], ["A fraud.", ToolCall("pay")]
    )
    *events, turn = [event async for event in agent.stream("Hi", session_id="s", reasoning=True)]
    assert CARD not in str(events) and [e.text for e in events if isinstance(e, TextDelta)] == [
        "It is [card] indeed."
    ]
    turn = await agent.run("And?", session_id="s")
    assert (turn.status, turn.response, turn.pending, turn.usage.requests) == ("blocked", "No.", [], 1)
    assert await verdicts(agent, "fraud") == [("output", "replaced"), ("output", "blocked")]


async def test_half_a_reply_and_an_invalid_answer_are_not_stored_unscreened():
    agent = guarded([f"It is {CARD}", ModelError("Cut.")], *[f"{CARD} is no number"] * 3)
    for options in ({}, {"output": int}):
        with pytest.raises(ModelError) as failed:
            await agent.run("Hi", session_id="s", **options)
    assert CARD not in str(failed.value) and await verdicts(agent) == []


async def test_calls_are_screened_before_they_are_stored_or_run():
    calls = [
        ToolCall("echo", {"text": CARD}),
        ToolCall("echo", {"text": "fraud"}),
        ToolCall("echo", '{"text": "' + CARD),
    ]
    agent = guarded(calls, "Done.")
    turn = await agent.run("Hi", session_id="s")
    assert agent.ran == ["[card]"] and "The call was blocked and not run. Reason: It smells." in results(turn)
    assert await verdicts(agent, "fraud") == [("call", "replaced"), ("call", "blocked")]


async def test_edited_arguments_and_answers_are_screened():
    agent = guarded([ToolCall("pay"), ToolCall("pay"), ToolCall("ask")], "Done.")
    first, second, question = (await agent.run("Hi", session_id="s")).pending
    for _ in range(2):
        await agent.approve("s", first.id, arguments={"text": CARD})
    assert "It smells." in results(await agent.approve("s", second.id, arguments={"text": "fraud"}))[0]
    turn = await agent.answer("s", question.id, {"why": "fraud"})
    assert (turn.status, turn.pending) == ("blocked", [question])
    assert results(await agent.answer("s", question.id, {"card": CARD})) == ['{"card":"[card]"}']
    assert agent.ran == ["[card]"] and len(await verdicts(agent, "fraud")) == 4


async def test_results_and_errors_are_screened_and_the_tools_changes_stay(caplog):
    agent = guarded(
        [ToolCall("echo", {"text": "CARD"}), ToolCall("echo", {"text": "FRAUD"})], ToolCall("fails"), "Done."
    )
    turn = await agent.run("Hi", session_id="s")
    assert results(turn) == [
        "[card]",
        "Error: the tool ran, but its result was withheld. Reason: It smells.",
        "Error: the tool raised ValueError: [card]",
    ]
    assert (
        turn.state.memory.count == 2 and CARD not in caplog.text and len(await verdicts(agent, "fraud")) == 3
    )


@pytest.mark.parametrize(("text", "outcome"), [("CARD", ("done", "[card]")), ("FRAUD", ("blocked", "No."))])
async def test_a_tools_own_response_passes_the_output_guardrails(text, outcome):
    agent = guarded(ToolCall("echo", {"text": text, "end": True}), kinds=["output"])
    turn = await agent.run("Hi", session_id="s")
    assert (turn.status, turn.response) == outcome and len(await verdicts(agent, "fraud")) == 1


@pytest.mark.parametrize(
    ("input", "reply", "count"),
    [
        ("crash", "Unasked.", 0),
        ("Hi", "crash", 0),
        ("Hi", ToolCall("echo", {"text": "crash"}), 0),
        ("Hi", [ToolCall("echo", {"text": "CRASH"}), ToolCall("echo", {"text": "Next"})], 1),
    ],
)
async def test_a_guardrail_that_raises_fails_the_turn_and_lets_nothing_through(input, reply, count):
    agent = guarded(reply)
    await agent.sessions.create("s")
    with pytest.raises(ValueError, match="classifier"):
        await agent.run(input, session_id="s")
    state = await agent.get_state("s")
    assert (state.status, state.memory.count, len(agent.ran)) == ("idle", count, count)
    assert await verdicts(agent, "crash") == []


async def test_a_flows_calls_and_the_executors_requests_are_screened():
    node = Node("say", "tool", tool_name="echo", parameters={"text": CARD, "end": False})
    agent = guarded(flows=Flow("f", [Node("go", "trigger"), node], [Edge("go", "say")]))
    await agent.run("Hi", session_id="s")
    executor = ToolExecutor(agent)
    executor.register_tools(agent.tools.values())
    responses = [
        await executor.execute_tool("echo", {"text": text}, session_id="s", request_id=str(n))
        for n, text in enumerate((CARD, "CARD", "fraud"))
    ]
    assert [response.result for response in responses] == ["[card]", "[card]", None]
    assert agent.ran == ["[card]", "[card]", "CARD"] and len(await verdicts(agent, "fraud")) == 3


@pytest.mark.parametrize("respond", [True, False])
async def test_a_voice_correction_is_screened(respond):
    agent = guarded("One.", "Two.")
    voice = VoiceSession(agent, "s")
    await voice.hear("Hi", message_id="m1")
    await voice.correct("m1", CARD, respond=respond)
    turn = await voice.correct("m1", "fraud", respond=respond)
    assert (await agent.get_state("s")).messages[0].text == "[card]" and (
        not respond or turn.status == "blocked"
    )
    assert (await verdicts(agent, "fraud"))[0] == ("input", "replaced")


async def test_a_guardrail_that_is_wrongly_written_is_named():
    agent = guarded(kinds=[])
    with pytest.raises(SchemaError, match="did you mean 'input'"):
        agent.guardrail("inputs")
    agent.guardrail("input")(lambda ctx, text: False)
    with pytest.raises(SchemaError, match="must return text or None, or raise Blocked. It returned bool"):
        await agent.run("Hi")


async def test_a_blocked_response_ends_the_turn_although_another_call_waits():
    agent = guarded([ToolCall("pay"), ToolCall("echo", {"text": "FRAUD", "end": True})], kinds=["output"])
    turn = await agent.run("Hi", session_id="s")
    assert (turn.status, turn.response, len(turn.pending)) == ("blocked", "No.", 1)


async def test_a_denial_holds_without_its_blocked_reason_and_a_blocked_answer_needs_a_call():
    agent = guarded(ToolCall("pay"))
    [call] = (await agent.run("Hi", session_id="s")).pending
    with pytest.raises(ConflictError, match="does not await"):
        await agent.answer("s", "other.0", "fraud")
    turn = await agent.deny("s", call.id, reason="fraud")
    assert (turn.status, turn.pending, results(turn)) == ("blocked", [], ["The call was denied and not run."])
    assert await verdicts(agent, "fraud") == [("input", "blocked")]


async def test_a_blocked_edit_leaves_the_message_that_it_would_have_replaced():
    agent = guarded("Hello.")
    await agent.run({"role": "user", "content": "Hi", "id": "m1"}, session_id="s")
    edits = [{"role": "user", "content": "fraud", "id": id} for id in ("m1", "m2")]
    assert said((await agent.run(edits, session_id="s")).state) == [
        ("user", "Hi"),
        ("assistant", "Hello."),
        ("assistant", "No."),
    ]
    assert check(agent.sessions.store, "default", "s")[1] == []
