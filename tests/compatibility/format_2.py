"""The program that wrote the samples of format 2. Each session holds one thing that the format added."""

import asyncio
import contextlib
from datetime import UTC, datetime, timedelta
from typing import Annotated

from langchain_core.messages import AIMessage
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.types import interrupt
from pydantic import BaseModel, SecretStr

from stateline import Add, Agent, Blocked, Compaction, Context, Event, PerApp, PerOwner, Role, Wait, tool
from stateline.langgraph import StatelineSaver
from stateline.testing import FunctionModel, ToolCall
from tests.compatibility.samples import contents, history
from tests.durability.children import Child
from tests.durability.faults import die

KEY = "slk1_d_2AnHK3X7vb7nkZM4HZBoO1-r7X24Q9xkp7V27sCa4"
"""It seals the encrypted samples, and nothing else."""
CARD = "4111 1111 1111 1234"
THREAD = {"configurable": {"thread_id": "t1"}}


class Shared(BaseModel):
    points: Annotated[int, Add, PerOwner] = 0
    sold: Annotated[int, Add, PerApp] = 0


class Memory(Shared):
    status: str = ""
    token: SecretStr | None = None


def model(request):
    """The message "clerk sell" calls the sub-agent `clerk`, which is then told "sell"."""
    text = request.messages[-1].text
    name, _, rest = text.partition(" ")
    if name in [spec.name for spec in request.tools]:
        return ToolCall(name, {"input": rest} if rest else {})
    return f"Re: {request.messages[0].text if text == 'What came first?' else text[:40]}"


def desk(store, *, hang=False, heard=None):
    """Without `heard`, the durable handler fails on the status "refused"."""

    @tool(idempotent=True)
    async def sell(ctx: Context[Shared]) -> str:
        while hang:
            await asyncio.sleep(1)
        ctx.memory.points += 1
        ctx.memory.sold += 1
        return "Sold."

    @tool(approval=True)
    def refund(ctx: Context[Shared]) -> str:
        ctx.memory.points -= 1
        return "Refunded."

    @tool(answer=str)
    def seat() -> Wait:
        return Wait("Which seat?")

    @seat.answered
    def choose(answer: str) -> str:
        return f"Seat {answer}."

    clerk = Agent(Shared, model=FunctionModel(model), tools=[sell, refund])
    agent = Agent(
        Memory,
        model=FunctionModel(model),
        tools=[sell, seat, clerk.as_tool("clerk", "Sells and refunds.")],
        roles=[Role("refunds", tools=[refund])],
        compaction=Compaction(400, model=FunctionModel(lambda request: "They chatted.")),
        store=store,
        lease_seconds=1,
    )

    @agent.guardrail("input")
    def no_fraud(ctx, text):
        if "fraud" in text:
            raise Blocked("No.")

    @agent.on(Event.STATE_CHANGED, durable="crm", path="status")
    def to_crm(event):
        if heard is not None:
            heard.append(event.state.memory.status)
        elif event.state.memory.status == "refused":
            raise ValueError("The CRM is down.")

    return agent


@contextlib.asynccontextmanager
async def graph(store):
    def greet(state):
        return {"messages": [AIMessage("Hello.")]}

    def confirm(state):
        return {"messages": [AIMessage(f"They said {interrupt('Go on?')}.")]}

    saver = StatelineSaver(store, name="graphs")
    async with saver.sessions:
        builder = StateGraph(MessagesState).add_sequence([greet, confirm]).add_edge(START, "greet")
        yield builder.compile(checkpointer=saver)


async def fill(store):
    async with desk(store) as agent:
        await agent.deliver()
        events = await agent.sessions.create("events")
        for status in ("delivered", "refused", "after it"):
            await events.update(memory={"status": status})
        await agent.deliver()

        await agent.run("sell", session_id="shared", owner="ann", key="first")
        await (await agent.session("shared").fork("side")).update(memory={"points": 1})
        await agent.sessions.owner("ann").update(memory={"points": 10}, author="crm")
        await agent.run("clerk sell", session_id="guest")
        await agent.session("guest").claim("ann")

        await agent.run("transfer_to_refunds", session_id="approval")
        await agent.run("refund", session_id="approval")
        await agent.run("seat", session_id="question")
        await agent.run("clerk refund", session_id="below", owner="ann")

        timers = await agent.sessions.create("timers")
        await timers.schedule("nudge", {"n": 1}, after=0, unless_input=True)
        await timers.schedule("digest", at=datetime(2200, 1, 1, tzinfo=UTC), every=timedelta(7), id="weekly")

        for n in range(6):
            await agent.run(f"Story {n}. " * 40, session_id="long")
        await agent.run(
            f"My card is {CARD}, for the kettle.", session_id="private", memory={"token": "tok_1"}
        )
        await agent.run("A fraud", session_id="private")
        await agent.session("private").redact(CARD)

        await agent.sessions.create("killed", owner="ann")
        assert await Child(_be_killed, store).result() is None

        await agent.sessions.index.update()
        unindexed = await agent.sessions.create("unindexed")
        await unindexed.update(messages={"role": "user", "content": "A kettle"})
        async with graph(store) as compiled:
            await compiled.ainvoke({"messages": ["Hi"]}, THREAD)
        return await everything(agent, store)


async def _be_killed(store):
    """Die in a sub-agent's tool, with a second message in the queue."""
    agent = desk(store, hang=True)
    async with asyncio.TaskGroup() as tasks:
        for text in ("clerk sell", "Queued"):
            tasks.create_task(agent.run(text, session_id="killed"))
            await asyncio.sleep(3)
        die(True)


async def everything(agent, store):
    """`contents`, with the sub-sessions, the shared memory and the graph's checkpoints."""
    found = await contents(agent)
    for summary in await agent.sessions.list():
        for child in await agent.session(summary.id).children():
            found[f"{summary.id}/{child.branch}"] = await history(child)
    found["ann"], found["app"] = (
        await history(agent.sessions.owner("ann")),
        await history(agent.sessions.app()),
    )
    async with graph(store) as compiled:
        checkpoints = [
            {
                "id": state.config["configurable"]["checkpoint_id"],
                "messages": [[message.id, message.content] for message in state.values.get("messages", ())],
                "next": list(state.next),
                "interrupts": [each.value for each in state.interrupts],
            }
            async for state in compiled.aget_state_history(THREAD)
        ]
    return found | {"graph": {"checkpoints": checkpoints}}
