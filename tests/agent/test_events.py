import asyncio

import pytest

from stateline import Agent, Context, Event, ModelError, SchemaError, StateValidationError, run_sync
from stateline.agent.inputs import trigger_input
from stateline.testing import ToolCall
from stateline.turns.admission import admit
from tests.agent.helpers import DEAD, Gate, Memory, Strict, commits, said, transition


def count(ctx: Context[Memory], to: int):
    ctx.memory.count = to
    return "counted"


def listening(agent, *events):
    heard = []
    for event in events:
        agent.on(event)(lambda payload, event=event: heard.append((event, payload)))
    return heard


async def test_each_event_comes_once_and_in_order(store):
    agent = Agent(Memory, model=Strict([ToolCall("count", {"to": 1}), "Done."]), tools=[count], store=store)
    heard = listening(agent, *set(Event) - {Event.STATE_CHANGED})
    turn = await agent.invoke("order", {"sessionId": "s", "id": 7})
    assert [event for event, _ in heard] == ["init", "trigger", "tool_result", "ai_message", "turn_end"]
    _, trigger, result, message, end = payloads = [payload for _, payload in heard]
    assert {payload.session_id for payload in payloads} == {"s"}
    assert (trigger.trigger_name, trigger.body) == ("order", {"sessionId": "s", "id": 7})
    assert (result.tool, result.result, result.error, message.text) == ("count", "counted", None, "Done.")
    assert end.turn == turn
    assert turn.messages[0].text == '[Trigger order] {"sessionId":"s","id":7}'
    assert (await commits(agent.session("s")))[1].author == "trigger:order"


async def test_a_handlers_update_reaches_the_next_step(store):
    agent = Agent(Memory, model=Strict(["ok"]), instructions=lambda s: repr(s.memory.items), store=store)

    @agent.on(Event.INIT)
    def greet(event):
        run_sync(agent.update_state(event.session_id, memory={"items": "init"}))

    @agent.on(Event.TRIGGER)
    async def note(event):
        await agent.update_state(event.session_id, memory={"items": event.trigger_name})

    await agent.invoke("hook", {"session_id": "s"})
    assert agent.model.requests[0].instructions == "['init', 'hook']"


async def test_handlers_that_write_do_not_recurse_for_ever(store):
    agent = Agent(Memory, model=Strict([]), store=store)

    @agent.on(Event.STATE_CHANGED)
    async def tally(event):
        await agent.update_state(event.session_id, memory={"total": 1})

    heard = listening(agent, Event.STATE_CHANGED)
    session = await agent.sessions.create("s")
    await session.update(memory={"count": 1})
    async with session.edit() as memory:
        memory.count = 2
    assert (await session.get()).memory.total == 2
    assert sorted(event.commit.version for _, event in heard) == [2, 3, 4, 5]


async def test_a_turn_end_handler_may_start_the_next_turn(store):
    agent = Agent(model=Strict(["1", "2"]), store=store)

    @agent.on(Event.TURN_END)
    async def follow_up(event):
        await agent.run("two", session_id=event.session_id)

    await agent.run("one", session_id="s")
    assert [m.text for m in (await agent.get_state("s")).messages] == ["one", "1", "two", "2"]


async def test_a_trigger_that_a_handler_declines_is_ignored_once(store):
    agent = Agent(model=Strict([]), store=store)
    heard = listening(agent, Event.TRIGGER)
    agent.on(Event.TRIGGER)(lambda event: False)
    turn = await agent.invoke("spam", {"sessionId": "s"}, key="k")
    assert (turn.status, turn.state.messages) == ("ignored", [])
    assert await agent.invoke("spam", {"sessionId": "s"}, key="k") == turn
    assert len(heard) == 1


async def test_a_failing_handler_is_never_silent(store, caplog):
    agent = Agent(model=Strict(["ok"]), store=store)
    errors = listening(agent, Event.ERROR)
    for event in (Event.AI_MESSAGE, Event.TRIGGER, Event.ERROR):
        agent.on(event)(lambda _: 1 / 0)
    assert (await agent.run("Hi", session_id="s")).status == "done"
    assert "AI_MESSAGE" in caplog.text and "ERROR failed" in caplog.text
    with pytest.raises(ZeroDivisionError):
        await agent.invoke("hook", {"sessionId": "s"})
    assert [type(event.error) for _, event in errors] == [ZeroDivisionError] * 2
    assert said(await agent.get_state("s")) == [("user", "Hi"), ("assistant", "ok")]


