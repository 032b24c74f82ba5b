"""Running a tool on request, with no model.

`turns/requests.py` has the commits of a request, and `runtime/tool_steps.py` runs the tool, as for a turn.
"""

import asyncio
import contextlib
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

from stateline.agent.agent import Agent
from stateline.agent.entry import spec_of
from stateline.log import writer
from stateline.log.commit import Entry
from stateline.log.head import Head
from stateline.log.ledger import Ref
from stateline.log.update import digest
from stateline.masking import Masking
from stateline.runtime.events import Event, ToolResultEvent
from stateline.runtime.guardrails import Blocked, Screen
from stateline.runtime.secrets import learn_secrets
from stateline.runtime.spec import Spec
from stateline.runtime.tool_steps import run_tool
from stateline.sessions.listing import check_owner
from stateline.sessions.rewind import NO_RESULT
from stateline.sessions.state import CDP, snapshot
from stateline.state.errors import SchemaError, StatelineError, StoreError, suggest
from stateline.state.limits import check_id
from stateline.state.messages import Message, ToolCall
from stateline.state.results import CALL_BLOCKED, Result
from stateline.state.values import copy, new_id
from stateline.threads import call, finish
from stateline.tools.attempt import attempt
from stateline.tools.cdp import as_cdp, hide_url
from stateline.tools.context import CallContext, resolve_deps
from stateline.tools.parameters import read_object
from stateline.tools.tool import Tool, as_tool
from stateline.turns.requests import Request
from stateline.turns.results import ToolOutput
from stateline.turns.work import Transition, Work

_UNKNOWN = "The request was started and has no answer yet: outcome unknown. It was not run again."


@dataclass(frozen=True)
class ToolResponse:
    """What came of a request to a `ToolExecutor`."""

    result: Any = None
    """What the tool returned, as JSON, so that a repeated request gets the same value."""
    error: str | None = None
    """Why the request failed or did not run, or `None` if it succeeded."""
    pending: str | None = None
    """The id of the call, while it awaits approval. Repeat the request for its answer."""
    cause: StatelineError | None = field(default=None, repr=False, compare=False)
    """What refused the request, if the error is not the tool's own."""


class ToolExecutor:
    """Runs a tool on a session at another program's request, without asking a model.

    Args:
        agent: The agent whose sessions, guardrails and handlers the requests use.
    """

    def __init__(self, agent: Agent[Any]) -> None:
        self.agent = agent
        self.tools: dict[str, Tool] = {}

    def register_tools(self, tools: Iterable[Callable[..., Any]]) -> None:
        """Register the tools that are declared with `allow_execution_requests=True`, and ignore the rest."""
        if not isinstance(tools, Iterable) or isinstance(tools, str):
            raise SchemaError("`register_tools` takes a list of tools.")
        for tool in map(as_tool, tools):
            if tool.allow_execution_requests:
                if self.agent.tools.get(tool.name, tool).fn != tool.fn:
                    raise SchemaError(f"The agent has another tool named {tool.name!r}.")
                self.tools[tool.name] = self.agent.wiring.requestable[tool.name] = tool

    async def execute_tool(
        self,
        tool_name: str,
        tool_params: Mapping[str, Any] | None = None,
        *,
        session_id: str,
        request_id: str,
        cdp_url: str | None = None,
        branch: str = "main",
        deps: Any = None,
        owner: str | None = None,
    ) -> ToolResponse:
        """Run a registered tool on a session. An error is returned in the response, and is not raised.

        Args:
            tool_name: The tool's name.
            tool_params: The tool's arguments.
            session_id: The session, which must exist.
            request_id: An idempotency key. A repeated request gets the first one's response.
            cdp_url: A browser's DevTools URL, which the tool gets as `ctx.state.cdp.url`. It is never stored.
            branch: The branch of the session.
            deps: What tools get as `ctx.deps`, in place of the agent's `deps`.
            owner: If given, the request is refused unless the session belongs to this owner.
        """
        try:
            if not (tool := self.tools.get(check_id(tool_name, "tool_name"))):
                hint = suggest(tool_name, self.tools)
                raise StatelineError(f"The tool {tool_name!r} is not registered for requests{hint}.")
            ref = replace(self.agent.session(session_id, branch).ref, owner=check_owner(owner))
            head = await ref.head()
            request = Request(check_id(request_id, "request_id"), tool.name, read_object(tool_params or {}))
            spec, deps = spec_of(self.agent), self.agent.deps if deps is None else deps
            screen = spec.screen(head, deps)
            try:
                request = replace(request, arguments=await screen.arguments(tool.name, request.arguments))
            except Blocked as blocked:
                return ToolResponse(error=f"{CALL_BLOCKED} Reason: {blocked.reason}")
            except Exception as error:
                await spec.handlers.report(ref.session, ref.name, error)
                return ToolResponse(error=f"Not run: a guardrail raised {type(error).__name__}.")
            execution = _Execution(spec, Ref.to(ref.ledger, head.log.branch), tool, request, screen)
            with Masking(lambda mask: learn_secrets(mask, spec, head, deps)):
                return await execution.serve(head, as_cdp(cdp_url), deps)
        except StatelineError as error:
            return ToolResponse(error=str(error), cause=error)


