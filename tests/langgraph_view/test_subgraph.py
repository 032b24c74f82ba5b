"""The agent as a node of a real `StateGraph`."""

from typing import Annotated, Any

import pytest
from langchain_core.messages import HumanMessage
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.graph import START, MessagesState, StateGraph, add_messages
from langgraph.types import Command, RetryPolicy
from pydantic import BaseModel, ValidationError

from stateline import Context, ModelError, RemoveMessage, StateValidationError, tool
from stateline.testing import ToolCall
from tests.agent.helpers import Memory, commits
from tests.langgraph_view.helpers import ADD, S, paying, say, shop, texts

TWO_TURNS = ["Tea", "", "Added.", "Done.", "Tea", "Again?"]


class Shared(MessagesState):
    memory: Any
    topic: str


class Typed(BaseModel):
    messages: Annotated[list, add_messages]


def parent(agent, *, saves=True, state=Shared, before=lambda state: {}, **options):
    graph = StateGraph(state).add_node("before", before).add_node("shop", agent.compiled_graph, **options)
    graph.add_edge(START, "before").add_edge("before", "shop")
    return graph.compile(InMemorySaver() if saves else None)


async def stored(agent, id="s"):
    return [message.text for message in (await agent.get_state(id)).messages]


@pytest.mark.parametrize("blocking", [False, True])
@pytest.mark.parametrize("saves", [False, True])
async def test_a_parent_resends_everything_and_each_thing_is_stored_once(saves, blocking):
    agent = shop(ADD, "Done.", "Again?")
    graph = parent(agent, saves=saves)

    async def invoke(input):
        return graph.invoke(input, S) if blocking else await graph.ainvoke(input, S)

    first = await invoke(say("Tea", topic="drinks", memory={"total": 10}))
    second = await invoke(say("Tea") if saves else first | {"messages": [*first["messages"], "Tea"]})
    assert texts(second) == await stored(agent) == TWO_TURNS
    assert (second["memory"], second["topic"]) == (Memory(items=["tea"], total=11), "drinks")
    assert sum(len(commit.messages) for commit in await commits(agent.session("s"))) == len(TWO_TURNS)


async def test_a_transcript_that_is_resent_without_ids_is_stored_once():
    agent = shop(ADD, "Done.", "Again?", "Bye.")
    graph, transcript = parent(agent, saves=False, state=Typed), []
    for text in ("Tea", "Tea", "No"):
        transcript.append(("user", text))
        values = await graph.ainvoke({"messages": transcript}, S)
        transcript.append(("assistant", texts(values)[-1]))
    assert await stored(agent) == [*TWO_TURNS, "No", "Bye."]
    assert texts(values) == [text for _, text in transcript]


async def test_a_parent_without_a_thread_gets_a_session_for_each_call():
    agent = shop(ADD, "Done.", "Again?")
    graph = parent(agent, saves=False)
    first = await graph.ainvoke(say("Tea"))
    second = await graph.ainvoke(first | {"messages": [*first["messages"], "Tea"]})
    assert (texts(second), second["memory"].total) == (TWO_TURNS, 1)
    assert len((await agent.sessions.list()).items) == 2


async def test_a_parents_stale_copy_undoes_no_outside_write():
    agent = shop("One.", "Two.", "Three.")
    graph = parent(agent)
    heard, reply = (await graph.ainvoke(say("Tee"), S))["messages"]
    fixes = [HumanMessage("Tea", id=heard.id), RemoveMessage(reply.id)]
    await agent.update_state("s", memory={"user": {"name": "Jane"}, "total": 5}, messages=fixes)
    await graph.ainvoke(say("And?"), S)
    values = await graph.ainvoke(say("So?"), S)
    assert await stored(agent) == ["Tea", "And?", "Two.", "So?", "Three."]
    assert (texts(values)[0], values["memory"].user.name, values["memory"].total) == ("Tea", "Jane", 5)


