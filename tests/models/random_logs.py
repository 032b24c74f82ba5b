"""Runs real turns at random, and records each request that they make."""

import asyncio
import contextlib
import random
from typing import Literal

from pydantic import BaseModel, Field

from stateline import Agent, Compaction, ContextOverflowError, ModelError, ToolResult, tool
from stateline.models import Reply
from stateline.testing import FunctionModel, ToolCall

IDS = (None, None, "call_0", "functions.find:0", "aB3dE6gH9", "toolu_01A09q90qw90lq917835lq9", "x" * 70)
CALLS = (
    *[("find", '{"id": 7}'), ("read", "{}")] * 3,
    *[("refund", "{}"), ("stall", "{}")] * 2,
    *(("find", '{"id": '), ("find", "[7]"), ("read", ""), ("no such tool", "{}"), ("crash", "{}")),
    *(("finish", "{}"), ("note", "{}"), ("2fa", '{"$code": "1"}')),
)


class Part(BaseModel):
    kind: Literal["part"]
    parts: list["Part"] = []
    weight: float = Field(gt=0)


class Total(BaseModel):
    amount: int


class RandomSession:
    def __init__(self, seed):
        self.random, self.requests = random.Random(seed), []
        self.stalled = asyncio.Event()
        self.reads_left = 0
        """Some turns open with a run of long results, which makes them outgrow the budget by themselves."""
        summaries = FunctionModel(lambda _: "Orders were discussed.")
        self.agent = Agent(
            model=FunctionModel(self.answer),
            instructions=self.random.choice(["", "Help."]),
            tools=self.tools(),
            history_limit=self.random.choice([None, None, 3, 6]),
            compaction=Compaction(150, model=summaries) if seed % 2 else None,
            max_steps=6,
            store=":memory:",
        )

    def tools(self):
        def find(id: int, within: Part | None = None, near: tuple[float, float] = (0, 0), hint=None):
            return ""

        def crash():
            raise RuntimeError("It broke.")

        def note():
            return ToolResult("Noted.", messages=[{"role": "system", "content": "They are a member."}])

        code = {"properties": {"$code": {"type": ["string", "null"]}}}
        return [
            *(find, crash, note),
            tool("2fa", "Check a code.", code)(lambda **_: "Right."),
            tool(self.stall, name="stall"),
            tool(lambda: "line " * 100, name="read"),
            tool(lambda: "Refunded.", name="refund", approval=True),
            tool(lambda: ToolResult("Bye.", end_turn=True), name="finish"),
        ]

    async def stall(self):
        self.stalled.set()
        await asyncio.Event().wait()

    async def answer(self, request):
        if not request.tools:  # This asks for a summary, after an overflow.
            return "Orders were discussed."
        self.requests.append(request)
        if self.reads_left:
            self.reads_left -= 1
            return ToolCall("read")
        pick, down = self.random.choice, ModelError("It is down.")
        kind = pick(["calls"] * 9 + ["text"] * 4 + ["fault"] * 3 + ["stall"])
        if kind == "stall":
            await self.stall()
        if kind == "fault":
            return pick(
                [down, ["Half", down], ["Half", Reply(truncated=True)], "", ContextOverflowError("Long.")]
            )
        thought = Reply(opaque=pick([None, {"reasoning_content": "Hm."}]))
        if kind == "text":
            return [pick(['{"amount": 3}', "Done."]), thought]
        calls = [ToolCall(*pick(CALLS), pick(IDS)) for _ in range(pick([1, 1, 2, 3]))]
        return [pick(["", "", "\n", "Looking."]), *calls, thought]

    async def play(self, turns):
        agent, pick = self.agent, self.random.choice
        imported = [
            {"role": "assistant", "content": "Welcome."},
            {"role": "developer", "content": "Be kind."},
        ]
        async with agent:
            await agent.sessions.create("s", messages=self.random.sample(imported, pick([0, 0, 1, 2])))
            for _ in range(turns):
                self.stalled.clear()
                turn = asyncio.ensure_future(self.act((await agent.get_state("s")).pending))
                stalled = asyncio.ensure_future(self.stalled.wait())
                await asyncio.wait([turn, stalled], return_when=asyncio.FIRST_COMPLETED)
                stalled.cancel()
                if not turn.done():
                    await agent.cancel("s")
                with contextlib.suppress(ModelError):
                    await turn
        return self.requests

    def act(self, pending):
        agent, pick = self.agent, self.random.choice
        self.reads_left = pick([0, 0, 0, 0, 3])
        if pending and pick([True, False]):
            return pick([agent.approve, agent.deny])("s", pick(pending).id)
        named = [{"role": "user", "content": "Mine too.", "name": pick(["ann", "bob"])}]
        parts = [{"role": "user", "content": ["One.", "Two."]}]
        input = pick(["Where is it?", "Where is it?", "word " * 60, None, named, parts])
        return agent.run(input, session_id="s", output=pick([None, None, None, Total]))
