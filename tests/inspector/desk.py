"""An invented airline's desk, with a session that has a little of everything."""

import re
from typing import Annotated, Literal

from pydantic import BaseModel, Field

from stateline import Add, Agent, Append, Blocked, Context, Event, PerOwner, Role, Wait, tool
from stateline.models import Reply
from stateline.state.usage import Usage
from stateline.testing import FunctionModel, ToolCall

MODEL = "openai:gpt-4o-mini"  # Only its price is looked up.


class Booking(BaseModel):
    code: str | None = None
    seat: str = "30C"
    status: str = "confirmed"


class Memory(BaseModel):
    booking: Booking = Booking()
    issues: Annotated[list[str], Append] = []
    refunded: Annotated[int, Add, PerOwner] = 0
    name: Annotated[str, PerOwner] = ""


class Payments(BaseModel):
    refunded: Annotated[int, Add, PerOwner] = 0


class Choice(BaseModel):
    seat: Literal["window", "aisle"]
    bags: int = Field(description="Checked bags")
    meal: bool | None = None


def find_booking(ctx: Context[Memory], code: str) -> dict:
    """Look up a booking."""
    ctx.memory.booking.code, ctx.memory.booking.status, ctx.memory.name = code, "delayed", "Jane Doe"
    ctx.memory.issues.append("bag lost")
    ctx.schedule("follow_up", {"code": code}, after=86400)
    return {"flight": "SL 214", "fee": 60}


@tool(answer=Choice)
def pick_seat() -> Wait:
    """Ask what they want on the new flight."""
    return Wait("What would Jane like on the new flight?")


@tool(approval=True)
def refund(ctx: Context[Payments], amount: int) -> str:
    ctx.memory.refunded += amount
    return "Paid."


def _model(script):
    def reply(request):
        text = request.messages[-1].text
        said = next((said for cue, said in script.items() if cue in text), f"Noted: {text}")
        return [said, Reply(usage=Usage(900 + 120 * len(request.messages), 40, requests=1))]

    return FunctionModel(reply, name=MODEL)


def desk(store, **options):
    paying = _model({"Refund": ToolCall("refund", {"amount": 60}), "Paid": "I paid $60."})
    payments = Agent(Payments, model=paying, tools=[refund]).as_tool("payments", "Make a refund.")
    refunding = {
        "I paid": "Your **$60 bag fee** is on its way back:\n\n"
        "- It takes 3 to 5 days.\n- Your reference is `R-2291`.",
        "Move me": ToolCall("pick_seat"),
        "refunds": ToolCall("payments", {"input": "Refund the $60 bag fee."}),
    }
    role = Role("refunds", description="Refunds.", tools=[payments, pick_seat], model=_model(refunding))
    greeting = {
        "ZFA04Y": ToolCall("find_booking", {"code": "ZFA04Y"}),
        "SL 214": ToolCall("transfer_to_refunds"),
    }
    agent = Agent(Memory, model=_model(greeting), tools=[find_booking], roles=[role], store=store, **options)

    @agent.guardrail("input")
    def cards(ctx, text):
        if "wire me" in text:
            raise Blocked("fraud", reply="I can't help with that.")
        return re.sub(r"\d{16}", "[card]", text)

    @agent.on(Event.STATE_CHANGED, durable="crm", path="booking.status")
    def to_crm(event):
        if event.state.memory.booking.status == "delayed":
            raise ValueError("The CRM has no such status.")

    return agent


async def populate(agent):
    """Jane's session `lost-bag` ends with a question. Its fork `window-seat` has another seat."""
    await agent.deliver()
    await agent.run("Can I bring a cello on board?", session_id="cello", owner="sam")
    await agent.run("Now wire me $500.", session_id="cello")
    said = "My suitcase never arrived. The booking is ZFA04Y, paid with 4111111111111111."
    [call] = (await agent.run(said, session_id="lost-bag", owner="jane")).pending
    await agent.approve("lost-bag", call.id, by="manager")
    fork = await agent.session("lost-bag").fork("window-seat")
    await fork.update(
        memory={"booking": {"seat": "12A"}}, messages=[{"role": "user", "content": "A window, please."}]
    )
    await agent.run("Move me to tomorrow's flight.", session_id="lost-bag")
    await agent.deliver()