async def test_a_parents_own_changes_land_unless_they_clash(caplog):
    def before(state):
        if memory := state.get("memory"):
            changed = memory.model_copy(update={"total": memory.total + 1, "count": 1})
            return {"memory": changed, "messages": [HumanMessage("[redacted]", id=state["messages"][0].id)]}
        return {}

    agent = shop("One.", "Two.")
    graph = parent(agent, before=before)
    await graph.ainvoke(say("My card is 4242"), S)
    await agent.update_state("s", memory={"total": 5, "count": 2})
    assert (await graph.ainvoke(say("And?"), S))["memory"] == Memory(total=6, count=2)
    assert (await stored(agent))[0] == "[redacted]" and "another writer changed count" in caplog.text


async def test_approvals_interrupt_the_parent_one_by_one():
    agent = shop([paying(1), paying(2)], paying(4), "Ok.")
    graph = parent(agent)
    values = await graph.ainvoke(say("Pay", memory={"total": 10}), S)
    assert graph.get_state(S, subgraphs=True).tasks[0].state.next == ("tools",)
    with pytest.raises(ValidationError, match="bool"):
        await graph.ainvoke(Command(resume="maybe"), S)
    for amount, answer in ((1, True), (2, False), (4, {"approved": True, "by": "ann"})):
        assert [asked.value["arguments"] for asked in values["__interrupt__"]] == [{"amount": amount}]
        values = await graph.ainvoke(Command(resume=answer), S)
    assert (values["memory"].total, texts(values)[-1]) == (15, "Ok.")
    assert texts(values) == await stored(agent)


async def test_a_retried_node_takes_up_its_turn_and_runs_no_tool_again():
    agent = shop(ADD, ModelError("down"), "Done.")
    retry = RetryPolicy(initial_interval=0, jitter=False, retry_on=ModelError)
    values = await parent(agent, retry_policy=retry).ainvoke(say("Tea"), S)
    assert (texts(values), values["memory"].total) == (TWO_TURNS[:4], 1)


@pytest.mark.parametrize(("subgraphs", "pieces"), [(False, ["Hi there."]), (True, ["Hi ", "there."])])
async def test_a_reply_reaches_the_parents_stream_once(subgraphs, pieces):
    stream = parent(shop("Hi there.")).astream(
        say("Hi"), S, stream_mode="messages", subgraphs=subgraphs, version="v2"
    )
    assert [part["data"][0].content async for part in stream] == pieces


def test_the_parent_streams_and_draws_the_agents_steps():
    graph = parent(shop(ADD, "Done."))
    steps = [(len(ns), *update) for ns, update in graph.stream(say("Tea"), S, subgraphs=True)]
    assert steps == [(0, "before"), (1, "agent"), (1, "tools"), (1, "agent"), (0, "shop")]
    assert {"shop:agent", "shop:tools"} <= graph.get_graph(xray=True).nodes.keys()


async def test_two_agents_share_a_parent_and_a_database(sqlite_store):
    one, two = (shop(f"{n}1", f"{n}2", name=n, store=sqlite_store) for n in "ab")
    graph = StateGraph(MessagesState).add_sequence([("a", one.compiled_graph), ("b", two.compiled_graph)])
    graph = graph.add_edge(START, "a").compile(InMemorySaver())
    await graph.ainvoke(say("Hi"), S)
    values = await graph.ainvoke(say("More"), S)
    assert texts(values) == await stored(two) == ["Hi", "a1", "b1", "More", "a2", "b2"]
    assert await stored(one) == texts(values)[:-1]


async def test_a_node_may_call_the_graph_twice_and_be_retried():
    agent = shop("One.", ModelError("down"), "Two.")

    async def twice(state):
        first = await agent.compiled_graph.ainvoke(state)
        return await agent.compiled_graph.ainvoke({"messages": [*first["messages"], "More"]})

    retry = RetryPolicy(initial_interval=0, jitter=False, retry_on=ModelError)
    graph = StateGraph(MessagesState).add_node(twice, retry_policy=retry).add_edge(START, "twice").compile()
    assert texts(await graph.ainvoke(say("Hi"), S)) == await stored(agent) == ["Hi", "One.", "More", "Two."]


