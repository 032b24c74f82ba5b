import asyncio

import pytest

from stateline import (
    Agent,
    ConflictError,
    Edge,
    Flow,
    Node,
    SessionNotFoundError,
    StateValidationError,
    TextDelta,
    VoiceSession,
    Wait,
    tool,
)
from stateline.agent.entry import send
from stateline.stores import Query
from stateline.testing import FunctionModel, ScriptedModel, ToolCall, replay
from tests.agent.helpers import Gate, Memory, Strict, commits, results, said, unhurried

WORDS = " ".join(f"w{n}" for n in range(30))
EIGHT = " ".join(WORDS.split()[:8])


async def test_the_model_sees_only_what_was_played_and_history_keeps_the_rest(store):
    agent = Agent(model=Strict([WORDS, "ok", "fine"]), store=store)
    voice = VoiceSession(agent, "s")
    first = await voice.hear("Talk")
    reply = first.messages[-1].id
    await voice.hear("Wait")
    late = await voice.interrupted(reply, EIGHT)
    assert await voice.interrupted(reply, EIGHT) == await voice.interrupted(reply, EIGHT + " w8") == late
    await voice.hear("So?")
    seen = agent.model.requests[-1].messages[1].text
    assert seen.startswith(EIGHT) and "cut" in seen and "w8" not in seen
    assert (await agent.get_state("s", at=first.state.version)).messages[-1].text == WORDS
    assert (late.session_type, (await commits(voice.session))[late.version - 1].author) == ("voice", "voice")


async def test_a_reply_of_which_nothing_was_played_is_removed(store):
    voice = VoiceSession(Agent(model=Strict([WORDS]), store=store), "s")
    reply = (await voice.hear("Talk")).messages[-1].id
    assert not (await voice.interrupted(reply, WORDS)).messages[-1].interrupted
    for id, heard, path in ((reply, "other words", "heard"), ("nope", "", "message_id")):
        with pytest.raises(StateValidationError, match=path):
            await voice.interrupted(id, heard)
    assert [said(await voice.interrupted(reply, "")) for _ in "12"] == [[("user", "Talk")]] * 2


async def test_a_reply_that_is_still_streaming_is_stopped_and_cut(store):
    voice = VoiceSession(unhurried(Agent(model=Strict([WORDS]), store=store)), "s")
    async for event in voice.stream("Talk"):
        if isinstance(event, TextDelta) and event.text == "w11 ":
            state = await voice.interrupted(event.message_id, EIGHT)
    assert (said(state), event.status) == ([("user", "Talk"), ("assistant", EIGHT)], "cancelled")


async def test_barge_in_keeps_a_finished_tool_and_does_not_run_it_again(store):
    gate, booked = Gate(), []

    async def answer(request):
        if request.messages[-1].role == "tool":
            await gate.hold()
        return "Booked."

    nodes = [
        Node("start", "trigger"),
        Node("book", "tool", tool_name="book"),
        Node("say", "prompt", prompt="Say."),
    ]
    flow = Flow("f", nodes, [Edge("start", "book"), Edge("book", "say")])
    book = tool(lambda: booked.append(1), name="book")
    voice = VoiceSession(Agent(model=FunctionModel(answer), tools=[book], flows=flow, store=store), "s")
    first = await gate.after_starting(voice.hear("Book it"))
    second = await voice.hear("Hello?")
    assert ((await first).status, second.response, booked) == ("cancelled", "Booked.", [1])


async def test_a_correction_replaces_the_words_and_is_answered(store):
    gate = Gate()

    async def echo(request):
        if request.messages[-1].text == "Austin":
            await gate.hold()
        return f"To {request.messages[-1].text}"

    voice = VoiceSession(Agent(model=FunctionModel(echo), store=store), "s")
    running = await gate.after_starting(voice.hear("Austin", message_id="m"))
    await voice.correct("m", "Bostin")
    turn = await voice.correct("m", "Boston")
    assert said(turn.state) == [("user", "Boston"), ("assistant", "To Boston")]
    assert (turn.state.messages[0].id, (await running).status) == ("m", "cancelled")
    assert await voice.correct("m", "Boston") is await voice.correct("m", "Boston!", respond=False) is None
    assert said(await voice.session.get()) == [("user", "Boston!"), ("assistant", "To Boston")]
    with pytest.raises(StateValidationError, match="no user message"):
        await voice.correct(turn.messages[-1].id, "x")


async def test_a_correction_of_earlier_words_keeps_the_talk_since(store):
    voice = VoiceSession(Agent(model=Strict(["a", "b", "c"]), store=store), "s")
    await voice.hear("Austin", message_id="m")
    await voice.hear("Today")
    texts = [m.text for m in (await voice.correct("m", "Boston")).state.messages]
    assert texts[:4] == ["Boston", "a", "Today", "b"] and "Boston" in texts[4]