class _Execution:
    def __init__(self, spec: Spec, ref: Ref, tool: Tool, request: Request, screen: Screen) -> None:
        self._screen = screen
        self._spec, self._ref, self._tool, self._request = spec, ref, tool, request
        self._arguments = tool.parse(request.arguments)

    async def serve(self, head: Head, cdp: CDP | None, deps: Any) -> ToolResponse:
        spec, tool, request, must_wait = self._spec, self._tool, self._request, self._tool.approval
        key, versions = digest(head.log.branch.id, request.id), spec.ledger.versions
        # The first commit detects a repeat. Look sooner only if the user's functions would run before that
        # commit, since they may fail on the state that the first attempt left.
        if callable(deps) or callable(must_wait):
            first = await spec.ledger.readers.run(head.log.keyed, request.start_key, head.version)
            if first and request.is_same(first) and (response := await self._response_to_repeat(first)):
                return response
        culprit = "`deps`"
        try:
            deps = await resolve_deps(deps, snapshot(head, versions))
            if callable(must_wait):
                culprit, ctx = "the approval rule", CallContext(spec.agent, versions, head, deps, key, cdp)
                must_wait = await call(must_wait, ctx, dict(self._arguments))
        except Exception as error:
            name = type(error).__name__
            await self._report(RuntimeError(hide_url(f"{name}: {error}", cdp)) if cdp else error)
            return ToolResponse(error=f"Not run: {culprit} raised {name}.")
        ask = Message("assistant", None, (ToolCall(tool.name, request.arguments),)) if must_wait else None
        turn = new_id()
        head, entries, first = await writer.write(
            self._ref, lambda tx: request.start(Transition(tx), tool, ask, turn)
        )
        if (first or ask) and (response := await self._response_to_repeat(first or entries[-1])):
            return response
        if first:  # An idempotent tool runs again, if it is still enabled after the wait.
            request.require_enabled(Work((head := await self._ref.head()).doc))
        ctx = CallContext(spec.agent, versions, head, deps, key, cdp)
        try:
            run = partial(attempt, tool, ctx if tool.takes_context else None, self._arguments, spec.saving)
            output, failure = await run_tool(tool.name, run, self._arguments, key, cdp, self._screen)
            output = output._replace(raised=failure or output.raised)
        except asyncio.CancelledError:
            if not tool.idempotent:
                await finish(asyncio.ensure_future(self._answer(ToolOutput(Result("unknown", ""), _UNKNOWN))))
            raise
        if output.question:
            text = f"The tool asked a question, which a request cannot answer: {output.question.text}"
            output = ToolOutput(Result("unanswered", text), text)
        return await finish(asyncio.ensure_future(self._answer_or_keep(output)))

    async def _answer_or_keep(self, output: ToolOutput) -> ToolResponse:
        try:
            return await self._answer(output)
        except StoreError:  # The effect has happened, so keep its answer for a repeat of the request.
            self._spec.ledger.keep_trying(lambda: self._answer(output))
            raise

    async def _response_to_repeat(self, start: Entry) -> ToolResponse | None:
        """The response to a request that awaits a decision or has begun. None means that it may run again."""
        if key := start.note["request"].get("call"):
            return await self._ref.read(lambda head: _decided(head, key))
        # Wait for the first attempt's answer, for as long as that attempt may be expected to run.
        ledger, head = self._spec.ledger, await self._ref.head()
        deadline = start.time + (self._tool.timeout or 0) + self._spec.lease_seconds
        with ledger.subscriptions.follow(head) as commits, contextlib.suppress(TimeoutError):
            while not (
                answer := await ledger.readers.run(head.log.keyed, self._request.answer_key, head.version)
            ):
                async with asyncio.timeout(deadline - ledger.clock.now()):
                    head = await commits.after(head.version)
            return _response(answer)
        return None if self._tool.idempotent else ToolResponse(error=_UNKNOWN)

    async def _answer(self, output: ToolOutput) -> ToolResponse:
        ref, request = self._ref, self._request
        verdicts = self._screen.verdicts
        head, entries, (first, dropped) = await writer.write(
            ref, lambda tx: request.answer(tx, output, verdicts)
        )
        state = snapshot(head, ref.ledger.versions)
        event = ToolResultEvent(
            ref.session, ref.name, state, request.tool, request.id, output.result.text, output.error
        )
        await self._spec.handlers.fire(Event.TOOL_RESULT, event)
        await self._report(output.raised, dropped)
        return _response(first or entries[-1])

    async def _report(self, *errors: Exception | None) -> None:
        for error in filter(None, errors):
            await self._spec.handlers.report(self._ref.session, self._ref.name, error)


def _response(answer: Entry) -> ToolResponse:
    return ToolResponse(copy(answer.note["answer"]), answer.note.get("error"))


def _decided(head: Head, key: str) -> ToolResponse:
    if key in Work(head.doc).calls:
        return ToolResponse(
            error=f"The call {key} awaits approval. Repeat the request once it is decided.", pending=key
        )
    if not (version := head.log.first_edit(key, head.version)):
        return ToolResponse(error=NO_RESULT)
    closing = head.log.entry(version)
    if "answer" in closing.note:
        return _response(closing)
    return ToolResponse(
        error=next(m.text for _, m in closing.edits if isinstance(m, Message) and m.id == key)
    )
