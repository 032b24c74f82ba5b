"""Real graphs on the saver."""

import asyncio
import signal
import subprocess
import sys
import threading
from pathlib import Path
from typing import Annotated, TypedDict

import pytest
from langchain_core.messages import AIMessage, HumanMessage, RemoveMessage, SystemMessage
from langgraph.channels.delta import DeltaChannel
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.func import entrypoint, task
from langgraph.graph import START, StateGraph
from langgraph.graph.message import REMOVE_ALL_MESSAGES
from langgraph.types import Command, Send, interrupt

from stateline import ConflictError, SessionExistsError
from tests.langgraph_saver.helpers import State, T, chain, echo, say, texts


def ask(state):
    return {"log": [interrupt("First?"), interrupt("Second?")]}


@pytest.mark.both_databases
@pytest.mark.parametrize("durability", ["async", "exit"])
async def test_each_interrupt_is_resumed_by_another_process(store, new_saver, call, durability):
    asked = []
    for input in (say("Hi"), Command(resume="a"), Command(resume={"b": (1, 2)})):
        values = await call(chain(echo, ask, saver=new_saver()), "invoke", input, T, durability=durability)
        asked += [each.value for each in values.get("__interrupt__", ())]
    assert (asked, values["log"]) == (["First?", "Second?"], ["a", {"b": (1, 2)}])
    assert texts(values) == ["Hi", "You said Hi"]


@pytest.mark.both_databases
async def test_a_nested_subgraph_is_interrupted_read_and_resumed(store, new_saver, call):
    def graph():
        return chain(("outer", chain(echo, ("inner", chain(ask)))), saver=new_saver())

    await call(graph(), "invoke", say("Hi"), T)
    inner = (await call(graph(), "get_state", T, subgraphs=True)).tasks[0].state.tasks[0].state
    assert (inner.next, texts(inner.values)) == (("ask",), ["Hi", "You said Hi"])
    await call(graph(), "invoke", Command(resume="a"), T)
    values = await call(graph(), "invoke", Command(resume="b"), T)
    assert (texts(values), values["log"]) == (["Hi", "You said Hi"], ["a", "b"])


async def test_a_subgraph_with_its_own_memory_keeps_its_own_conversation(new_saver, call):
    expert = chain(echo, saver=True)

    def consult(state):
        return {"value": texts(expert.invoke(say(f"({state['messages'][-1].text})")))}

    for text in ("a", "b"):
        values = await call(chain(consult, saver=new_saver()), "invoke", say(text), T)
    assert (texts(values), values["value"]) == (["a", "b"], ["(a)", "You said (a)", "(b)", "You said (b)"])


@pytest.mark.both_databases
async def test_time_travel_replays_and_forks_and_keeps_every_checkpoint(store, saver, call):
    graph = chain(echo, saver=saver)
    for text in ("One", "Two"):
        await call(graph, "invoke", say(text, value=text), T)
    before = await call.history(graph)
    asked = next(each for each in before if each.next == ("echo",) and len(each.values["messages"]) == 1)
    assert texts(await call(graph, "invoke", None, asked.config)) == ["One", "You said One"]

    edit = {"messages": [HumanMessage("Uno", id=asked.values["messages"][0].id)]}
    fork = await call(graph, "update_state", asked.config, edit)
    await call(graph, "invoke", None, fork)
    state = await saver.sessions.open("t").get()
    assert ([m.text for m in state.messages], state.memory["value"]) == (["Uno", "You said Uno"], "One")
    assert [each.values for each in (await call.history(graph))[-len(before) :]] == [e.values for e in before]
    assert texts(await call(graph, "invoke", say("Three"), before[0].config))[2:5:2] == ["Two", "Three"]


def edit_text(state):
    state["messages"][0].content += "!"


def edit_call(state):
    state["messages"][1].tool_calls[0]["args"]["n"] = True  # It was 1, which is equal.


def edit_order(state):
    arguments = state["messages"][1].tool_calls[0]["args"]
    arguments["n"] = arguments.pop("n")


def edit_empty(state):
    state["messages"][0].additional_kwargs["seen"] = 1


def edit_extra(state):
    state["messages"][0].mood = "calm"


def edit_channel(state):
    state["value"]["items"].append(2)


async def test_what_a_node_edits_in_place_is_stored_and_no_earlier_checkpoint_changes(new_saver, call):
    seen = []

    def watched(edit):
        def node(state):
            edit(state)
            seen.append(repr([state["messages"], state["value"]]))

        return edit.__name__, node

    edits = [*map(watched, (len, edit_text, edit_call, edit_order, edit_empty, edit_channel, edit_extra))]
    calling = AIMessage("", tool_calls=[{"id": "c", "name": "f", "args": {"n": 1, "m": 2}}])
    graph = chain(*edits, saver=new_saver())
    await call(graph, "invoke", {"messages": ["Hi", calling], "value": {"items": [1]}}, T, durability="sync")
    for reader in (graph, chain(*edits, saver=new_saver())):
        history = (await call.history(reader))[: len(edits)]
        assert [repr([each.values["messages"], each.values["value"]]) for each in history] == seen[::-1]


