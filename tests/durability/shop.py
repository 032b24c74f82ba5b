"""An agent whose every effect can be traced.

The message "m1: book pay" makes the model call `book` with the tag "m1.book" and `pay` with "m1.pay".
"""

import asyncio
import re
from typing import Annotated

from pydantic import BaseModel, model_validator

from stateline import Add, Agent, Append, Context, tool
from stateline.testing import FunctionModel, ToolCall
from tests.support.openai_server import complaint

TOOLS = ("mail", "book", "charge", "pay")


class Memory(BaseModel):
    done: Annotated[list[str], Append] = []
    count: int = 0
    notes: Annotated[list[str], Append] = []
    noted: Annotated[int, Add] = 0
    city: str = ""

    @model_validator(mode="after")
    def no_write_is_torn(self):
        assert (self.count, self.noted) == (len(self.done), len(self.notes))
        return self


def note(text):
    """An update of the memory that leaves a trace."""
    return {"notes": text, "noted": 1}


def shop(store, journal, *, pause=None, approval_ttl=None, **options):
    """`pause(place)` is awaited in the model, and in each tool just after its effect."""
    pause = pause or (lambda place: asyncio.sleep(0))

    async def act(name, tag, ctx=None):
        journal.add("effect", tag=tag, key=ctx and ctx.idempotency_key)
        await pause(name)
        if ctx:
            ctx.memory.done.append(tag)
            ctx.memory.count += 1
        return f"ok {tag}"

    async def mail(tag: str):
        return await act("mail", tag)

    async def book(ctx: Context[Memory], tag: str):
        return await act("book", tag, ctx)

    @tool(idempotent=True)
    async def charge(ctx: Context[Memory], tag: str):
        return await act("charge", tag, ctx)

    @tool(approval=True, approval_ttl=approval_ttl)
    async def pay(ctx: Context[Memory], tag: str):
        return await act("pay", tag, ctx)

    async def move(ctx: Context[Memory], tag: str):
        ctx.memory.city = "Oslo"
        return await act("move", tag, ctx)

    async def model(request):
        if problem := complaint([message.to_openai() for message in request.messages]):
            journal.add("problem", text=f"the model refused a request: {problem}")
        await pause("model")
        if order := re.fullmatch(r"([\w-]+): ([\w ]+)", request.messages[-1].text):
            return ["On it.", *(ToolCall(name, {"tag": f"{order[1]}.{name}"}) for name in order[2].split())]
        return "Done."

    tools = [mail, book, charge, pay, move]
    return Agent(Memory, model=FunctionModel(model), tools=tools, store=store, **options)
