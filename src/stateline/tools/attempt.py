"""One attempt at a tool call. Whatever the tool does, the attempt ends in a `ToolOutput`."""

import asyncio
import contextlib
import warnings
from collections.abc import Awaitable, Mapping, Sequence
from dataclasses import replace
from typing import Any

from stateline import masking
from stateline.log.update import NO_UPDATE, Update
from stateline.state import limits
from stateline.state.errors import SchemaError
from stateline.state.mask import Mask
from stateline.state.results import RAISED, Result, Status
from stateline.state.secrets import held_by
from stateline.state.values import same
from stateline.tools.context import CallContext
from stateline.tools.result_text import result_text, shown
from stateline.tools.tool import Tool, ToolResult
from stateline.tools.waiting import Wait
from stateline.turns.results import REFUSALS, ToolOutput, explain

_CLEANUP_SECONDS = 0.1
"""How long a tool that timed out gets to clean up, before the turn goes on without it."""


class _TimedOut(Exception):
    """Unlike `TimeoutError`, a tool cannot raise this itself."""


async def attempt(
    tool: Tool, ctx: CallContext | None, arguments: Mapping[str, Any], saving: str, answer: Sequence[Any] = ()
) -> ToolOutput:
    """Run the tool, or with an `answer` in a list, its `answered` function."""
    try:
        running = tool.resume(ctx, arguments, *answer) if answer else tool.run(ctx, arguments)
        returned = await (_within(tool.timeout, running) if tool.timeout else running)
    except asyncio.CancelledError:
        if (task := asyncio.current_task()) and task.cancelling():
            raise
        return _failure("error", "something that the tool awaited was cancelled", RuntimeError("cancelled"))
    except _TimedOut:
        text = f"the tool timed out after {tool.timeout:g} s, outcome unknown. It may have taken effect."
        return _failure("unknown", text, TimeoutError(f"The tool {tool.name!r} timed out."))
    except Exception as error:
        return _failure(
            "raised",
            f"{RAISED} {type(error).__name__}: {_without_unstored_secrets(explain(error), ctx)}",
            error,
        )
    given = returned if isinstance(returned, ToolResult) else ToolResult(returned)
    question = None
    if isinstance(given.result, Wait):
        if not (tool.answer_type or tool.relay):
            text = f"The tool {tool.name!r} returned a Wait, so it needs a type in @tool(answer=…)."
            return _failure("error", text, SchemaError(text))
        question = None if given.error is not None else given.result.as_question(tool.answer_schema)
        given = replace(given, result=None)
    text, is_shown = shown(given.result)
    text = _fitted(text)
    output = ToolOutput(
        Result("ok", text),
        returned=text if is_shown else "null",
        is_json=not isinstance(given.result, str),
        ends_turn=bool(given.end_turn) and is_shown,
        is_shown=is_shown,
        question=question,
        timers=ctx.timers if ctx else {},
    )
    if given.error is not None:
        reason = _fitted(result_text(given.error))
        text = f"Error: {reason}" + ("" if given.result is None else f"\n{text}")
        output = output._replace(result=Result("error", text), error=reason)
    output = _with_changes(output, given, ctx)
    if saving == "explicit" and output.draft:
        if not same(*output.draft):
            text = f'The tool {tool.name!r} changed ctx.memory, which is not saved with saving="explicit".'
            warnings.warn(f"{text} Return a ToolResult(memory=…) instead.", stacklevel=1)
        return output._replace(draft=None)
    return output


async def _within(seconds: float, running: Awaitable[Any]) -> Any:
    """Run the tool in a task of its own, so that one which ignores its cancellation can be left behind."""
    task = asyncio.ensure_future(running)
    task.add_done_callback(lambda _: task.cancelled() or task.exception())  # Mark an exception as retrieved.
    try:
        await asyncio.wait([task], timeout=seconds)
    except asyncio.CancelledError:
        task.cancel()
        return await task
    if not task.done():
        task.cancel()
        await asyncio.wait([task], timeout=_CLEANUP_SECONDS)
        if not task.done() or task.cancelled() or task.exception():
            raise _TimedOut
    return task.result()


def _with_changes(output: ToolOutput, given: ToolResult, ctx: CallContext | None) -> ToolOutput:
    goto, update = given.goto if given.goto is not None else ctx and ctx.next_node, NO_UPDATE
    try:
        if goto is not None:  # The `goto` holds even if the other changes are refused.
            update = Update.of(goto=goto)
        if (
            given.memory is not None
            or given.messages != ()
            or given.config is not None
            or given.role is not None
        ):
            update = Update.of(given.memory, given.messages, goto, given.config, role=given.role)
        output = output._replace(update=update)
        return output._replace(draft=ctx.draft(), moves=ctx.moves()) if ctx else output
    except REFUSALS as error:
        return output._replace(update=update, unreadable=error)


def _without_unstored_secrets(text: str, ctx: CallContext | None) -> str:
    """Take out the secrets of `deps` and of the tool's dropped draft, which no reader could know to mask."""
    if not ctx:
        return text
    mask, stored = Mask(), Mask()
    mask.learn_secret(held_by([ctx.deps, vars(ctx).get("memory")]))
    if not mask.texts:
        return text
    with contextlib.suppress(SchemaError):
        stored.learn_secret(held_by([ctx.state.memory]))
    mask.texts -= stored.texts
    masking.add_source(lambda current: current.absorb(mask))
    return mask.text(text)


def _failure(status: Status, text: str, error: Exception) -> ToolOutput:
    return ToolOutput(Result(status, f"Error: {text}"), text, error)


def _fitted(text: str) -> str:
    room = limits.MESSAGE_BYTES - 2**16
    if len(text) * 6 < room or len(result_text([text]).encode()) < room:
        return text
    return f"{text[:10_000]}\n[The result is cut here: its {len(text):,} characters are over the limit.]"
