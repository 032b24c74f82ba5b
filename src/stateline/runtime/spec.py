"""What the runtime is given: the agent's settings (`Spec`), and what one caller brings (`Job`)."""

from collections.abc import Awaitable, Callable, Mapping
from typing import Any, NamedTuple

from stateline.flows import Graph
from stateline.log.ledger import Ledger, Ref
from stateline.models import Model, open_model
from stateline.prompts.compaction import Compaction
from stateline.prompts.output import Output
from stateline.runtime.handlers import Handlers
from stateline.runtime.stream import Channel
from stateline.sessions.state import CDP, State
from stateline.tools.tool import Tool
from stateline.turns.records import ClientTool
from stateline.turns.steps import Rules

Dispatch = Callable[[str, str], Awaitable[None]]
"""Tells the workers that a session's branch has work. Telling them twice does no harm."""


class Spec(NamedTuple):
    """An agent's settings as they were when a call began."""

    agent: object
    """It is only handed on to tools, as `ctx.agent`."""
    name: str
    ledger: Ledger
    rules: Rules
    model: Model
    other_models: dict[str, Model]
    """The models that sessions have named in their config. They stay open as long as the agent."""
    instructions: str | Callable[[State[Any]], Any]
    model_settings: Mapping[str, Any]
    history_limit: int | None
    keep_attachments: int | None
    compaction: Compaction | None
    tools: Mapping[str, Tool]
    requestable: Mapping[str, Tool]
    saving: str
    graph: Graph
    handlers: Handlers
    lease_seconds: float
    dispatch: Dispatch | None
    """If set, this process runs no turn, and hands each to workers elsewhere."""

    @property
    def handover(self) -> float:
        return min(self.lease_seconds, self.ledger.clock.handover)

    def tool(self, name: str) -> Tool | None:
        return self.tools.get(name) or self.requestable.get(name)

    def model_named(self, name: str | None) -> Model:
        if name is None or name == self.model.name:
            return self.model
        if name not in self.other_models:
            self.other_models[name] = open_model(name)
        return self.other_models[name]


class Job(NamedTuple):
    """What a caller brings to a turn. None of it is stored, except `client_tools` and `output`'s schema."""

    ref: Ref
    deps: Any = None
    output: Output | None = None
    channel: Channel | None = None
    cdp: CDP | None = None
    expect: int | None = None
    """The version at which the branch must be when the caller's first commit is made."""
    client_tools: Mapping[str, ClientTool] | None = None