async def test_editing_a_result_changes_nothing_that_is_stored(saver, call):
    graph = chain(echo, saver=saver)
    calling = AIMessage("", tool_calls=[{"id": "c", "name": "f", "args": {}}])
    values = await call(graph, "invoke", {"messages": [calling, "Hi"], "value": [1]}, T)
    expected = repr(values)
    for _ in range(2):
        values["messages"][0].tool_calls[0]["args"]["x"] = 1
        values["messages"][1].response_metadata["x"] = 1
        values["messages"][2].content = "Changed"
        values["value"].append(2)
        values = (await call(graph, "get_state", T)).values
        assert repr(values) == expected


def summarise(state):
    if len(state["messages"]) > 4:
        kept = [SystemMessage("Summary", id="summary"), *state["messages"][-2:]]
        return {"messages": [RemoveMessage(REMOVE_ALL_MESSAGES), *kept]}
    return {}


def work(state):
    return {"log": [[state["value"], len(state["messages"])]]}


def crowd(saver):
    builder = StateGraph(State).add_node(echo).add_node(summarise).add_node(work).add_node("sub", chain(echo))
    builder.add_edge(START, "echo").add_edge("work", "sub").add_edge("sub", "summarise")
    builder.add_conditional_edges(
        "echo", lambda state: [Send("work", state | {"value": n}) for n in range(3)]
    )
    return builder.compile(saver, interrupt_before=["summarise"])


async def test_the_history_is_the_same_as_with_langgraphs_own_saver(saver, new_saver, call):
    def outline(values):
        values = values or {}
        return [(m.type, m.text) for m in values.get("messages", ())], values.get("log")

    histories = []
    for writer, reader in ((own := InMemorySaver(), own), (saver, new_saver())):
        for input in (say("One"), None, say("Two"), None, say("Three")):
            await call(crowd(writer), "invoke", input, T)
        histories.append(
            [
                (outline(s.values), s.next, s.metadata, [(t.name, outline(t.result)) for t in s.tasks])
                for s in await call.history(crowd(reader))
            ]
        )
    assert histories[0] == histories[1] and len(histories[0]) == 17
    authors = {commit.author async for commit in saver.sessions.open("t").history()}
    assert authors == {"api", "user", "langgraph", "echo", "work", "sub", "summarise"}


async def test_a_task_that_finished_beside_one_that_stopped_is_not_run_again(new_saver, call):
    runs = []

    def pay(state):
        runs.append("pay")
        return {"log": ["paid"]}

    def flaky(state):
        if "flaky" not in runs:
            runs.append("flaky")
            interrupt("Not yet")
        return {"log": ["done"]}

    builder = StateGraph(State).add_node(pay).add_node(flaky).add_edge(START, "pay").add_edge(START, "flaky")
    await call(builder.compile(new_saver()), "invoke", say("Go"), T)
    assert (await call(builder.compile(new_saver()), "invoke", None, T))["log"] == ["done", "paid"]
    assert runs.count("pay") == 1


def test_the_functional_api_keeps_its_tasks_results_and_previous_value(new_saver):
    runs = []

    @task
    def double(number):
        runs.append(number)
        return 2 * number

    def total(number, *, previous=None):
        return (previous or 0) + double(number).result() + interrupt("And?")

    inputs = (1, Command(resume=10), 2, Command(resume=100))
    results = [entrypoint(new_saver())(total).invoke(input, T) for input in inputs]
    assert (results[1::2], runs) == ([12, 116], [1, 2])


class Deltas(TypedDict):
    log: Annotated[list, DeltaChannel(lambda old, new: sum(new, old), snapshot_frequency=5)]


async def test_a_delta_channel_survives_pruning_and_copying(saver, new_saver, call):
    def graph(saver):
        return chain(("add", lambda state: {"log": [len(state["log"])]}), state=Deltas, saver=saver)

    for turn in range(4):
        await call(graph(saver), "invoke", {"log": [f"in {turn}"]}, T)
    await call(saver, "prune", ["t"])
    await call(saver, "copy_thread", "t", "copy")
    for config in (T, {"configurable": {"thread_id": "copy"}}):
        [only] = await call.history(graph(new_saver()), config)
        assert only.values["log"] == ["in 0", 1, "in 1", 3, "in 2", 5, "in 3", 7]
    with pytest.raises(SessionExistsError):
        await call(saver, "copy_thread", "t", "copy")


