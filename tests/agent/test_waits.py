"""A tool may ask a question and wait. Its body runs once, and the wait follows the rules of approvals."""

import asyncio
from datetime import date
from typing import Literal

import pytest
from pydantic import BaseModel

from stateline import (
    Agent,
    ConflictError,
    Context,
    Edge,
    Flow,
    Node,
    SchemaError,
    StateValidationError,
    TextDelta,
    ToolResult,
    Wait,
    tool,
)
from stateline.state.results import Result
from stateline.state.values import MISSING
from stateline.testing import FunctionModel, ToolCall
from stateline.tools.waiting import AnswerType
from tests.agent.helpers import FakeTime, Gate, Memory, results, said, until, with_clock
from tests.support.openai_server import complaint


class Desk:
    """The message "seat plain" makes the model call those two tools."""

    def __init__(self, store=":memory:", wait=None, seat_options=(), **settings):
        self.ran, self.requests, self.gate = [], [], None
        self.wait = wait or Wait("Window or aisle?")

        @tool(answer=Literal["window", "aisle"], **dict(seat_options))
        async def seat(ctx: Context[Memory], row: int = 7):
            self.ran.append(("seat", ctx.call_id, ctx.idempotency_key))
            ctx.memory.count += 1
            if self.gate:
                await self.gate.hold()
            return self.wait

        @seat.answered
        def save(ctx: Context[Memory], answer: str, row: int = 7):
            self.ran.append(("save", ctx.call_id, ctx.idempotency_key))
            ctx.memory.items.append(answer)
            return f"Seat {row}: {answer}."

        @tool(answer=int)
        def plain():
            return Wait("How many bags?", from_user=self.wait.from_user)

        tools = [seat, plain, *settings.pop("tools", ())]
        self.agent = Agent(Memory, model=FunctionModel(self.model), tools=tools, store=store, **settings)

    def model(self, request):
        assert complaint([message.to_openai() for message in request.messages]) is None
        self.requests.append(request)
        words = request.messages[-1].text.split()
        if request.messages[-1].role == "user" and set(words) <= self.agent.tools.keys():
            return [ToolCall(word) for word in words]
        return "Done."

    async def ask(self, text="seat"):
        return await self.agent.run(text, session_id="s")

    @property
    def steps(self):
        return [step for step, *_ in self.ran]


def status(holder):
    return [Result.of(message).status for message in holder.messages if message.role == "tool"]


@pytest.mark.parametrize("store_kind", ["sqlite", "postgres", "plain_sqlite"])
async def test_a_question_waits_without_a_lease_and_any_process_answers_it(store):
    first, second = Desk(store), Desk(store)
    async with first.agent, second.agent:
        turn = await first.ask()
        [call] = turn.pending
        assert (turn.status, turn.state.status, turn.state.memory.count) == ("waiting", "waiting", 1)
        assert (call.kind, call.question, call.from_user) == ("answer", "Window or aisle?", False)
        assert call.answer_schema["enum"] == ["window", "aisle"] and first.ran[0][1] == call.id
        assert (await second.agent.sessions.approvals()).items == [call]

        turn = await second.agent.answer("s", call.id, "aisle", by="jane")
        assert (turn.status, results(turn), turn.state.memory.items) == (
            "done",
            ["Seat 7: aisle."],
            ["aisle"],
        )
        assert await first.agent.answer("s", call.id, "aisle") == turn
        with pytest.raises(ConflictError, match="decided otherwise"):
            await first.agent.answer("s", call.id, "window")
        assert "jane" in [commit.author async for commit in first.agent.session("s").history()]
    assert (first.steps, second.steps) == (["seat"], ["save"])
    assert first.ran[0][2] != second.ran[0][2]


async def test_without_an_answered_function_the_answer_is_the_result():
    desk = Desk()
    [call] = (await desk.ask("plain")).pending
    with pytest.raises(StateValidationError, match="answer: Input should be a valid integer"):
        await desk.agent.answer("s", call.id, "many")
    assert results(await desk.agent.answer("s", call.id, 2)) == ["2"]


async def test_an_answer_has_its_declared_type_and_may_be_null():
    class Trip(BaseModel):
        day: date

    @tool(answer=Trip | None)
    def when():
        return Wait("When?")

    when.answered(lambda trip: trip and trip.day.strftime("%A"))
    desk, seen = Desk(tools=[when]), []
    for answer in ({"day": "2027-01-01"}, Trip(day=date(2027, 1, 2)), None):
        [call] = (await desk.ask("when")).pending
        seen += results(await desk.agent.answer("s", call.id, answer))
    assert seen == ["Friday", "Saturday", "null"]