async def test_a_dropped_change_and_a_failed_model_are_errors(store):
    model = Strict([ToolCall("count", {"to": -1}), ModelError("down")])
    agent = Agent(Memory, model=model, tools=[count], store=store)
    heard = listening(agent, Event.ERROR, Event.TURN_END)
    with pytest.raises(ModelError):
        await agent.run("Go")
    assert [type(event.error) for _, event in heard] == [StateValidationError, ModelError]


async def test_a_trigger_with_no_session_says_which_key_is_missing(store):
    with pytest.raises(StateValidationError, match="`sessionId` or `session_id`"):
        await Agent(model=Strict([]), store=store).invoke("hook", {"sessionID": "s"})
    agent = Agent(model=Strict(["ok"]), store=store, parse_session_id=lambda body: body["chat"]["id"])
    with pytest.raises(StateValidationError, match="'chat'"):
        await agent.invoke("hook", {})
    assert (await agent.invoke("hook", {"chat": {"id": "c"}})).state.session_id == "c"


def test_an_unknown_event_is_named():
    with pytest.raises(SchemaError, match="did you mean 'TURN_END'"):
        Agent(model=Strict([])).on("turn_ended")


async def test_a_triggers_turn_is_listed_with_its_message(store):
    agent = Agent(model=Strict(["ok", "ok"]), store=store)
    agent.on(Event.TRIGGER)(lambda event: event.trigger_name != "spam")
    await agent.invoke("paid", "Order 7", session_id="s")
    await agent.invoke("spam", "Buy now", session_id="s")
    await agent.run("Hi", session_id="s")
    listed = [(turn.input, turn.status) async for turn in agent.session("s").turns()]
    assert listed == [("[Trigger paid] Order 7", "done"), (None, "ignored"), ("Hi", "done")]


HEARD_THEN_ANSWERED = [("user", "[Trigger paid] 7"), ("user", "Hello?"), ("assistant", "ok")]


async def queued(agent, awaitable):
    version = (await agent.get_state("s")).version
    task = asyncio.create_task(awaitable)
    await anext(commit async for commit in agent.session("s").watch(after=version) if "queued" in commit.note)
    return task


async def test_a_queued_trigger_that_is_interrupted_is_still_heard(store):
    gate = Gate()
    agent = Agent(model=Strict([ToolCall("hold"), "ok"]), tools=[gate.hold], store=store)
    heard = listening(agent, Event.TRIGGER)
    first = await gate.after_starting(agent.run("Hi", session_id="s"))
    trigger = await queued(agent, agent.invoke("paid", 7, session_id="s"))
    last = await queued(agent, agent.run("Hello?", session_id="s", on_busy="interrupt"))
    gate.opened.set()
    assert [(await turn).status for turn in (first, trigger, last)] == ["cancelled", "cancelled", "done"]
    assert (said((await last).state)[-3:], len(heard)) == (HEARD_THEN_ANSWERED, 1)


async def test_an_interrupt_waits_for_a_triggers_handlers(store):
    agent, gate = Agent(model=Strict(["ok"]), store=store), Gate()
    agent.on(Event.TRIGGER)(lambda event: gate.hold())
    trigger = await gate.after_starting(agent.invoke("paid", 7, session_id="s"))
    last = await queued(agent, agent.run("Hello?", session_id="s", on_busy="interrupt"))
    gate.opened.set()
    assert ((await trigger).status, said((await last).state)) == ("cancelled", HEARD_THEN_ANSWERED)


async def test_a_dead_workers_trigger_is_heard_before_the_next_message(store):
    agent = Agent(model=Strict(["ok"]), store=store)
    heard = listening(agent, Event.TRIGGER)
    await agent.sessions.create("s")
    input = trigger_input("paid", 7)
    transition(agent, lambda t: admit(t, input, "queue", DEAD))
    turn = await agent.run("Hello?", session_id="s")
    assert (said(turn.state), len(heard)) == (HEARD_THEN_ANSWERED, 1)
