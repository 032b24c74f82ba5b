"""Converts a turn's events into the parts of a LangGraph stream."""

from collections.abc import AsyncIterator, Collection
from typing import Any

from langchain_core.messages import AIMessageChunk, BaseMessage
from langchain_core.messages.tool import tool_call_chunk

from stateline.langgraph.messages import to_langchain
from stateline.langgraph.thread import Thread, Values, values
from stateline.langgraph.turns import Result
from stateline.log.commit import Commit
from stateline.runtime.turn import Progress, TextDelta
from stateline.state.messages import Message

INTERRUPT = "__interrupt__"
StreamPart = tuple[str, Any]
"""A stream mode, and its payload."""


class StreamConverter:
    def __init__(self, thread: Thread, modes: Collection[str]) -> None:
        self._thread, self._modes = thread, modes
        self._node: str | None = None
        self._version = 0
        self._streamed: set[str] = set()
        self._values: Values | None = None

    async def parts(self, event: Progress | Result) -> list[StreamPart]:
        return [part async for part in self._all(event) if part[0] in self._modes]

    async def _all(self, event: Progress | Result) -> AsyncIterator[StreamPart]:
        if isinstance(event, TextDelta):
            self._streamed.add(event.message_id)
            chunk = AIMessageChunk(content=event.text, id=event.message_id)
            yield self._message(chunk, self._node or "agent")
        elif isinstance(event, Commit):
            async for part in self._commit(event):
                yield part
        elif isinstance(event, Result):
            if event.interrupts:
                yield "updates", {INTERRUPT: event.interrupts}
                yield "values", event.values | {INTERRUPT: event.interrupts}
            elif event.values != self._values:
                yield "values", event.values

    async def _commit(self, commit: Commit) -> AsyncIterator[StreamPart]:
        session = self._thread.session
        if not self._version and self._thread.agent.flows:
            self._node = (await session.get(at=commit.version, last=0)).node
        node = self._node or ("tools" if commit.author.startswith("tool:") else "agent")
        self._version = commit.version
        self._node = next((change.value for change in commit.changes if change.path == ("node",)), self._node)
        changed = {change.path[0] for change in commit.changes} & {"memory", "goto"}
        if commit.version == 1 or not (changed or commit.messages):
            return
        is_step = commit.author != "user"
        for message in commit.messages if is_step else ():
            if isinstance(message, Message) and (rest := self._unstreamed(message)):
                yield self._message(rest, node)
        now: Values = {}
        if "values" in self._modes or (changed and "updates" in self._modes):
            now = values(await session.get(at=commit.version, last=None if "values" in self._modes else 0))
        if is_step:
            added = {"messages": [*map(to_langchain, commit.messages)]} if commit.messages else {}
            yield "updates", {node: {key: now[key] for key in now if key in changed} | added}
        self._values = now
        yield "values", dict(now)

    def _unstreamed(self, message: Message) -> BaseMessage | None:
        if message.id not in self._streamed:
            return to_langchain(message)
        calls = [
            tool_call_chunk(name=call.name, args=call.arguments, id=call.id, index=index)
            for index, call in enumerate(message.tool_calls)
        ]
        return AIMessageChunk(content="", id=message.id, tool_call_chunks=calls) if calls else None

    def _message(self, message: BaseMessage, node: str) -> StreamPart:
        about = {"langgraph_node": node, "langgraph_step": self._version - 1}
        return "messages", (message, about | {"thread_id": self._thread.session.id})


def format_part(part: StreamPart, ns: tuple[str, ...], *, several: bool, subgraphs: bool, v2: bool) -> Any:
    """Give a part the shape that the caller's stream options ask for."""
    mode, data = part
    if v2 and mode == "values":
        rest = {key: value for key, value in data.items() if key != INTERRUPT}
        return {"type": mode, "ns": ns, "data": rest, "interrupts": data.get(INTERRUPT, ())}
    if v2:
        return {"type": mode, "ns": ns, "data": data}
    if subgraphs:
        return (ns, mode, data) if several else (ns, data)
    return part if several else data
