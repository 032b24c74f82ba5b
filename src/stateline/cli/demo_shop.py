"""The demo's agent, which gives support for a small shop. It uses only the public API."""

from typing import Annotated, Any, Literal

from pydantic import BaseModel

from stateline import Add, Agent, Append, Context, Model, PerOwner, State, ToolResult

ORDERS: dict[str, dict[str, Any]] = {
    "1042": {"item": "desk lamp", "price": 45, "status": "arrives Friday"},
    "1017": {"item": "kettle", "price": 30, "status": "delivered"},
}
SHIPPING = 5


class Customer(BaseModel):
    name: str | None = None
    tier: Literal["standard", "gold"] = "standard"


class Memory(BaseModel):
    customer: Annotated[Customer, PerOwner] = Customer()
    orders_seen: Annotated[list[str], Append] = []
    orders_refunded: Annotated[list[str], Append, PerOwner] = []
    refunded: Annotated[int, Add] = 0


def remember_name(ctx: Context[Memory], name: str) -> str:
    """Note the customer's name."""
    ctx.memory.customer.name = name
    return "Noted."


def find_order(ctx: Context[Memory], order_id: str) -> dict[str, Any] | ToolResult:
    """Look up one of the customer's orders."""
    if order_id not in ORDERS:
        return ToolResult(None, error=f"No such order. The customer's orders are {', '.join(ORDERS)}.")
    if order_id not in ctx.memory.orders_seen:
        ctx.memory.orders_seen.append(order_id)
    return ORDERS[order_id]


def refund(ctx: Context[Memory], order_id: str) -> ToolResult:
    """Refund a delivered order. Gold customers get the shipping back too."""
    if ORDERS.get(order_id, {}).get("status") != "delivered":
        return ToolResult(None, error="Only a delivered order can be refunded.")
    if order_id in ctx.memory.orders_refunded:
        return ToolResult(None, error="That order is refunded already.")
    price, shipping = ORDERS[order_id]["price"], SHIPPING if ctx.memory.customer.tier == "gold" else 0
    memory = {"orders_refunded": [order_id], "refunded": price + shipping}
    return ToolResult({"price": price, "shipping": shipping}, memory=memory)


def instructions(state: State[Memory]) -> str:
    customer = state.memory.customer
    return (
        "You are the support agent of a small shop. Use your tools, and answer in a sentence or two."
        f" Prices are in dollars. The customer's name is {customer.name or 'not known yet'},"
        f" and their tier is {customer.tier}."
        f" Their refunded orders are: {', '.join(state.memory.orders_refunded) or 'none'}."
    )


def support_agent(model: str | Model, store: str, name: str) -> Agent[Memory]:
    tools = remember_name, find_order, refund
    return Agent(Memory, model=model, instructions=instructions, tools=tools, store=store, name=name)
