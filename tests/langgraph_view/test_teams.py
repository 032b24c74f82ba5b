"""Roles, sub-agents and guardrails under LangGraph."""

import pytest
from langgraph.types import Command
from pydantic import ValidationError

from stateline import StateValidationError
from tests.langgraph_view.helpers import S, say, texts
from tests.langgraph_view.test_questions import parent_of
from tests.support import team


@pytest.mark.parametrize("wrap", [lambda graph: graph, parent_of], ids=["alone", "nested"])
def test_a_blocked_message_blocks_no_later_one_and_a_wait_below_is_an_interrupt(wrap):
    graph = wrap(team.make(":memory:").compiled_graph)
    assert texts(graph.invoke(say("A fraud"), S))[-1] == "No."
    assert texts(graph.invoke(say("transfer_to_refunds"), S))[-1] == "Done."
    [asked] = graph.invoke(say("clerk/bank/pay"), S)["__interrupt__"]
    assert (asked.value["tool"], asked.value["via"]) == ("pay", ["clerk", "bank"])
    with pytest.raises((StateValidationError, ValidationError), match="amount"):
        graph.invoke(Command(resume={"approved": True, "arguments": {"amount": "all"}}), S)
    assert texts(graph.invoke(Command(resume=True), S))[-2:] == ["Done.", "Done."]
