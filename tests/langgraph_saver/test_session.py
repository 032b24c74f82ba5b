"""A thread is a session."""

import sqlite3
from contextlib import closing
from dataclasses import replace
from typing import TypedDict

import pytest
from langchain_core.messages import AIMessage, AIMessageChunk
from langgraph.graph import START, StateGraph
from langgraph.types import Command, interrupt

from stateline import DELETE, Agent, ConflictError, StatelineError
from stateline.cli import main
from stateline.testing import ScriptedModel
from tests.langgraph_saver.helpers import T, chain, echo, say, texts
from tests.langgraph_saver.test_values import Order


def triage(state):
    return {"value": Order(), "log": ["triaged"]}


def test_the_command_line_shows_blames_searches_and_checks_a_thread(store, saver, capsys):
    graph = chain(triage, ("sub", chain(echo)), saver=saver)
    for text in ("Where is my kettle?", "Hello?"):
        graph.invoke(say(text), T)

    def run(*arguments):
        assert not main([*arguments, "--store", store])
        return capsys.readouterr().out

    assert all(text in run("show", "t") for text in ("You said Where is my kettle?", "triaged", "late"))
    assert "triage" in run("blame", "t", "value.status")
    assert "kettle" in run("search", "kettles")
    assert "sub" in run("log", "t")
    run("check")


async def test_an_outside_edit_between_runs_reaches_the_graph(saver):
    graph = chain(echo, saver=saver)
    first = await graph.ainvoke(say("Hi", log=["old"]), T)
    session, note = saver.sessions.open("t"), {"role": "user", "content": "From a webhook"}
    await session.update(memory={"value": {"paid": True}, "log": DELETE}, messages=[note])
    values = await graph.ainvoke(say("And?"), T)
    assert (texts(values)[2:4], values["value"], values["log"]) == (
        ["From a webhook", "And?"],
        {"paid": True},
        [],
    )
    await session.rewind((await session.blame("value")).version - 1)
    assert await graph.ainvoke(None, T) == first


async def test_a_rewind_discards_the_later_checkpoints_with_their_interrupts_and_answers(saver, new_saver):
    paid = []

    def pay(state):
        interrupt(f"Pay {state['value']}?")
        paid.append(state["value"])
        return {"log": ["paid"]}

    async def position():
        state = await chain(pay, saver=new_saver()).aget_state(T)
        return state.values["value"], [each.value for each in state.interrupts], state.next

    graph, session, versions = chain(pay, saver=saver), saver.sessions.open("t"), []
    for given in ({"value": 500}, Command(resume=True), {"value": 5}):
        await graph.ainvoke(given, T)
        versions.append((await session.get()).version)
    for index, expected in (
        (1, (500, [], ())),
        (2, (5, ["Pay 5?"], ("pay",))),
        (0, (500, ["Pay 500?"], ("pay",))),
    ):
        await session.rewind(versions[index])
        assert await position() == expected
    await session.rewind(versions[1])
    await graph.ainvoke(Command(resume=True), T)
    assert paid == [500]
    assert 5 not in [state.values.get("value") async for state in graph.aget_state_history(T)]
    await graph.ainvoke({"value": 7}, T)
    assert await position() == (7, ["Pay 7?"], ("pay",))


async def test_a_run_that_is_rewound_stops(saver):
    async def rewind(state):
        await saver.sessions.open("t").rewind(1)
        return {"log": ["late"]}

    with pytest.raises(ConflictError, match="was rewound"):
        await chain(rewind, saver=saver).ainvoke(say("Hi"), T, durability="sync")


