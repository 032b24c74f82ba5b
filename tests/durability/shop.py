"""An agent whose every effect can be traced.

The message "m1: book pay" makes the model call `book` with the tag "m1.book" and `pay` with "m1.pay".
Acting on the answer to "m1.ask" is the effect "m1.ask.answered". "m1.remind" sets a timer with that id.

In a team, "swap" hands over before the other calls are made, and each of `SUB_AGENTS` is given its own order.
All who speak there add `SECRET`, which the guardrails take out. They block a message with `FRAUD`.

With a `release`, each tag and each note goes to the owner's memory too, and some are counted in the app's.
"""

import asyncio
import re
import uuid
from typing import Annotated

from pydantic import BaseModel, model_validator

from stateline import (
    Add,
    Agent,
    Append,
    Blocked,
    Compaction,
    Context,
    Event,
    PerApp,
    PerOwner,
    Role,
    Wait,
    tool,
)
from stateline.testing import FunctionModel, ToolCall
from tests.support.openai_server import complaint

TOOLS = ("mail", "book", "charge", "pay")
LATER_TOOLS = ("ask", "poll", "remind")
QUESTIONS, IDEMPOTENT = ("ask", "poll"), ("charge", "poll")
SUB_AGENTS = {"sub": "deep", "deep": "book pay", "quiz": "ask", "again": "book charge"}
SECRET, FRAUD = " !secret", " !fraud"


class Traces(BaseModel):
    done: Annotated[list[str], Append] = []
    count: int = 0
    notes: Annotated[list[str], Append] = []
    noted: Annotated[int, Add] = 0
    city: str = ""


class Memory(Traces):
    @model_validator(mode="after")
    def no_write_is_torn(self):
        assert (self.count, self.noted) == (len(self.done), len(self.notes))
        return self


class SharedMemory(Traces):
    """A schema with shared fields can have no model validator, so only the checker sees a torn write."""

    seen: Annotated[list[str], Append, PerOwner] = []
    points: Annotated[int, Add, PerOwner] = 0
    sales: Annotated[int, Add, PerApp] = 0


class Line(BaseModel):
    tag: str
    is_stamped: bool = False


class OldMemory(SharedMemory):
    """The two releases of a deploy. Each tool adds a line, and reorders those that are there."""

    lines: list[Line] = []


class NewLine(Line):
    stamp: str = ""


class NewMemory(OldMemory):
    lines: list[NewLine] = []
    stamps: Annotated[list[str], Append] = []
    stamped: Annotated[int, Add] = 0


RELEASES = {None: Memory, "shared": SharedMemory, "old": OldMemory, "new": NewMemory}


def note(text, release=None):
    """An update of the memory that leaves a trace."""
    shared = {"seen": text, "points": 1} | ({"sales": 1} if is_sale(text) else {}) if release else {}
    stamps = {"stamps": text, "stamped": 1} if release == "new" else {}
    return {"notes": text, "noted": 1} | shared | stamps


def is_sale(trace):
    """Only some writes change the app's memory. If all did, no two sessions would ever commit at once."""
    return trace.endswith((".charge", ".pay", "1"))


def summaries(journal):
    """A summary is just an id. The journal says which inputs and which earlier summary it was made from."""

    async def summarise(request):
        text, id = request.messages[0].text, uuid.uuid4().hex
        earlier = re.match(r"Summary of what came before: (\w+)", text)
        journal.add(
            "summary", id=id, earlier=earlier and earlier[1], inputs=re.findall("(?m)^user: (.*)", text)
        )
        await asyncio.sleep(0.01)
        return id

    return Compaction(tokens=250, model=FunctionModel(summarise))


async def screen(ctx, *subject):
    if isinstance(subject[-1], dict):
        return {name: value.replace(SECRET, "") for name, value in subject[-1].items()}
    if FRAUD in subject[-1]:
        raise Blocked
    return subject[-1].replace(SECRET, "")


def shop(
    store,
    journal,
    *,
    pause=None,
    approval_ttl=None,
    service=None,
    crm=False,
    team=False,
    release=None,
    **options,
):
    """`pause(place)` is awaited in the model, in each tool just after its effect, and before the CRM's.

    `service(ctx, tag)` is awaited in each tool that asks. With `crm`, durable handlers hear each note
    and each change of an owner's points.
    """
    pause = pause or (lambda place: asyncio.sleep(0))

    secret = SECRET * team

    async def act(name, tag, ctx=None):
        journal.add("effect", tag=tag, key=ctx and ctx.idempotency_key)
        await pause(name)
        if ctx:
            ctx.memory.done.append(tag)
            ctx.memory.count += 1
        if ctx and release:
            ctx.memory.seen.append(tag)
            ctx.memory.points += 1
            ctx.memory.sales += is_sale(tag)
        if ctx and release in ("old", "new"):
            ctx.memory.lines.reverse()
            ctx.memory.lines.append(
                NewLine(tag=tag, is_stamped=True, stamp=tag) if release == "new" else Line(tag=tag)
            )
        return f"ok {tag}{secret}"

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

    async def to_loyalty(event):
        await pause("crm")
        heard = {"version": event.state.version, "noted": event.state.memory.points, "key": event.key}
        if not event.state.session_id:  # A guest's points are its session's own.
            journal.add("heard", owner=event.state.owner, session=None, **heard)

    async def model(request):
        if problem := complaint([message.to_openai() for message in request.messages]):
            journal.add("problem", text=f"the model refused a request: {problem}")
        await pause("model")
        last, offered = request.messages[-1], [spec.name for spec in request.tools]
        if has_swapped := last.text.startswith("The conversation is now with"):
            last = next(message for message in reversed(request.messages) if message.role == "user")
        if not (order := re.fullmatch(r"(?:\[Trigger due] )?([\w-]+): ([\w ]+)", last.text)):
            return f"Done.{secret}"
        if "swap" in (names := order[2].split()) and not has_swapped:
            return ToolCall(next(name for name in offered if name.startswith("transfer_to_")))
        return [f"On it.{secret}", *(call(order[1], name) for name in names if name != "swap")]

    def call(id, name):
        if name in SUB_AGENTS:
            return ToolCall(name, {"input": f"{id}-{name}: {SUB_AGENTS[name]}{secret}"})
        return ToolCall(name, {"tag": f"{id}.{name}{secret}"})

    def member(tools, **options):
        agent = Agent(RELEASES[release], model=FunctionModel(model), tools=tools, **options)
        for kind in ("input", "output", "call", "result") if team else ():
            agent.guardrail(kind)(screen)
        return agent

    tools = [mail, book, charge, pay, move, remind, *map(question, QUESTIONS)]
    if team:
        inner = member(tools)
        tools = [*tools, member([inner.as_tool("deep", "")]).as_tool("sub", "")]
        tools += [inner.as_tool(name, "") for name in ("quiz", "again")]
        options["roles"] = [Role("night", tools=tools)]
    agent = member(tools, store=store, **options)
    if crm:
        agent.on(Event.STATE_CHANGED, durable="crm", path="noted")(to_crm)
    if crm and release:
        agent.on(Event.STATE_CHANGED, durable="loyalty", path="points")(to_loyalty)
    return agent
