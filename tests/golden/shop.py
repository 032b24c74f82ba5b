"""The memory, tools and flows that the scenarios share. A change here changes the recordings."""

import asyncio
from functools import cache
from typing import Annotated

from pydantic import BaseModel, Field

from stateline import Add, Append, Context, Edge, Flow, Node, ToolResult, tool


class Memory(BaseModel):
    name: str = ""
    total: Annotated[int, Add, Field(le=1000)] = 0
    notes: Annotated[list[str], Append] = []


class Mood(BaseModel):
    happy: bool


_TOOL_OPTIONS = {
    "charge": {"allow_execution_requests": True},
    "fetch": {"idempotent": True, "allow_execution_requests": True},
    "refund": {"approval": True, "allow_execution_requests": True},
    "pay": {
        "approval": lambda ctx, arguments: 100 / arguments["amount"] < 1
    },  # An amount of 0 makes it raise.
    "offer": {"approval": True, "approval_ttl": 0.001},
    "crash": {"allow_execution_requests": True},
    "hang": {"timeout": 0.01},
}


def tool_maker(effect):
    """Return a function from a name to its tool. A tool awaits `effect`, which records and may pause it."""

    async def look() -> str:
        await effect("look")
        return "Looked."

    async def listen() -> dict:
        await effect("listen")
        return {"heard": True}

    async def charge(ctx: Context[Memory], amount: int = 5) -> str:
        await effect("charge", ctx.idempotency_key)
        ctx.memory.total += amount
        return f"The total is now {ctx.memory.total}."

    async def fetch(ctx: Context[Memory]) -> str:
        await effect("fetch", ctx.idempotency_key)
        ctx.memory.notes.append("fetched")
        return "Fetched."

    async def rename(ctx: Context[Memory], name: str) -> str:
        await effect("rename", ctx.idempotency_key)
        ctx.memory.name = name
        ctx.memory.notes.append("renamed")
        return "Renamed."

    async def refund(ctx: Context[Memory], amount: int = 3) -> str:
        await effect("refund", ctx.idempotency_key)
        ctx.memory.total -= amount
        return f"Refunded {amount}."

    async def pay(ctx: Context[Memory], amount: int) -> str:
        await effect("pay", ctx.idempotency_key)
        return f"Paid {amount}."

    async def offer() -> str:
        await effect("offer")
        return "Offered."

    async def crash(ctx: Context[Memory]) -> str:
        await effect("crash", ctx.idempotency_key)
        ctx.memory.name = "never saved"
        raise ValueError("Out of stock.")

    async def hang() -> str:
        await asyncio.Event().wait()

    async def report(fields: dict) -> ToolResult:
        await effect("report")
        return ToolResult(**fields)

    async def route(ctx: Context[Memory], node: str) -> str:
        await effect("route", ctx.idempotency_key)
        ctx.goto(node)
        return "Routed."

    functions = (look, listen, charge, fetch, rename, refund, pay, offer, crash, hang, report, route)
    by_name = {function.__name__: function for function in functions}
    return cache(lambda name: tool(by_name[name], **_TOOL_OPTIONS.get(name, {})))


def chain(*nodes, extra=(), edges=()):
    """A flow from the trigger `start` through `nodes` in order, with any `extra` nodes and other `edges`."""
    nodes = [Node("start", "trigger"), *nodes]
    in_order = [Edge(nodes[index].name, node.name) for index, node in enumerate(nodes[1:])]
    return Flow("shop", [*nodes, *extra], [*in_order, *edges])


def say(name, prompt=None, **fields):
    return Node(name, "prompt", prompt=prompt or f"Say {name}.", **fields)


def use(tool_name, **parameters):
    return Node(tool_name, "tool", tool_name=tool_name, parameters=parameters)


def checkout():
    """The options of an agent whose flow has an idempotent tool node, a plain one and a reply."""
    return {"tools": "fetch charge", "flows": chain(use("fetch"), use("charge", amount=5), say("bye"))}


def refunds():
    """The options of an agent whose flow has a tool node that needs approval."""
    flow = chain(use("refund", amount=3), say("bye"), extra=[Node("alarm", "trigger"), say("help")])
    return {"tools": "refund", "flows": flow}
