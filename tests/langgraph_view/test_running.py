import pytest
from langgraph.types import Command

from stateline import ConflictError, Context, ModelError, StateValidationError
from stateline.testing import ToolCall
from tests.agent.helpers import Memory
from tests.langgraph_view.helpers import ADD, FLOW, S, at, paying, say, shop, texts


async def test_invoke_runs_a_turn_and_stores_resent_messages_once():
    graph = shop(ADD, "Done.", "Bye.").compiled_graph
    first = graph.invoke(say("Tea", memory={"total": 10}), S)
    assert (first["memory"], first["goto"]) == (Memory(items=["tea"], total=11), None)
    assert first["messages"][1].tool_calls[0]["args"] == {"item": "tea"}
    second = await graph.ainvoke(first | {"messages": [*first["messages"], "Thanks"]}, S)
    assert (texts(second), second["memory"]) == (
        ["Tea", "", "Added.", "Done.", "Thanks", "Bye."],
        first["memory"],
    )
    assert graph.invoke(None, S) == second


def test_the_context_is_the_tools_deps():
    def whoami(ctx: Context):
        return ctx.deps

    graph = shop(ToolCall("whoami"), "Ok.", tools=[whoami]).compiled_graph
    assert texts(graph.invoke(say("Who?"), S, context="jane"))[2] == "jane"


def test_no_input_finishes_a_failed_turn_or_follows_a_goto():
    graph = shop(ModelError("down"), "Asked.", "Bye.", "Bye again.", flows=FLOW).compiled_graph
    with pytest.raises(ModelError):
        graph.invoke(say("Hi"), S)
    assert graph.get_state(S).next == ("ask",)
    assert texts(graph.invoke(None, S)) == ["Hi", "Asked."]
    assert texts(graph.invoke(None, graph.update_state(S, {"goto": "bye"})))[-1] == "Bye."
    [update] = [u for u in graph.stream(Command(goto="bye"), S) if "bye" in u]
    assert texts(update["bye"]) == ["Bye again."]


def test_what_cannot_be_done_is_refused_before_a_turn():
    graph = shop("Hello.").compiled_graph
    graph.invoke(say("Hi"), S)
    with pytest.raises(ConflictError, match="fork it with `update_state"):
        graph.invoke(None, at(2))
    with pytest.raises(ConflictError, match="awaits a decision"):
        graph.invoke(Command(resume=True), S)
    with pytest.raises(StateValidationError, match="interrupt_before.*approval"):
        graph.invoke(say("Hi"), S, interrupt_before=["tools"])
    with pytest.raises(StateValidationError, match="did you mean 'values'"):
        list(graph.stream(say("Hi"), S, stream_mode="value"))
    assert graph.get_state(S).config == at(3)


def streamed(**options):
    return list(shop(["On it", ADD], "All done.").compiled_graph.stream(say("Tea"), S, **options))


def test_updates_name_each_step():
    asked, ran, answered = streamed()
    assert (texts(asked["agent"]), texts(answered["agent"])) == (["On it"], ["All done."])
    assert (texts(ran["tools"]), ran["tools"]["memory"].items) == (["Added."], ["tea"])


def test_values_start_with_the_input_and_follow_each_step():
    steps = [(len(values["messages"]), values["memory"].total) for values in streamed(stream_mode="values")]
    assert steps == [(1, 0), (2, 0), (3, 1), (4, 1)]


def test_messages_come_as_chunks_that_add_up():
    parts = streamed(stream_mode="messages")
    assert [(message.content, about["langgraph_node"]) for message, about in parts] == [
        *[("On ", "agent"), ("it", "agent"), ("", "agent")],
        *[("Added.", "tools"), ("All ", "agent"), ("done.", "agent")],
    ]
    whole = parts[0][0] + parts[1][0] + parts[2][0]
    assert (whole.content, whole.tool_calls[0]["args"]) == ("On it", {"item": "tea"})


def test_parts_take_the_shape_that_the_options_ask_for():
    modes = ["values", "updates"]
    assert [mode for mode, _ in streamed(stream_mode=modes)] == ["values", *["updates", "values"] * 3]
    assert streamed(stream_mode=modes, subgraphs=True)[0][:2] == ((), "values")
    assert streamed(stream_mode="values", version="v2")[0].keys() == {"type", "ns", "data", "interrupts"}
    assert texts(shop("Hi.").compiled_graph.invoke(say("Hi"), S, version="v2").value) == ["Hi", "Hi."]


async def test_closing_a_stream_cancels_its_turn():
    agent = shop("one two three")
    stream = agent.compiled_graph.astream(say("Count"), S, stream_mode="messages")
    await anext(stream)
    await stream.aclose()
    state = await agent.get_state("s")
    assert (state.status, state.messages[-1].text) == ("idle", "one ")


@pytest.mark.parametrize(
    ("answer", "result"),
    [
        (True, "Paid 5."),
        (False, "denied"),
        ({"approved": True, "arguments": {"amount": 3}}, "Paid 3."),
        ({"approved": False, "reason": "Too dear"}, "Too dear"),
    ],
)
def test_an_approval_is_an_interrupt(answer, result):
    graph = shop(paying(5), "Ok.").compiled_graph
    [asked] = graph.invoke(say("Pay"), S)["__interrupt__"]
    assert asked.value == {"id": asked.id, "tool": "pay", "arguments": {"amount": 5}}
    snapshot = graph.get_state(S)
    assert (snapshot.next, snapshot.interrupts, snapshot.tasks[0].interrupts) == (
        ("tools",),
        (asked,),
        (asked,),
    )
    assert list(graph.stream(None, S)) == [{"__interrupt__": (asked,)}]
    with pytest.raises(StateValidationError, match="resume: must be True, False"):
        graph.invoke(Command(resume="maybe"), S)
    values = graph.invoke(Command(resume=answer, update={"memory": {"count": 1}}), S)
    assert result in texts(values)[2] and "__interrupt__" not in values
    assert (texts(values)[3], values["memory"].count) == ("Ok.", 1)


def test_several_interrupts_are_answered_by_id():
    graph = shop([paying(1), paying(2)], "Ok.").compiled_graph
    one, two = graph.invoke(say("Pay"), S)["__interrupt__"]
    with pytest.raises(StateValidationError, match="several calls"):
        graph.invoke(Command(resume=True), S)
    values = graph.invoke(Command(resume={one.id: False, two.id: True}), S)
    assert (values["memory"].total, texts(values)[-1]) == (2, "Ok.")
