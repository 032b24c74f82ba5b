"""A session's versions as LangGraph's values and snapshots."""

from collections.abc import AsyncIterator, Mapping
from typing import Any, cast

from langchain_core.runnables import RunnableConfig
from langgraph.checkpoint.base import CheckpointMetadata
from langgraph.types import Interrupt, PregelTask, StateSnapshot

from stateline.langgraph.messages import to_langchain
from stateline.langgraph.thread import Thread, checkpoint
from stateline.log.commit import Commit
from stateline.log.head import Head
from stateline.sessions.state import State, snapshot
from stateline.state.limits import check_count
from stateline.turns.work import Pending, Work

Values = dict[str, Any]


class WholeMemory(dict[str, Any]):
    """A memory that reads as a dict. Its class tells it from a patch when it is written back."""


def values(state: State[Any]) -> Values:
    memory = WholeMemory(state.memory) if isinstance(state.memory, dict) else state.memory
    return {"memory": memory, "messages": [*map(to_langchain, state.messages)], "goto": state.goto}


def question(call: Pending) -> dict[str, Any]:
    """The value of the interrupt that asks for a call's approval."""
    return {"id": call.id, "tool": call.tool, "arguments": call.arguments}


def interrupts(state: State[Any]) -> tuple[Interrupt, ...]:
    return tuple(Interrupt(question(call), call.id) for call in state.pending)


async def get_state(thread: Thread) -> StateSnapshot:
    if not (head := await thread.head()):
        return StateSnapshot({}, (), thread.config(), None, None, None, (), ())
    return await thread.offload(lambda: _snapshot(thread, head.at(thread.version)))


async def history(
    thread: Thread, filter: Mapping[str, Any], before: RunnableConfig | None, limit: int | None
) -> AsyncIterator[StateSnapshot]:
    """Newest first. As with LangGraph's savers, a config that names a checkpoint gives that one alone."""
    if not (head := await thread.head()):
        return

    def read(version: int) -> StateSnapshot | None:
        metadata = _metadata(_commit(head, version))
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
    state, commit = snapshot(head, thread.agent.sessions.ledger.versions), _commit(head, head.version)
    asked, next = interrupts(state), _next(head)
    return StateSnapshot(
        values=values(state),
        next=next,
        config=thread.config(head.version),
        metadata=cast(CheckpointMetadata, _metadata(commit)),
        created_at=commit.time.isoformat(),
        parent_config=thread.config(head.version - 1) if head.version > 1 else None,
        tasks=tuple(PregelTask(f"{head.version}", n, ("__pregel_pull", n), interrupts=asked) for n in next),
        interrupts=asked,
    )


def _next(head: Head) -> tuple[str, ...]:
    work = Work(head.doc)
    if work.goto:
        return (work.goto,)
    if work.calls or work.queue or work.turn or work.failed:
        return (work.node or ("tools" if work.calls else "agent"),)
    return ()


def _commit(head: Head, version: int) -> Commit:
    return head.log.entry(version).commit()


def _metadata(commit: Commit) -> dict[str, Any]:
    is_input = commit.version == 1 or commit.author == "user"
    source = "input" if is_input else "loop" if commit.turn else "update"
    # LangGraph counts steps from -1.
    step = commit.version - 2
    return {"source": source, "step": step, "parents": {}, "author": commit.author, "turn": commit.turn}