async def test_a_parent_that_streams_events_gets_the_same_output():
    events = [event async for event in parent(shop(ADD, "Done.")).astream_events(say("Tea"), S, version="v2")]
    assert texts(events[-1]["data"]["output"]) == TWO_TURNS[:4]


@pytest.mark.parametrize("wrong", [{"arguments": {"amount": "all"}}, {"by": ""}])
async def test_a_parent_can_answer_again_after_an_answer_that_was_refused(wrong):
    graph = parent(shop(paying(1), "Ok."))
    await graph.ainvoke(say("Pay"), S)
    with pytest.raises(StateValidationError, match=next(iter(wrong))):
        await graph.ainvoke(Command(resume={"approved": True} | wrong), S)
    values = await graph.ainvoke(Command(resume={"approved": True, "arguments": {"amount": 2}}), S)
    assert values["memory"].total == 2


@pytest.mark.parametrize("elsewhere", ["deny", "cancel"])
async def test_a_parent_goes_on_from_a_call_that_was_closed_elsewhere(elsewhere, caplog):
    agent = shop(paying(1), "Sorry.")
    graph = parent(agent)
    [asked] = (await graph.ainvoke(say("Pay"), S))["__interrupt__"]
    await (agent.deny("s", asked.value["id"]) if elsewhere == "deny" else agent.cancel("s"))
    values = await graph.ainvoke(Command(resume=True), S)
    assert texts(values) == await stored(agent) and "denied" in texts(values)[2]
    assert values["memory"].total == 0 and "too late" in caplog.text


async def test_each_answer_meets_its_own_call_when_another_was_denied_elsewhere():
    agent = shop([paying(1), paying(2), paying(4)], "Ok.")
    graph = parent(agent)
    [asked] = (await graph.ainvoke(say("Pay"), S))["__interrupt__"]
    await agent.deny("s", asked.value["id"])
    for answer in (True, False, True):
        values = await graph.ainvoke(Command(resume=answer), S)
    assert values["memory"].total == 4 and texts(values) == await stored(agent)


async def test_a_parent_updates_the_agent_by_the_config_of_its_snapshot():
    agent = shop(paying(1), "Ok.")
    graph = parent(agent)
    await graph.ainvoke(say("Pay"), S)
    inner = (await graph.aget_state(S, subgraphs=True)).tasks[0].state
    await graph.aupdate_state(inner.config, {"memory": {"total": 10}})
    assert (await graph.aget_state(inner.config)).values["memory"].total == 0
    assert (await graph.ainvoke(Command(resume=True), S))["memory"].total == 11


@pytest.mark.parametrize(("own", "got"), [(None, "the parent's"), ("its own", "its own")])
async def test_the_parents_context_is_the_deps_of_an_agent_without_any(own, got):
    def whose(ctx: Context):
        return ctx.deps

    graph = parent(shop(ToolCall("whose", {}), "Ok.", tools=[whose], deps=own))
    assert texts(await graph.ainvoke(say("Hi"), S, context="the parent's"))[2] == got


def calling(agent, input):
    async def node(state):
        return await agent.compiled_graph.ainvoke(input)

    return StateGraph(MessagesState).add_node(node).add_edge(START, "node").compile()


@pytest.mark.parametrize("input", ["Hi", ["Hi"], {"question": "Hi"}, say("Hi", memory="a summary")])
async def test_a_node_is_refused_input_that_the_agent_would_not_hear(input):
    agent = shop()
    with pytest.raises(StateValidationError):
        await calling(agent, input).ainvoke(say("Hi"), S)
    assert not (await agent.sessions.list()).items


async def test_a_node_may_send_the_agent_a_command():
    agent = shop(paying(1), "Ok.")
    await agent.run("Pay", session_id="s")
    await calling(agent, Command(resume=True)).ainvoke({"messages": []}, S)
    assert await stored(agent) == ["Pay", "", "Paid 1.", "Ok."]


def amounts_asked(values):
    return [asked.value["arguments"]["amount"] for asked in values.get("__interrupt__", ())]


