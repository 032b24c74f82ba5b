"""Roles share one session. Which of them answers is in the log."""

import pytest

from stateline import (
    Agent,
    Blocked,
    Context,
    Flow,
    ModelError,
    Node,
    Role,
    RoleChanged,
    SchemaError,
    StateValidationError,
    ToolResult,
    VoiceSession,
    tool,
)
from stateline.testing import FunctionModel, ScriptedModel, ToolCall
from tests.agent.helpers import Memory, Strict, commits, results

TO_REFUNDS, TO_BOOKING, TO_MAIN = (ToolCall(f"transfer_to_{name}") for name in ("refunds", "booking", "main"))


@tool(approval=True)
def refund(ctx: Context[Memory]) -> str:
    ctx.memory.total += 5
    return "Refunded."


def book() -> ToolResult:
    return ToolResult("Booked.", role="main")


def greet() -> str:
    return "Hello."


def desk(model, store=":memory:", refunds_model=None, **settings):
    refunds = Role(
        "refunds",
        description="Refunds and vouchers.",
        instructions=lambda state: f"Refund {state.memory.user.name}.",
        tools=[refund],
        model=refunds_model,
    )
    booking = Role("booking", instructions="Book.", tools=[book], handoffs=[refunds])
    options = {"instructions": "Triage.", "tools": [greet], "roles": [refunds, booking]}
    return Agent(Memory, model=model, store=store, **options, **settings)


def offered(request):
    return [spec.name for spec in request.tools]


async def test_a_handoff_is_one_commit_and_the_new_role_answers_in_the_same_turn(store):
    main, own = Strict([TO_REFUNDS]), Strict(["How much?", "Still me."], name="own")
    async with desk(main, store, own) as agent:
        *events, turn = [
            e async for e in agent.stream("Refund", session_id="s", memory={"user": {"name": "Ann"}})
        ]
        [handoff] = [
            c for c in await commits(agent.session("s")) if any(p == ("role",) for _, p, _ in c.changes)
        ]
    assert (turn.response, turn.state.role) == ("How much?", "refunds") and RoleChanged("refunds") in events
    assert [message.role for message in handoff.messages] == ["assistant", "tool"]
    assert [m.name for m in turn.messages if m.role == "assistant"] == ["main", "refunds"]
    assert offered(main.requests[0]) == ["greet", "transfer_to_refunds", "transfer_to_booking"]
    assert "Refunds and vouchers." in main.requests[0].tools[1].description
    assert offered(own.requests[0]) == ["refund", "transfer_to_booking", "transfer_to_main"]
    assert own.requests[0].instructions == "Refund Ann." and own.requests[0].messages[1].name is None
    async with desk(main, store, own) as restarted:
        assert (await restarted.run("Hello?", session_id="s")).response == "Still me."


async def test_a_role_has_only_its_own_tools_and_handoffs():
    model = Strict([TO_BOOKING, [ToolCall("greet"), TO_MAIN], ToolCall("book"), "Anything else?"])
    turn = await desk(model).run("Book")
    assert all(
        text.startswith("Error: unknown tool") and text.endswith("book, transfer_to_refunds.")
        for text in results(turn)[1:3]
    )
    assert (turn.state.role, model.requests[-1].instructions) == ("main", "Triage.")


async def test_the_calls_beside_a_transfer_run_and_only_the_first_transfer_counts():
    turn = await desk(Strict([[TO_REFUNDS, ToolCall("greet"), TO_BOOKING], "Here."])).run("Hi")
    assert turn.state.role == "refunds" and len(results(turn)) == 3 and results(turn)[-1] == "Hello."


async def test_a_waiting_call_belongs_to_the_role_that_made_it():
    model = Strict([TO_REFUNDS, ToolCall("refund"), TO_MAIN, "Back.", "It went through."])
    agent = desk(model)
    [call] = (await agent.run("Refund", session_id="s")).pending
    assert (await agent.run("Something else", session_id="s")).state.role == "main"
    turn = await agent.approve("s", call.id)
    assert (turn.state.memory.total, turn.state.role, model.requests[-1].instructions) == (
        5,
        "main",
        "Triage.",
    )


