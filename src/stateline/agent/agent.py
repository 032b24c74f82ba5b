"""The agent: a model and tools, working on sessions."""

from collections.abc import AsyncGenerator, Awaitable, Callable, Iterable, Iterator, Mapping, Sequence
from copy import copy
from dataclasses import dataclass, field, replace
from datetime import timedelta
from functools import cached_property, partial
from importlib import import_module
from typing import Annotated, Any, Generic, Literal, NamedTuple, Self, TypeVar, Unpack, overload
from weakref import WeakKeyDictionary

from pydantic import Field

from stateline.agent.inputs import (
    OnBusy,
    RunOptions,
    check_options,
    check_policy,
    session_of,
    trigger_input,
    user_input,
)
from stateline.agent.roles import Role, Team
from stateline.flows import Flow, Flows, Graph
from stateline.flows.planner import FlowPlanner
from stateline.log.ledger import Ledger, Ref
from stateline.log.update import MAIN, Patch, as_patch
from stateline.models import Model, open_model
from stateline.models.providers import ModelLike
from stateline.prompts.compaction import Compaction
from stateline.prompts.output import as_output, as_purpose, described
from stateline.runtime import decisions, deliveries, recovery, submissions
from stateline.runtime.client import Client
from stateline.runtime.events import Event, as_event
from stateline.runtime.guardrails import Guardrails, Kind, as_kind
from stateline.runtime.handlers import Handlers, Listener
from stateline.runtime.running import RunningTurn
from stateline.runtime.spec import Dispatch, Job, Spec
from stateline.runtime.stream import Channel, streamed
from stateline.runtime.sub_agents import SubAgentCall
from stateline.runtime.turn import O, Progress, Turn
from stateline.runtime.upkeep import Upkeep
from stateline.sessions.session import Messages, Session
from stateline.sessions.sessions import CACHE_BYTES, Sessions, check_owner
from stateline.sessions.state import M, State
from stateline.state.errors import SchemaError, StateValidationError
from stateline.state.limits import check_count, check_id, seconds
from stateline.state.schema import Migration, Schema
from stateline.state.values import new_id, plain
from stateline.stores import Branch, Row, StoreLike
from stateline.threads import call, each_limited
from stateline.tools.context import as_cdp
from stateline.tools.tool import Approval, Tool, by_name, tool
from stateline.turns.admission import Input
from stateline.turns.records import Call, ClientTool
from stateline.turns.results import ToolOutput
from stateline.turns.steps import Rules
from stateline.turns.waits import Decision
from stateline.turns.work import OpenWorkRules

G = TypeVar("G", bound=Callable[..., Any])
H = TypeVar("H", bound=Callable[[Any], Any])


class Precondition(NamedTuple):
    """A branch, and the version at which it must be when a call makes its first commit."""

    branch: Branch
    version: int


@dataclass
class Wiring:
    """The parts of an agent that are not settings. Stateline's own integrations attach here."""

    handlers: Handlers
    team: Team
    guardrails: Guardrails = field(default_factory=Guardrails)
    requestable: dict[str, Tool] = field(default_factory=dict)
    """The tools that tool executors have registered, so that an approval can run them."""
    other_models: dict[str, Model] = field(default_factory=dict)
    dispatch: Dispatch | None = None
    precondition: Precondition | None = None
    """The server sets this on a copy of the agent, for one request that has `If-Match`."""
    client_tools: Mapping[str, ClientTool] | None = None
    """The server sets this on a copy too, for one run whose client has tools of its own."""
    original: "Agent[Any] | None" = None
    """The agent that such a copy was made from."""


