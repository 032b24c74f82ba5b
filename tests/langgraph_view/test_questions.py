"""A tool's question is an interrupt, which is resumed with the answer."""

import pytest
from langchain_core.messages import ToolMessage
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.types import Command
from pydantic import ValidationError

from stateline import ConflictError, StateValidationError, Wait, tool
from stateline.testing import ToolCall
from tests.langgraph_view.helpers import S, say, shop, texts


def desk(approval=False):
    @tool(answer=int, approval=approval)
    def bags():
        ran.append("asked")
        return Wait("How many?")

    @bags.answered
    def count(answer):
        ran.append(answer)
        return Wait("Really?", schema={"type": "boolean"}) if answer == 9 else f"Got {answer}."

    ran = []
    return shop(ToolCall("bags", {}, "c1"), "Done.", tools=[bags]).compiled_graph, ran


def parent_of(graph):
    return StateGraph(MessagesState).add_node("desk", graph).add_edge(START, "desk").compile(InMemorySaver())


@pytest.mark.parametrize("wrap", [lambda graph: graph, parent_of], ids=["alone", "nested"])
class TestBoth:
    def test_each_question_is_resumed_with_an_answer_that_fits(self, wrap):
        graph, ran = desk()
        graph = wrap(graph)
        [asked] = graph.invoke(say("Hi"), S)["__interrupt__"]
        assert (asked.value["question"], asked.response_schema) == ("How many?", {"type": "integer"})
        with pytest.raises((StateValidationError, ValidationError), match="valid integer"):
            graph.invoke(Command(resume="many"), S)
        [again] = graph.invoke(Command(resume=9), S)["__interrupt__"]
        assert again.value["answer_schema"] == {"type": "boolean"} and again.value["id"] != asked.value["id"]
        done = graph.invoke(Command(resume={"id": again.value["id"], "answer": False, "by": "jane"}), S)
        assert (texts(done)[-2:], ran) == (["Got False.", "Done."], ["asked", 9, False])

    def test_a_call_is_approved_and_its_question_is_then_declined(self, wrap):
        graph, ran = desk(approval=True)
        graph = wrap(graph)
        id = graph.invoke(say("Hi"), S)["__interrupt__"][0].value["id"]
        [asked] = graph.invoke(Command(resume={"id": id, "approved": True}), S)["__interrupt__"]
        assert (asked.value["id"], asked.value["question"]) == (id, "How many?")
        assert graph.invoke(None, S)["__interrupt__"][0].value == asked.value
        done = graph.invoke(Command(resume={"id": id, "approved": False, "reason": "No."}), S)
        assert (texts(done)[-2], ran) == ("The tool's question was declined. Reason: No.", ["asked"])


def test_neither_a_message_nor_another_calls_answer_answers_a_question():
    graph, ran = desk()
    graph.invoke(say("Hi"), S)
    with pytest.raises(ConflictError, match="awaits an answer"):
        graph.update_state(S, {"messages": [ToolMessage("2", tool_call_id="c1")]})
    with pytest.raises(ConflictError, match="is for the call 'other'"):
        graph.invoke(Command(resume={"id": "other", "answer": 2}), S)
    assert graph.get_state(S).interrupts and ran == ["asked"]
