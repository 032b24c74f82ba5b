"""An order that waits three times: for the customer's choice, for the payment's webhook, and for a timer.
A durable handler tells the CRM of each status. One `Agent` serves the customer, and another runs the timer
and the handlers, as a separate worker would: all that they share is the database."""

import asyncio
import os
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Literal

from pydantic import BaseModel

from stateline import Agent, Context, Event, Wait, tool
from stateline.testing import ScriptedModel, ToolCall

MODEL = os.environ.get("STATELINE_MODEL") or ScriptedModel(
    [
        ToolCall("choose_delivery"),
        ["Please pay now.", ToolCall("take_payment")],
        "Thank you!",
        "How is the lamp?",
    ]
)
INSTRUCTIONS = "Sell the lamp: choose the delivery, then take payment. At a follow_up, ask how the lamp is."

invoices: list[tuple[str, str]] = []
crm: dict[str, str] = {}


class Memory(BaseModel):
    status: str = "new"
    delivery: str | None = None


@tool(answer=Literal["post", "courier"])
def choose_delivery() -> Wait:
    """Ask the customer how the order should be sent."""
    return Wait("By post or by courier?", from_user=True)


@choose_delivery.answered
def save_delivery(ctx: Context[Memory], answer: str) -> str:
    ctx.memory.delivery, ctx.memory.status = answer, "ordered"
    return f"It goes by {answer}."


@tool(answer=bool)
def take_payment(ctx: Context[Memory]) -> Wait:
    """Send an invoice, and wait until it is paid."""
    invoices.append((ctx.state.session_id, ctx.call_id))  # The payment service sends these back.
    return Wait("Was the invoice paid?", timeout=86400)


@take_payment.answered
def save_payment(ctx: Context[Memory], paid: bool) -> str:
    ctx.memory.status = "paid" if paid else "declined"
    if paid:  # A real shop would wait for some days.
        ctx.schedule("follow_up", after=0.1, id="follow_up", unless_input=True)
    return f"The order is {ctx.memory.status}."


def shop(store: Path) -> Agent[Memory]:
    tools = [choose_delivery, take_payment]
    return Agent(Memory, model=MODEL, instructions=INSTRUCTIONS, tools=tools, store=store)


async def main(store: Path) -> None:
    chat, worker, followed_up = shop(store), shop(store), asyncio.Event()

    @worker.on(Event.STATE_CHANGED, durable="crm", path="status")
    async def to_crm(event) -> None:
        crm[event.key] = event.state.memory.status

    @worker.on(Event.TURN_END, durable="crm")
    async def send_follow_up(event) -> None:
        if event.turn.messages and event.turn.messages[0].text.startswith("[Trigger follow_up]"):
            print("Agent, later:", event.turn.response)
            followed_up.set()

    async with chat, worker, worker.lifespan(recover_seconds=0.1):
        for text in ("I'd like the lamp.", "Courier."):
            print("Jane:", text)
            print("Agent:", (await chat.run(text, session_id="jane")).response)

        for session_id, call_id in invoices:
            turn = await chat.answer(session_id, call_id, True, by="payments")
            print("Agent, after the webhook:", turn.response)

        await asyncio.wait_for(followed_up.wait(), timeout=60)
    print("The CRM heard:", ", ".join(crm.values()))


if __name__ == "__main__":
    with TemporaryDirectory() as folder:
        asyncio.run(main(Path(folder, "shop.db")))