async def test_a_call_is_approved_and_then_answered_and_neither_stands_for_the_other():
    desk = Desk(seat_options={"approval": True})
    [call] = (await desk.ask()).pending
    with pytest.raises(ConflictError, match="awaits an approval"):
        await desk.agent.answer("s", call.id, "aisle")
    turn = await desk.agent.approve("s", call.id, arguments={"row": 9})
    assert (turn.status, [(c.id, c.kind) for c in turn.pending]) == ("waiting", [(call.id, "answer")])
    assert (await desk.agent.approve("s", call.id, arguments={"row": 9})).id == turn.id
    assert results(await desk.agent.answer("s", call.id, "aisle"))[0].endswith("Seat 9: aisle.")

    [call] = (await desk.ask()).pending
    await desk.agent.approve("s", call.id)
    denied = await desk.agent.deny("s", call.id, reason="Later.")
    assert (results(denied), status(denied)) == (
        ["The tool's question was declined. Reason: Later."],
        ["unanswered"],
    )
    assert await desk.agent.deny("s", call.id, reason="Later.") == denied


async def test_a_question_cannot_be_approved():
    desk = Desk()
    [call] = (await desk.ask()).pending
    with pytest.raises(ConflictError, match="awaits an answer"):
        await desk.agent.approve("s", call.id)
    assert (await desk.agent.get_state("s")).pending == [call]


async def test_several_questions_are_answered_one_by_one_and_the_model_is_asked_after_the_last():
    desk = Desk()
    seat, bags = (await desk.ask("seat plain")).pending
    assert (await desk.agent.answer("s", bags.id, 1)).status == "waiting" and len(desk.requests) == 1
    assert (await desk.agent.answer("s", seat.id, "window")).status == "done" and len(desk.requests) == 2


async def test_a_second_question_has_its_own_id_so_a_repeated_answer_does_not_serve_twice():
    ids = []

    @tool(answer=bool)
    def close():
        return Wait("Close the account?")

    @close.answered
    def confirm(ctx: Context, yes: bool):
        ids.append(ctx.call_id)
        return Wait("Really?") if len(ids) == 1 else "Closed."

    desk = Desk(tools=[close])
    [first] = (await desk.ask("close")).pending
    turn = await desk.agent.answer("s", first.id, True)
    [second] = (await desk.agent.answer("s", first.id, True)).pending
    assert (turn.status, second.question, ids) == (
        "waiting",
        "Really?",
        [second.id],
    ) and second.id != first.id
    assert results(await desk.agent.answer("s", second.id, True)) == ["Closed."]


async def test_new_input_runs_beside_a_question_and_the_late_answer_reaches_the_model():
    desk = Desk()
    [call] = (await desk.ask()).pending
    assert (await desk.ask("Hello?")).pending == [call]
    assert "has asked a question" in desk.requests[-1].messages[2].text
    await desk.agent.answer("s", call.id, "aisle")
    assert (
        desk.requests[-1]
        .messages[-1]
        .text.endswith("asked a question has ended. Its result: Seat 7: aisle.]")
    )


async def test_cancel_expiry_forks_and_rewinds_close_a_question_and_say_that_the_tool_ran():
    desk = Desk(wait=Wait("Which?", timeout=60))
    clock, session = FakeTime(desk.agent), desk.agent.session("s")
    [call] = (await desk.ask()).pending
    forked = await (await session.fork("side")).get()
    assert (forked.pending, status(forked)) == ([], ["unanswered"]) and "The tool ran" in results(forked)[0]
    await desk.agent.cancel("s")

    [call] = (await desk.ask()).pending
    clock.now += 61
    with pytest.raises(ConflictError, match="because it expired"):
        await desk.agent.answer("s", call.id, "aisle")
    assert status(await session.get()) == ["unanswered"] * 2

    [call] = (await desk.ask()).pending
    assert (await session.rewind(1)).pending == []
    with pytest.raises(ConflictError):
        await desk.agent.answer("s", call.id, "aisle")
    assert "save" not in desk.steps


