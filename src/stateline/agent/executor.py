"""Running a tool on request, with no model.

A request takes no lease, since the browser agent that sends it is often started by a tool of a running turn.
It is two keyed commits: one before the tool runs, and one with its answer and its changes.
"""

import asyncio
import logging
import time
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any

from stateline.agent.agent import Agent
from stateline.log.commit import Entry
from stateline.log.config import allows
from stateline.log.head import Head
from stateline.log.ledger import Intent, Written
from stateline.log.transaction import Transaction
from stateline.log.update import digest
from stateline.runtime.events import ErrorEvent, Event, ToolResultEvent
from stateline.runtime.model_step import open_calls
from stateline.sessions.rewind import NO_RESULT
from stateline.sessions.session import Guarded, Session
from stateline.sessions.state import CDP, snapshot
from stateline.state.errors import ConflictError, SchemaError, StatelineError, suggest
from stateline.state.limits import check_id
from stateline.state.messages import Message, ToolCall
from stateline.state.values import Json, copy, new_id
from stateline.stores import Branch
from stateline.threads import call, finish, offload
from stateline.tools.attempt import Outcome, attempt
from stateline.tools.context import Context, as_cdp, resolve_deps
from stateline.tools.parameters import read_object
from stateline.tools.tool import Tool, as_tool
from stateline.turns.calls import awaiting_approval

logger = logging.getLogger("stateline")

_UNKNOWN = "The request was started and has no answer yet: outcome unknown. It was not run again."


@dataclass(frozen=True)
class ToolResponse:
    result: Any = None
    """As JSON, so that a repeated request gets the same."""
    error: str | None = None
    pending: str | None = None
    """The id of the call, while it awaits approval. Repeat the request for its answer."""
    cause: StatelineError | None = field(default=None, repr=False, compare=False)
    """What refused the request, if the error is not the tool's own."""


class ToolExecutor:
    def __init__(self, agent: Agent[Any]) -> None:
        self.agent = agent
        self.tools: dict[str, Tool] = {}

    def register_tools(self, tools: Iterable[Callable[..., Any]]) -> None:
        """Register those that say `allow_execution_requests=True`. The others are left out."""
        if not isinstance(tools, Iterable) or isinstance(tools, str):
            raise SchemaError("`register_tools` takes a list of tools.")
        for tool in map(as_tool, tools):
            if tool.allow_execution_requests:
                if self.agent.tools.get(tool.name, tool).fn != tool.fn:
                    raise SchemaError(f"The agent has another tool named {tool.name!r}.")
                self.tools[tool.name] = self.agent._requestable[tool.name] = tool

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
        """Run a registered tool on a session, once for each `request_id`. Errors are returned."""
        try:
            if not (tool := self.tools.get(check_id(tool_name, "tool_name"))):
                hint = suggest(tool_name, self.tools)
                raise StatelineError(f"The tool {tool_name!r} is not registered for requests{hint}.")
            job = self.agent._job(session_id, branch, deps, owner=owner)
            head = await offload(self.agent.sessions._ledger.head, job.session, job.branch, job.owner)
            arguments, id = read_object(tool_params or {}), check_id(request_id, "request_id")
            request = _Request(self.agent, head.log.branch, tool, arguments, id)
            return await request.serve(head, as_cdp(cdp_url), job.deps)
        except StatelineError as error:
            return ToolResponse(error=str(error), cause=error)


