"""Stateline as a user would write it: a schema, a tool and the public API."""

import json
from collections.abc import AsyncIterator, Sequence
from typing import Annotated, Any

from pydantic import BaseModel

from benchmarks import workload
from benchmarks.contenders.base import Contender
from benchmarks.workload import Json
from stateline import Add, Agent, Context, Message
from stateline.models import Reply, Request
from stateline.testing import ToolCall


class Profile(BaseModel):
    name: str = ""
    notes: str = ""


class Ticket(BaseModel):
    status: str
    subject: str


class Memory(BaseModel):
    count: Annotated[int, Add] = 0
    profile: Profile = Profile()
    tickets: dict[str, Ticket] = {}


async def lookup(ctx: Context[Memory], turn: int) -> str:
    """Look a ticket up."""
    ticket, status = workload.change(turn)
    ctx.memory.tickets[ticket].status = status
    return workload.lookup(turn)


class Stateline(Contender):
    def __init__(self, location: str, schema: type[BaseModel] = Memory, **settings: Any) -> None:
        defaults = {"model": _Model(self), "tools": [lookup], "instructions": workload.INSTRUCTIONS}
        self.agent = Agent(schema, store=location, **defaults | settings)

    async def create(self, session: str) -> None:
        await self.agent.sessions.create(session, memory=workload.first_memory())

    async def turn(self, session: str, turn: int, branch: str = "main") -> None:
        await self.agent.run(workload.question(turn), session_id=session, branch=branch)

    async def read(self, session: str, branch: str = "main") -> tuple[Sequence[Message], Memory]:
        state = await self.agent.get_state(session, branch=branch)
        return list(state.messages), state.memory

    def text(self, message: Message) -> str:
        return message.text

    def plain(self, memory: Memory) -> Json:
        return memory.model_dump()

    async def fork(self, session: str, name: str) -> None:
        await self.agent.session(session).fork(name)

    async def increment(self, session: str) -> None:
        await self.agent.update_state(session, memory={"count": 1})

    async def resume(self, session: str, turn: int) -> None:
        await self.agent.resume(session)

    async def close(self) -> None:
        await self.agent.close()


class _Model:
    """It replies in one piece, as the peers' models do. `FunctionModel` would stream each word."""

    name = "scripted"

    def __init__(self, contender: Contender) -> None:
        self.contender = contender

    async def stream(self, request: Request) -> AsyncIterator[str | Reply]:
        self.contender.handed = len(request.messages)
        last = request.messages[-1]
        if last.role == "user":
            yield Reply(tool_calls=[ToolCall("lookup", {"turn": workload.turn_of(last.text)})])
        else:
            # The call names the turn: after a crash, its result is only "outcome unknown".
            yield workload.reply(json.loads(request.messages[-2].tool_calls[0].arguments)["turn"])
            yield Reply()
