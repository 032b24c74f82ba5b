"""Google's Agent Development Kit: a `Runner` over an `LlmAgent` and a session service."""

import warnings
from collections.abc import AsyncGenerator
from typing import Any

from google.adk.agents import LlmAgent, RunConfig
from google.adk.apps import App, ResumabilityConfig
from google.adk.events import Event, EventActions
from google.adk.models import BaseLlm, LlmRequest, LlmResponse
from google.adk.runners import Runner
from google.adk.sessions import DatabaseSessionService, Session
from google.adk.sessions.base_session_service import GetSessionConfig
from google.adk.sessions.sqlite_session_service import SqliteSessionService
from google.adk.tools import ToolContext
from google.genai.types import Content, GenerateContentResponseUsageMetadata, Part

from benchmarks import workload
from benchmarks.contenders.base import Contender, asyncpg_url, is_postgres
from benchmarks.workload import Json

APP, USER = "support", "ada"

warnings.filterwarnings("ignore", message=r".*\[EXPERIMENTAL\]")


async def lookup(turn: int, tool_context: ToolContext) -> Json:
    """Look a ticket up."""
    state = tool_context.state  # A change is recorded by top-level key.
    state["tickets"] = workload.changed({"tickets": state["tickets"]}, turn)["tickets"]
    return {"result": workload.lookup(turn)}


class _Model(BaseLlm):
    contender: Any

    async def generate_content_async(
        self, llm_request: LlmRequest, stream: bool = False
    ) -> AsyncGenerator[LlmResponse, None]:
        self.contender.handed = len(llm_request.contents)
        last = llm_request.contents[-1]
        turn = workload.turn_of(self.contender.text(last))
        if last.parts[0].function_response:
            part = Part(text=workload.reply(turn))
        else:
            part = Part.from_function_call(name="lookup", args={"turn": turn})
        # Without token counts, each call logs a warning.
        usage = GenerateContentResponseUsageMetadata(prompt_token_count=1, candidates_token_count=1)
        yield LlmResponse(content=Content(role="model", parts=[part]), usage_metadata=usage)


class ADK(Contender):
    counter = "count"

    def __init__(self, location: str, resumable: bool = False) -> None:
        self.store = (
            DatabaseSessionService(asyncpg_url(location))
            if is_postgres(location)
            else SqliteSessionService(location)
        )
        model = _Model(model="scripted", contender=self)
        agent = LlmAgent(name=APP, model=model, instruction=workload.INSTRUCTIONS, tools=[lookup])
        app = App(name=APP, root_agent=agent, resumability_config=ResumabilityConfig(is_resumable=resumable))
        self.runner = Runner(app=app, session_service=self.store)

    async def get(self, session: str, last: int | None = None) -> Session:
        config = GetSessionConfig(num_recent_events=last)
        return await self.store.get_session(app_name=APP, user_id=USER, session_id=session, config=config)

    async def run(self, session: str, **input: Any) -> None:
        async for _ in self.runner.run_async(user_id=USER, session_id=session, **input):
            pass

    async def create(self, session: str) -> None:
        await self.store.create_session(
            app_name=APP, user_id=USER, session_id=session, state=workload.first_memory()
        )

    async def turn(self, session: str, turn: int, config: RunConfig | None = None) -> None:
        message = Content(role="user", parts=[Part(text=workload.question(turn))])
        await self.run(session, new_message=message, run_config=config)

    async def untimed_turn(self, session: str, turn: int) -> None:
        await self.turn(session, turn, RunConfig(get_session_config=GetSessionConfig(num_recent_events=4)))

    async def read(self, session: str) -> tuple[list[Content], Json]:
        stored = await self.get(session)
        return [event.content for event in stored.events if event.content], stored.state

    def text(self, message: Content) -> str:
        [part] = message.parts
        return part.function_response.response["result"] if part.function_response else part.text or ""

    async def increment(self, session: str) -> None:
        stored = await self.get(session, last=0)
        actions = EventActions(state_delta={self.counter: stored.state.get(self.counter, 0) + 1})
        await self.store.append_event(
            stored, Event(author="user", invocation_id=Event.new_id(), actions=actions)
        )

    async def resume(self, session: str, turn: int) -> None:
        await self.run(session, invocation_id=(await self.get(session)).events[-1].invocation_id)

    async def close(self) -> None:
        await self.store.close()


class SharedADK(ADK):
    """The count is in the user's state, which all of that user's sessions share."""

    counter = "user:count"

    def plain(self, memory: Json) -> Json:
        return {"count": memory.get(self.counter, 0)}
