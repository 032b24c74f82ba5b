"""What the MindedJS agent offers. tests/agent/test_browser.py drives a real browser through the executor."""

import asyncio
import base64
from datetime import UTC, datetime
from typing import Any

import pytest
from pydantic import BaseModel, Field

from stateline import (
    Context,
    Event,
    Flow,
    Message,
    SessionBusyError,
    SessionNotFoundError,
    StatelineError,
    StateValidationError,
    StoreError,
    ToolExecutor,
    ToolResult,
    VoiceSession,
    tool,
)
from stateline.stores import open_store
from stateline.testing import FunctionModel, ToolCall
from tests.agent.helpers import Gate, commits, results, said

CDP_URL = "ws://127.0.0.1:9/devtools/browser/hush-hush-70ce2"  # Nothing connects to it.
NOON = datetime(2030, 1, 1, 12, tzinfo=UTC)

FLOW = """
name: Support
nodes:
  - {name: start, type: trigger, triggerType: manual}
  - {name: ask, type: promptNode, displayName: Ask, prompt: Which city, humanInTheLoop: true}
  - {name: route, type: junction}
  - {name: book, type: tool, toolName: book, parameters: {city: "{memory.topic}"}}
  - {name: again, type: jumpToNode, targetNodeId: ask}
  - {name: bye, type: promptNode, prompt: Goodbye}
edges:
  - {source: start, target: ask, type: stepForward}
  - {source: ask, target: route, type: stepForward}
  - {source: route, target: book, type: logicalCondition, condition: "memory.topic != null"}
  - {source: route, target: bye, type: promptCondition, prompt: They are done.}
  - {source: route, target: again, type: stepForward}
"""


class User(BaseModel):
    name: str | None = None
    email: str | None = Field(None, pattern="@")
    preferences: dict[str, str] = {}


class Order(BaseModel):
    id: str | None = None
    status: str | None = None


class Memory(BaseModel):
    user: User = User()
    order: Order = Order()
    topic: str | None = None
    external: Any = None
    last_action: str | None = None
    time: datetime | None = None


def book(city: str):
    return f"Booked {city}"


def parrot(request):
    """Says its prompt and the last thing that it heard."""
    heard = [message.text for message in request.messages if message.role == "user"]
    return f"{request.instructions}: {heard[-1]}"


@pytest.fixture
def make(scripted):
    return lambda *replies, **options: scripted(*replies, schema=Memory, **options)


@pytest.fixture
def support(make):
    return lambda *replies, **options: make(*replies, tools=[book], flows=Flow.from_yaml(FLOW), **options)


@pytest.fixture
async def agent(make):
    """It has the session "s", and a model that must not be asked."""
    agent = make()
    await agent.sessions.create("s", memory={"user": {"email": "a@b.no", "preferences": {"units": "km"}}})
    return agent


# The constructor


async def test_an_agent_is_a_schema_a_model_flows_and_tools(support):
    agent = support("Where?", '{"next": "again"}', "Where, again?", model_settings={"temperature": 0})
    assert (await agent.run("Hi", session_id="s")).state.node == "ask"
    assert (await agent.run("Hmm", session_id="s")).response == "Where, again?"
    turn = await agent.run("Oslo", session_id="s", memory={"topic": "Oslo"})
    assert (results(turn), turn.state.memory) == (["Booked Oslo"], Memory(topic="Oslo"))
    assert all(request.settings == {"temperature": 0} for request in agent.model.requests)


async def test_the_memory_saver_is_any_store(make, store):
    await make("Hello.", store=open_store(store)).run("Hi", session_id="s")
    assert said(await make().get_state("s")) == [("user", "Hi"), ("assistant", "Hello.")]


async def test_what_input_does_during_a_turn_is_the_applications_choice(make):
    gate = Gate()
    agent = make(
        ToolCall("slow"),
        "Stopped.",
        tools=[tool(gate.hold, name="slow")],
        on_busy=lambda state, input: "interrupt" if input == "Stop" else "reject",
    )
    first = await gate.after_starting(agent.run("Go", session_id="s"))
    with pytest.raises(SessionBusyError):
        await agent.run("Well?", session_id="s")
    assert (await agent.run("Stop", session_id="s")).response == "Stopped."
    assert (await first).status == "cancelled"


async def test_the_token_is_optional_and_never_stored(make):
    agent = make("ok", token="hunter2")
    await agent.run("Hi", session_id="s")
    assert (make().token, agent.token) == (None, "hunter2")
    assert "hunter2" not in repr([await commits(agent.session("s")), agent.model.requests])


async def test_a_trigger_names_its_session_or_a_function_finds_it(make):
    body = {"sessionId": "a", "ticket": {"id": "b"}}
    assert (await make("ok").invoke("hook", body)).state.session_id == "a"
    custom = make("ok", parse_session_id=lambda body: body["ticket"]["id"])
    assert (await custom.invoke("hook", body)).state.session_id == "b"


# Updating and reading state


