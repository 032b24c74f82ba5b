"""pydantic-ai with a `ConversationStore`. It holds messages only, so the memory lives in the run's deps."""

import sqlite3
from typing import Any

import asyncpg
from pydantic_ai import (
    Agent,
    Conversation,
    ModelMessage,
    ModelResponse,
    RunContext,
    TextPart,
    ToolCallPart,
    UsageLimits,
)
from pydantic_ai.models.function import AgentInfo, FunctionModel
from pydantic_ai.usage import RequestUsage
from pydantic_ai_harness.conversation_store import PostgresConversationStore, SqliteConversationStore

from benchmarks import workload
from benchmarks.contenders.base import Contender, is_postgres
from benchmarks.workload import Json

# The default limit of 50 requests counts the whole conversation's.
UNLIMITED = UsageLimits(request_limit=None)


async def lookup(ctx: RunContext[Json], turn: int) -> str:
    """Look a ticket up."""
    ctx.deps.update(workload.changed(ctx.deps, turn))
    return workload.lookup(turn)


class PydanticAI(Contender):
    def __init__(self, location: str) -> None:
        self.location, self.memory = location, workload.first_memory()
        self.kept: dict[str, Conversation] = {}
        self.agent = Agent(
            FunctionModel(self.answer), instructions=workload.INSTRUCTIONS, deps_type=dict, tools=[lookup]
        )

    async def open(self) -> None:
        if is_postgres(self.location):
            self.db: Any = await asyncpg.create_pool(self.location, min_size=1)
            self.store: Any = PostgresConversationStore(self.db)
        else:
            # Given a path, the store would be slower, since it would connect again for each call.
            self.db = sqlite3.connect(self.location, isolation_level=None, check_same_thread=False)
            self.db.execute("PRAGMA journal_mode = WAL")
            self.store = SqliteConversationStore(connection=self.db)

    async def answer(self, messages: list[ModelMessage], _: AgentInfo) -> ModelResponse:
        self.handed = len(messages)
        last = messages[-1].parts[-1]
        turn = workload.turn_of(last.content)
        if last.part_kind == "user-prompt":
            part: Any = ToolCallPart("lookup", {"turn": turn}, f"call_{turn}")
        else:
            part = TextPart(workload.reply(turn))
        # Without token counts, `FunctionModel` would estimate them from every word of the history.
        return ModelResponse([part], usage=RequestUsage(input_tokens=1, output_tokens=1))

    async def run(self, conversation: Conversation, turn: int) -> Conversation:
        result = await self.agent.run(
            workload.question(turn), conversation=conversation, deps=self.memory, usage_limits=UNLIMITED
        )
        conversation = result.conversation
        await self.store.save(conversation)
        return conversation

    async def create(self, session: str) -> None:
        await self.store.save(Conversation(conversation_id=session))

    async def turn(self, session: str, turn: int) -> None:
        self.kept[session] = await self.run(
            self.kept.pop(session, None) or await self.store.load(session), turn
        )

    async def untimed_turn(self, session: str, turn: int) -> None:
        self.kept.pop(session, None)
        await self.run(await self.store.load(session, limit=4), turn)

    async def read(self, session: str) -> tuple[list[ModelMessage], None]:
        return (await self.store.load(session)).messages, None

    def text(self, message: ModelMessage) -> str:
        [part] = message.parts
        return "" if part.part_kind == "tool-call" else part.content

    async def fork(self, session: str, name: str) -> None:
        await self.store.fork(session, new_conversation_id=name)

    async def close(self) -> None:
        if is_postgres(self.location):
            await self.db.close()
        else:
            self.db.close()
