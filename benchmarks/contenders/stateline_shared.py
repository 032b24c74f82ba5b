"""Stateline with shared fields. This is a module of its own, because the first release lacks them."""

from typing import Annotated

from benchmarks import workload
from benchmarks.contenders.stateline import Memory, Profile, Stateline
from stateline import Add, PerApp, PerOwner


class UnsharedMemory(Memory):
    banner: str = ""


class SharedMemory(Memory):
    count: Annotated[int, Add, PerOwner] = 0
    profile: Annotated[Profile, PerOwner] = Profile()
    banner: Annotated[str, PerApp] = ""


class StatelineShared(Stateline):
    """With `shares=False` it is the same in all but the marks of the fields."""

    def __init__(self, location: str, shares: bool = True) -> None:
        super().__init__(location, SharedMemory if shares else UnsharedMemory)

    async def create(self, session: str) -> None:
        memory = workload.first_memory() | {"banner": "Sale"}
        await self.agent.sessions.create(session, memory=memory, owner="ada")
