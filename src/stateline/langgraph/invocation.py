"""One `invoke` or `stream` of the graph, on its own or as a node of a parent graph."""

import itertools
from collections.abc import AsyncGenerator, Collection, Iterator
from contextlib import aclosing
from typing import Any
from weakref import WeakKeyDictionary

from langchain_core.runnables import RunnableConfig
from langgraph.pregel.protocol import StreamProtocol
from langgraph.runtime import Runtime
from langgraph.types import Command

from stateline.agent.agent import Agent
from stateline.langgraph.nested import NodeRun
from stateline.langgraph.stream import StreamConverter, StreamPart
from stateline.langgraph.thread import Thread
from stateline.langgraph.turns import Result, TurnRunner
from stateline.runtime.stream import Channel, streamed
from stateline.state.errors import StateValidationError
from stateline.state.values import new_id


class Invocation:
    def __init__(
        self,
        agent: Agent[Any],
        input: Any,
        config: RunnableConfig,
        *,
        context: Any = None,
        durability: object = None,  # This is ignored, since each step is always committed before the next.
        **unsupported: Any,
    ) -> None:
        for name in filter(unsupported.get, unsupported):
            hint = ". To pause, give a tool `approval`, or a node `human_in_the_loop`"
            text = "is not an option of an agent's graph" + (hint if name.startswith("interrupt_") else "")
            raise StateValidationError.at(name, text)
        self.parent = Parent(config)
        # A parent graph without a thread id keeps no state, so each of its calls gets a new session.
        self._thread = Thread.of(agent, config, new_id() if self.parent.task else None)
        # Use the parent's context as deps, unless the agent has its own or runs its turns on Temporal.
        inherits = context is None and agent.deps is None and not agent.wiring.dispatch
        self._input, self._deps = input, self.parent.context if inherits else context

    async def result(self) -> Result:
        if not self.parent.modes:
            return await self._run(None)
        [result] = [event async for event in self.events(()) if isinstance(event, Result)]
        return result

    async def events(self, modes: Collection[str]) -> AsyncGenerator[StreamPart | Result, None]:
        """Yield the parts in these modes and then the result, and send the parent those in its modes."""
        converter = StreamConverter(self._thread, {*modes, *self.parent.modes})
        async with aclosing(streamed(self._run)) as events:
            async for event in events:
                for part in await converter.parts(event):
                    self.parent.forward(part)
                    if part[0] in modes:
                        yield part
                if isinstance(event, Result):
                    yield event

    async def _run(self, channel: Channel | None) -> Result:
        run = TurnRunner(self._thread, self._deps, channel)
        if self.parent.task and not isinstance(self._input, Command):
            return await NodeRun(run, self.parent.task, self._input).call()
        return await run.call(self._input)


# The key is a run's stream writer, which allows a weak reference, so an entry dies with its run.
_counters: WeakKeyDictionary[object, dict[object, Iterator[int]]] = WeakKeyDictionary()


class Parent:
    """What a parent graph puts in its node's config. The keys are private, so values are found by class."""

    def __init__(self, config: RunnableConfig) -> None:
        given = config.get("configurable", {})
        node = next((v for v in given.values() if isinstance(v, Runtime) and v.execution_info), None)
        self._stream: Any = next((v for v in given.values() if isinstance(v, StreamProtocol)), None)
        self._handlers: list[Any] = getattr(config.get("callbacks"), "handlers", [])
        self.ns: tuple[str, ...] = tuple(given["checkpoint_ns"].split("|")) if node else ()
        self.task = f"{self.ns}{_call_number(node)}" if node else None
        """An id that stays the same when the node is run again, or None if there is no parent."""
        self.context = node.context if node else None
        self.modes: Collection[str] = self._stream.modes if self._stream else ()
        """The stream modes that the parent wants from its subgraphs."""

    def forward(self, part: StreamPart) -> None:
        mode, data = part
        if mode not in self.modes:
            return
        self._stream((self.ns, mode, data))
        for handler in self._handlers if mode == "messages" else ():
            if isinstance(seen := getattr(handler, "seen", None), set):
                seen.add(data[0].id)  # Stop the parent from streaming it again from the node's output.


def _call_number(node: Runtime[Any]) -> int:
    """Number the calls to agent graphs within one attempt at a node, which its `execution_info` names."""
    attempts = _counters.setdefault(node.stream_writer, {})
    return next(attempts.setdefault(node.execution_info, itertools.count()))
