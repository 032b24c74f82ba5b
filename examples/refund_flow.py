"""A refund as a flow. The customer is asked to return an order, the warehouse's webhook reports the parcel,
and a refund over $100 waits for a manager. Each step uses a new `Agent`, as separate processes would: all
that they share is the database. The webhook is delivered twice, and the money moves once."""

import asyncio
import os
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Annotated

from pydantic import BaseModel

from stateline import Add, Agent, Context, ToolResult, tool
from stateline.testing import ScriptedModel

MODEL = os.environ.get("STATELINE_MODEL") or ScriptedModel(
    ['{"order_id": "7"}', "Please send order 7 back.", "Your $250 is on its way."]
)


class Order(BaseModel):
    id: str = ""
    total: int = 0


class Memory(BaseModel):
    order: Order = Order()
    refunded: Annotated[int, Add] = 0


def find_order(ctx: Context[Memory], order_id: str) -> Order:
    """Look up one of this customer's orders."""
    ctx.memory.order = Order(id=order_id, total=250)
    return ctx.memory.order


@tool(approval=lambda ctx, arguments: arguments["amount"] > 100)
def refund(amount: int) -> ToolResult:
    """Pay dollars back."""
    return ToolResult(f"Refunded ${amount}.", memory={"refunded": amount})


def shop(store: Path) -> Agent[Memory]:
    flow = Path(__file__).with_name("refunds.yaml")
    return Agent(Memory, model=MODEL, tools=[find_order, refund], flows=flow, store=store)


async def main(store: Path) -> None:
    async with shop(store) as chat:
        turn = await chat.run("I want a refund for order 7.", session_id="jane")
        print("Agent:", turn.response)

    async with shop(store) as webhook:
        body = {"session_id": "jane", "event": "scan-1", "intact": True}
        for _ in range(2):
            turn = await webhook.invoke("parcel_scanned", body, key=body["event"])
            print("Webhook:", turn.status)

    async with shop(store) as desk:
        [call] = (await desk.sessions.approvals()).items
        print("Manager approves:", call.tool, call.arguments)
        turn = await desk.approve(call.session_id, call.id, by="manager")
        print("Agent:", turn.response)
        print("Refunded:", turn.state.memory.refunded)


if __name__ == "__main__":
    with TemporaryDirectory() as folder:
        asyncio.run(main(Path(folder, "shop.db")))
