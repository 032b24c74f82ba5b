import pytest
from langchain_core.messages import HumanMessage
from langgraph.pregel.protocol import PregelProtocol
from langgraph.types import Overwrite, StateUpdate

from stateline import Agent, SessionNotFoundError, StateValidationError
from stateline.flowise import state_from_table
from tests.agent.helpers import Memory, Strict, commits
from tests.langgraph_view.helpers import ADD, FLOW, S, at, say, shop, texts


async def test_the_graph_and_the_agent_share_one_state(store):
    agent = shop("Hello.", flows=FLOW, store=store)
    graph, config = agent.compiled_graph, agent.get_langgraph_config("s")
    assert isinstance(graph, PregelProtocol)
    version = (await agent.run("Hi", session_id="s")).state.version
    update = {"memory": {"user": {"name": "Jane"}}, "messages": [HumanMessage("More")], "goto": "bye"}
    assert await graph.aupdate_state(config, update, as_node="crm") == at(version + 1)
    state, snapshot = await agent.get_state("s"), graph.get_state(config)
    assert (state.version, state.memory.user.name, state.goto) == (version + 1, "Jane", "bye")
    assert snapshot.values.keys() == {"memory", "messages", "goto"}
    assert (snapshot.values["memory"], texts(snapshot.values)) == (state.memory, ["Hi", "Hello.", "More"])
    assert (snapshot.next, snapshot.config, snapshot.parent_config) == (
        ("bye",),
        at(version + 1),
        at(version),
    )
    assert (snapshot.metadata["source"], snapshot.metadata["author"]) == ("update", "crm")
    graph.update_state(config, {"goto": None})
    assert graph.get_state(config).next == ()


def test_an_unknown_thread_reads_as_empty_and_its_first_write_makes_it():
    graph = shop(initial={"count": 3}).compiled_graph
    assert (graph.get_state(S).values, list(graph.get_state_history(S))) == ({}, [])
    graph.update_state(S, {"memory": {"total": 2}})
    assert graph.with_config(S).get_state({}).values["memory"] == Memory(count=3, total=2)
    with pytest.raises(SessionNotFoundError):
        graph.get_state(at(9))


@pytest.mark.parametrize(
    ("values", "problem"),
    [
        ({"memory": {"count": -1}, "messages": ["Hi"]}, "memory.count"),
        ({"memory": Memory.model_construct(count=-1)}, "memory.count"),
        ({"memory": 7}, "memory"),
        ({"goto": "by"}, "did you mean 'bye'"),
        ({"mesages": []}, "did you mean 'messages'"),
        ({"messages": [7]}, "messages.0"),
        ({"messages": [{"role": "usr", "content": "Hi"}]}, "messages.0"),
        ("Hi", "values"),
    ],
)
async def test_a_bad_write_names_its_cause_and_stores_nothing(values, problem):
    agent = shop(flows=FLOW)
    session, graph = await agent.sessions.create("s"), agent.compiled_graph
    await session.update(memory={"count": 1})
    for attempt in (
        graph.aupdate_state(S, values),
        graph.aupdate_state(at(1), values),
        graph.ainvoke(values, S),
    ):
        with pytest.raises(StateValidationError, match=problem):
            await attempt
    assert ((await session.get()).version, await session.branches()) == (2, ["main"])


@pytest.mark.parametrize(
    ("config", "problem"),
    [({}, "thread_id"), (at("1ef4-f797"), "checkpoint_id"), ({"configurable": {"thread_id": []}}, "text")],
)
def test_a_bad_config_names_its_cause(config, problem):
    with pytest.raises(StateValidationError, match=problem):
        shop().compiled_graph.get_state(config)


@pytest.mark.parametrize("declared", [False, True])
def test_a_patch_is_reduced_but_a_memory_that_was_read_is_not(declared):
    schema = state_from_table([{"key": "items", "type": "Append"}]) if declared else Memory
    graph = Agent(schema, model=Strict(["Ok."]), store=":memory:").compiled_graph

    def items(values):
        return values["memory"]["items"] if declared else values["memory"].items

    graph.update_state(S, {"memory": {"items": ["a"]}})
    written = graph.update_state(S, say("Hi", memory={"items": ["a"]}))
    read = graph.get_state(S).values
    assert (items(read), graph.update_state(S, read)) == (["a", "a"], written)
    items(read).append("b")
    assert items(graph.invoke(read, S)) == ["a", "a", "b"]
    graph.update_state(S, {"memory": Overwrite({"items": ["z"]})})
    read = graph.get_state(S).values
    assert (items(read), texts(read)) == (["z"], ["Hi", "Ok."])


async def test_history_is_newest_first_and_can_be_narrowed():
    graph = shop(ADD, "Done.").compiled_graph
    await graph.ainvoke(say("Tea"), S)
    await graph.aupdate_state(S, {"memory": {"count": 1}})
    history = [snapshot async for snapshot in graph.aget_state_history(S)]
    assert [s.config for s in history] == [at(version) for version in range(6, 0, -1)]
    assert [s.next for s in history] == [(), (), ("agent",), ("tools",), ("agent",), ()]
    assert [s.metadata["source"] for s in history] == ["update", *["loop"] * 3, "input", "input"]
    assert [graph.get_state(s.config) for s in history] == history
    assert list(graph.get_state_history(S, limit=2, before=at(5))) == history[2:4]
    assert list(graph.get_state_history(S, limit=1, filter={"author": "tool:add"})) == [history[2]]
    assert list(graph.get_state_history(at(3))) == [history[3]]
    assert list(graph.get_state_history(S, limit=0)) == []


async def test_an_update_of_an_old_checkpoint_forks():
    agent = shop("First.", "Second.")
    graph = agent.compiled_graph
    await graph.ainvoke(say("Hi"), S)
    fork = await graph.aupdate_state(at(2), {"memory": {"count": 5}})
    values = await graph.ainvoke(None, fork)
    assert (texts(values), values["memory"].count) == (["Hi", "Second."], 5)
    assert texts(graph.get_state(S).values) == ["Hi", "First."]
    assert await agent.session("s").branches() == ["main", fork["configurable"]["branch"]]


async def test_a_bulk_update_is_a_commit_for_each_superstep_or_none():
    agent = shop()
    graph, one = agent.compiled_graph, StateUpdate({"memory": {"total": 1}})
    first, last = StateUpdate(say("Gone"), "a"), StateUpdate({"messages": Overwrite(["Kept"])}, "b")
    assert graph.bulk_update_state(S, [[one, first], [one, last]]) == at(2)
    with pytest.raises(StateValidationError, match="memory.count"):
        await graph.abulk_update_state(S, [[one], [StateUpdate({"memory": {"count": -1}})]])
    with pytest.raises(StateValidationError, match="updates"):
        graph.bulk_update_state(S, [[]])
    values = graph.get_state(S).values
    assert (values["memory"].total, texts(values)) == (2, ["Kept"])
    assert [commit.author for commit in await commits(agent.session("s"))] == ["a", "b"]


async def test_the_drawing_shows_the_flow_or_the_tool_loop():
    def arrows(graph):
        return {(edge.source, edge.target, edge.data) for edge in graph.edges}

    flow = shop(flows=FLOW).compiled_graph.get_graph()
    assert arrows(flow) == {
        *[("__start__", "start", None), ("start", "ask", None), ("ask", "bye", "memory.count > 0")],
        *[("ask", "__end__", None), ("bye", "__end__", None)],
    }
    assert "start --> ask" in flow.draw_mermaid() and len(flow.to_json()["nodes"]) == 5
    assert ("tools", "agent", None) in arrows(await shop().compiled_graph.aget_graph())