async def test_memory_is_merged_at_every_depth(agent):
    await agent.update_state("s", memory={"user": {"name": "Kari", "preferences": {"language": "nb"}}})
    expected = User(name="Kari", email="a@b.no", preferences={"units": "km", "language": "nb"})
    assert (await agent.get_state("s")).memory.user == expected


async def test_messages_are_added_or_updated_by_id(agent):
    await agent.update_state("s", messages=[Message("user", "Hi", id="m"), Message("assistant", "Hello")])
    state = await agent.update_state("s", messages=[{"role": "user", "content": "Hey", "id": "m"}])
    assert said(state) == [("user", "Hey"), ("assistant", "Hello")]


async def test_memory_messages_goto_and_other_properties_are_one_commit(support):
    agent = support()
    session = await agent.sessions.create("s")
    await agent.update_state(
        "s",
        memory={"order": {"id": "7", "status": "paid"}, "last_action": "paid"},
        messages=[Message("assistant", "It is paid.")],
        goto="bye",
        metadata={"channel": "sms"},
    )
    state, (_, commit) = await session.get(), await commits(session)
    assert {change.path[0] for change in commit.changes} == {"memory", "goto", "metadata"}
    assert (commit.messages, state.goto, state.metadata) == (state.messages, "bye", {"channel": "sms"})
    assert (state.memory.order, state.memory.last_action) == (Order(id="7", status="paid"), "paid")


async def test_goto_overrides_the_next_step(support):
    agent = support(model=FunctionModel(parrot))
    await agent.run("Hi", session_id="s")
    await agent.update_state("s", goto="bye", memory={"topic": "Oslo"})
    turn = await agent.run("Oslo", session_id="s")
    assert (turn.response, results(turn), turn.state.goto) == ("Goodbye: Oslo", [], None)


async def test_the_state_has_the_id_typed_memory_messages_and_session_type(make):
    agent = make("Hello.", "Hello.")
    await agent.run("Hi", session_id="chat", memory={"user": {"name": "Kari"}})
    await VoiceSession(agent, "call").hear("Hi")
    chat, call = await agent.get_state("chat"), await agent.get_state("call")
    assert (chat.session_id, chat.memory.user.name, len(chat.messages)) == ("chat", "Kari", 2)
    assert (chat.session_type, call.session_type, call.memory.user.name) == ("text", "voice", None)


async def test_a_whole_memory_is_refused_as_a_patch(agent):
    with pytest.raises(StateValidationError, match="use `set`"):
        await agent.update_state("s", memory=Memory(topic="x"))


async def test_separate_updates_all_land_but_as_separate_commits(agent):
    patches = [{"order": {"id": "7"}}, {"order": {"status": "paid"}}]
    await asyncio.gather(*(agent.update_state("s", memory=patch) for patch in patches))
    state = await agent.get_state("s")
    assert (state.memory.order, state.version) == (Order(id="7", status="paid"), 3)


async def test_an_invalid_update_is_refused_whole(agent):
    before = await agent.get_state("s")
    with pytest.raises(StateValidationError, match=r"^Validation.*user\.email"):
        await agent.update_state("s", memory={"user": {"email": "nope"}}, messages=[Message("user", "Hi")])
    assert await agent.get_state("s") == before


async def test_a_missing_session_and_other_failures_can_be_told_apart(agent, break_store):
    for missing in (agent.get_state("x"), agent.update_state("x", memory={"topic": "a"})):
        with pytest.raises(SessionNotFoundError, match=r"^Session not found"):
            await missing
    break_store(agent.sessions.store, "append", StoreError("The disk is full."))
    with pytest.raises(StatelineError, match=r"^The disk is full"):
        await agent.update_state("s", memory={"topic": "a"})


# Who updates it


async def returns(order_id: str):
    return ToolResult("ok", memory={"order": {"id": order_id}})


async def mutates(ctx: Context[Memory], order_id: str):
    ctx.memory.order.id = order_id
    return "ok"


async def updates(ctx: Context[Memory], order_id: str):
    await ctx.agent.update_state(ctx.state.session_id, memory={"order": {"id": order_id}})
    return "ok"


@pytest.mark.parametrize(("fn", "with_result"), [(returns, True), (mutates, True), (updates, False)])
async def test_a_tool_returns_mutates_or_updates_state(make, fn, with_result):
    agent = make(ToolCall(fn.__name__, {"order_id": "7"}), "Done.", tools=[fn])
    turn = await agent.run("Order 7", session_id="s", memory={"order": {"status": "new"}})
    assert (results(turn), turn.state.memory.order) == (["ok"], Order(id="7", status="new"))
    commit = await agent.session("s").blame("order.id")
    assert results(commit) == ["ok"] * with_result


async def test_a_webhook_updates_state_in_the_middle_of_a_turn(make):
    gate = Gate()
    agent = make(
        ToolCall("slow"),
        "ok",
        tools=[tool(gate.hold, name="slow")],
        instructions=lambda s: repr(s.memory.time),
    )
    running = await gate.after_starting(agent.run("Go", session_id="s"))
    await make().update_state("s", memory={"external": {"paid": [1, 2]}, "time": NOON.isoformat()})
    gate.opened.set()
    assert (await running).state.memory == Memory(external={"paid": [1, 2]}, time=NOON)
    assert "2030" in agent.model.requests[-1].instructions


