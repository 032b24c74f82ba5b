"""The agent: a model and tools, working on sessions."""

from collections.abc import AsyncGenerator, Callable, Mapping
from functools import cached_property, partial
from importlib import import_module
from typing import Any, Self, TypeVar, Unpack, overload

from stateline.agent.entry import client, send, spec_of
from stateline.agent.inputs import (
    RunOptions,
    session_of,
    trigger_input,
    user_input,
)
from stateline.agent.settings import AgentSettings, with_sub_agents
from stateline.agent.sub_agent import as_tool
from stateline.log.update import Patch
from stateline.runtime import decisions, deliveries, recovery
from stateline.runtime.events import Event, as_event
from stateline.runtime.guardrails import Kind, as_kind
from stateline.runtime.handlers import Listener
from stateline.runtime.stream import streamed
from stateline.runtime.turn import O, Progress, Turn
from stateline.runtime.upkeep import Upkeep
from stateline.sessions.session import Messages, Session
from stateline.sessions.state import M, State
from stateline.state.limits import check_id
from stateline.state.values import plain
from stateline.stores import Row
from stateline.threads import call, each_limited
from stateline.tools.tool import Approval, Tool
from stateline.turns.waits import Decision

G = TypeVar("G", bound=Callable[..., Any])
H = TypeVar("H", bound=Callable[[Any], Any])


class Agent(AgentSettings[M]):
    """An agent keeps only a cache between calls, so one can serve many conversations."""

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
        return as_tool(self, name, description, output, approval)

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
        self,
        id: str,
        *,
        turn: str | None = None,
        branch: str = "main",
        owner: str | None = None,
        by: str | None = None,
    ) -> bool:
        """Stop the running turn and deny what is pending, from any process. False if there was nothing."""
        turn = None if turn is None else check_id(turn, "turn")
        by = None if by is None else check_id(by, "by")
        return await client(self, id, branch, owner=owner).cancel(turn, by=by)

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
        for agent in with_sub_agents(self):
            models = (
                agent.model,
                agent.compaction and agent.compaction.model,
                *agent.wiring.other_models.values(),
            )
            for model in (*models, *(role.model for role in agent.roles.values())):
                if close := getattr(model, "close", None):
                    await call(close)
        await self.sessions.close()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()