class _Request:
    def __init__(self, agent: Agent[Any], branch: Branch, tool: Tool, arguments: Json, id: str) -> None:
        self._agent, self._branch, self._tool, self._arguments = agent, branch, tool, arguments
        self._ledger, self._parsed = agent.sessions._ledger, tool.parse(arguments)
        self._session: Session[Any] = Guarded(self._ledger, branch)
        self._digest = digest(tool.name, arguments)
        # No caller's key can hold a control character.
        self._id, self._start_key, self._answer_key = id, f"\0request:{id}", f"\0answer:{id}"

    async def serve(self, head: Head, cdp: CDP | None, deps: Any) -> ToolResponse:
        tool, key, asks = self._tool, digest(head.log.branch.id, self._id), self._tool.approval
        # The first commit tells a repeat. Only the user's functions, which run before it and may fail on
        # the state that the first attempt left, make it worth asking sooner.
        if (callable(deps) or callable(asks)) and (response := await self._repeated(head)):
            return response
        try:
            deps = await resolve_deps(deps, snapshot(head, self._ledger.versions))
        except Exception as error:
            return await self._not_run("`deps`", error, cdp)
        if callable(asks):
            try:
                asks = await call(asks, Context(self._agent, head, deps, key, cdp), dict(self._parsed))
            except Exception as error:
                return await self._not_run("the approval rule", error, cdp)
        head, entries, first = await self._write(lambda tx: self._start(tx, bool(asks)))
        if (first or asks) and (response := await self._settled(first or entries[-1])):
            return response
        if first:
            head, _, _ = await self._write(self._require_enabled)
        ctx = Context(self._agent, head, deps, key, cdp) if tool.takes_context else None
        try:
            outcome = await attempt(tool, ctx, self._parsed, self._agent.saving, key, cdp)
        except asyncio.CancelledError:
            if not tool.idempotent:
                await finish(asyncio.ensure_future(self._answer(Outcome("", _UNKNOWN))))
            raise
        return await self._answer(outcome)

    async def _repeated(self, head: Head) -> ToolResponse | None:
        first = await offload(head.log.keyed, self._start_key, head.version)
        return await self._settled(first) if first and first.key and first.key[1] == self._digest else None

    async def _settled(self, start: Entry) -> ToolResponse | None:
        """The response to a request that awaits a decision or has begun. None if it may run again."""
        if "call" in start.note["request"]:
            return await self._session._read(lambda head: _decided(head, start.note["request"]["call"]))
        return await self._wait(start) or (None if self._tool.idempotent else ToolResponse(error=_UNKNOWN))

    async def _not_run(self, culprit: str, error: Exception, cdp: CDP | None) -> ToolResponse:
        await self._report(Outcome("", f"{type(error).__name__}: {error}", raised=error).without(cdp).raised)
        return ToolResponse(error=f"Not run: {culprit} raised {type(error).__name__}.")

    async def _report(self, *problems: Exception | None) -> None:
        id, branch = self._session.id, self._session.branch
        for problem in filter(None, problems):
            logger.warning("Session %r: %s: %s", id, type(problem).__name__, problem)
            await self._agent._handlers.fire(Event.ERROR, ErrorEvent(id, branch, problem))

    def _start(self, tx: Transaction, asks: bool) -> Entry | None:
        try:
            if first := tx.repeats(self._start_key, self._digest):
                return first
        except ConflictError:
            raise ConflictError(f"The request_id {self._id!r} was used for another request.") from None
        self._require_enabled(tx)
        tx.author = f"tool:{self._tool.name}"
        tx.note["request"] = {"id": self._id, "arguments": self._arguments}
        if asks:
            message = Message("assistant", None, (ToolCall(self._tool.name, self._arguments),))
            open_calls(tx, message, request=self._id, **awaiting_approval(self._tool, new_id()))
            tx.note["request"]["call"] = f"{message.id}.0"
        return None

    def _require_enabled(self, tx: Transaction) -> None:
        if not allows(tx.doc["config"], self._tool.name):
            raise StatelineError(f"The tool {self._tool.name!r} is not enabled for this session.")

    async def _wait(self, first: Entry) -> ToolResponse | None:
        """The first attempt's answer, for as long as it may be expected to run."""
        deadline = first.time + (self._tool.timeout or 0) + self._agent.lease_seconds
        while True:
            answer = await self._session._read(lambda head: head.log.keyed(self._answer_key, head.version))
            if answer or time.time() > deadline:
                return answer and _response(answer)
            await asyncio.sleep(0.05)

    async def _answer(self, outcome: Outcome) -> ToolResponse:
        def record(tx: Transaction) -> tuple[Entry | None, Exception | None]:
            if first := tx.repeats(self._answer_key, ""):
                return first, None
            tx.author = f"tool:{self._tool.name}"
            return None, outcome.answer(tx)

        head, entries, (first, dropped) = await self._write(record)
        where, handlers = (self._session.id, self._session.branch), self._agent._handlers
        state = snapshot(head, self._ledger.versions)
        await handlers.fire(
            Event.TOOL_RESULT,
            ToolResultEvent(*where, state, self._tool.name, self._id, outcome.text, outcome.error),
        )
        await self._report(outcome.raised, dropped)
        return _response(first or entries[-1])

    async def _write(self, intent: Intent[Any]) -> Written[Any]:
        def checked(tx: Transaction) -> Any:
            tx.head.of(self._branch)
            return intent(tx)

        return await offload(self._ledger.write, self._session.id, self._session.branch, checked)


def _response(answer: Entry) -> ToolResponse:
    return ToolResponse(copy(answer.note["answer"]), answer.note.get("error"))


def _decided(head: Head, key: str) -> ToolResponse:
    if key in head.doc["calls"]:
        return ToolResponse(
            error=f"The call {key} awaits approval. Repeat the request once it is decided.", pending=key
        )
    if not (version := head.log.first_edit(key, head.version)):
        return ToolResponse(error=NO_RESULT)
    [closing] = head.log.entries(version - 1, version)
    if "answer" in closing.note:
        return _response(closing)
    return ToolResponse(
        error=next(m.text for _, m in closing.edits if isinstance(m, Message) and m.id == key)
    )
