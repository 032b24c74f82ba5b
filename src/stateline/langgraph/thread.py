"""Reads a session as a LangGraph thread, in which each version is a checkpoint."""

from collections.abc import AsyncIterator, Callable, Mapping
from dataclasses import dataclass
from typing import Any, Self, TypeVar, cast
from uuid import UUID

from langchain_core.runnables import RunnableConfig
from langgraph.checkpoint.base import CheckpointMetadata
from langgraph.types import Interrupt, PregelTask, StateSnapshot

from stateline.agent.agent import Agent
from stateline.langgraph.messages import to_langchain
from stateline.log.commit import Commit
from stateline.log.head import Head
from stateline.sessions.session import Session
from stateline.sessions.state import State, snapshot
from stateline.state.errors import SessionNotFoundError, StateValidationError
from stateline.state.limits import check_count
from stateline.turns.work import Pending, Work

T = TypeVar("T")


@dataclass(frozen=True)
class Thread:
    agent: Agent[Any]
    session: Session[Any]
    version: int | None = None
    ns: str = ""
    """The checkpoint namespace, by which a parent graph routes a config back to this graph."""

    @classmethod
    def of(cls, agent: Agent[Any], config: RunnableConfig, default_id: str | None = None) -> Self:
        given = config.get("configurable", {})
        id = default_id if given.get("thread_id") is None else given["thread_id"]
        if id is None:
            text = "is missing. Pass `agent.get_langgraph_config(session_id)` as the config"
            raise StateValidationError.at("configurable.thread_id", text)
        session = agent.session(str(id) if isinstance(id, int | UUID) else id, given.get("branch", "main"))
        ns = given.get("checkpoint_ns") or ""
        # Within a namespace, a checkpoint id that is not a number belongs to the parent graph.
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
        """Return the newest head, or None for a thread with no writes, which LangGraph treats as empty."""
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


Values = dict[str, Any]


class WholeMemory(dict[str, Any]):
    """A whole memory that was read. The class distinguishes it from a patch when it is written back."""


def values(state: State[Any]) -> Values:
    memory = WholeMemory(state.memory) if isinstance(state.memory, dict) else state.memory
    return {"memory": memory, "messages": [*map(to_langchain, state.messages)], "goto": state.goto}


def interrupt_value(call: Pending) -> dict[str, Any]:
    """Return the value of the interrupt that asks for a call's approval, or for its answer."""
    asked = {"question": call.question, "answer_schema": call.answer_schema} if call.kind == "answer" else {}
    via = {"via": list(call.via)} if call.via else {}
    return {"id": call.id, "tool": call.tool, "arguments": call.arguments} | asked | via


def interrupts(state: State[Any]) -> tuple[Interrupt, ...]:
    return tuple(
        Interrupt(interrupt_value(call), call.id, response_schema=call.answer_schema)
        for call in state.pending
    )


async def get_state(thread: Thread) -> StateSnapshot:
    if not (head := await thread.head()):
        return StateSnapshot({}, (), thread.config(), None, None, None, (), ())
    return await thread.offload(lambda: _snapshot(thread, head.at(thread.version)))


async def history(
    thread: Thread, filter: Mapping[str, Any], before: RunnableConfig | None, limit: int | None
) -> AsyncIterator[StateSnapshot]:
    """Yield snapshots, newest first. As in LangGraph, a config that names a checkpoint yields only it."""
    if not (head := await thread.head()):
        return

    def read(version: int) -> StateSnapshot | None:
        metadata = _metadata(head.log.entry(version).commit())
        wanted = all(metadata.get(key) == value for key, value in filter.items())
        return _snapshot(thread, head.at(version)) if wanted else None

    left = head.version if limit is None else check_count(limit, "limit")
    newest = min(head.version, thread.version or head.version, (checkpoint(before) or head.version + 1) - 1)
    for version in range(newest, (thread.version or 1) - 1, -1):
        if not left:
            return
        if found := await thread.offload(read, version):
            left -= 1
            yield found


def _snapshot(thread: Thread, head: Head) -> StateSnapshot:
    state = snapshot(head, thread.session.ref.ledger.versions)
    commit = head.log.entry(head.version).commit()
    asked, next = interrupts(state), _next(head)
    return StateSnapshot(
        values=values(state),
        next=next,
        config=thread.config(head.version),
        metadata=cast(CheckpointMetadata, _metadata(commit)),
        created_at=commit.time.isoformat(),
        parent_config=thread.config(head.version - 1) if head.version > 1 else None,
        tasks=tuple(PregelTask(f"{head.version}", n, (n,), interrupts=asked) for n in next),
        interrupts=asked,
    )


def _next(head: Head) -> tuple[str, ...]:
    work = Work(head.doc)
    if work.goto:
        return (work.goto,)
    if work.calls or work.queue or work.turn or work.failed:
        return (work.node or ("tools" if work.calls else "agent"),)
    return ()


def _metadata(commit: Commit) -> dict[str, Any]:
    is_input = commit.version == 1 or commit.author == "user"
    source = "input" if is_input else "loop" if commit.turn else "update"
    step = commit.version - 2  # LangGraph counts steps from -1.
    return {"source": source, "step": step, "parents": {}, "author": commit.author, "turn": commit.turn}