async def test_a_copy_of_an_interrupted_subgraph_is_resumed_by_itself(saver):
    graph, copy = chain(echo, ("sub", chain(ask)), saver=saver), {"configurable": {"thread_id": "copy"}}
    for input in (say("Hi"), Command(resume="a")):
        await graph.ainvoke(input, T)
    await saver.acopy_thread("t", "copy")
    await saver.adelete_thread("t")
    assert (await graph.ainvoke(Command(resume="b"), copy))["log"] == ["a", "b"]


async def test_deleting_the_last_run_takes_the_thread_and_the_session_back(saver, call):
    graph = chain(echo, saver=saver)
    for run in ("One", "Two"):
        await call(graph, "invoke", say(run, value=run), T | {"metadata": {"run_id": run}})
    await call(saver, "delete_for_runs", ["Two"])
    state = await saver.sessions.open("t").get()
    assert (len(state.messages), state.memory["value"]) == (2, "One")
    assert texts(await call(graph, "invoke", say("Three"), T))[::2] == ["One", "Three"]


async def race(new_saver, call, on_conflict, shared, node=echo, **options):
    """Run two turns that both read the thread before either writes to it."""
    barrier, first = threading.Barrier(2, timeout=60), new_saver(on_conflict=on_conflict)

    await call(chain(echo, saver=first), "invoke", say("Hi"), T)
    savers = [first, first if shared else new_saver(on_conflict=on_conflict)]
    for saver in set(savers):
        read = saver.aget_tuple

        async def read_together(config, read=read):
            found = await read(config)
            await asyncio.to_thread(barrier.wait)
            return found

        saver.aget_tuple = read_together
    graphs = [chain(("echo", node), saver=saver) for saver in savers]
    runs = (call(graph, "invoke", say(text), T, **options) for graph, text in zip(graphs, "AB", strict=True))
    return await asyncio.gather(*runs, return_exceptions=True)


@pytest.mark.both_databases
@pytest.mark.parametrize("shared", [True, False], ids=["one saver", "two savers"])
async def test_the_loser_of_a_race_raises_and_stores_no_checkpoint(store, new_saver, call, shared):
    lost, won = sorted(await race(new_saver, call, "raise", shared), key=lambda each: type(each) is dict)
    assert isinstance(lost, ConflictError)
    graph = chain(echo, saver=new_saver(on_conflict="raise"))
    history = await call.history(graph)
    assert (len(history), texts(history[0].values)) == (6, texts(won))
    assert texts(await call(graph, "invoke", say("Again"), T))[:5] == [*texts(won), "Again"]
    with pytest.raises(ConflictError, match="back in time"):
        await call(graph, "invoke", None, history[1].config)


async def test_with_sync_durability_the_loser_runs_no_node(new_saver, call):
    ran = []
    results = await race(new_saver, call, "raise", False, ran.append, durability="sync")
    assert ({type(each) for each in results}, len(ran)) == ({dict, ConflictError}, 1)


async def test_by_default_both_racers_finish_and_both_stay_in_the_history(new_saver, call):
    results = [texts(values) for values in await race(new_saver, call, "allow", False)]
    history = await call.history(chain(echo, saver=new_saver()))
    assert texts(history[0].values) in results
    assert sorted(texts(each.values) for each in history if not each.next)[1:] == results
    assert all(task.result for each in history for task in each.tasks)


KILLED = """
import asyncio, os, signal, sys
from stateline.langgraph import StatelineSaver
from tests.langgraph_saver.helpers import chain, echo, say

def die(state):
    os.kill(os.getpid(), signal.SIGKILL)

async def main():
    graph = chain(echo, ("sub", chain(("again", echo), ("pay", die))), saver=StatelineSaver(sys.argv[1]))
    arguments = say("Hi"), {"configurable": {"thread_id": "t"}}
    if sys.argv[2] == "sync":
        graph.invoke(*arguments, durability="sync")
    await graph.ainvoke(*arguments, durability="sync")

asyncio.run(main())
"""


@pytest.mark.parametrize("store_kind, mode", [("sqlite", "sync"), ("postgres", "async")])
def test_a_killed_run_goes_on_from_the_node_that_it_was_in(store, saver, mode):
    killed = subprocess.run([sys.executable, "-c", KILLED, store, mode], cwd=Path(__file__).parents[2])
    assert killed.returncode == -signal.SIGKILL

    def finished(state):
        pytest.fail("A node that had finished ran again.")

    sub = chain(("again", finished), ("pay", lambda state: {"log": ["paid"]}))
    graph = chain(("echo", finished), ("sub", sub), saver=saver)
    values = graph.invoke(None, T) if mode == "sync" else asyncio.run(graph.ainvoke(None, T))
    assert (texts(values), values["log"]) == (["Hi", "You said Hi", "You said You said Hi"], ["paid"])
