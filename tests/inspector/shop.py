"""An invented shop's agents, whose model does what the user's message says."""

import json
from typing import Annotated, Any, Literal

from pydantic import BaseModel, Field

from stateline import Add, Agent, Append, Context, Flow, Wait, tool
from stateline.testing import FunctionModel, ToolCall


class Customer(BaseModel):
    name: str | None = None
    tier: Literal["standard", "gold"] = Field("standard", description="Gold customers get shipping back.")


class Memory(BaseModel):
    customer: Customer = Customer()
    orders_seen: Annotated[list[str], Append] = []
    refunded: Annotated[int, Add] = 0
    notes: dict[str, Any] = {}


def find_order(ctx: Context[Memory], order_id: str) -> dict:
    """Look up one of the customer's orders."""
    ctx.memory.orders_seen.append(order_id)
    return {"item": "kettle", "price": 30}


@tool(approval=True)
def refund(ctx: Context[Memory], amount: int) -> str:
    """Pay an amount back."""
    ctx.memory.refunded += amount
    return f"Refunded {amount}."


@tool(answer=int)
def count(ctx: Context[Memory]) -> Wait:
    """Ask the warehouse."""
    return Wait("How many <b>kettles</b> are left?")


def obey(request):
    last = request.messages[-1]
    if last.role == "tool":
        return f"Done: {last.text}"
    match last.text.split(maxsplit=2):
        case ["call", name, arguments]:
            return ToolCall(name, json.loads(arguments))
        case ["fail"]:
            return RuntimeError("the model is on strike")
    return f"You said: {last.text}"


FLOW = """
name: refunds
nodes:
  - {name: start, type: trigger}
  - {name: lookup, type: tool, tool_name: find_order, parameters: {order_id: "7"}}
  - {name: ask, type: prompt, prompt: Ask what is wrong., human_in_the_loop: true}
  - {name: decide, type: junction}
  - {name: pay, type: tool, tool_name: refund, parameters: {amount: 30}}
  - {name: explain, type: prompt, prompt: Say that it needs a manager., human_in_the_loop: true}
  - {name: leave, type: jump, target: goodbye}
edges:
  - {source: start, target: lookup}
  - {source: lookup, target: ask}
  - {source: ask, target: decide}
  - {source: decide, target: pay, condition: "memory.customer.tier == 'gold'"}
  - {source: decide, target: ask, condition: "memory.refunded < 0"}
  - {source: decide, target: explain}
  - {source: explain, target: explain, condition: "memory.refunded > 99"}
  - {source: explain, target: leave}
  - {source: pay, target: leave}
"""


def flows():
    return [
        Flow.from_yaml(FLOW),
        Flow.from_yaml("{name: goodbye, nodes: [{name: bye, type: prompt, prompt: Bye.}]}"),
    ]


def shop(store, **options):
    return Agent(Memory, model=FunctionModel(obey), tools=[find_order, refund], store=str(store), **options)