class Agent(Generic[M]):
    """An agent keeps only a cache between calls, so one can serve many conversations."""

    def __init__(
        self,
        schema: type[M] | Schema | None = None,
        *,
        model: ModelLike,
        instructions: str | Callable[[State[M]], str | Awaitable[str]] = "",
        tools: Iterable[Callable[..., Any]] = (),
        flows: Flows = (),
        store: StoreLike = "stateline.db",
        name: str = "default",
        migrations: Sequence[Migration] = (),
        saving: Literal["implicit", "explicit"] = "implicit",
        on_busy: OnBusy = "queue",
        max_steps: int = 25,
        history_limit: int | None = None,
        lease_seconds: float = 30,
        initial: M | Patch | None = None,
        deps: Any = None,
        model_settings: Mapping[str, Any] | None = None,
        parse_session_id: Callable[[Any], Any] | None = None,
        token: str | None = None,
        ttl: float | timedelta | None = None,
        compaction: int | Compaction | None = None,
        cache_bytes: int = CACHE_BYTES,
        max_tokens_per_turn: int | None = None,
        keep_attachments: int | None = 10,
        roles: Sequence[Role] = (),
    ) -> None:
        if saving not in ("implicit", "explicit"):
            raise SchemaError(f'`saving` is "implicit" or "explicit", not {saving!r:.40}.')
        if not isinstance(instructions, str) and not callable(instructions):
            raise SchemaError("`instructions` is text, or a function of the state.")
        if not seconds(lease_seconds, "lease_seconds"):
            raise SchemaError("`lease_seconds` must be more than 0.")
        self.sessions: Sessions[M] = Sessions(
            schema, store=store, name=name, migrations=migrations, cache_bytes=cache_bytes
        )
        self.name, self.model, self.instructions = name, open_model(model), instructions
        self.tools = by_name(tools)
        self.saving, self.on_busy = saving, check_policy(on_busy)
        self.max_steps = check_count(max_steps, "max_steps", least=1)
        self.history_limit = _limit(history_limit, "history_limit")
        self.max_tokens_per_turn = _limit(max_tokens_per_turn, "max_tokens_per_turn")
        self.keep_attachments = _limit(keep_attachments, "keep_attachments")
        self.lease_seconds, self.ttl = lease_seconds, ttl
        self.initial, self.deps, self.model_settings = initial, deps, dict(model_settings or {})
        self.compaction = compaction if isinstance(compaction, Compaction | None) else Compaction(compaction)
        self.parse_session_id, self.token = parse_session_id, token
        ledger = self.sessions.ledger
        self.graph = Graph(
            flows, {name: each.parameters for name, each in self.tools.items()}, ledger.versions.schema
        )
        self.graph.warn_of_unhandled_failures()
        self.wiring = Wiring(Handlers(ledger), Team(roles, self.tools))
        if roles and self.graph.nodes:
            raise SchemaError(
                "An agent has `roles` or `flows`, not both, since each decides who speaks next."
                " Make the flow a sub-agent of a role, with `as_tool`."
            )
        ledger.rules = OpenWorkRules(self.graph.nodes, [MAIN, *self.roles])
        ledger.for_sub_agent = partial(_sub_agent_ledger, self.tools, self.roles)

    # `initial` and `ttl` are kept in the ledger, so that sessions which are made without a turn get them too.
    @property
    def initial(self) -> object:
        return self.sessions.ledger.initial

    @initial.setter
    def initial(self, memory: object) -> None:
        self.sessions.ledger.initial = memory

    @property
    def ttl(self) -> float | None:
        return self.sessions.ledger.ttl

    @ttl.setter
    def ttl(self, ttl: float | timedelta | None) -> None:
        self.sessions.ledger.ttl = seconds(ttl, "ttl")

    @property
    def flows(self) -> list[Flow]:
        return self.graph.flows

    @property
    def roles(self) -> Mapping[str, Role]:
        return self.wiring.team.roles

    @cached_property
    def compiled_graph(self) -> Any:
        """This agent as a LangGraph graph, with the values `memory`, `messages` and `goto`."""
        return import_module("stateline.langgraph").AgentGraph(self)

    def get_langgraph_config(self, id: str, branch: str = "main") -> Any:
        named = {"thread_id": check_id(id, "session_id")}
        return {"configurable": named if branch == "main" else named | {"branch": check_id(branch, "branch")}}

    def session(self, id: str, branch: str = "main") -> Session[M]:
        return self.sessions.open(id, branch)

    async def get_state(
        self, id: str, *, branch: str = "main", at: int | None = None, last: int | None = None
    ) -> State[M]:
        return await self.session(id, branch).get(at=at, last=last)

    async def update_state(
        self,
        id: str,
        *,
        branch: str = "main",
        memory: Patch | None = None,
        messages: Messages | None = None,
        goto: object = None,
        config: Patch | None = None,
        metadata: Patch | None = None,
        role: str | None = None,
        expect: int | None = None,
        key: str | None = None,
        author: str = "api",
    ) -> State[M]:
        """One commit, which lands even while a turn runs."""
        return await self.session(id, branch).update(
            memory=memory,
            messages=messages,
            goto=goto,
            config=config,
            metadata=metadata,
            role=role,
            expect=expect,
            key=key,
            author=author,
        )

    @overload
    async def run(
        self, input: Any = None, *, output: type[O], **options: Unpack[RunOptions]
    ) -> Turn[M, O]: ...
    @overload
    async def run(
        self, input: Any = None, *, output: Any = None, **options: Unpack[RunOptions]
    ) -> Turn[M]: ...
    async def run(self, input: Any = None, *, output: Any = None, **options: Unpack[RunOptions]) -> Turn[M]:
        """One turn. A new session is created from `initial`; `memory` and `config` commit with the input."""
        return await send(self, user_input(input), input, output, options)

    def stream(
        self, input: Any = None, *, output: Any = None, reasoning: bool = False, **options: Unpack[RunOptions]
    ) -> AsyncGenerator[Progress | Turn[M], None]:
        """`run` as its events, ending with the `Turn`. Closing it early cancels the turn."""
        return streamed(
            lambda channel: send(self, user_input(input), input, output, options, channel),
            reasoning=reasoning,
        )

    async def invoke(
        self, trigger_name: str, body: Any = None, *, output: Any = None, **options: Unpack[RunOptions]
    ) -> Turn[M]:
        """A turn from a trigger. Without `session_id`, the body names the session."""
        input = trigger_input(trigger_name, body)
        if options.get("session_id") is None:
            options["session_id"] = await session_of(body, self.parse_session_id)
        return await send(self, input, body, output, options)

    def on(
        self, event: Event | str, *, durable: str | None = None, path: str | None = None
    ) -> Callable[[H], H]:
        """Decorates a sync or async function of one event. It is awaited, and may update the state.

        With a `durable` name, it instead hears every process's commits in the background, at least once.
        `path` narrows `STATE_CHANGED` to a part of the memory.
        """
        kind = as_event(event)

        def register(handler: H) -> H:
            self.wiring.handlers.add(Listener(kind, handler, path), durable)
            return handler

        return register

    def guardrail(self, kind: Kind) -> Callable[[G], G]:
        """Decorates a function that returns a replacement, returns None to pass, or raises `Blocked`.

        For "input" and "output" it takes `(ctx, text)`, for "call" `(ctx, name, arguments)`, and for "result"
        `(ctx, name, text)`. It runs before its subject is stored, streamed or acted on.
        """
        checked = as_kind(kind)

        def register(guardrail: G) -> G:
            self.wiring.guardrails.add(checked, guardrail)
            return guardrail

        return register

    def as_tool(self, name: str, description: str, *, output: Any = None, approval: Approval = False) -> Tool:
        """This agent as another's tool. Each call runs a turn in a sub-session, in that agent's store."""

        def delegate(
            input: Annotated[
                str, Field(description="The task. The agent sees nothing else of the conversation.")
            ],
        ) -> None:
            raise SchemaError(f"The tool {name!r} is a sub-agent, and runs only within another agent's turn.")

        return replace(
            tool(delegate, name=name, description=description, approval=approval),
            sub_agent=_SubAgent(self, output),
        )

    async def deliver(self) -> int:
        """Run the durable handlers on what is due, and return how many events they handled."""
        spec = spec_of(self)
        due = await deliveries.due(spec)
        return sum(await each_limited(partial(deliveries.deliver, spec), due, deliveries.DELIVERING_AT_ONCE))

    async def resume(
        self, id: str, *, branch: str = "main", deps: Any = None, output: Any = None, owner: str | None = None
    ) -> Turn[M] | None:
        """Finish the turn that a dead worker left, or that failed, or follow a `goto`. Else None."""
        turn = await client(self, id, branch, deps=deps, output=output, owner=owner).resume()
        if not turn and self.graph.nodes and (await self.get_state(id, branch=branch, last=0)).goto:
            return await self.run(None, session_id=id, branch=branch, deps=deps, output=output, owner=owner)
        return turn

    async def recover(self, branch: str = "main", *, deps: Any = None) -> list[Turn[M]]:
        """Finish the turns of dead workers and their queued input, close expired waits, and fire timers."""
        due = await recovery.due(self.sessions.ledger, branch)

        async def recover(row: Row) -> list[Turn[M]]:
            return await recovery.recover(client(self, row.branch.session, row.branch.name, deps=deps))

        return [
            turn for turns in await each_limited(recover, due, recovery.RECOVERING_AT_ONCE) for turn in turns
        ]

    def lifespan(
        self,
        app: object = None,
        *,
        recover_seconds: float = 1,
        prune_seconds: float = 60,
        drain_seconds: float = 30,
    ) -> Upkeep:
        """Within `async with`, recover turns, fire timers, deliver events and prune, on all branches."""
        return Upkeep(
            partial(spec_of, self), partial(client, self), recover_seconds, prune_seconds, drain_seconds
        )

    async def cancel(
        self, id: str, *, turn: str | None = None, branch: str = "main", owner: str | None = None
    ) -> bool:
        """Stop the running turn and deny what is pending, from any process. False if there was nothing."""
        turn = None if turn is None else check_id(turn, "turn")
        return await client(self, id, branch, owner=owner).cancel(turn)

    async def approve(
        self,
        id: str,
        call_id: str,
        *,
        arguments: Mapping[str, Any] | None = None,
        by: str | None = None,
        branch: str = "main",
        deps: Any = None,
        output: Any = None,
        cdp_url: str | None = None,
        owner: str | None = None,
    ) -> Turn[M]:
        """Run a pending call, with other `arguments` if given, and go on with the conversation."""
        decision = Decision(call_id, True, by or "api", plain(arguments, ("arguments",)))
        decider = client(self, id, branch, deps=deps, output=output, owner=owner, cdp_url=cdp_url)
        return await decisions.decide(decider, decision)

    async def answer(
        self,
        id: str,
        call_id: str,
        answer: Any,
        *,
        by: str | None = None,
        branch: str = "main",
        deps: Any = None,
        output: Any = None,
        owner: str | None = None,
    ) -> Turn[M]:
        """Give a waiting call its answer, and go on with the conversation."""
        decision = Decision(call_id, True, by or "api", answer=[plain(answer, ("answer",))])
        return await decisions.decide(
            client(self, id, branch, deps=deps, output=output, owner=owner), decision
        )

    async def deny(
        self,
        id: str,
        call_id: str,
        *,
        reason: str | None = None,
        by: str | None = None,
        branch: str = "main",
        deps: Any = None,
        output: Any = None,
        owner: str | None = None,
    ) -> Turn[M]:
        decision = Decision(call_id, False, by or "api", reason=plain(reason, ("reason",)))
        return await decisions.decide(
            client(self, id, branch, deps=deps, output=output, owner=owner), decision
        )

    async def close(self) -> None:
        """Let go of connections. A later call opens them again."""
        for model in _models(self, []):
            if close := getattr(model, "close", None):
                await call(close)
        await self.sessions.close()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()


