"""The program that wrote the sample of format 1."""

import asyncio
from typing import Annotated

from pydantic import BaseModel

from stateline import DELETE, Add, Agent, Append, Compaction, Context, Flow, Message, RemoveMessage, tool
from stateline.testing import FunctionModel, ToolCall
from tests.compatibility.samples import contents
from tests.durability.children import Child

FLOW = """
nodes:
  - {name: start, type: trigger}
  - {name: ask, type: prompt, prompt: Ask for the order., human_in_the_loop: true}
  - {name: pay, type: tool, tool_name: charge, parameters: {amount: 3}}
edges:
  - {source: start, target: ask}
  - {source: ask, target: pay}
"""


class Memory(BaseModel):
    name: str = ""
    notes: Annotated[list[str], Append] = []
    paid: Annotated[int, Add] = 0
    extra: dict[str, float | None] = {}


def agents(store, *, hang=False):
    async def charge(ctx: Context[Memory], amount: int = 1) -> str:
        while hang:
            await asyncio.sleep(1)
        ctx.memory.paid += amount
        return "Charged."

    @tool(approval=True)
    def refund(ctx: Context[Memory]) -> str:
        ctx.memory.paid -= 1
        return "Refunded."

    def model(request):
        text = request.messages[-1].text
        return ToolCall(text) if text in ("charge", "refund") else f"Re: {request.messages[0].text[-20:]}"

    shared = {"model": FunctionModel(model), "tools": [charge, refund], "store": store, "lease_seconds": 1}
    summariser = Compaction(400, model=FunctionModel(lambda request: "They chatted."))
    return Agent(Memory, compaction=summariser, **shared), Agent(
        Memory, name="flows", flows=Flow.from_yaml(FLOW), **shared
    )


async def fill(store):
    agent, flows = agents(store)
    async with agent, flows:
        picture = [
            {"type": "text", "text": "Ce café ☕"},
            {"type": "image_url", "image_url": {"url": "data:,"}},
        ]
        thought = Message("assistant", "Hm", id="m2", interrupted=True, opaque={"model": "m", "data": [1]})
        said = [Message("user", picture, id="m1"), thought, Message("user", "gone", id="m3")]
        main = await agent.sessions.create("edited", messages=said, owner="ann", ttl=1e9, metadata={"a": 1})
        await main.update(memory={"name": "Zoë\0", "extra": {"x": 1.5, "y": None}}, key="k", author="crm")
        await main.update(memory={"extra": {"x": DELETE}}, messages=RemoveMessage("m3"))
        await main.disable_tools(["refund"])
        side = await main.fork("side")
        for n in range(30):
            await side.update(memory={"notes": f"note {n} " * 20})
        await (await side.fork("deeper", at=10)).rewind(5)
        await main.merge("side")

        for n in range(6):
            await agent.run(f"Story {n}. " * 40, session_id="long")
        await agent.run("charge", session_id="waiting", key="first")
        await agent.run("refund", session_id="waiting")
        await flows.run("Hello", session_id="paused")

        await agent.sessions.create("killed")
        worker, commits = Child(_be_killed, store), agent.session("killed").watch(after=1)
        while (await anext(commits)).version < 4:
            pass
        worker.kill()
        await commits.aclose()
        return await contents(agent, flows)


async def _be_killed(store):
    agent, _ = agents(store, hang=True)
    running = asyncio.create_task(agent.run("charge", session_id="killed"))
    await asyncio.sleep(0.5)
    await asyncio.gather(running, agent.run("Queued", session_id="killed", memory={"name": "Queued"}))
