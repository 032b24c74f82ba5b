"""A keyed or queued update means the same as a direct one."""

import asyncio
from typing import Annotated

from pydantic import BaseModel, ConfigDict

from stateline import Agent, Append, Reducer, Sessions
from stateline.testing import FunctionModel
from tests.agent.helpers import Gate, until


class Memory(BaseModel):
    model_config = ConfigDict(ser_json_bytes="base64", val_json_bytes="base64")
    blob: bytes = b""
    blobs: Annotated[list[bytes], Append] = []
    tags: Annotated[set[str], Reducer(lambda old, new: old | new)] = {"a"}
    groups: Annotated[list[set[int]], Append] = []


PATCH = {"blob": b"\xff", "blobs": [b"\xfe", b"text"], "tags": {"b"}, "groups": {1, 2}}
AFTER = Memory(blob=b"\xff", blobs=[b"\xfe", b"text"], tags={"a", "b"}, groups=[{1, 2}])


async def test_a_keyed_update_takes_any_bytes(store):
    session = await Sessions(Memory, store=store).create()
    for _ in range(2):
        assert (await session.update(memory=PATCH, key="k")).memory == AFTER


async def test_a_queued_update_keeps_its_bytes_and_sets(store):
    async def reply(request):
        await gate.hold()
        return "ok"

    async def has_moved():
        return (await agent.get_state("s")).version > version

    gate = Gate()
    async with Agent(Memory, model=FunctionModel(reply), store=store) as agent:
        first = await gate.after_starting(agent.run("One.", session_id="s"))
        version = (await agent.get_state("s")).version
        queued = asyncio.create_task(agent.run("Two.", session_id="s", memory=PATCH))
        await until(has_moved)
        gate.opened.set()
        await first
        assert (await queued).state.memory == AFTER