def spec_of(agent: Agent[Any]) -> Spec:
    """Freeze the agent's settings, which the app may change at any time, for one call."""
    wiring = agent.wiring
    roles = wiring.team.specs(agent.instructions, agent.model, agent.tools)
    return Spec(
        agent=wiring.original or agent,
        name=agent.name,
        ledger=agent.sessions.ledger,
        rules=Rules(
            FlowPlanner(agent.graph),
            agent.tools,
            wiring.requestable,
            agent.max_steps,
            not wiring.handlers,
            agent.max_tokens_per_turn,
            {name: role.tools for name, role in roles.items()},
        ),
        model=agent.model,
        other_models=wiring.other_models,
        instructions=agent.instructions,
        model_settings=agent.model_settings,
        history_limit=agent.history_limit,
        keep_attachments=agent.keep_attachments,
        compaction=agent.compaction,
        tools=agent.tools,
        requestable=wiring.requestable,
        saving=agent.saving,
        graph=agent.graph,
        handlers=wiring.handlers,
        lease_seconds=agent.lease_seconds,
        dispatch=wiring.dispatch,
        roles=roles,
        guardrails=wiring.guardrails,
    )


def client(
    agent: Agent[Any],
    id: str,
    branch: str = "main",
    *,
    deps: Any = None,
    output: Any = None,
    owner: str | None = None,
    cdp_url: str | None = None,
    channel: Channel | None = None,
) -> Client:
    """Check a caller's arguments, and return its way into the runtime."""
    pinned, expect = agent.wiring.precondition or (None, None)
    ref = Ref(
        agent.sessions.ledger,
        check_id(id, "session_id"),
        check_id(branch, "branch"),
        check_owner(owner),
        pinned,
    )
    deps = agent.deps if deps is None else deps
    job = Job(ref, deps, as_output(output), channel, as_cdp(cdp_url), expect, agent.wiring.client_tools)
    if agent.wiring.dispatch:
        if job.deps is not agent.deps:
            text = "cannot travel to a worker. Give the Agent its `deps`, which may be a function"
            raise StateValidationError.at("deps", text)
        if job.cdp:
            raise StateValidationError.at("cdp_url", "is never stored, so it cannot travel to a worker")
        if schema := as_purpose(job.output).output:
            described(schema)  # Refuse here a schema that the worker could not use.
    return Client(spec_of(agent), job)


