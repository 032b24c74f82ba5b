import subprocess
import sys

import pytest
from langchain_core import messages as lc

from stateline import Message, Sessions, StateValidationError
from stateline.testing import ToolCall
from tests.agent.helpers import said
from tests.langgraph_view.helpers import S, shop

CALL = {"name": "add", "args": {"item": "tea"}, "id": "c1"}


async def test_langchain_messages_are_taken_wherever_messages_are():
    agent = shop("Sure.")
    await agent.sessions.create("s", messages=lc.SystemMessage("Be brief."))
    given = [
        lc.HumanMessage("Tea", id="h", name="jane"),
        lc.AIMessage("", tool_calls=[CALL]),
        lc.ToolMessage("Added.", tool_call_id="c1"),
        lc.AIMessageChunk("Wrong", id="a"),
    ]
    state = await agent.update_state("s", messages=given)
    assert state.messages[1] == Message("user", "Tea", name="jane", id="h")
    assert state.messages[2].tool_calls == (ToolCall("add", {"item": "tea"}, "c1"),)
    await agent.session("s").update(messages=[lc.RemoveMessage("a"), lc.HumanMessage("Green tea", id="h")])
    turn = await agent.run(lc.HumanMessage("Thanks"), session_id="s")
    assert said(turn.state) == [
        *[("system", "Be brief."), ("user", "Green tea"), ("assistant", "")],
        *[("tool", "Added."), ("user", "Thanks"), ("assistant", "Sure.")],
    ]


async def test_content_blocks_become_parts():
    blocks = [
        {"type": "text", "text": "Look", "id": "b1"},
        {"type": "image", "base64": "AA==", "mime_type": "image/png"},
        {"type": "file", "base64": "AA==", "mime_type": "application/pdf", "extras": {"filename": "a.pdf"}},
    ]
    reply = [{"type": "thinking", "thinking": "Hm"}, {"type": "tool_use", "id": "c1"}]
    session = await Sessions(store=":memory:").create(
        messages=[lc.HumanMessage(blocks), lc.AIMessage(reply, tool_calls=[CALL])]
    )
    asked, answered = (await session.get()).messages
    assert asked.content == [
        {"type": "text", "text": "Look"},
        {"type": "image_url", "image_url": {"url": "data:image/png;base64,AA=="}},
        {"type": "file", "file": {"filename": "a.pdf", "file_data": "data:application/pdf;base64,AA=="}},
    ]
    assert (answered.content, len(answered.tool_calls)) == (None, 1)
    with pytest.raises(StateValidationError, match="messages.0.content.0.type"):
        await session.update(messages=lc.HumanMessage([{"type": "video", "url": "a.mp4"}]))
    with pytest.raises(StateValidationError, match="messages.0.role"):
        await session.update(messages=lc.FunctionMessage("x", name="f"))


async def test_messages_that_are_read_and_written_back_lose_nothing():
    agent = shop()
    calls = (ToolCall("add", '{ "item":"tea" }'), ToolCall("add", "{broken"))
    stored = [
        Message("developer", "Be brief."),
        Message("user", [{"type": "text", "text": "Tea"}]),
        Message("assistant", None, calls, opaque={"model": "m", "data": 1}),
        Message("tool", "Error: no", tool_call_id=calls[0].id),
        Message("assistant", "Sor", interrupted=True),
    ]
    session, graph = await agent.sessions.create("s", messages=stored), agent.compiled_graph
    read = (await graph.aget_state(S)).values["messages"]
    assert [m.type for m in read] == ["system", "human", "ai", "tool", "ai"]
    assert (read[2].invalid_tool_calls[0]["args"], read[3].status) == ("{broken", "error")
    await graph.aupdate_state(S, {"messages": read})
    assert (await session.get()).version == 1
    await graph.aupdate_state(S, {"messages": [lc.RemoveMessage("__remove_all__"), "New", read[-1]]})
    state = await session.get()
    assert said(state) == [("user", "New"), ("assistant", "Sor")] and state.messages[-1] == stored[-1]


def test_the_core_works_without_langgraph_and_names_the_extra():
    code = """
import sys
sys.modules["langgraph"] = sys.modules["langchain_core"] = None
from stateline import Agent, run_sync
from stateline.testing import ScriptedModel
agent = Agent(model=ScriptedModel(["Hi"]), store=":memory:")
print(run_sync(agent.run("Hello")).response)
agent.compiled_graph
"""
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert done.stdout == "Hi\n"
    assert (
        "MissingExtraError: `compiled_graph` or `StatelineSaver` needs the 'langgraph' extra" in done.stderr
    )
