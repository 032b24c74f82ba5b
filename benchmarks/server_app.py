"""The agent that the server's load test serves. A turn has one tool call, and so two model calls."""

import asyncio
import os
from typing import Annotated

from pydantic import BaseModel

from stateline import Agent, Append, Context
from stateline.models import Request
from stateline.testing import FunctionModel, ToolCall

MODEL_SECONDS = float(os.environ["MODEL_SECONDS"])


class Memory(BaseModel):
    orders: Annotated[list[str], Append] = []


async def find_order(ctx: Context[Memory], order_id: str) -> str:
    """Look up an order."""
    ctx.memory.orders.append(order_id)
    return "shipped"


async def reply(request: Request) -> ToolCall | str:
    await asyncio.sleep(MODEL_SECONDS)
    last = request.messages[-1]
    return ToolCall("find_order", {"order_id": last.text}) if last.role == "user" else "It has shipped."


agent = Agent(Memory, model=FunctionModel(reply), tools=[find_order])
