"""The simulated agent: its memory, tools and flow, and what its model and tools come up with."""

import json
from typing import Annotated, NamedTuple

from pydantic import BaseModel, Field

from stateline import Add, Append
from stateline.flows import Edge, Flow, Graph, Node
from stateline.log.migrations import Versions
from stateline.log.update import Update
from stateline.state.messages import Message, ToolCall
from stateline.state.results import Result
from stateline.turns.results import Question, ToolOutput


class Memory(BaseModel):
    balance: Annotated[int, Add, Field(ge=0)] = 10
    tags: Annotated[list[str], Append] = []
    """Each write adds a tag of its own, so that the checker can tell whether it was lost or repeated."""


class Tool(NamedTuple):
    takes_context: bool = False
    idempotent: bool = False
    approval: object = False
    approval_ttl: float | None = None
    answer_schema: object = None
    acts_on_answer: bool = False
    hands_over_to: str | None = None
    sub_agent: object = None


def is_large(arguments):
    return json.loads(arguments)["amount"] > 5


APPROVAL_TTL = 100
TOOLS = {
    "look": Tool(),
    "note": Tool(takes_context=True),
    "sync": Tool(takes_context=True, idempotent=True),
    "ping": Tool(idempotent=True),
    "pay": Tool(approval=True, approval_ttl=APPROVAL_TTL),
    "book": Tool(takes_context=True, idempotent=True, approval=True),
    "refund": Tool(takes_context=True, approval=is_large, approval_ttl=APPROVAL_TTL),
    "seat": Tool(takes_context=True, answer_schema={}, acts_on_answer=True),
    "poll": Tool(idempotent=True, approval=is_large, answer_schema={}, acts_on_answer=True),
    "count": Tool(answer_schema={}),
}
FLOW = Flow(
    "order",
    [
        Node("start", "trigger"),
        Node("hook", "trigger"),
        Node("ask", "prompt", prompt="Ask."),
        Node("charge", "tool", tool_name="pay"),
        Node("choose", "junction"),
        Node("store", "tool", tool_name="sync"),
        Node("confirm", "prompt", prompt="Confirm.", human_in_the_loop=True),
    ],
    [
        Edge("start", "ask", prompt="It is unclear."),
        Edge("start", "charge"),
        Edge("hook", "store"),
        Edge("ask", "charge"),
        Edge("charge", "choose", prompt="It failed."),
        Edge("charge", "confirm"),
        Edge("choose", "ask", prompt="It is unclear."),
        Edge("choose", "store"),
        Edge("confirm", "choose"),
    ],
)
VERSIONS = Versions(Memory, ())
NO_FLOWS, WITH_FLOW = (Graph(flows, {name: {} for name in TOOLS}, VERSIONS.schema) for flows in ((), FLOW))


def calling(random, id, tools):
    """A reply that calls these tools. Like some providers, it uses the same call ids in every reply."""
    calls = (ToolCall(tool, f'{{"amount":{random.choice((1, 9))}}}', f"c{n}") for n, tool in enumerate(tools))
    return Message("assistant", None, tuple(calls), id=id)


def reply(random, id, *, may_call):
    if not may_call or random.random() < 0.35:
        return Message("assistant", "Done.", id=id)
    return calling(random, id, random.choices([*TOOLS, *TOOLS, "unknown"], k=random.choice((1, 1, 2, 3))))


def question(random, output):
    """Make a tool's first run end in a question, unless it raised."""
    asked = Question("Which?", {}, timeout=random.choice((None, APPROVAL_TTL)))
    return output if output.raised else output._replace(question=asked)


def output(random, key, tool, memory, nodes):
    """What a tool leaves behind. If it returns a value, it also adds its effect's id to the tags."""
    if random.random() < 0.1:
        return ToolOutput(Result("raised", "Error: the tool raised"), "it raised", RuntimeError())
    spent, goto = random.choice((0, 0, 0, 4, 1000)), None
    if nodes and random.random() < 0.15:
        goto = random.choice([*nodes, "nowhere"])
    if tool.takes_context and random.random() < 0.6:
        edited = {"balance": memory["balance"] - spent, "tags": [*memory["tags"], key]}
        return ToolOutput(Result("ok", "ok"), draft=(memory, edited), update=Update(goto=goto))
    return ToolOutput(Result("ok", "ok"), update=Update({"balance": -spent, "tags": [key]}, goto=goto))