async def test_an_answer_that_comes_while_the_tool_runs_is_used_in_the_same_turn():
    desk = Desk()
    desk.gate = Gate()
    with_clock(desk.agent, early_answer=60)
    running = await desk.gate.after_starting(desk.ask())
    id, version = desk.ran[0][1], (await desk.agent.get_state("s")).version
    with pytest.raises(StateValidationError):
        await desk.agent.answer("s", id, "roof")
    answering = asyncio.create_task(desk.agent.answer("s", id, "aisle"))
    await anext(desk.agent.session("s").watch(after=version))
    with pytest.raises(ConflictError, match="decided otherwise"):
        await desk.agent.answer("s", id, "window")
    desk.gate.opened.set()
    turn = await running
    assert (turn.status, results(turn)) == ("done", ["Seat 7: aisle."])
    assert await answering == turn == await desk.agent.answer("s", id, "aisle")


async def test_a_service_that_answers_before_it_replies_to_the_tool_does_not_deadlock():
    desk = Desk()
    desk.gate = Gate()
    with_clock(desk.agent, early_answer=0.01)
    running = await desk.gate.after_starting(desk.ask())
    assert (await desk.agent.answer("s", desk.ran[0][1], "aisle")).status == "waiting"
    desk.gate.opened.set()
    assert results(await running) == ["Seat 7: aisle."]


async def test_a_tool_may_answer_its_own_call():
    @tool(answer=str)
    async def cached(ctx: Context):
        await ctx.agent.answer("s", ctx.call_id, "Known.")
        return Wait()

    assert results(await Desk(tools=[cached]).ask("cached")) == ["Known."]


async def test_the_users_next_message_answers_a_question_that_was_put_to_them():
    desk = Desk(wait=Wait("Window or aisle?", from_user=True))
    *events, turn = [event async for event in desk.agent.stream("seat plain", session_id="s")]
    assert (turn.status, turn.response) == ("waiting", "Window or aisle?")
    assert [event.text for event in events if isinstance(event, TextDelta)] == [turn.response]

    turn = await desk.agent.run("Aisle.", session_id="s", key="k")
    assert said(turn) == [("user", "Aisle."), ("tool", "Seat 7: aisle."), ("assistant", "How many bags?")]
    assert await desk.agent.run("Aisle.", session_id="s", key="k") == turn

    turn = await desk.ask("2")
    assert (turn.status, results(turn), turn.pending) == ("done", ["2"], [])


async def test_a_message_that_is_no_answer_closes_the_question_and_runs_as_a_turn():
    desk = Desk(wait=Wait("Window or aisle?", from_user=True))
    await desk.ask()
    assert (await desk.agent.invoke("ping", session_id="s")).pending  # A trigger is not the user's message.
    turn = await desk.ask("What does it cost?")
    assert (turn.status, status(turn), turn.pending, desk.steps) == ("done", ["unanswered"], [], ["seat"])
    assert desk.requests[-1].messages[-1].text == "What does it cost?"


async def test_a_message_that_was_sent_before_the_question_is_not_its_answer():
    desk = Desk(wait=Wait("Window or aisle?", from_user=True))
    desk.gate = Gate()
    running = await desk.gate.after_starting(desk.ask())
    version = (await desk.agent.get_state("s")).version
    queued = asyncio.create_task(desk.ask("window"))
    await anext(desk.agent.session("s").watch(after=version))
    desk.gate.opened.set()
    assert (await queued).pending == (await running).pending
    assert results(await desk.ask("aisle")) == ["Seat 7: aisle."]


FORM = {"type": "object", "properties": {"ok": {"type": "boolean"}}, "required": ["ok"]}


@pytest.mark.parametrize(
    ("type", "text", "answer"),
    [
        (str, " 42. ", " 42. "),
        (int, " 42. ", 42),
        (int, "4.5", MISSING),
        (float, "NaN", MISSING),
        (bool, "Yes!", True),
        (bool, "maybe", MISSING),
        (Literal["Window", 2], "window", "Window"),
        (Literal["Window", 2], "2", 2),
        (date, "2027-01-01", "2027-01-01"),
        (list[int], "[1, 2]", [1, 2]),
        (FORM, "no", {"ok": False}),
        (FORM, '{"ok": true}', {"ok": True}),
        (FORM, "[" * 100_000, MISSING),
    ],
    ids=range(13),
)
def test_a_message_is_read_as_the_answer_that_a_person_means(type, text, answer):
    assert (AnswerType.described if isinstance(type, dict) else AnswerType.of)(type).from_text(text) == answer


