"""One attempt at a tool call, and how its result and its changes become one commit."""

import asyncio
import contextlib
import warnings
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any
from urllib.parse import urlsplit

from pydantic import ValidationError

from stateline.log.transaction import Transaction
from stateline.log.update import Update
from stateline.runtime import spans
from stateline.sessions.draft import carried_over
from stateline.sessions.state import CDP
from stateline.state import limits
from stateline.state.errors import ConflictError, SchemaError, StateValidationError
from stateline.state.results import RAISED, UNSAVED, result_value
from stateline.state.schema import describe
from stateline.state.values import Json, clean_text, plain, same
from stateline.tools.context import Context
from stateline.tools.tool import Tool, ToolResult, result_text
from stateline.turns import work

_REFUSALS = (StateValidationError, SchemaError)


@dataclass
class Outcome:
    text: str
    error: str | None = None
    draft: tuple[Json, Json] | None = None
    update: Update = field(default_factory=Update)
    raised: Exception | None = None
    refused: Exception | None = None
    """Why the tool's changes could not even be read."""
    returned: str = "null"
    is_json: bool = True

    @property
    def value(self) -> Json:
        """What the tool returned, as JSON. Past the limits it stays text, or its commit could not be read."""
        try:
            return plain(result_value(self.returned), ()) if self.is_json else self.returned
        except StateValidationError:
            return self.returned

    def record(self, tx: Transaction, key: str) -> tuple[str, list[Exception]]:
        """The effect has happened, so the result is kept whatever becomes of the changes."""
        apply = self.answer if "request" in tx.doc["calls"][key] else self.apply
        result = work.close_call(tx, key, self.text)
        if dropped := apply(tx):
            result = replace(
                result,
                content=f"{result.text}\n[{UNSAVED} {explain(dropped)}]",
            )
            tx.put([result])
        return result.text, [problem for problem in (self.raised, dropped) if problem]

    def apply(self, tx: Transaction) -> Exception | None:
        """Make the tool's changes. What cannot be made is noted on the commit, and returned."""
        tx.records_fact = True
        if self.error is not None:
            tx.note["error"] = self.error
        # A `goto` that is waiting came from outside, and beats the step in flight.
        update = replace(self.update, goto=None) if "goto" in tx.doc else self.update
        if dropped := self.refused or self._apply(tx, update):
            tx.note["dropped"] = {"paths": getattr(dropped, "paths", []), "why": explain(dropped)}
            # Where the tool sent the flow is part of its result. The node's edges could ship an unpaid order.
            with contextlib.suppress(*_REFUSALS):
                tx.update(Update(goto=update.goto))
        return dropped

    def answer(self, tx: Transaction) -> Exception | None:
        """`apply`, for an executor's request. The commit keeps its response, for every repeat."""
        dropped = self.apply(tx)
        tx.note["answer"] = self.value
        if dropped and self.error is None:
            tx.note["error"] = f"{UNSAVED} {explain(dropped)}"
        return dropped

    def without(self, cdp: CDP | None) -> "Outcome":
        """Browser libraries quote the URL in their errors, and it must be neither stored nor logged."""
        if not cdp:
            return self
        # The path holds the secret, and errors also quote it with another scheme.
        secret = urlsplit(cdp.url)._replace(scheme="", netloc="").geturl()

        def hidden(text: str) -> str:
            text = text.replace(cdp.url, "[CDP URL]")
            return text.replace(secret, "/[CDP]") if len(secret) > 8 else text

        error = self.error and hidden(self.error)
        return replace(
            self,
            text=hidden(self.text),
            returned=hidden(self.returned),
            error=error,
            raised=self.raised and RuntimeError(error),
        )

    def _apply(self, tx: Transaction, update: Update) -> Exception | None:
        before, clashes = (dict(tx.doc), tx.misfit), list[str]()
        try:
            if self.draft:
                memory, clashes = carried_over(tx, *self.draft)
                if memory is not tx.doc["memory"]:
                    tx.set_memory(memory)
            tx.update(update)
        except _REFUSALS as error:
            tx.doc, tx.misfit = before
            return _conflict(clashes, " The rest is not valid without it.") if clashes else error
        return _conflict(clashes) if clashes else None


async def attempt(
    tool: Tool, ctx: Context | None, arguments: Mapping[str, Any], saving: str, key: str, cdp: CDP | None
) -> Outcome:
    with spans.tool_span(tool.name, key) as span:
        outcome = await _attempt(tool, ctx, arguments, saving)
        kind, outcome = type(outcome.raised).__name__ if outcome.raised else "ToolError", outcome.without(cdp)
        spans.note_call(span, arguments, outcome.text)
        if outcome.error is not None:
            span.fail(kind, outcome.error)
    return outcome


async def _attempt(tool: Tool, ctx: Context | None, arguments: Mapping[str, Any], saving: str) -> Outcome:
    limit = asyncio.timeout(tool.timeout)
    try:
        async with limit:
            returned = await tool.run(ctx, arguments)
    except asyncio.CancelledError:
        task = asyncio.current_task()
        if task and task.cancelling():
            raise
        return _failure("something that the tool awaited was cancelled", RuntimeError("cancelled"))
    except Exception as error:
        if limit.expired():
            text = f"the tool timed out after {tool.timeout:g} s, outcome unknown. It may have taken effect."
            return _failure(text, TimeoutError(f"The tool {tool.name!r} timed out."))
        return _failure(f"{RAISED} {type(error).__name__}: {explain(error)}", error)
    result = returned if isinstance(returned, ToolResult) else ToolResult(returned)
    text = _fitted(result_text(result.result))
    outcome = Outcome(text, returned=text, is_json=not isinstance(result.result, str))
    if result.error is not None:
        outcome.error = _fitted(result_text(result.error))
        outcome.text = f"Error: {outcome.error}" + ("" if result.result is None else f"\n{outcome.text}")
    try:
        goto = result.goto if result.goto is not None else ctx and ctx._goto
        outcome.update = Update.of(goto=goto)  # It holds even if the rest is refused.
        outcome.update = Update.of(result.memory, result.messages, goto, result.config)
        outcome.draft = ctx._draft() if ctx else None
    except _REFUSALS as error:
        outcome.refused = error
    if saving == "explicit" and outcome.draft:
        if not same(*outcome.draft):
            text = f'The tool {tool.name!r} changed ctx.memory, which is not saved with saving="explicit".'
            warnings.warn(f"{text} Return a ToolResult(memory=…) instead.", stacklevel=1)
        outcome.draft = None
    return outcome


def explain(error: Exception) -> str:
    """An error's text for the model. Validation errors quote values, which it must not see."""
    if isinstance(error, ValidationError):
        error = StateValidationError(*map(describe, error.errors()))
    return clean_text(error.redacted if isinstance(error, StateValidationError) else str(error))[:4000]


def _failure(text: str, error: Exception) -> Outcome:
    return Outcome(f"Error: {text}", text, raised=error)


def _conflict(paths: list[str], more: str = "") -> ConflictError:
    return ConflictError(f"Conflict: another writer changed {', '.join(paths)} meanwhile.{more}", paths)


def _fitted(text: str) -> str:
    room = limits.MESSAGE_BYTES - 2**16
    if len(text) * 6 < room or len(result_text([text]).encode()) < room:
        return text
    return f"{text[:10_000]}\n[The result is cut here: its {len(text):,} characters are over the limit.]"
