"""One `invoke` or `stream`, on its own or as a node of a parent graph."""

from collections.abc import AsyncGenerator, Collection
from contextlib import aclosing
from typing import Any

from langchain_core.runnables import RunnableConfig
from langgraph.types import Command

from stateline.agent.agent import Agent
from stateline.langgraph.nested import NodeRun
from stateline.langgraph.parent import Parent
from stateline.langgraph.parts import Part, Parts
from stateline.langgraph.thread import Thread
from stateline.langgraph.turns import Result, Run
from stateline.runtime.stream import Channel, streamed
from stateline.state.errors import StateValidationError
from stateline.state.values import new_id


class Call:
    def __init__(
        self,
        agent: Agent[Any],
        input: Any,
        config: RunnableConfig,
        *,
        context: Any = None,
        durability: object = None,  # Every step is committed before the next, whatever this says.
        **unsupported: Any,
    ) -> None:
        for name in filter(unsupported.get, unsupported):
            hint = ". To pause, give a tool `approval`, or a node `human_in_the_loop`"
            text = "is not an option of an agent's graph" + (hint if name.startswith("interrupt_") else "")
            raise StateValidationError.at(name, text)
        self.parent = Parent(config)
        # A parent with no thread remembers nothing, so each of its calls is a conversation of its own.
        self._thread = Thread.of(agent, config, new_id() if self.parent.task else None)
        # A parent's context was not meant to displace the agent's own deps, and cannot travel to a worker.
        inherits = context is None and agent.deps is None and not agent.wiring.dispatch
        self._input, self._deps = input, self.parent.context if inherits else context

    async def result(self) -> Result:
        if not self.parent.modes:
            return await self._run(None)
        [result] = [event async for event in self.events(()) if isinstance(event, Result)]
        return result

    async def events(self, modes: Collection[str]) -> AsyncGenerator[Part | Result, None]:
        """The parts in these modes, and then the result. The parent gets the parts in its own modes."""
        parts = Parts(self._thread, {*modes, *self.parent.modes})
        async with aclosing(streamed(self._run)) as events:
            async for event in events:
                for part in await parts.of(event):
                    self.parent.forward(part)
                    if part[0] in modes:
                        yield part
                if isinstance(event, Result):
                    yield event

    async def _run(self, channel: Channel | None) -> Result:
        run = Run(self._thread, self._deps, channel)
        if self.parent.task and not isinstance(self._input, Command):
            return await NodeRun(run, self.parent.task, self._input).call()
        return await run.call(self._input)
