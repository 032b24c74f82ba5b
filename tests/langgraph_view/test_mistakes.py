"""Habits from LangGraph that mean something else here are refused, not half obeyed."""

import pytest
from langchain_core.messages import ToolMessage
from langgraph.types import Command, Overwrite

from stateline import ConflictError, SessionNotFoundError, StateValidationError
from tests.langgraph_view.helpers import S, at, paying, say, shop, texts


async def test_a_message_neither_changes_nor_answers_a_waiting_call():
    graph = shop(paying(500), "Ok.").compiled_graph
    asking = (await graph.ainvoke(say("Pay"), S))["messages"][-1]
    [call] = asking.tool_calls
    cheaper = asking.model_copy(update={"tool_calls": [call | {"args": {"amount": 5}}]})
    for message in (cheaper, ToolMessage("Paid in cash.", tool_call_id=call["id"])):
        with pytest.raises(ConflictError, match="`arguments`"):
            await graph.aupdate_state(S, {"messages": [message]})
        with pytest.raises(ConflictError, match="`arguments`"):
            await graph.ainvoke({"messages": [message]}, S)
    await graph.aupdate_state(S, {"messages": [asking.model_copy(update={"content": "One moment."})]})
    assert texts(await graph.ainvoke(Command(resume=True), S)) == ["Pay", "One moment.", "Paid 500.", "Ok."]


@pytest.mark.parametrize("memory", ["text", [1], Overwrite(None), {"items": Overwrite(["tea"])}])
async def test_a_first_write_of_what_is_no_memory_is_refused(memory):
    graph = shop().compiled_graph
    with pytest.raises(StateValidationError, match=r"must be an object|the whole memory"):
        await graph.aupdate_state(S, {"memory": memory})
    assert (await graph.aget_state(S)).values == {}


async def test_a_wrong_config_is_named():
    graph = shop("Hi.").compiled_graph
    with pytest.raises(StateValidationError, match="get_langgraph_config"):
        await graph.ainvoke(say("Hi"), "s")
    await graph.ainvoke(say("Hi"), S)
    with pytest.raises(SessionNotFoundError, match="not 99"):
        await graph.ainvoke(say("Hi"), at(99))
