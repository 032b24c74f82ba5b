"""The agent: a model and tools, working on sessions."""

from collections.abc import AsyncGenerator, Callable, Mapping
from functools import cached_property, partial
from importlib import import_module
from typing import Any, Self, TypeVar, Unpack, overload

from stateline.agent.entry import client, send, spec_of
from stateline.agent.inputs import RunOptions, session_of, trigger_input, user_input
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
    """A model and its tools, which hold conversations in stored sessions.

    An agent keeps only a cache between calls, so one object can serve many conversations at once, beside any
    number of other processes.

    Attributes:
        sessions: The agent's `Sessions`, for listing, searching and erasing them.
    """

    @cached_property
    def compiled_graph(self) -> Any:
        """This agent as a LangGraph graph, with the values `memory`, `messages` and `goto`."""
        return import_module("stateline.langgraph").AgentGraph(self)

    def get_langgraph_config(self, id: str, branch: str = "main") -> Any:
        """Return the config that makes `compiled_graph` run on this session.

        Args:
            id: The session's id.
            branch: The branch of the session.
        """
        named = {"thread_id": check_id(id, "session_id")}
        return {"configurable": named if branch == "main" else named | {"branch": check_id(branch, "branch")}}

    def session(self, id: str, branch: str = "main") -> Session[M]:
        """Return a handle on a session. This does no I/O, so it does not check that the session exists.

        Args:
            id: The session's id.
            branch: The branch of the session.
        """
        return self.sessions.open(id, branch)

    async def get_state(
        self, id: str, *, branch: str = "main", at: int | None = None, last: int | None = None
    ) -> State[M]:
        """Read a session's state. This is short for `agent.session(id, branch).get(…)`.

        Args:
            id: The session's id.
            branch: The branch of the session.
            at: The version to read. By default, the newest.
            last: Return only this many of the newest messages. By default, all of them.
        """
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
        """Change a session in one commit, even while a turn runs, and return the new state.

        This is short for `agent.session(id, branch).update(…)`.

        Args:
            id: The session's id.
            branch: The branch of the session.
            memory: A patch that is merged into the memory at every depth. Reducers run on it, and `DELETE`
                removes a key.
            messages: Messages to add, as `Message` objects or OpenAI chat dicts. A message with a known id
                replaces that message, and `RemoveMessage` removes one.
            goto: The name of the flow node to run next, or `DELETE` to clear an earlier `goto`.
            config: A patch that is merged into the session's config.
            metadata: A patch that is merged into the session's metadata.
            role: The name of the role that answers from now on.
            expect: Write only if the branch is still at this version. Otherwise raise `ConflictError`.
            key: An idempotency key. A repeat with the same key writes nothing, and returns the first outcome.
                The same key with other content raises `ConflictError`.
            author: The name that the commit records as its author.
        """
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
        """Run one turn: store the input, then ask the model and run its tool calls until it answers.

        Args:
            input: Text, a list of content parts, or one or more messages. With `None` the agent speaks first.
            output: A type that pydantic can validate. The model must answer with it, and `turn.output` has
                the value.
            options: The session and the other options of the turn, which `RunOptions` lists.

        Raises:
            ModelError: The model failed. The input stays stored, and `resume` tries the turn again.
            SessionBusyError: A turn is running, and `on_busy` is `"reject"`.
            StateValidationError: The input, `memory` or `config` is invalid.
        """
        return await send(self, user_input(input), input, output, options)

    def stream(
        self, input: Any = None, *, output: Any = None, reasoning: bool = False, **options: Unpack[RunOptions]
    ) -> AsyncGenerator[Progress | Turn[M], None]:
        """Run one turn as `run` does, and yield its progress as it happens.

        It yields `TextDelta`, `ToolStarted`, `ToolFinished` and `Commit`, and last the `Turn`. Roles add
        `RoleChanged`, and sub-agents add `SubAgentEvent`. Closing the stream early cancels the turn.

        Args:
            input: As for `run`.
            output: As for `run`.
            reasoning: Also yield the model's reasoning, as `ReasoningDelta`.
            options: The session and the other options of the turn, which `RunOptions` lists.
        """
        return streamed(
            lambda channel: send(self, user_input(input), input, output, options, channel),
            reasoning=reasoning,
        )

    async def invoke(
        self, trigger_name: str, body: Any = None, *, output: Any = None, **options: Unpack[RunOptions]
    ) -> Turn[M]:
        """Run a turn that starts from a trigger, such as a webhook, in place of a user's message.

        Args:
            trigger_name: What happened. A flow starts at the trigger node of this name.
            body: JSON about what happened. The model reads all of it. Without the option `session_id`, the
                body must name the session, as the agent's `parse_session_id` describes.
            output: As for `run`.
            options: The session and the other options of the turn, which `RunOptions` lists.
        """
        input = trigger_input(trigger_name, body)
        if options.get("session_id") is None:
            options["session_id"] = await session_of(body, self.parse_session_id)
        return await send(self, input, body, output, options)

    def on(
        self, event: Event | str, *, durable: str | None = None, path: str | None = None
    ) -> Callable[[H], H]:
        """Return a decorator that registers a sync or async function as a handler of an event.

        An ordinary handler hears only this object's commits. The turn waits for it, and it may update the
        state.

        Args:
            event: The event to handle.
            durable: A name under which the store remembers what the handler has heard. It then hears the
                commits of every process at least once, in the background, while `lifespan` or `deliver` runs.
            path: A dotted path of the memory. A `STATE_CHANGED` handler then hears only changes to that
                value.
        """
        kind = as_event(event)

        def register(handler: H) -> H:
            self.wiring.handlers.add(Listener(kind, handler, path), durable)
            return handler

        return register

    def guardrail(self, kind: Kind) -> Callable[[G], G]:
        """Return a decorator that registers a function as a guardrail.

        The function returns a replacement, returns `None` to let its subject pass, or raises `Blocked`. It
        runs before that subject is stored, streamed or acted on.

        Args:
            kind: What the function checks. For `"input"` and `"output"` it takes `(ctx, text)`, for `"call"`
                it takes `(ctx, name, arguments)`, and for `"result"` it takes `(ctx, name, text)`.
        """
        checked = as_kind(kind)

        def register(guardrail: G) -> G:
            self.wiring.guardrails.add(checked, guardrail)
            return guardrail

        return register

    def as_tool(self, name: str, description: str, *, output: Any = None, approval: Approval = False) -> Tool:
        """Return a tool by which another agent can use this one as a sub-agent.

        Each call runs one turn of this agent in a sub-session, which is kept in the calling agent's store.

        Args:
            name: The tool's name.
            description: What the calling model reads about the tool.
            output: The type of the result. By default, the result is this agent's response as text.
            approval: Whether a call waits for approval, as for `tool`.
        """
        return as_tool(self, name, description, output, approval)

    async def deliver(self) -> int:
        """Run the durable handlers on what is due, and return how many events they handled."""
        spec = spec_of(self)
        due = await deliveries.due(spec)
        return sum(await each_limited(partial(deliveries.deliver, spec), due, deliveries.DELIVERING_AT_ONCE))

    async def resume(
        self, id: str, *, branch: str = "main", deps: Any = None, output: Any = None, owner: str | None = None
    ) -> Turn[M] | None:
        """Finish a turn that failed or whose process died. Return `None` if there is nothing to do.

        If no turn is unfinished, this runs the first queued input, or else follows the session's `goto`.

        Args:
            id: The session's id.
            branch: The branch of the session.
            deps: What tools get as `ctx.deps`, in place of the agent's `deps`.
            output: A type that pydantic can validate. The model must answer with it, and `turn.output` has
                the value.
            owner: If given, raise `SessionNotFoundError` unless the session belongs to this owner.
        """
        turn = await client(self, id, branch, deps=deps, output=output, owner=owner).resume()
        if not turn and self.graph.nodes and (await self.get_state(id, branch=branch, last=0)).goto:
            return await self.run(None, session_id=id, branch=branch, deps=deps, output=output, owner=owner)
        return turn

    async def recover(self, branch: str = "main", *, deps: Any = None) -> list[Turn[M]]:
        """Do the work that is due in all sessions, and return the turns that ran.

        This finishes the turns of dead processes and runs the input queued behind them, closes expired waits,
        and fires timers. `lifespan` does the same in the background.

        Args:
            branch: Look only at the branches of this name.
            deps: What tools get as `ctx.deps`, in place of the agent's `deps`.
        """
        ledger = self.sessions.ledger
        if names := list(self.wiring.handlers.durable):  # One of them may be what sends a timer's reply.
            await ledger.readers.run(deliveries.register, ledger, names)
        due = await recovery.due(ledger, branch)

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
        """Return an async context manager that runs the agent's background work while it is open.

        It recovers turns on all branches, fires timers, runs durable handlers and erases expired sessions.

        Args:
            app: Ignored. It lets an ASGI framework take this method as its `lifespan`.
            recover_seconds: How often to look for abandoned turns, expired waits and due timers.
            prune_seconds: How often to erase expired sessions.
            drain_seconds: On exit, how long the background turns and handlers get to finish.
        """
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
        """Stop a session's running turn, in any process, and deny its pending calls.

        Return `False` if there was nothing to stop.

        Args:
            id: The session's id.
            turn: Stop only the turn that has this id, whether it is running or queued.
            branch: The branch of the session.
            owner: If given, raise `SessionNotFoundError` unless the session belongs to this owner.
            by: Who made the decision. The commit records it as its author.
        """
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
        """Run a call that awaits approval, and go on with the conversation.

        Repeating a decision returns its first outcome. A contrary decision raises `ConflictError`.

        Args:
            id: The session's id.
            call_id: The `id` of the `Pending` call.
            arguments: Arguments to run the tool with, in place of the model's.
            by: Who made the decision. The commit records it as its author.
            branch: The branch of the session.
            deps: What tools get as `ctx.deps`, in place of the agent's `deps`.
            output: A type that pydantic can validate. The model must answer with it, and `turn.output` has
                the value.
            cdp_url: A browser's DevTools URL, which the tool gets as `ctx.state.cdp.url`. It is never stored.
            owner: If given, raise `SessionNotFoundError` unless the session belongs to this owner.
        """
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
        """Answer the question that a tool asked with `Wait`, and go on with the conversation.

        Args:
            id: The session's id.
            call_id: The `id` of the `Pending` call.
            answer: The answer. If it does not fit the type that the tool declared, this raises
                `StateValidationError`, and the call goes on waiting.
            by: Who made the decision. The commit records it as its author.
            branch: The branch of the session.
            deps: What tools get as `ctx.deps`, in place of the agent's `deps`.
            output: A type that pydantic can validate. The model must answer with it, and `turn.output` has
                the value.
            owner: If given, raise `SessionNotFoundError` unless the session belongs to this owner.
        """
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
        """Refuse a call that awaits an approval or an answer, and go on with the conversation.

        Args:
            id: The session's id.
            call_id: The `id` of the `Pending` call.
            reason: Why the call was refused. The model reads it.
            by: Who made the decision. The commit records it as its author.
            branch: The branch of the session.
            deps: What tools get as `ctx.deps`, in place of the agent's `deps`.
            output: A type that pydantic can validate. The model must answer with it, and `turn.output` has
                the value.
            owner: If given, raise `SessionNotFoundError` unless the session belongs to this owner.
        """
        decision = Decision(call_id, False, by or "api", reason=plain(reason, ("reason",)))
        return await decisions.decide(
            client(self, id, branch, deps=deps, output=output, owner=owner), decision
        )

    async def close(self) -> None:
        """Close the connections to the store and the models. A later call opens them again."""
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