async def send(
    agent: Agent[Any],
    input: Input,
    given: object,
    output: Any,
    options: RunOptions,
    channel: Channel | None = None,
) -> Turn[Any]:
    """Check a caller's options, and run its input as a turn. `given` is the input as it was passed."""
    check_options(options)
    id, key, initial = options.get("session_id"), options.get("key"), options.get("initial")
    id, branch, deps = new_id() if id is None else id, options.get("branch", "main"), options.get("deps")
    sender = client(agent, id, branch, deps=deps, output=output, owner=options.get("owner"), channel=channel)
    memory, config = as_patch(options.get("memory"), "memory"), as_patch(options.get("config"), "config")
    if memory is not None or config is not None:
        input = replace(input, update=replace(input.update, memory=memory, config=config))
    new = partial(agent.sessions.ledger.new_session, id, sender.job.ref.owner, agent.ttl)
    submission = submissions.Submission(
        input,
        None if key is None else check_id(key, "key"),
        agent.initial if initial is None else initial,
        options.get("session_type", "text"),
        new if branch == "main" and options.get("create", True) else None,
    )
    submission = await submissions.screened(sender, submission)
    policy = check_policy(options.get("on_busy") or agent.on_busy)
    try:
        return await submissions.send(sender, submission, None if callable(policy) else policy)
    except submissions.Busy as busy:
        state = busy.state
    # The user's policy function is called here, because it must not run within a transaction.
    policy = check_policy(await call(policy, state, given), resolved=True)
    return await submissions.send(sender, submission, policy)


