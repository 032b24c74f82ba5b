"""The effects that run the user's tools and approval functions."""

from collections.abc import Mapping, Sequence
from typing import Any

from stateline.runtime import spans
from stateline.runtime.running import RunningTurn
from stateline.runtime.turn import ToolStarted
from stateline.sessions.state import CDP
from stateline.state.errors import StateValidationError
from stateline.threads import call as call_user
from stateline.tools.attempt import attempt, without_url
from stateline.tools.context import CallContext, resolve_deps
from stateline.tools.parameters import ArgumentError, read_object
from stateline.tools.tool import Tool
from stateline.tools.waiting import AnswerType, Reply
from stateline.turns.outcomes import ApprovalChecked, CallRefused, ToolReturned
from stateline.turns.records import Asking, Call, wait_id
from stateline.turns.results import ToolOutput
from stateline.turns.steps import Outcome


class ToolSteps:
    def __init__(self, turn: RunningTurn) -> None:
        self._turn = turn
        self.started: set[str] = set()
        """The keys of the calls whose tools this worker has started."""
        self._arguments: dict[str, dict[str, Any]] = {}

    async def invalid(self, calls: Mapping[str, Call]) -> dict[str, str]:
        """Validate the calls' arguments and keep them for the run. Return what is wrong, by key."""
        problems = {}
        for key, call in calls.items():
            try:
                if key not in self._arguments and (tool := self._turn.spec.tool(call.tool)):
                    if tool.parsing_may_block:
                        self._arguments[key] = await call_user(tool.parse, call.arguments)
                    else:
                        self._arguments[key] = tool.parse(call.arguments)
                elif call.tool in self._turn.spec.rules.client_tools(self._turn.work):
                    read_object(call.arguments)  # A client's schema is not run, as a pattern may never end.
            except ArgumentError as error:
                problems[key] = str(error)
        return problems

    async def check_approval(self, key: str) -> Outcome:
        call, tool = self._call(key)
        if problem := (await self.invalid({key: call})).get(key):
            return CallRefused(key, f"Error: {problem}")
        assert callable(tool.approval)
        try:
            must_wait = await call_user(
                tool.approval, await self._context(key, call), dict(self._arguments[key])
            )
            return ApprovalChecked(key, bool(must_wait))
        except Exception as error:
            await self._turn.report(error)
            return CallRefused(
                key, f"The call was not run, because its approval rule raised {type(error).__name__}."
            )

    async def run(self, key: str) -> Outcome:
        call, tool = self._call(key)
        # The arguments are missing if another worker checked them, which may have had other code.
        if key not in self._arguments and (problem := (await self.invalid({key: call})).get(key)):
            return CallRefused(key, f"Error: {problem}")
        try:
            answer = [await call_user(answer_type(call, tool).load, *call.answer)] if call.answer else []
        except StateValidationError as error:
            return CallRefused(key, f"Error: the answer no longer fits the tool. {error.redacted}")
        if call.relayed:
            if not tool.relay:
                return CallRefused(key, "Error: the tool has changed since it asked its question.")
            answer = [Reply(call.relayed, answer)]
        ctx = await self._context(key, call) if tool.takes_context else None
        if self._turn.job.channel and key not in self.started:
            self._turn.emit(ToolStarted(key, tool.name, read_object(call.arguments)))
        self.started.add(key)
        arguments, saving = self._arguments.pop(key), self._turn.spec.saving
        output = await run_tool(tool, ctx, arguments, saving, key, self._cdp(key), answer)
        return ToolReturned(key, output, call.questions)

    def _call(self, key: str) -> tuple[Call, Tool]:
        call = self._turn.work.calls[key]
        tool = self._turn.spec.tool(call.tool)
        assert tool  # The machine refuses a call of an unknown tool.
        return call, tool

    async def _context(self, key: str, call: Call) -> CallContext:
        turn, head = self._turn, self._turn.head
        deps, versions = turn.job.deps, turn.spec.ledger.versions
        deps = await resolve_deps(deps, turn.state) if callable(deps) else deps
        # Acting on an answer is another effect than asking, so it has an idempotency key of its own.
        stage = call.questions + 1
        effect, id = wait_id(call.repeats or key, stage), wait_id(key, stage)
        return CallContext(turn.spec.agent, versions, head, deps, effect, self._cdp(key), id)

    def _cdp(self, key: str) -> CDP | None:
        """An approver lends a browser to the call that they decided, and not to the rest of the turn."""
        turn = self._turn.job.cdp and self._turn.work.turn
        return self._turn.job.cdp if turn and turn.decided == key else None


def answer_type(call: Call, tool: Tool | None) -> AnswerType:
    """The type of the answer to a call's last question. Without its tool, only the stored schema is known."""
    asked = Asking.from_json(call.to_json())
    if tool and tool.answer_type and not asked.own_schema:
        return tool.answer_type
    return AnswerType.described(asked.schema or {})


async def run_tool(
    tool: Tool,
    ctx: CallContext | None,
    arguments: Mapping[str, Any],
    saving: str,
    key: str,
    cdp: CDP | None,
    answer: Sequence[Any] = (),
) -> ToolOutput:
    """Run a tool within its span, for a turn or for the tool executor."""
    with spans.tool_span(tool.name, key) as span:
        output = await attempt(tool, ctx, arguments, saving, answer)
        kind, output = (
            type(output.raised).__name__ if output.raised else "ToolError",
            without_url(output, cdp),
        )
        spans.note_call(span, arguments, output.result.text)
        if output.error is not None:
            span.fail(kind, output.error)
    return output
