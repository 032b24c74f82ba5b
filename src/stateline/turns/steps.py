"""The vocabulary of the state machine: effects, outcomes, and the rules that it decides by."""

from abc import ABC, abstractmethod
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, ClassVar, Protocol

from stateline.log.config import allows
from stateline.log.update import MAIN
from stateline.state.values import Json
from stateline.turns.records import NO_PURPOSE, Call, ClientTool, Purpose, StopReason
from stateline.turns.work import Transition, Work


class Step:
    """What a worker does next: an `Effect` to perform, or an `Outcome` that needs none, to commit."""

    counts: ClassVar[bool] = False
    """Whether it counts against `max_steps`."""


class Outcome(Step, ABC):
    """Something that happened in a turn, and how to record it."""

    verdicts: Sequence[Json] = ()
    """What guardrails did to it, for the note of its commit."""

    @abstractmethod
    def apply(self, t: Transition, rules: "Rules") -> None: ...


class Effect(Step):
    """Work with I/O or the user's code. The driver performs it, and it ends in an `Outcome`."""


@dataclass(frozen=True)
class AskModel(Effect):
    """Ask the model for a reply."""

    counts = True
    node: str | None = None
    """The flow's prompt node that asks, if any."""
    tools: Collection[str] | None = field(default=None, hash=False)
    """The tools to offer, or None for all."""
    final: bool = True
    """A reply without calls is the turn's answer, so it must have the type that the caller asked for."""


@dataclass(frozen=True)
class RunTool(Effect):
    """Run the tool of a call that is committed as running."""

    key: str


@dataclass(frozen=True)
class CheckApproval(Effect):
    """Ask the tool's approval function whether this call must wait."""

    key: str


class ScreenTrigger(Effect):
    """Ask the handlers whether the turn's trigger is wanted."""


@dataclass(frozen=True)
class Announce(Effect):
    """Run the handlers of a commit. The driver starts this itself, and the turn waits for it."""

    version: int


@dataclass(frozen=True)
class Stop(Effect):
    """Cancel the effects in flight, and end the turn."""

    reason: StopReason


class GiveUp(Effect):
    """Fail the turn, because too many of its workers have died."""


class ToolRules(Protocol):
    """What the machine needs to know about a tool."""

    @property
    def takes_context(self) -> bool: ...
    @property
    def idempotent(self) -> bool: ...
    @property
    def approval(self) -> object: ...
    @property
    def approval_ttl(self) -> float | None: ...
    @property
    def answer_schema(self) -> Mapping[str, Any] | None: ...
    @property
    def acts_on_answer(self) -> bool: ...
    @property
    def hands_over_to(self) -> str | None: ...
    @property
    def sub_agent(self) -> object: ...


class _RunByClient:
    """The `ToolRules` of every tool that a client declared."""

    takes_context = idempotent = approval = acts_on_answer = False
    approval_ttl = answer_schema = hands_over_to = sub_agent = None


class Planner(Protocol):
    """Chooses a turn's next step whenever no call is open. There is one for chat, and one for flows."""

    def next_step(self, work: Work, rules: "Rules") -> Step: ...

    def answered(self, t: Transition, asked: AskModel) -> None:
        """Go on after a reply that calls no tool, in the commit of that reply."""

    def pause(self, t: Transition) -> None:
        """Leave the rest of the plan for the next input, because a tool has answered the turn."""

    def start_over(self, t: Transition) -> None:
        """Forget the plan, because the turn has used up its steps."""

    def refusal(self, work: Work, key: str, call: Call) -> str | None:
        """The result of a call that the plan no longer wants, or None if it may run."""


@dataclass(frozen=True, eq=False, repr=False)
class Rules:
    """The agent's settings that steer a turn."""

    planner: Planner
    tools: Mapping[str, ToolRules]
    requestable: Mapping[str, ToolRules] = field(default_factory=dict)
    """The tools that an executor's request may call, even if the model may not."""
    max_steps: int = 25
    advance_with_result: bool = True
    """Whether a result's commit also starts the next call. It must not if handlers are to run between."""
    max_tokens: int | None = None
    roles: Mapping[str, Mapping[str, ToolRules]] = field(default_factory=dict)
    """If the agent has roles, the tools of each, transfers included."""

    def role_of(self, work: Work) -> str | None:
        """The role that answers now, or None for `main`, which also stands in for one that was removed."""
        return work.doc.get("role") if work.doc.get("role") in self.roles else None

    def speaker(self, work: Work) -> str | None:
        """The `name` of the next reply. It is its role, if the agent has roles."""
        return (self.role_of(work) or MAIN) if self.roles else None

    def tools_of(self, role: str | None) -> Mapping[str, ToolRules]:
        return self.roles.get(role or MAIN, {} if role else self.tools)

    def allows(self, work: Work, role: str | None, name: str) -> bool:
        """The session's permissions. A list of enabled tools does not hold back a transfer."""
        if self.roles and (tool := self.tools_of(role).get(name)) and tool.hands_over_to:
            return name not in (work.config.get("disabled_tools") or ())
        return allows(work.config, name)

    def tool_of(self, call: Call) -> ToolRules | None:
        if call.from_client:
            return _RunByClient()
        return self.tools_of(call.role).get(call.tool) or (
            self.requestable.get(call.tool) if call.request else None
        )

    def client_tools(self, work: Work) -> dict[str, ClientTool]:
        """The tools that the running turn's client declared. None can stand in for one of the agent's."""
        if not (declared := work.doc["turn"].get("client_tools")):
            return {}
        own = self.tools, self.requestable, *self.roles.values()
        return {name: tool for name, tool in declared.items() if not any(name in tools for tools in own)}


@dataclass(frozen=True)
class Worker:
    """One claim on a branch's lease."""

    token: str
    lease_seconds: float
    wants: Purpose = NO_PURPOSE
    """The type of answer that its caller asked for."""
