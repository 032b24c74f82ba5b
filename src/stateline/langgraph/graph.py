"""Implements LangGraph's protocol for graphs. Each blocking method runs its async counterpart."""

from collections.abc import AsyncIterator, Iterator, Mapping, Sequence
from contextlib import aclosing
from functools import partial
from typing import Any, Self, cast

from langchain_core.runnables import RunnableConfig, ensure_config
from langchain_core.runnables.graph import Graph
from langgraph.pregel.protocol import PregelProtocol
from langgraph.types import GraphOutput, StateSnapshot, StateUpdate

from stateline.agent.agent import Agent
from stateline.blocking import iter_sync, run_sync
from stateline.langgraph import writes
from stateline.langgraph.drawing import drawing
from stateline.langgraph.invocation import Invocation
from stateline.langgraph.stream import INTERRUPT, format_part
from stateline.langgraph.thread import Thread, get_state, history
from stateline.langgraph.turns import Result
from stateline.state.errors import StateValidationError, suggest

_MODES = ("values", "updates", "messages", "custom")
_PLACE = ("thread_id", "checkpoint_ns", "checkpoint_id", "checkpoint_map")


class AgentGraph(PregelProtocol[Any, Any, Any, Any]):
    """An agent as a graph with the values `memory`, `messages` and `goto`. A thread is a session."""

    def __init__(self, agent: Agent[Any], *configs: RunnableConfig) -> None:
        self.agent, self.name, self._configs = agent, agent.name, configs

    def with_config(self, config: RunnableConfig | None = None, **kwargs: Any) -> Self:
        return type(self)(self.agent, *self._configs, config or {}, cast(RunnableConfig, kwargs))

    def get_graph(self, config: RunnableConfig | None = None, *, xray: int | bool = False) -> Graph:
        return drawing(self.agent)

    async def aget_graph(self, config: RunnableConfig | None = None, *, xray: int | bool = False) -> Graph:
        return drawing(self.agent)

    def get_state(self, config: RunnableConfig | None = None, *, subgraphs: bool = False) -> StateSnapshot:
        return run_sync(self.aget_state(config))

    async def aget_state(
        self, config: RunnableConfig | None = None, *, subgraphs: bool = False
    ) -> StateSnapshot:
        return await get_state(self._thread(config))

    def get_state_history(
        self, config: RunnableConfig | None = None, **options: Any
    ) -> Iterator[StateSnapshot]:
        return iter_sync(self.aget_state_history(config, **options))

    def aget_state_history(
        self,
        config: RunnableConfig | None = None,
        *,
        filter: dict[str, Any] | None = None,
        before: RunnableConfig | None = None,
        limit: int | None = None,
    ) -> AsyncIterator[StateSnapshot]:
        return history(self._thread(config), filter or {}, before, limit)

    def update_state(self, config: RunnableConfig, values: Any, as_node: str | None = None) -> RunnableConfig:
        return run_sync(self.aupdate_state(config, values, as_node))

    async def aupdate_state(
        self, config: RunnableConfig, values: Any, as_node: str | None = None
    ) -> RunnableConfig:
        return await self.abulk_update_state(config, [[StateUpdate(values, as_node)]])

    def bulk_update_state(
        self, config: RunnableConfig, updates: Sequence[Sequence[StateUpdate]]
    ) -> RunnableConfig:
        return run_sync(self.abulk_update_state(config, updates))

    async def abulk_update_state(
        self, config: RunnableConfig, updates: Sequence[Sequence[StateUpdate]]
    ) -> RunnableConfig:
        return await writes.update_state(self._thread(config), updates)

    def invoke(self, input: Any, config: RunnableConfig | None = None, **options: Any) -> Any:
        return run_sync(self.ainvoke(input, config, **options))

    async def ainvoke(
        self,
        input: Any,
        config: RunnableConfig | None = None,
        *,
        stream_mode: str | Sequence[str] = "values",
        version: str = "v1",
        **options: Any,
    ) -> Any:
        if stream_mode != "values":
            parts = self.astream(input, config, stream_mode=stream_mode, version=version, **options)
            return [part async for part in parts]
        result = await Invocation(self.agent, input, self._config(config), **options).result()
        if version == "v2":
            return GraphOutput(result.values, result.interrupts)
        return result.values | ({INTERRUPT: list(result.interrupts)} if result.interrupts else {})

    def stream(self, input: Any, config: RunnableConfig | None = None, **options: Any) -> Iterator[Any]:
        return iter_sync(self.astream(input, config, **options))

    async def astream(
        self,
        input: Any,
        config: RunnableConfig | None = None,
        *,
        stream_mode: str | Sequence[str] | None = None,
        subgraphs: bool | None = False,
        version: str | None = "v1",
        **options: Any,
    ) -> AsyncIterator[Any]:
        """Stream a turn. Closing the stream early cancels the turn."""
        call = Invocation(self.agent, input, self._config(config), **options)
        default = "values" if call.parent.task else "updates"  # A parent takes the last part as the output.
        several = not isinstance(stream_mode, str | None)
        modes = [stream_mode or default] if isinstance(stream_mode, str | None) else stream_mode
        for mode in modes:
            if mode not in _MODES:
                text = f"must be one of {', '.join(_MODES)}, not {mode!r:.40}{suggest(mode, _MODES)}"
                raise StateValidationError.at("stream_mode", text)
        form = partial(format_part, several=several, subgraphs=bool(subgraphs), v2=version == "v2")
        async with aclosing(call.events(modes)) as events:
            async for part in events:
                if not isinstance(part, Result):
                    yield form(part, call.parent.ns)

    def _thread(self, config: RunnableConfig | None) -> Thread:
        return Thread.of(self.agent, self._config(config))

    def _config(self, config: RunnableConfig | None) -> RunnableConfig:
        if not isinstance(config, Mapping | None):
            text = f"must be `agent.get_langgraph_config(session_id)`, not {type(config).__name__}"
            raise StateValidationError.at("config", text)
        return _merged([*self._configs, config or {}])


def _merged(configs: Sequence[RunnableConfig]) -> RunnableConfig:
    """Merge configs over that of the node that is running, if any. A graph reads only these two keys."""
    inherited = ensure_config()
    given: dict[str, Any] = {}
    callbacks = inherited.get("callbacks")
    for config in configs:
        loose = {key: value for key, value in config.items() if key not in RunnableConfig.__annotations__}
        given |= (config.get("configurable") or {}) | loose
        callbacks = config.get("callbacks") or callbacks
    # As in LangGraph, a call that names its own thread or checkpoint is not a part of the running node.
    is_apart = any(given.get(key) is not None for key in _PLACE)
    return {"configurable": given if is_apart else inherited["configurable"] | given, "callbacks": callbacks}
