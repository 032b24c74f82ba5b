"""What a LangGraph config points at. A thread is a session, and a checkpoint is a version."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Self, TypeVar
from uuid import UUID

from langchain_core.runnables import RunnableConfig

from stateline.agent.agent import Agent
from stateline.log.head import Head
from stateline.sessions.session import Session
from stateline.state.errors import SessionNotFoundError, StateValidationError

T = TypeVar("T")


@dataclass(frozen=True)
class Thread:
    agent: Agent[Any]
    session: Session[Any]
    version: int | None = None
    ns: str = ""
    """Its place in a parent graph, by which the parent routes a config back to this graph."""

    @classmethod
    def of(cls, agent: Agent[Any], config: RunnableConfig, default_id: str | None = None) -> Self:
        given = config.get("configurable", {})
        id = default_id if given.get("thread_id") is None else given["thread_id"]
        if id is None:
            text = "is missing. Pass `agent.get_langgraph_config(session_id)` as the config"
            raise StateValidationError.at("configurable.thread_id", text)
        session = agent.session(str(id) if isinstance(id, int | UUID) else id, given.get("branch", "main"))
        ns = given.get("checkpoint_ns") or ""
        # Within a namespace, a checkpoint that is no version is one of the parent graph's.
        foreign = ns and not str(given.get("checkpoint_id")).isdecimal()
        return cls(agent, session, None if foreign else checkpoint(config), ns)

    def config(self, version: int | None = None) -> RunnableConfig:
        config: RunnableConfig = self.agent.get_langgraph_config(self.session.id, self.session.branch)
        if version:
            config["configurable"] |= {"checkpoint_ns": self.ns, "checkpoint_id": str(version)}
        return config

    async def offload(self, fn: Callable[..., T], *args: Any) -> T:
        """Call a function that may read the store, on a thread."""
        return await self.session.ref.ledger.readers.run(fn, *args)

    async def head(self) -> Head | None:
        """The newest version. A thread exists before its first write, so None is no error."""
        try:
            return await self.session.ref.head()
        except SessionNotFoundError:
            if self.version is not None or self.session.branch != "main":
                raise
            return None


def checkpoint(config: RunnableConfig | None) -> int | None:
    id = (config or {}).get("configurable", {}).get("checkpoint_id")
    if id is not None and not (str(id).isdecimal() and len(str(id)) < 19):
        raise StateValidationError.at("configurable.checkpoint_id", f"must be a version, not {id!r:.60}")
    return None if id is None else int(id)
