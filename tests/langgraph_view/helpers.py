"""An agent with two tools, and short ways to say things to its graph."""

from stateline import Agent, Context, Edge, Flow, Node, ToolResult, tool
from stateline.testing import ToolCall
from tests.agent.helpers import Memory, Strict

S = {"configurable": {"thread_id": "s"}}
ADD = ToolCall("add", {"item": "tea"}, "c1")
FLOW = Flow(
    "f",
    [Node("start", "trigger"), Node("ask", "prompt", prompt="Ask."), Node("bye", "prompt", prompt="Bye.")],
    [Edge("start", "ask"), Edge("ask", "bye", condition="memory.count > 0")],
)


def at(version):
    return {"configurable": {"thread_id": "s", "checkpoint_ns": "", "checkpoint_id": str(version)}}


def add(item: str):
    return ToolResult("Added.", memory={"items": [item], "total": 1})


@tool(approval=True)
def pay(ctx: Context[Memory], amount: int):
    return ToolResult(f"Paid {amount}.", memory={"total": amount})


def shop(*replies, **options):
    return Agent(Memory, model=Strict(replies), **{"tools": [add, pay], "store": ":memory:"} | options)


def paying(amount):
    return ToolCall("pay", {"amount": amount})


def say(text, **more):
    return {"messages": [("user", text)], **more}


def texts(values):
    return [message.content for message in values["messages"]]