async def test_a_trigger_handler_updates_state(make):
    agent = make("ok", "ok")

    @agent.on(Event.TRIGGER)
    async def note(event):
        if event.trigger_name == "crm":
            await agent.update_state(
                event.session_id, memory={"last_action": event.trigger_name, "time": NOON}
            )

    assert (await agent.invoke("other", {"sessionId": "s"})).state.memory == Memory()
    assert (await agent.invoke("crm", {"sessionId": "s"})).state.memory == Memory(
        last_action="crm", time=NOON
    )


async def test_a_transcript_is_corrected_with_a_message_and_goto(support):
    agent = support(model=FunctionModel(parrot))
    state = (await VoiceSession(agent, "s").hear("Austin", message_id="m")).state
    await agent.update_state("s", messages=[Message("user", "Boston", id="m")], goto=state.node)
    turn = await agent.resume("s")
    assert (turn.state.messages[0].text, turn.response) == ("Boston", "Which city: Boston")


async def test_a_voice_session_does_that_correction_itself(support):
    voice = VoiceSession(support(model=FunctionModel(parrot)), "s")
    await voice.hear("Austin", message_id="m")
    state = (await voice.correct("m", "Boston")).state
    assert (said(state), state.node) == ([("user", "Boston"), ("assistant", "Which city: Boston")], "ask")


# The tool executor


@tool(allow_execution_requests=True)
def capture(ctx: Context[Memory], page: str):
    if not ctx.state.cdp:
        return ToolResult("Open a browser first.", error="There is no CDP URL.")
    if page == "gone":
        raise ConnectionError(f"Cannot reach {ctx.state.cdp.url}")
    image = base64.b64encode(b"\x89PNG").decode()
    return ToolResult({"page": page, "image": image}, memory={"last_action": page, "time": NOON})


@pytest.fixture
def execute(agent):
    executor = ToolExecutor(agent)
    executor.register_tools([capture, book])

    def execute(name, arguments, id="r", **options):
        return executor.execute_tool(name, arguments, session_id="s", request_id=id, **options)

    return execute


async def test_only_tools_that_opted_in_can_be_requested(execute):
    response = await execute("book", {"city": "Oslo"})
    assert response.result is None and "not registered" in response.error


async def test_a_request_gets_the_cdp_url_and_its_state_is_applied(agent, execute):
    response = await execute("capture", {"page": "home"}, cdp_url=CDP_URL)
    assert (response.error, response.result["page"]) == (None, "home")
    assert base64.b64decode(response.result["image"]) == b"\x89PNG"
    state = await agent.get_state("s")
    assert (state.memory.last_action, state.memory.time, state.cdp) == ("home", NOON, None)
    assert await execute("capture", {"page": "home"}, cdp_url=CDP_URL) == response
    assert await agent.get_state("s") == state


async def test_with_no_browser_a_tool_may_give_both_a_result_and_an_error(execute):
    await execute("capture", {"page": "home"}, "first", cdp_url=CDP_URL)
    response = await execute("capture", {"page": "home"})
    assert (response.result, response.error) == ("Open a browser first.", "There is no CDP URL.")


async def test_the_same_tool_has_no_browser_when_the_model_calls_it(make):
    turn = await make(ToolCall("capture", {"page": "home"}), "Sorry.", tools=[capture]).run("Go")
    assert "no CDP URL" in results(turn)[0]


async def test_a_failed_connection_is_an_error_that_keeps_the_url_secret(agent, execute, caplog):
    before = (await agent.get_state("s")).memory
    response = await execute("capture", {"page": "gone"}, cdp_url=CDP_URL)
    assert (response.error, (await agent.get_state("s")).memory) == (
        "the tool raised ConnectionError: Cannot reach [CDP URL]",
        before,
    )
    assert "hush-hush" not in repr(await commits(agent.session("s"))) + caplog.text


# The LangGraph view


async def test_the_compiled_graph_reads_and_updates_the_same_state(support):
    from langchain_core.messages import AIMessage, HumanMessage

    agent = support(model=FunctionModel(parrot))
    await agent.run("Hi", session_id="s", memory={"topic": "Oslo"})
    graph, config = agent.compiled_graph, agent.get_langgraph_config("s")
    values = (await graph.aget_state(config)).values
    assert [type(message) for message in values["messages"]] == [HumanMessage, AIMessage]
    assert dict(values["memory"])["topic"] == "Oslo"

    await graph.aupdate_state(config, {"messages": [HumanMessage("Never mind")], "goto": "bye"})
    assert (await agent.resume("s")).response == "Goodbye: Never mind"
    with pytest.raises(StateValidationError, match=r"user\.email"):
        await graph.aupdate_state(config, {"memory": {"user": {"email": "nope"}}})


async def test_update_state_takes_langchain_messages(agent):
    from langchain_core.messages import AIMessage, HumanMessage

    state = await agent.update_state("s", messages=[HumanMessage("Hi"), AIMessage("Hello")])
    assert said(state) == [("user", "Hi"), ("assistant", "Hello")]
