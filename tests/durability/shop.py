"""An agent whose every effect can be traced.

The message "m1: book pay" makes the model call `book` with the tag "m1.book" and `pay` with "m1.pay".
Acting on the answer to "m1.ask" is the effect "m1.ask.answered". "m1.remind" sets a timer with that id.
"""

import asyncio
import re
from typing import Annotated

from pydantic import BaseModel, model_validator

from stateline import Add, Agent, Append, Context, Event, Wait, tool
from stateline.testing import FunctionModel, ToolCall
from tests.support.openai_server import complaint

TOOLS = ("mail", "book", "charge", "pay")
LATER_TOOLS = ("ask", "poll", "remind")
QUESTIONS, IDEMPOTENT = ("ask", "poll"), ("charge", "poll")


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


def shop(store, journal, *, pause=None, approval_ttl=None, service=None, crm=False, **options):
    """`pause(place)` is awaited in the model, in each tool just after its effect, and before the CRM's.

    `service(ctx, tag)` is awaited in each tool that asks. With `crm`, a durable handler hears each note.
    """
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

    def question(name):
        @tool(name, answer=str, idempotent=name in IDEMPOTENT)
        async def ask(ctx: Context[Memory], tag: str):
            await act(name, tag, ctx)
            if service:
                await service(ctx, tag)
            return Wait(f"{tag}?")

        @ask.answered
        async def answered(ctx: Context[Memory], answer: str, tag: str):
            return f"{await act('answered', f'{tag}.answered', ctx)} {answer}"

        return ask

    async def remind(ctx: Context[Memory], tag: str):
        ctx.schedule("due", f"{tag.replace('.', '-')}: book", after=0, id=tag)
        return await act("remind", tag, ctx)

    async def to_crm(event):
        await pause("crm")
        heard = {"version": event.state.version, "noted": event.state.memory.noted, "key": event.key}
        journal.add("heard", session=event.session_id, **heard)

    async def model(request):
        if problem := complaint([message.to_openai() for message in request.messages]):
            journal.add("problem", text=f"the model refused a request: {problem}")
        await pause("model")
        if order := re.fullmatch(r"(?:\[Trigger due] )?([\w-]+): ([\w ]+)", request.messages[-1].text):
            return ["On it.", *(ToolCall(name, {"tag": f"{order[1]}.{name}"}) for name in order[2].split())]
        return "Done."

    tools = [mail, book, charge, pay, move, remind, *map(question, QUESTIONS)]
    agent = Agent(Memory, model=FunctionModel(model), tools=tools, store=store, **options)
    if crm:
        agent.on(Event.STATE_CHANGED, durable="crm", path="noted")(to_crm)
    return agent
