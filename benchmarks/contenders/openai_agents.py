"""The OpenAI Agents SDK. Its sessions hold messages only, so the memory lives in the run's context."""

import json
from typing import Any

from agents import (
    Agent,
    Model,
    ModelResponse,
    RunConfig,
    RunContextWrapper,
    Runner,
    SessionSettings,
    SQLiteSession,
    Usage,
    function_tool,
)
from agents.extensions.memory import SQLAlchemySession
from openai.types.responses import ResponseFunctionToolCall, ResponseOutputMessage, ResponseOutputText
from sqlalchemy.ext.asyncio import create_async_engine

from benchmarks import workload
from benchmarks.contenders.base import Contender, asyncpg_url, is_postgres
from benchmarks.workload import Json


@function_tool
async def lookup(ctx: RunContextWrapper[Json], turn: int) -> str:
    """Look a ticket up."""
    ctx.context.update(workload.changed(ctx.context, turn))
    return workload.lookup(turn)


class _Model(Model):
    def __init__(self, contender: Contender) -> None:
        self.contender = contender

    async def get_response(
        self, system_instructions: str, input: list[Json], *_: Any, **__: Any
    ) -> ModelResponse:
        self.contender.handed = len(input)
        turn = workload.turn_of(self.contender.text(input[-1]))
        if input[-1].get("role") == "user":
            arguments = json.dumps({"turn": turn})
            item = ResponseFunctionToolCall(
                type="function_call", call_id=f"call_{turn}", name="lookup", arguments=arguments
            )
        else:
            text = ResponseOutputText(type="output_text", text=workload.reply(turn), annotations=[])
            item = ResponseOutputMessage(
                type="message", id=f"msg_{turn}", role="assistant", status="completed", content=[text]
            )
        return ModelResponse([item], Usage(), response_id=None)

    def stream_response(self, *_: Any, **__: Any) -> Any:
        raise NotImplementedError


class OpenAIAgents(Contender):
    def __init__(self, location: str) -> None:
        self.location, self.memory = location, workload.first_memory()
        self.engine = create_async_engine(asyncpg_url(location)) if is_postgres(location) else None
        self.sessions: dict[str, SQLiteSession | SQLAlchemySession] = {}
        self.agent = Agent("support", instructions=workload.INSTRUCTIONS, model=_Model(self), tools=[lookup])

    def session(self, id: str, create_tables: bool = False) -> SQLiteSession | SQLAlchemySession:
        if id not in self.sessions:
            self.sessions[id] = (
                SQLAlchemySession(id, engine=self.engine, create_tables=create_tables)
                if self.engine
                else SQLiteSession(id, self.location)
            )
        return self.sessions[id]

    async def create(self, session: str) -> None:
        await self.session(session, create_tables=True).get_items()

    async def turn(self, session: str, turn: int, config: RunConfig | None = None) -> None:
        question, stored = workload.question(turn), self.session(session)
        await Runner.run(self.agent, question, session=stored, context=self.memory, run_config=config)

    async def untimed_turn(self, session: str, turn: int) -> None:
        await self.turn(session, turn, RunConfig(session_settings=SessionSettings(limit=4)))

    async def read(self, session: str) -> tuple[list[Json], None]:
        return await self.session(session).get_items(), None

    def text(self, message: Json) -> str:
        content = message.get("content") or message.get("output", "")
        return content if isinstance(content, str) else content[0]["text"]

    async def close(self) -> None:
        if self.engine:
            await self.engine.dispose()
        else:
            for session in self.sessions.values():
                session.close()
