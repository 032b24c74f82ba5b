"""An airline's desk. Triage hands over to one of two roles, and refunds go through a sub-agent that needs a
manager's approval. One guardrail keeps card numbers out of the log, and another holds back a promise."""

import asyncio
import os
import re
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Annotated

from pydantic import BaseModel

from stateline import Add, Agent, Blocked, Context, PerOwner, Role, tool
from stateline.testing import ScriptedModel, ToolCall

MODEL = os.environ.get("STATELINE_MODEL") or ScriptedModel(
    [
        ToolCall("transfer_to_seats"),
        ToolCall("change_seat", {"seat": "12A"}),
        "You now have 12A.",
        ToolCall("transfer_to_refunds"),
        ToolCall("payments", {"input": "Refund the $60 bag fee of booking ZFA04Y."}),
        ToolCall("refund", {"booking": "ZFA04Y", "amount": 60}),  # The sub-agent gives this and the next.
        "Refunded $60.",
        "Your $60 is on its way.",
        "I guarantee that it arrives tomorrow.",
    ]
)
CARD = re.compile(r"\b(?:\d[ -]?){12,18}\d\b")


class Memory(BaseModel):
    seat: str = "30C"
    refunded: Annotated[int, Add, PerOwner] = 0


class Payments(BaseModel):
    refunded: Annotated[int, Add, PerOwner] = 0  # The sub-agent shares this with the desk, by its name.


def change_seat(ctx: Context[Memory], seat: str) -> str:
    """Move the passenger to another seat."""
    ctx.memory.seat = seat
    return f"The seat is {seat}."


@tool(approval=True)
def refund(ctx: Context[Payments], booking: str, amount: int) -> str:
    """Pay back a number of dollars."""
    ctx.memory.refunded += amount
    return f"Paid ${amount} for {booking}."


def hide_cards(ctx: Context[Memory], text: str) -> str:
    return CARD.sub("[card]", text)


def no_promises(ctx: Context[Memory], text: str) -> None:
    if "guarantee" in text.lower():
        raise Blocked("It promises a date.", reply="Refunds usually take five working days.")


def desk(store: Path) -> Agent[Memory]:
    payments = Agent(Payments, model=MODEL, instructions="Make the refund, and report it.", tools=[refund])
    seats = Role(
        "seats",
        description="Changes of seat.",
        instructions=lambda state: f"Help with seats. The passenger has {state.memory.seat}.",
        tools=[change_seat],
    )
    refunds = Role(
        "refunds",
        description="Refunds of fares and fees.",
        instructions="Get the booking and the amount, and pass them to payments.",
        tools=[payments.as_tool("payments", "Make a refund.")],
    )
    triage = "Find out what the passenger needs, and hand over."
    agent = Agent(Memory, model=MODEL, instructions=triage, roles=[seats, refunds], store=store)
    agent.guardrail("input")(hide_cards)
    agent.guardrail("output")(no_promises)
    return agent


async def main(store: Path) -> None:
    async with desk(store) as chat, desk(store) as back_office:
        for text in (
            "Can I have 12A?",
            "Refund the $60 bag fee of ZFA04Y to 4111 1111 1111 1111.",
            "When will I have it?",
        ):
            turn = await chat.run(text, session_id="trip", owner="jane")
            print("Jane, as stored:", turn.messages[0].text)
            for call in await back_office.sessions.approvals():
                print("Manager approves:", *call.via, call.tool, call.arguments)
                turn = await back_office.approve(call.session_id, call.id, by="manager")
            print(f"{turn.state.role} ({turn.status}): {turn.response}")
        print(turn.state.memory)


if __name__ == "__main__":
    with TemporaryDirectory() as folder:
        asyncio.run(main(Path(folder, "desk.db")))
