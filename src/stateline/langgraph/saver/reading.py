"""Rebuilds a checkpoint from its record, and from the memory and messages of its commit."""

from collections.abc import Callable, Collection
from functools import partial
from typing import Any

from langchain_core.runnables import RunnableConfig
from langgraph.checkpoint.base import WRITES_IDX_MAP, CheckpointTuple, DeltaChannelHistory, PendingWrite
from langgraph.checkpoint.serde.base import SerializerProtocol

from stateline.langgraph.saver.conversation import Conversation
from stateline.langgraph.saver.records import Record, Saved, Scan
from stateline.langgraph.saver.values import constructors, decode
from stateline.sessions.session import Session
from stateline.sessions.state import State
from stateline.state.errors import StatelineError
from stateline.state.messages import as_message

MESSAGES = "messages"


def config_of(thread_id: str, ns: str, id: str) -> RunnableConfig:
    return {"configurable": {"thread_id": thread_id, "checkpoint_ns": ns, "checkpoint_id": id}}


class Reader:
    def __init__(self, session: Session[Any], conversation: Conversation, serde: SerializerProtocol) -> None:
        self._session, self._conversation, self._serde = session, conversation, serde

    async def checkpoint(self, saved: Saved) -> CheckpointTuple:
        record, values = saved.record, await self._values(saved)
        checkpoint = decode(record["rest"], self._serde) | {"id": saved.id, "channel_values": values}
        if saved.unedited:  # LangGraph drops a value that has no version, and replays one that has only that.
            versions = dict.fromkeys(values, 1) | checkpoint["channel_versions"]
            removed = set(record["names"]) - set(values)
            checkpoint["channel_versions"] = {k: v for k, v in versions.items() if k not in removed}
        config = partial(config_of, self._session.id, record["ns"])
        return CheckpointTuple(
            config(saved.id),
            checkpoint,
            decode(record["metadata"], self._serde),
            config(record["parent"]) if record["parent"] else None,
            await self._writes(saved),
        )

    async def tasks(self, saved: Saved) -> list[tuple[str, str, list[tuple[str, Any]]]]:
        """The task, path and writes of each `put_writes`, oldest first."""
        calls = []
        for record in saved.writes:
            lists = await self._lists(record)
            writes = [(channel, decode(value, self._serde, lists)) for channel, value in record["writes"]]
            calls.append((record["task"], record["path"], writes))
        return calls

    async def _writes(self, saved: Saved) -> list[PendingWrite]:
        """The writes in the order in which LangGraph applies them: by path, task and index."""
        found: dict[tuple[str, int], tuple[tuple[str, str, int], PendingWrite]] = {}
        for task, path, writes in await self.tasks(saved):
            for position, (channel, value) in enumerate(writes):
                index = WRITES_IDX_MAP.get(channel, position)
                # A task's first output stands. Its errors, interrupts and answers replace the earlier ones.
                if index < 0 or (task, index) not in found:
                    found[task, index] = (path, task, index), (task, channel, value)
        return [write for _, write in sorted(found.values(), key=lambda pair: pair[0])]

    async def deltas(self, scan: Scan, start: Saved | None, channels: Collection[str]) -> dict[str, Any]:
        """Each channel's last whole value among the ancestors, hidden or not, and the writes since."""
        found = {channel: DeltaChannelHistory(writes=[]) for channel in channels}
        left, parent = set(channels), start and start.record["parent"]
        older = iter(list(scan.seen))
        while left and parent and (saved := next(older, None) or await anext(scan, None)):
            if saved.id != parent:
                continue
            for write in reversed(await self._writes(saved)):
                if write[1] in left:
                    found[write[1]]["writes"].append(write)
            if whole := left.intersection(saved.record["names"]):
                values = await self._values(saved)
                for channel in whole.intersection(values):
                    found[channel]["seed"] = values[channel]
            left, parent = left - whole, saved.record["parent"]
        for history in found.values():
            history["writes"].reverse()
        return found

    async def _values(self, saved: Saved) -> dict[str, Any]:
        state, record = await self._session.get(at=saved.version), saved.record
        if saved.unedited:
            _check_edits(state, await self._session.get(at=saved.unedited))
        lists = await self._lists(record)
        values = {name: decode(value, self._serde) for name, value in state.memory.items()}
        values |= {name: decode(value, self._serde, lists) for name, value in record["internal"].items()}
        if MESSAGES not in values and (MESSAGES in record["names"] or (state.messages and not record["ns"])):
            values[MESSAGES] = self._conversation.to_graph(state.messages, self._serde)
        return {name: values[name] for name in record["names"] if name in values} | values

    async def _lists(self, record: Record) -> list[Callable[[], Any]]:
        lists: list[Callable[[], Any]] = []
        for version, count, more in record["lists"]:
            first = (await self._session.get(at=version)).messages[:count] if count else []
            lists.append(partial(self._conversation.to_graph, [*first, *map(as_message, more)], self._serde))
        return lists


def _check_edits(now: State[Any], then: State[Any]) -> None:
    """Whoever may edit a session, such as an end user over HTTP, must not choose what code a read runs."""
    new, old = (set(constructors([s.memory, [m.metadata for m in s.messages]])) for s in (now, then))
    if added := new - old:
        raise StatelineError(
            f"An edit from outside the graph gave session {now.session_id!r} a `$type` that its checkpoint"
            f" does not have: {min(added).decode()!r:.100}. To undo it, rewind to version {then.version}."
        )
