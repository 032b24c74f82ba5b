"""LangGraph: a model node and the prebuilt `ToolNode`, with a checkpointer."""

import sqlite3
import uuid
from typing import Annotated, Any, TypedDict

from langchain_core.language_models import BaseChatModel
from langchain_core.messages import AIMessage, BaseMessage, HumanMessage, ToolMessage
from langchain_core.outputs import ChatGeneration, ChatResult
from langchain_core.tools import InjectedToolCallId, tool
from langgraph.channels.delta import DeltaChannel
from langgraph.channels.transcript import TranscriptChannel
from langgraph.checkpoint.sqlite import SqliteSaver
from langgraph.graph import START, StateGraph
from langgraph.graph.message import _messages_delta_reducer, add_messages
from langgraph.prebuilt import ToolNode, tools_condition
from langgraph.store.sqlite import SqliteStore
from langgraph.types import Command
from psycopg import Connection
from psycopg.rows import dict_row

from benchmarks import workload
from benchmarks.contenders.base import Contender, is_postgres
from benchmarks.workload import Json


def _reduce(memory: Json, update: Json) -> Json:
    """With a reducer, no writer has to read the memory first."""
    if "turn" in update:
        return workload.changed(memory, update["turn"])
    if "add" in update:
        return memory | {"count": memory["count"] + update["add"]}
    return update


class DefaultState(TypedDict):
    messages: Annotated[list, add_messages]
    memory: Annotated[dict, _reduce]


class DeltaState(TypedDict):
    messages: Annotated[list, DeltaChannel(_messages_delta_reducer)]
    memory: Annotated[dict, _reduce]


class TranscriptState(TypedDict):
    messages: Annotated[list, TranscriptChannel(list, search_text=None)]
    memory: Annotated[dict, _reduce]


STATES = {"default": DefaultState, "delta": DeltaState, "transcript": TranscriptState}


@tool
def lookup(turn: int, call_id: Annotated[str, InjectedToolCallId]) -> Command:
    """Look a ticket up."""
    result = ToolMessage(workload.lookup(turn), tool_call_id=call_id, id=uuid.uuid4().hex)
    return Command(update={"messages": [result], "memory": {"turn": turn}})


class _Model(BaseChatModel):
    @property
    def _llm_type(self) -> str:
        return "scripted"

    def _generate(self, messages: list[BaseMessage], *_: Any, **__: Any) -> ChatResult:
        turn = workload.turn_of(messages[-1].content)
        if isinstance(messages[-1], HumanMessage):
            answer = AIMessage(
                "", tool_calls=[{"id": f"call_{turn}", "name": "lookup", "args": {"turn": turn}}]
            )
        else:
            answer = AIMessage(workload.reply(turn))
        return ChatResult(generations=[ChatGeneration(message=answer)])


class LangGraph(Contender):
    def __init__(self, location: str, channel: str = "default") -> None:
        self.model = _Model()
        builder = StateGraph(STATES[channel])
        builder.add_node("model", self.ask)
        builder.add_node("tools", ToolNode([lookup]))
        builder.add_edge(START, "model")
        builder.add_conditional_edges("model", tools_condition)
        builder.add_edge("tools", "model")
        self.graph = builder.compile(checkpointer=self.open_saver(location))

    def open_saver(self, location: str) -> Any:
        if is_postgres(location):
            from langgraph.checkpoint.postgres import PostgresSaver  # Only the peers' environment has it.

            self.db: Any = Connection.connect(
                location, autocommit=True, prepare_threshold=0, row_factory=dict_row
            )
            saver = PostgresSaver(self.db)
        else:
            self.db = sqlite3.connect(location, check_same_thread=False)
            saver = SqliteSaver(self.db)
        saver.setup()
        return saver

    def ask(self, state: Json) -> Json:
        self.handed = len(state["messages"])
        return {"messages": [self.model.invoke(state["messages"])]}

    async def create(self, session: str) -> None:
        self.graph.update_state(_thread(session), {"memory": workload.first_memory()}, as_node=START)

    async def turn(self, session: str, turn: int) -> None:
        message = HumanMessage(workload.question(turn), id=uuid.uuid4().hex)
        self.graph.invoke({"messages": [message]}, _thread(session))

    async def read(self, session: str) -> tuple[list[BaseMessage], Json]:
        values = self.graph.get_state(_thread(session)).values
        return values["messages"], values["memory"]

    def text(self, message: BaseMessage) -> str:
        return message.content

    async def fork(self, session: str, name: str) -> None:
        self.graph.update_state(_thread(session), None, as_node="__copy__")

    async def increment(self, session: str) -> None:
        self.graph.update_state(_thread(session), {"memory": {"add": 1}}, as_node="model")

    async def resume(self, session: str, turn: int) -> None:
        self.graph.invoke(None, _thread(session))

    async def close(self) -> None:
        self.db.close()


class OnStateline(LangGraph):
    """The same graph, with `StatelineSaver`."""

    def open_saver(self, location: str) -> Any:
        from stateline.langgraph import StatelineSaver  # The peers' environment does not have it.

        return StatelineSaver(location)

    async def close(self) -> None:
        await self.graph.checkpointer.sessions.close()


class SharedLangGraph(LangGraph):
    """The count is in the store, which threads share. It has `get` and `put`, and no reducer or condition."""

    place = ("users", "ada"), "memory"

    def __init__(self, location: str) -> None:
        from langgraph.store.postgres import PostgresStore

        super().__init__(location)
        if not is_postgres(location):
            self.db.isolation_level = None  # The store begins its own transactions.
        self.store = (PostgresStore if is_postgres(location) else SqliteStore)(self.db)
        self.store.setup()

    async def create(self, session: str) -> None:
        self.store.put(*self.place, {"count": 0})

    async def read(self, session: str) -> tuple[list[BaseMessage], Json]:
        return [], self.store.get(*self.place).value

    async def increment(self, session: str) -> None:
        self.store.put(*self.place, {"count": self.store.get(*self.place).value["count"] + 1})


def _thread(session: str) -> Json:
    return {"configurable": {"thread_id": session}}