@pytest.mark.parametrize("respond", [True, False])
async def test_a_correction_denies_what_the_misheard_words_asked_for(store, respond):
    pay = tool(lambda: pytest.fail("It ran."), name="pay", approval=True)
    voice = VoiceSession(Agent(model=Strict([ToolCall("pay"), "ok"]), tools=[pay], store=store), "s")
    await voice.hear("Pay", message_id="m")
    await voice.correct("m", "Hey", respond=respond)
    state = await voice.session.get()
    assert state.pending == [] and "misheard" in results(state)[0]


async def test_a_correction_returns_to_the_node_that_heard_it_and_repeats_no_effect(store):
    ran = []
    tools = [
        tool(lambda: ran.append("log"), name="log"),
        tool(lambda: ran.append("look"), name="look", idempotent=True),
    ]
    nodes = [
        Node("start", "trigger"),
        Node("ask", "prompt", prompt="Ask.", human_in_the_loop=True),
        *(Node(name, "tool", tool_name=name) for name in ("log", "look")),
        *(Node(name, "prompt", prompt=name) for name in ("yes", "no")),
    ]

    def agreed(state):
        return [m.text for m in state.messages if m.role == "user"][-1] == "Yes"

    edges = [Edge("start", "ask"), Edge("ask", "log"), Edge("log", "look"), Edge("look", "no")]
    flow = Flow("f", nodes, [*edges, Edge("look", "yes", condition=agreed)])
    model = FunctionModel(lambda request: request.instructions)
    voice = VoiceSession(Agent(model=model, tools=tools, flows=flow, store=store), "s")
    await voice.hear("Hi")
    assert (await voice.hear("Less", message_id="m")).response == "no"
    assert (await voice.correct("m", "Mess")).response == "no"
    assert (await voice.correct("m", "Yes")).response == "yes"
    assert ran == ["log", "look", "look", "look"]


async def test_words_that_are_still_queued_can_be_corrected(store):
    gate = Gate()
    model = Strict([ToolCall("slow"), "a", "b"])
    voice = VoiceSession(Agent(model=model, tools=[tool(gate.hold, name="slow")], store=store), "s")
    first = await gate.after_starting(voice.hear("Hi"))
    second = asyncio.create_task(voice.hear("Austin", message_id="m"))
    await anext(voice.session.watch(after=3))
    turn = await voice.correct("m", "Boston")
    await asyncio.gather(first, second)
    assert said(turn.state)[-2][1] == "Boston"


@pytest.mark.parametrize("respond", [True, False])
async def test_a_correction_takes_the_options_of_a_turn_and_checks_them_first(store, respond):
    pay = tool(lambda: pytest.fail("It ran."), name="pay", approval=True)
    voice = VoiceSession(Agent(model=Strict([ToolCall("pay"), "ok"]), tools=[pay], store=store), "s")
    before = (await voice.hear("Pay", message_id="m", owner="jane")).state
    with pytest.raises(SessionNotFoundError):
        await voice.correct("m", "Hey", respond=respond, owner="joe")
    with pytest.raises(TypeError, match="did you mean 'memory'"):
        await voice.correct("m", "Hey", respond=respond, memroy={})
    assert await voice.session.get() == before
    await voice.correct("m", "Hey", respond=respond, owner="jane", memory={"sure": True})
    assert (await voice.session.get()).memory == {"sure": True}


async def test_a_correction_survives_a_barge_in_that_removes_the_same_reply(store, monkeypatch):
    voice = VoiceSession(Agent(model=Strict(["To Austin.", "To Boston."]), store=store), "s")
    reply = (await voice.hear("Austin", message_id="m")).messages[-1].id

    async def send_after_a_barge_in(*arguments):
        await voice.interrupted(reply, "")
        return await send(*arguments)

    monkeypatch.setattr("stateline.agent.voice.send", send_after_a_barge_in)
    turn = await voice.correct("m", "Boston")
    assert said(turn.state) == [("user", "Boston"), ("assistant", "To Boston.")]


async def test_a_correction_that_is_refused_changes_nothing(store):
    pay = tool(lambda: pytest.fail("It ran."), name="pay", approval=True)
    voice = VoiceSession(Agent(Memory, model=Strict([ToolCall("pay")]), tools=[pay], store=store), "s")
    before = (await voice.hear("Pay", message_id="m")).state
    with pytest.raises(StateValidationError, match="count"):
        await voice.correct("m", "Hey", memory={"count": -1})
    assert await voice.session.get() == before


async def test_a_message_id_that_comes_again_replaces_nothing():
    voice = VoiceSession(Agent(model=FunctionModel(lambda _: "Noted."), store=":memory:"), "s")
    first = await voice.hear("I am allergic to penicillin", message_id="u1")
    assert await voice.hear("I am allergic to penicillin", message_id="u1") == first
    with pytest.raises(ConflictError, match="'u1'"):
        await voice.hear("Are you there?", message_id="u1")
    assert [m.text for m in (await voice.session.get()).messages] == ["I am allergic to penicillin", "Noted."]