@pytest.mark.parametrize(
    "reply",
    [
        AIMessage([{"type": "text", "text": "wrong", "index": 0}], response_metadata={"kept": 1}),
        AIMessageChunk("wrong", response_metadata={"kept": 1}),
        {"role": "assistant", "content": "wrong", "kept": 1},
    ],
    ids=["blocks", "chunk", "dict"],
)
async def test_an_outside_edit_of_a_messages_text_reaches_the_graph_in_any_form(saver, new_saver, reply):
    def graph(saver):
        builder = StateGraph(TypedDict("State", {"messages": list})).add_node("a", lambda _: {})
        return builder.add_edge(START, "a").compile(saver)

    await graph(saver).ainvoke({"messages": [reply]}, T)
    assert (await graph(new_saver()).aget_state(T)).values["messages"] == [reply]
    session = saver.sessions.open("t")
    await session.update(messages=[replace((await session.get()).messages[0], content="right")])
    for each in (saver, new_saver()):
        await graph(each).ainvoke({}, T)
        [edited] = (await graph(each).aget_state(T)).values["messages"]
        assert dict(edited)["content"] == "right" and "kept" in str(edited) and type(edited) is type(reply)
        assert [message.text for message in (await session.get()).messages] == ["right"]


@pytest.mark.parametrize("place", ["memory", "message"])
async def test_an_outside_edit_cannot_choose_a_class_to_build(saver, place):
    graph = chain(triage, saver=saver)
    await graph.ainvoke(say("Hi"), T)
    session, typed = saver.sessions.open("t"), {"$type": [0, "fractions", "Fraction"], "$value": "1/2"}
    version = (await session.update(memory={"value": {"status": "late"}})).version
    assert (await graph.aget_state(T)).values["value"] == Order()
    message = {"role": "user", "content": "Hi", "metadata": {"langgraph_message": typed}}
    await session.update(**{"memory": {"log": [typed]}} if place == "memory" else {"messages": [message]})
    with pytest.raises(StatelineError, match="Fraction.*rewind"):
        await graph.aget_state(T)
    await session.rewind(version)
    assert (await graph.aget_state(T)).values["log"] == ["triaged"]


async def test_a_session_that_is_not_a_thread_is_not_overwritten(store, saver):
    graph = chain(echo, saver=saver)
    await saver.sessions.create("t", memory={"name": "Jane"})
    with pytest.raises(ConflictError, match="holds data"):
        await graph.ainvoke(say("Hi"), T)

    await graph.ainvoke(say("Hi"), other := {"configurable": {"thread_id": "u"}})
    await Agent(model=ScriptedModel(["Hello."]), store=store).run("Hi", session_id="u")
    with pytest.raises(ConflictError, match="turns of an agent"):
        await graph.ainvoke(say("Hi"), other)


async def test_an_agent_is_a_node_of_a_graph_on_the_same_database(store, saver):
    agent = Agent(model=ScriptedModel(["One.", "Two."]), store=store, name="shop")
    graph = chain(("shop", agent.compiled_graph), saver=saver)
    await graph.ainvoke(say("a"), T)
    assert texts(await graph.ainvoke(say("b"), T)) == ["a", "One.", "b", "Two."]


async def test_a_thread_with_an_owner_is_forgotten_by_another_process_and_starts_afresh(saver, new_saver):
    graph = chain(("sub", chain(echo)), saver=saver)
    await saver.sessions.create("t", owner="u1")
    await graph.ainvoke(say("Secret"), T)
    assert await new_saver().sessions.forget("u1") == 1
    assert texts(await graph.ainvoke(say("Hi"), T)) == ["Hi", "You said Hi"]


@pytest.mark.parametrize("nested", [False, True], ids=["a node", "a subgraph"])
@pytest.mark.parametrize("store_kind", ["sqlite"])
async def test_a_turn_stores_as_much_after_400_messages_as_after_4(store, saver, nested):
    graph = chain(("sub", chain(echo)) if nested else echo, saver=saver)

    def stored():
        with closing(sqlite3.connect(store)) as db:
            return db.execute("SELECT sum(length(body)) FROM commits").fetchone()[0]

    async def cost(id, length):
        config = {"configurable": {"thread_id": id}}
        await graph.ainvoke({"messages": [AIMessage(f"{n}") for n in range(length)]}, config)
        before = stored()
        await graph.ainvoke(say("Hi"), config, durability="sync")
        return stored() - before

    assert await cost("long", 400) < 1.2 * await cost("short", 4)
