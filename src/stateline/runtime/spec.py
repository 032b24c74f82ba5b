"""What the runtime is given: the agent's settings (`Spec`), and what one caller brings (`Job`)."""

from collections.abc import Awaitable, Callable, Mapping, Sequence
from typing import Any, NamedTuple

from stateline.flows import Graph
from stateline.log.head import Head
from stateline.log.ledger import Ledger, Ref
from stateline.log.update import MAIN
from stateline.models import Model, open_model
from stateline.prompts.compaction import Compaction
from stateline.prompts.output import Output
from stateline.runtime.guardrails import Guardrails, Screen
from stateline.runtime.handlers import Handlers
from stateline.runtime.stream import Channel
from stateline.sessions.state import CDP, State, snapshot
from stateline.tools.context import CallContext, resolve_deps
from stateline.tools.tool import Tool
from stateline.turns.records import ClientTool
from stateline.turns.steps import Rules
from stateline.turns.work import Work

Dispatch = Callable[[str, str], Awaitable[None]]
"""Tells the workers that a session's branch has work. Telling them twice does no harm."""


Instructions = str | Callable[[State[Any]], Any]


class RoleSpec(NamedTuple):
    instructions: Instructions
    model: Model
    tools: Mapping[str, Tool]
    """Its own, and the transfers."""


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
    instructions: Instructions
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
    roles: Mapping[str, RoleSpec]
    """It is empty if the agent has no roles, and otherwise includes `main`."""
    guardrails: Guardrails
    effects: Callable[[Any], Any] | None = None
    """If set, it makes a running turn's `Effects`. A replay puts its recording in their place."""

    @property
    def handover(self) -> float:
        return min(self.lease_seconds, self.ledger.clock.handover)

    def tools_of(self, role: str | None) -> Mapping[str, Tool]:
        known = self.roles.get(role or MAIN)
        return known.tools if known else {} if role else self.tools

    def tool(self, name: str, role: str | None = None) -> Tool | None:
        return self.tools_of(role).get(name) or self.requestable.get(name)

    async def context(
        self, head: Head, deps: Any, key: str = "", cdp: CDP | None = None, call_id: str = ""
    ) -> CallContext:
        deps = await resolve_deps(deps, snapshot(head, self.ledger.versions)) if callable(deps) else deps
        return CallContext(self.agent, self.ledger.versions, head, deps, key, cdp, call_id)

    def screen(self, head: Head, deps: Any) -> Screen:
        return Screen(self.guardrails, lambda: self.context(head, deps))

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
    parents: Sequence["Parent"] = ()
    """For a sub-agent's turn, the calls that it runs within, outermost first."""


class Parent(NamedTuple):
    """A running call of a sub-agent."""

    ref: Ref
    turn: str
    epoch: int | None
    key: str

    def is_running(self, head: Head) -> bool:
        """Whether the worker that started the call still has its turn, and that turn is to go on."""
        work = Work(head.doc)
        turn = work.turn
        return (
            bool(turn and (turn.id, turn.epoch, turn.stop) == (self.turn, self.epoch, None))
            and self.key in work.calls
        )