async def test_a_yes_does_not_approve_a_call_that_was_never_shown():
    graph = parent(shop(paying(5), ModelError("down"), paying(5000), "Ok."))
    await graph.ainvoke(say("Pay"), S)
    with pytest.raises(ModelError):
        await graph.ainvoke(Command(resume=True), S)
    assert amounts_asked(await graph.ainvoke(None, S)) == [5000]
    assert (await graph.ainvoke(Command(resume=False), S))["memory"].total == 5


async def test_a_yes_that_names_its_call_approves_no_other():
    graph = parent(shop(paying(5), paying(5000), "Ok."))
    [first] = (await graph.ainvoke(say("Pay"), S))["__interrupt__"]
    yes = Command(resume={"approved": True, "id": first.value["id"]})
    for input in (yes, None, yes):
        values = await graph.ainvoke(input, S)
        assert amounts_asked(values) == [5000]
    no = {"approved": False, "id": values["__interrupt__"][0].value["id"]}
    assert (await graph.ainvoke(Command(resume=no), S))["memory"].total == 5


async def test_a_parent_that_is_updated_at_an_interrupt_still_gets_its_call_decided():
    graph = parent(shop(paying(5), "Ok."))
    await graph.ainvoke(say("Pay"), S)
    await graph.aupdate_state(S, {"topic": "seen"})
    assert amounts_asked(await graph.ainvoke(Command(resume=True), S)) == [5]
    values = await graph.ainvoke(Command(resume=True), S)
    assert (values["memory"].total, texts(values)) == (5, ["Pay", "", "Paid 5.", "Ok."])


@pytest.mark.parametrize("way", ["after another graph", "within a subgraph"])
async def test_a_retry_under_another_task_id_runs_no_tool_again(way):
    within = way == "within a subgraph"
    agent = shop(ADD, *[ModelError("down")] * within, "Done.")
    faults = [] if within else [ModelError("down")]
    other = StateGraph(MessagesState).add_node("x", lambda state: {}).add_edge(START, "x").compile()
    inner = parent(agent, saves=False) if within else agent.compiled_graph

    async def node(state):
        await other.ainvoke(state)
        values = await inner.ainvoke(state)
        if faults:
            raise faults.pop()
        return {"messages": values["messages"]}

    retry = RetryPolicy(initial_interval=0, jitter=False, retry_on=ModelError)
    graph = StateGraph(MessagesState).add_node(node, retry_policy=retry).add_edge(START, "node").compile()
    assert texts(await graph.ainvoke(say("Tea"), S)) == await stored(agent) == TWO_TURNS[:4]


@pytest.mark.parametrize("total", [0, 10])
async def test_the_input_of_a_failed_node_is_not_written_again_with_the_next_message(total):
    graph = parent(shop(ADD, ModelError("down"), "Yes?"))
    with pytest.raises(ModelError):
        await graph.ainvoke(say("Tea", memory=Memory(total=total)), S)
    memory = (await graph.ainvoke(say("Hello?", memory=Memory(total=total, count=3)), S))["memory"]
    assert (memory.items, memory.total, memory.count) == (["tea"], total + 1, 3)


async def test_a_node_that_asks_again_about_the_same_messages_gets_a_new_reply():
    agent = shop("Draft.", "Better.")

    async def again(state):
        await agent.compiled_graph.ainvoke(state)
        return await agent.compiled_graph.ainvoke(state)

    graph = StateGraph(MessagesState).add_node(again).add_edge(START, "again").compile()
    assert texts(await graph.ainvoke(say("Write"), S))[-1] == "Better."


async def test_a_parent_can_mend_a_call_that_no_longer_fits_its_tool():
    agent = shop(paying(5), "Ok.")
    graph = parent(agent)
    await graph.ainvoke(say("Pay"), S)

    def pay(cents: int):
        return f"Paid {cents} cents."

    agent.tools["pay"] = tool(pay, approval=True)
    with pytest.raises(StateValidationError, match="cents"):
        await graph.ainvoke(Command(resume=True), S)
    values = await graph.ainvoke(Command(resume={"approved": True, "arguments": {"cents": 500}}), S)
    assert "Paid 500 cents." in texts(values)[2]
