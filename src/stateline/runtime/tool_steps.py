"""The effects that run the user's tools and approval functions."""

import asyncio
import contextlib
from collections.abc import Awaitable, Callable, Mapping
from functools import partial
from typing import Any

from stateline import masking
from stateline.runtime import spans
from stateline.runtime.guardrails import Screen, withheld
from stateline.runtime.running import RunningTurn, SubAgent
from stateline.runtime.turn import ToolStarted
from stateline.sessions.state import CDP
from stateline.state.errors import SessionNotFoundError, StateValidationError
from stateline.state.mask import Mask
from stateline.state.secrets import held_by
from stateline.threads import call as call_user
from stateline.tools.attempt import attempt
from stateline.tools.cdp import without_url
from stateline.tools.context import CallContext
from stateline.tools.parameters import ArgumentError, read_object
from stateline.tools.tool import Tool
from stateline.tools.waiting import AnswerType, RelayedAnswer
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
                if key not in self._arguments and (tool := self._turn.spec.tool(call.tool, call.role)):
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
        if call.denial:  # A redaction has changed its arguments since it was marked as running.
            return CallRefused(key, call.denial)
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
            answer = [RelayedAnswer(call.relayed, answer)]
        turn, ctx = self._turn, await self._context(key, call) if tool.takes_context else None
        if turn.job.parents:
            await self._require_parents()
        if turn.job.channel and key not in self.started:
            turn.emit(ToolStarted(key, tool.name, read_object(call.arguments)))
        self.started.add(key)
        arguments, screen = self._arguments.pop(key), turn.screen() if turn.spec.guardrails else None
        sub_agent: SubAgent | None = tool.sub_agent
        if sub_agent:
            run = partial(sub_agent.run, turn, key, call, arguments["input"])
        else:
            run = partial(attempt, tool, ctx, arguments, turn.spec.saving, answer)
        output, failure = await run_tool(tool.name, run, arguments, key, self._cdp(key), screen)
        outcome = ToolReturned(key, output, call.questions, failure)
        outcome.verdicts = screen.verdicts if screen else ()
        return outcome

    async def _require_parents(self) -> None:
        """Start no call once a turn above has been stopped, even if its worker has yet to hear of that."""
        for parent in self._turn.job.parents:
            with contextlib.suppress(SessionNotFoundError):
                if parent.is_running(await parent.ref.head()):
                    continue
            await asyncio.Event().wait()  # That worker is about to cancel this task.

    def _call(self, key: str) -> tuple[Call, Tool]:
        call = self._turn.work.calls[key]
        tool = self._turn.spec.tool(call.tool, call.role)
        assert tool  # The machine refuses a call of an unknown tool.
        return call, tool

    async def _context(self, key: str, call: Call) -> CallContext:
        # Acting on an answer is another effect than asking, so it has an idempotency key of its own.
        stage = call.questions + 1
        effect, id = wait_id(call.repeats or key, stage), wait_id(key, stage)
        return await self._turn.spec.context(self._turn.head, self._turn.job.deps, effect, self._cdp(key), id)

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
    name: str,
    run: Callable[[], Awaitable[ToolOutput]],
    arguments: Mapping[str, Any],
    key: str,
    cdp: CDP | None,
    screen: Screen | None,
) -> tuple[ToolOutput, Exception | None]:
    """Run a tool within its span, for a turn or for the executor. Also return what a guardrail raised."""
    with spans.tool_span(name, key) as span:
        output, failure = await run(), None
        kind = type(output.raised).__name__ if output.raised else "ToolError"
        output = without_url(output, cdp)
        try:
            output = await screen.tool_output(name, output) if screen else output
        except Exception as error:
            output, failure = withheld(output, f"A guardrail raised {type(error).__name__}."), error
        masking.add_source(partial(_learn_call_secrets, name, arguments, output))
        spans.note_call(span, name, arguments, output.result.text)
        if output.error is not None:
            span.fail(kind, output.error)
    return output, failure


def _learn_call_secrets(name: str, arguments: Mapping[str, Any], output: ToolOutput, mask: Mask) -> None:
    """The secrets of a call that no commit holds yet."""
    mask.learn_secret(held_by([arguments, output.update.memory]))
    mask.learn(arguments, "arguments", name)
    for memory in (output.update.memory, *(output.draft or ())):
        mask.learn(memory, "memory")