async def test_a_question_may_bring_its_own_schema():
    desk = Desk(wait=Wait("Which?", schema={"enum": ["A1", "B2"]}))
    [call] = (await desk.ask()).pending
    assert call.answer_schema == {"enum": ["A1", "B2"]}
    with pytest.raises(StateValidationError, match="answer: 'aisle' is not one of"):
        await desk.agent.answer("s", call.id, "aisle")
    assert results(await desk.agent.answer("s", call.id, "B2")) == ["Seat 7: B2."]


async def test_a_change_that_was_dropped_with_the_question_is_told_with_the_result():
    @tool(answer=str)
    def bad():
        return ToolResult(Wait(), memory={"count": -1})

    desk = Desk(tools=[bad])
    [call] = (await desk.ask("bad")).pending
    assert "a change was not saved" in results(await desk.agent.answer("s", call.id, "Yes"))[0]


@pytest.mark.parametrize("from_user", [True, False])
async def test_a_flow_goes_on_from_its_tool_node_with_the_answer(from_user):
    nodes = [
        Node("start", "trigger"),
        Node("bags", "tool", tool_name="plain"),
        Node("end", "prompt", prompt="{tools.bags} bags."),
    ]
    desk = Desk(
        wait=Wait("?", from_user=from_user),
        flows=Flow("f", nodes, [Edge("start", "bags"), Edge("bags", "end")]),
    )
    [call] = (await desk.ask("Hi")).pending
    turn = await (desk.ask("3") if from_user else desk.agent.answer("s", call.id, 3))
    assert turn.status == "done" and [request.instructions for request in desk.requests] == ["3 bags."]


async def test_methods_can_wait_and_be_answered():
    class Kiosk:
        name = "Gate 4"

        @tool(answer=str)
        def where(self):
            return Wait("Where to?")

        @where.answered
        def go(self, place):
            return f"From {self.name} to {place}."

    desk = Desk(tools=[Kiosk().where])
    [call] = (await desk.ask("where")).pending
    assert results(await desk.agent.answer("s", call.id, "Oslo")) == ["From Gate 4 to Oslo."]


async def test_mistakes_in_declaring_a_wait_are_named():
    def undeclared():
        return Wait("?")

    assert "@tool(answer=" in results(await Desk(tools=[undeclared]).ask("undeclared"))[0]
    with pytest.raises(SchemaError, match="waits for no answer"):
        tool(undeclared).answered(lambda answer: answer)
    with pytest.raises(SchemaError, match="must take the answer"):
        tool(undeclared, answer=str).answered(lambda: 1)
    with pytest.raises(SchemaError, match="'other', which is no parameter"):
        tool(undeclared, answer=str).answered(lambda answer, other: 1)
    with pytest.raises(SchemaError, match="executor"):
        tool(undeclared, answer=str, allow_execution_requests=True)
    for bad in ({"timeout": 0}, {"timeout": "1h"}, {"from_user": True}):
        with pytest.raises(StateValidationError):
            Wait(**bad)


async def test_lifespan_closes_a_question_when_it_expires():
    desk = Desk(wait=Wait("Which?", timeout=0.05))
    await desk.ask()

    async def closed():
        return status(await desk.agent.get_state("s"))

    async with desk.agent.lifespan(recover_seconds=0.01):
        assert await until(closed) == ["unanswered"]


async def test_a_tool_that_has_asked_is_never_said_not_to_have_run():
    nodes = [
        Node("start", "trigger"),
        Node("bags", "tool", tool_name="plain"),
        Node("end", "prompt", prompt="Bye."),
    ]
    desk = Desk(flows=Flow("f", nodes, [Edge("start", "bags"), Edge("bags", "end")]))
    [call] = (await desk.ask("Hi")).pending
    await desk.agent.update_state("s", goto="end")
    [moved_on] = results(await desk.agent.answer("s", call.id, 3))

    @tool(answer=str)
    async def last(ctx: Context):
        await ctx.agent.answer("s", ctx.call_id, "Yes")
        return ToolResult(Wait(), config={"disabled_tools": ["last"]})

    [disabled] = results(await Desk(tools=[last]).ask("last"))
    assert all("not acted on" in text and "not run" not in text for text in (moved_on, disabled))