async def test_roles_that_hand_over_in_a_circle_stop_at_max_steps():
    model = FunctionModel(lambda request: TO_REFUNDS if request.instructions == "Triage." else TO_MAIN)
    turn = await desk(model, max_steps=6).run("Hi")
    assert (turn.status, turn.usage.requests) == ("step_limit", 6)


async def test_the_role_is_set_from_outside_lasts_across_a_failure_and_goes_back_with_a_rewind():
    agent = desk(ScriptedModel([TO_REFUNDS, ModelError("Down."), "Here."]))
    with pytest.raises(ModelError):
        await agent.run("Refund", session_id="s")
    turn, session = await agent.resume("s"), agent.session("s")
    assert turn.messages[-1].name == "refunds"
    assert (await agent.update_state("s", role="booking")).role == "booking"
    with pytest.raises(StateValidationError, match="did you mean 'refunds'"):
        await session.update(role="refund")
    assert (await (await session.copy(agent.sessions)).get()).role == "booking"
    assert [(await session.rewind(version)).role for version in (turn.state.version, 1)] == [
        "refunds",
        "main",
    ]


async def test_a_sessions_config_overrides_only_main_and_only_disabled_tools_filters_transfers():
    model = Strict([[TO_BOOKING], TO_REFUNDS, "Here."])
    config = {"instructions": "Mine.", "enabled_tools": [], "disabled_tools": ["transfer_to_booking"]}
    turn = await desk(model).run("Hi", config=config)
    assert "not enabled" in results(turn)[0] and turn.state.role == "refunds"
    assert [(r.instructions, offered(r)) for r in model.requests[1:]] == [
        ("Mine.", ["transfer_to_refunds"]),
        ("Refund None.", ["transfer_to_main"]),
    ]


async def test_main_stands_in_for_a_role_that_a_deploy_removed(store):
    async with desk(ScriptedModel([TO_REFUNDS, "Here."]), store) as agent:
        await agent.run("Refund", session_id="s")
    model = ScriptedModel([ToolCall("greet"), "Only me."])
    async with Agent(Memory, model=model, tools=[greet], store=store) as agent:
        assert results(await agent.run("Hi", session_id="s")) == ["Hello."]


async def test_a_reply_that_is_cut_off_or_that_no_model_wrote_records_its_role():
    agent = desk(ScriptedModel([TO_REFUNDS, ["Half a ", ModelError("Cut.")], "Fraud."]))
    with pytest.raises(ModelError):
        await agent.run("Refund", session_id="s")

    @agent.guardrail("output")
    def refuse(ctx, text):
        raise Blocked(reply="No.")

    replies = (await agent.resume("s")).state.messages[-2:]
    assert [(m.text, m.name) for m in replies] == [("Half a ", "refunds"), ("No.", "refunds")]


async def test_a_voice_correction_returns_to_the_role_that_heard_the_message():
    model = Strict([TO_REFUNDS, "How much?", "Where to?"])
    voice = VoiceSession(desk(model), "s")
    await voice.hear("Refund", message_id="m1")
    assert (await voice.correct("m1", "Rebook")).state.role == "main"
    assert model.requests[-1].instructions == "Triage."


@pytest.mark.parametrize(
    ("settings", "problem"),
    [
        (lambda: {"roles": [Role("main")]}, "is not 'main'"),
        (lambda: {"roles": [Role("two words")]}, "ASCII letters"),
        (lambda: {"roles": [Role("a"), Role("a")]}, "same name"),
        (lambda: {"roles": [Role("a", handoffs=["man"])]}, "did you mean 'main'"),
        (lambda: {"roles": ["a"]}, "list of Role"),
        (lambda: {"roles": [Role("a")], "tools": [tool(greet, name="transfer_to_a")]}, "name of a transfer"),
        (lambda: {"roles": [Role("a")], "flows": Flow("f", [Node("go", "trigger")], [])}, "not both"),
    ],
)
def test_a_team_that_cannot_work_is_refused(settings, problem):
    with pytest.raises(SchemaError, match=problem):
        Agent(model=ScriptedModel([]), store=":memory:", **settings())
