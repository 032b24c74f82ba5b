"""The agent: a model and tools, working on sessions."""

import asyncio
from collections.abc import AsyncGenerator, Awaitable, Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from datetime import timedelta
from functools import cached_property
from importlib import import_module
from typing import Any, Generic, Literal, Self, TypeVar, Unpack, overload

from stateline.agent.handover import Dispatch, caller_for
from stateline.agent.inputs import OnBusy, RunOptions, check_policy, send, ticket_of, user_input
from stateline.agent.triggers import session_of, trigger_input
from stateline.flows import Flow, Flows, Graph
from stateline.log.transaction import Transaction
from stateline.log.update import Patch
from stateline.models import Model, open_model
from stateline.prompts.compaction import Compaction
from stateline.prompts.output import Output, Text
from stateline.runtime import recovery as upkeep
from stateline.runtime.client import Caller
from stateline.runtime.driver import Job
from stateline.runtime.events import Event, Handlers, as_event
from stateline.runtime.stream import streamed
from stateline.runtime.turn import O, Progress, Turn
from stateline.sessions.session import Messages, Session
from stateline.sessions.sessions import CACHE_BYTES, Sessions, check_owner, seconds
from stateline.sessions.state import M, State
from stateline.state.errors import SchemaError
from stateline.state.limits import check_count, check_id
from stateline.state.schema import Migration, Schema
from stateline.state.values import plain
from stateline.stores import StoreLike
from stateline.threads import call
from stateline.tools.context import as_cdp
from stateline.tools.tool import Tool, as_tool
from stateline.turns import admission as inbox
from stateline.turns.admission import Input, Ticket, Worker
from stateline.turns.waits import Decision

H = TypeVar("H", bound=Callable[[Any], Any])