LOOK, FOUND = "Let me look.", "It ships on Monday."


@pytest.mark.parametrize("named", ["first", "last", "turn"])
@pytest.mark.parametrize(
    ("heard", "kept"),
    [
        ("Let me", ["Let me", "7"]),
        ("Let me look. It  ships", [LOOK, "7", "It  ships"]),
        (f"{LOOK} {FOUND}", [LOOK, "7", FOUND]),
    ],
)
async def test_one_report_spans_text_a_call_and_more_text(named, heard, kept):
    model = Strict(["Hello.", [LOOK, ToolCall("find")], FOUND, "Yes?"])
    voice = VoiceSession(Agent(model=model, tools=[tool(lambda: "7", name="find")], store=":memory:"), "s")
    await voice.hear("Hi")
    turn = await voice.hear("Where is it?")
    await voice.hear("Wait")
    id = {"first": turn.messages[1].id, "last": turn.messages[-1].id, "turn": turn.id}[named]
    state = await voice.interrupted(id, heard)
    assert [m.text for m in state.messages] == ["Hi", "Hello.", "Where is it?", *kept, "Wait", "Yes?"]
    assert await voice.interrupted(id, heard) == await voice.interrupted(id, f"{LOOK} {FOUND}") == state
    with pytest.raises(StateValidationError, match="heard"):
        await voice.interrupted(turn.id, f"{LOOK} It is lost")


async def test_a_reply_that_was_played_in_full_ends_a_report_only_of_its_turn():
    model = Strict([[LOOK, ToolCall("find")], FOUND])
    voice = VoiceSession(Agent(model=model, tools=[tool(lambda: "7", name="find")], store=":memory:"), "s")
    turn = await voice.hear("Where is it?")
    assert await voice.interrupted(turn.messages[1].id, LOOK) == turn.state
    assert [m.text for m in (await voice.interrupted(turn.id, LOOK)).messages[1:]] == [LOOK, "7"]
    state = await voice.interrupted(turn.id, "")
    assert [(m.text, len(m.tool_calls)) for m in state.messages[1:]] == [("", 1), ("7", 0)]


@pytest.mark.parametrize("named", [0, -1])
async def test_a_report_reaches_into_a_second_reply_that_is_still_streaming(named):
    model = Strict([[LOOK, ToolCall("find")], WORDS])
    agent = unhurried(Agent(model=model, tools=[tool(lambda: "7", name="find")], store=":memory:"))
    voice, ids = VoiceSession(agent, "s"), []
    async for event in voice.stream("Where is it?"):
        if isinstance(event, TextDelta):
            ids.append(event.message_id)
            if event.text == "w11 ":
                state = await voice.interrupted(ids[named], f"{LOOK} {EIGHT}")
    assert ([m.text for m in state.messages[1:]], event.status) == ([LOOK, "7", EIGHT], "cancelled")


@pytest.mark.parametrize("below", [False, True], ids=["own", "a sub-agent's"])
@pytest.mark.parametrize(
    ("heard", "answers"), [("Boston?", []), ("Boston? Shall I", []), ("Boston? Shall I charge 900?", [True])]
)
async def test_only_a_question_that_was_heard_whole_takes_the_callers_answer(store, heard, answers, below):
    given = []

    @tool(answer=bool)
    def charge() -> Wait:
        return Wait("Shall I charge 900?", from_user=True)

    charge.answered(lambda yes: given.append(yes))
    billing = Agent(model=ScriptedModel([ToolCall("charge"), "Done."]), tools=[charge], store=":memory:")
    asks = billing.as_tool("billing", "Bill.") if below else charge
    model = ScriptedModel([["Boston?", ToolCall(asks.name, {"input": "Bill"} if below else {})], "Done."])
    async with billing, Agent(model=model, tools=[asks], store=store) as agent:
        voice = VoiceSession(agent, "s")
        state = await voice.interrupted((await voice.hear("Book it")).id, heard)
        assert len(state.pending) == len(answers)
        assert {row.waiting for row in agent.sessions.store.rows(Query(agent.name))} == {bool(answers)}
        await voice.hear("Yes.")
        report = await replay(agent, "s", live="none")
        assert report.same, report
    assert given == answers


async def test_the_same_correction_twice_at_once_is_answered_once(store):
    async with Agent(model=FunctionModel(lambda _: "Reply"), store=store) as agent:
        voice = VoiceSession(agent, "s")
        await voice.hear("Austin", message_id="u1")
        first, second = await asyncio.gather(*(voice.correct("u1", "Boston") for _ in range(2)))
        assert (first.status, second) == ("done", None)
        assert [message.text for message in (await agent.get_state("s")).messages] == ["Boston", "Reply"]