def _limit(value: int | None, name: str) -> int | None:
    return None if value is None else check_count(value, name, least=1)


class _SubAgent:
    """An agent behind a tool. It implements the runtime's `SubAgent`."""

    def __init__(self, agent: Agent[Any], output: Any) -> None:
        self.agent, self._output = agent, as_output(output)
        self._ledgers: WeakKeyDictionary[Ledger, Ledger] = WeakKeyDictionary()

    def spec(self, parent: Spec) -> Spec:
        """The settings of a copy of the agent, whose sessions are in the parent's store and namespace."""
        agent, ledger = copy(self.agent), self.ledger(parent.ledger)
        agent.sessions = copy(agent.sessions)
        agent.sessions.name, agent.sessions.store, agent.sessions.ledger = (
            ledger.namespace,
            ledger.store,
            ledger,
        )
        agent.wiring = replace(agent.wiring, handlers=agent.wiring.handlers.on(ledger), dispatch=None)
        return spec_of(agent)

    def ledger(self, parent: Ledger) -> Ledger:
        own, found = self.agent.sessions.ledger, self._ledgers.get(parent)
        if not found or (found.store, found.namespace) != (parent.store, parent.namespace):
            found = self._ledgers[parent] = parent.beside(own)
        found.clock, found.initial = parent.clock, own.initial
        return found

    async def run(self, turn: RunningTurn, key: str, call: Call, input: str) -> ToolOutput:
        return await SubAgentCall(turn, key, call).run(input, self._output, self.agent.deps)


def _sub_agent_ledger(
    tools: Mapping[str, Tool], roles: Mapping[str, Role], parent: Ledger, name: str
) -> Ledger | None:
    found = (each for each in all_tools(tools, roles) if each.name == name and each.sub_agent)
    return next((each.sub_agent.ledger(parent) for each in found), None)


def all_tools(tools: Mapping[str, Tool], roles: Mapping[str, Role]) -> list[Tool]:
    """The tools of an agent and of its roles."""
    return [*tools.values(), *(each for role in roles.values() for each in role.tools.values())]


def _models(agent: Agent[Any], seen: list[Agent[Any]]) -> Iterator[object]:
    """The models of an agent, its roles and its sub-agents."""
    seen.append(agent)
    yield from (agent.model, *agent.wiring.other_models.values(), agent.compaction and agent.compaction.model)
    yield from (role.model for role in agent.roles.values())
    for each in all_tools(agent.tools, agent.roles):
        if each.sub_agent and each.sub_agent.agent not in seen:
            yield from _models(each.sub_agent.agent, seen)