class Agent(Generic[M]):
    """It keeps nothing between calls but a cache, so one serves many conversations, beside any others."""

    def __init__(
        self,
        schema: type[M] | Schema | None = None,
        *,
        model: str | Model,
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
        self.tools = _by_name(tools)
        self.saving, self.on_busy = saving, check_policy(on_busy)
        self.max_steps = check_count(max_steps, "max_steps", least=1)
        self.history_limit = (
            None if history_limit is None else check_count(history_limit, "history_limit", least=1)
        )
        self.lease_seconds, self.ttl = lease_seconds, ttl
        self.initial, self.deps, self.model_settings = initial, deps, dict(model_settings or {})
        self.compaction = compaction if isinstance(compaction, Compaction | None) else Compaction(compaction)
        self.parse_session_id, self.token = parse_session_id, token
        ledger = self.sessions._ledger
        self.graph = Graph(
            flows, {name: tool.parameters for name, tool in self.tools.items()}, ledger.versions.schema
        )
        ledger.nodes = self.graph.nodes
        self._handlers = Handlers(ledger.versions)
        self._models: dict[str, Model] = {}
        self._requestable: dict[str, Tool] = {}
        """What tool executors have registered, so that an approval can run it."""
        self._dispatch: Dispatch | None = None
        """If set, this agent runs no turn, and hands each to workers elsewhere."""

    # These two live with the sessions, so that those made without a turn get them too.
    @property
    def initial(self) -> object:
        return self.sessions._ledger.initial

    @initial.setter
    def initial(self, memory: object) -> None:
        self.sessions._ledger.initial = memory

    @property
    def ttl(self) -> float | None:
        return self.sessions._ledger.ttl

    @ttl.setter
    def ttl(self, ttl: float | timedelta | None) -> None:
        self.sessions._ledger.ttl = seconds(ttl, "ttl")

    @property
    def flows(self) -> list[Flow]:
        return self.graph.flows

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
        self, input: Any = None, *, output: Any = None, **options: Unpack[RunOptions]
    ) -> AsyncGenerator[Progress | Turn[M], None]:
        """`run` as its events, ending with the `Turn`. Closing it early cancels the turn."""
        return streamed(lambda channel: send(self, user_input(input), input, output, options, channel))

    async def invoke(
        self, trigger_name: str, body: Any = None, *, output: Any = None, **options: Unpack[RunOptions]
    ) -> Turn[M]:
        """A turn from a trigger. Without `session_id`, the body names the session."""
        input = trigger_input(trigger_name, body)
        if options.get("session_id") is None:
            options["session_id"] = await session_of(body, self.parse_session_id)
        return await send(self, input, body, output, options)

    def on(self, event: Event | str) -> Callable[[H], H]:
        """Decorates a sync or async function of one event. It is awaited, and may update the state."""
        kind = as_event(event)

        def register(handler: H) -> H:
            self._handlers.add(kind, handler)
            self.sessions._ledger.observer = self._handlers.committed
            return handler

        return register

    async def resume(
        self, id: str, *, branch: str = "main", deps: Any = None, output: Any = None, owner: str | None = None
    ) -> Turn[M] | None:
        """Finish the turn that a dead worker left, or that failed, or follow a `goto`. Else None."""
        turn = await caller_for(self, self._job(id, branch, deps, output, owner)).resume()
        if not turn and self.graph.nodes and (await self.get_state(id, branch=branch, last=0)).goto:
            return await self.run(None, session_id=id, branch=branch, deps=deps, output=output, owner=owner)
        return turn

    async def recover(self, branch: str = "main", *, deps: Any = None) -> list[Turn[M]]:
        """Finish all turns whose worker died and their queued input, and deny expired approvals."""
        due = iter(await upkeep.due(self, branch))
        turns: list[Turn[M]] = []

        async def work_through() -> None:
            for row in due:
                turns.extend(await upkeep.recover(self, row.branch, deps))

        await asyncio.gather(*(work_through() for _ in range(upkeep.RECOVERING_AT_ONCE)))
        return turns

    def lifespan(
        self,
        app: object = None,
        *,
        recover_seconds: float = 1,
        prune_seconds: float = 60,
        drain_seconds: float = 30,
    ) -> upkeep.Upkeep:
        """Within `async with`, recover turns on every branch and prune, at those intervals."""
        return upkeep.Upkeep(self, recover_seconds, prune_seconds, drain_seconds)

    async def cancel(
        self, id: str, *, turn: str | None = None, branch: str = "main", owner: str | None = None
    ) -> bool:
        """Stop the running turn and deny what is pending, from any process. False if there was nothing."""
        caller = Caller(self, self._job(id, branch, owner=owner))
        return await caller.cancel(None if turn is None else check_id(turn, "turn"))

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
        job = self._job(id, branch, deps, output, owner)
        return await self._decide(decision, replace(job, cdp=as_cdp(cdp_url)))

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
        return await self._decide(decision, self._job(id, branch, deps, output, owner))

    async def _decide(self, decision: Decision, job: Job) -> Turn[M]:
        input = Input(
            author=check_id(decision.by, "by"), about={"decided": check_id(decision.call, "call_id")}
        )

        def open(tx: Transaction, worker: Worker | None) -> Ticket:
            if first := decision.repeats(tx):
                return ticket_of(first)
            call = decision.record(tx, input.id, self._requestable | self.tools)
            # No model asked for an executor's call, so none is told of its result.
            about = input.about | {"quiet": True} if "request" in call else input.about
            return inbox.admit(tx, replace(input, about=about), "queue", worker)

        caller = caller_for(self, job)
        await caller.expire_approvals()
        return await caller.submit(open)

    def _job(
        self, id: str, branch: str, deps: Any = None, output: Any = None, owner: str | None = None
    ) -> Job:
        typed = None if output is None else Text() if output is str else Output(output)
        deps = self.deps if deps is None else deps
        return Job(
            check_id(id, "session_id"), check_id(branch, "branch"), deps, typed, owner=check_owner(owner)
        )

    def _model(self, name: str | None) -> Model:
        if name is None or name == self.model.name:
            return self.model
        if name not in self._models:
            self._models[name] = open_model(name)
        return self._models[name]

    async def close(self) -> None:
        """Let go of connections. A later call opens them again."""
        for model in (self.model, *self._models.values(), self.compaction and self.compaction.model):
            if close := getattr(model, "close", None):
                await call(close)
        await self.sessions.close()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()


def _by_name(tools: Iterable[Callable[..., Any]]) -> dict[str, Tool]:
    if not isinstance(tools, Iterable) or isinstance(tools, str):
        raise SchemaError("`tools` is a list of functions.")
    named: dict[str, Tool] = {}
    for tool in map(as_tool, tools):
        if named.setdefault(tool.name, tool) is not tool:
            raise SchemaError(f"Two tools are named {tool.name!r}. Give one another `name`, or a `prefix`.")
    return named
