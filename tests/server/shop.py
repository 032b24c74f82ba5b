"""The agent that the server's tests talk to. A message such as `/add pen` makes its model call that tool."""

import asyncio
import os
from pathlib import Path
from typing import Annotated, Literal

from pydantic import BaseModel, model_validator

from stateline import Add, Agent, Append, Context, ModelError, Wait, tool
from stateline.testing import FunctionModel, ToolCall

SECRET = "hush-4711"


class User(BaseModel):
    name: str = ""
    card: str = SECRET


class Memory(BaseModel):
    user: User = User()
    cart: Annotated[list[str], Append] = []
    notes: dict[str, str] = {}
    refunds: Annotated[int, Add] = 0
    risk: str = SECRET

    @model_validator(mode="after")
    def check_name(self):
        if self.user.name == "Mallory":
            raise ValueError(f"Mallory is barred, with risk {self.risk}")
        return self


@tool(allow_execution_requests=True)
def add(ctx: Context[Memory], text: str) -> str:
    """Put an item in the cart."""
    ctx.memory.cart.append(text)
    ctx.memory.risk = f"{SECRET} after {text}"
    return f"added {text}"


@tool(approval=True, allow_execution_requests=True)
def refund(ctx: Context[Memory], text: str) -> str:
    """Refund an item."""
    ctx.memory.refunds += 1
    return f"refunded {text}"


@tool(allow_execution_requests=True)
async def wait(ctx: Context[Memory], text: str) -> str:
    """Wait until a file exists. `NAME.waiting` tells the test that it has begun."""
    Path(f"{text}.waiting").touch()
    while not os.path.exists(text):
        await asyncio.sleep(0.01)
    ctx.memory.refunds += 10
    return "waited"


@tool(allow_execution_requests=True)
def browse(ctx: Context[Memory]) -> int:
    """Say how long the CDP URL is. Nothing connects to it."""
    return len(ctx.state.cdp.url) if ctx.state.cdp else 0


@tool
def private() -> str:
    """Only the model may call this."""
    return "private"


@tool(answer=Literal["window", "aisle"])
def seat(text: str) -> Wait:
    """Ask the user, and then staff, about a seat. `/seat staff` asks only staff."""
    return Wait(f"Is {SECRET} allowed there?") if text == "staff" else Wait("Which seat?", from_user=True)


@seat.answered
def choose(answer: str, text: str) -> str | Wait:
    return Wait(f"Is {SECRET} sure?") if (text, answer) == ("twice", "aisle") else f"seat {answer}"


@tool(answer=int)
async def quote(ctx: Context[Memory], text: str) -> Wait:
    """Call a service that answers by a webhook. It runs for as long as `wait` would."""
    Path(f"{text}.id").write_text(ctx.call_id)
    await wait(ctx, text)
    return Wait()


def respond(request):
    last = request.messages[-1] if request.messages else None
    if last is None or last.role == "tool":
        return f"Done: {last.text}" if last else "Welcome."
    if last.text == "/fail":
        raise ModelError(f"The provider refused the key {SECRET}.")
    if last.text == "/crash":
        raise RuntimeError(SECRET)
    if last.text.startswith("/"):
        name, _, text = last.text[1:].partition(" ")
        return ToolCall(name, {"text": text})
    return f"You said {last.text}"


def make(**options):
    defaults = {"model": FunctionModel(respond), "tools": [add, refund, wait, browse, private]}
    return Agent(Memory, **defaults | options)


def asking(**options):
    return make(tools=[add, refund, seat, quote], **options)


agent = make()
