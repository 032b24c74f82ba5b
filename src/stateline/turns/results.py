"""What a tool left behind, and how its changes join the commit of its result."""

import contextlib
from collections.abc import Mapping
from dataclasses import replace
from typing import NamedTuple

from pydantic import ValidationError

from stateline.log.transaction import Transaction
from stateline.log.update import NO_UPDATE, Update
from stateline.state.errors import ConflictError, SchemaError, StateValidationError
from stateline.state.results import UNSAVED, Result, result_value
from stateline.state.schema import describe
from stateline.state.tracking import Moves
from stateline.state.usage import Usage
from stateline.state.values import Json, clean_text, plain
from stateline.turns import timers
from stateline.turns.records import Scheduled, WaitBelow

REFUSALS = (StateValidationError, SchemaError)


class Question(NamedTuple):
    """What a tool returned in place of a result. `Asking` describes the fields."""

    text: str
    schema: Json
    own_schema: bool = False
    from_user: bool = False
    timeout: float | None = None
    relayed: Json = None
    below: Mapping[str, WaitBelow] | None = None


class ToolOutput(NamedTuple):
    result: Result
    error: str | None = None
    """The error without the words around it that the model reads."""
    raised: Exception | None = None
    returned: str = "null"
    """The value that the tool returned, as text."""
    is_json: bool = True
    draft: tuple[Json, Json] | None = None
    """`ctx.memory` before and after the tool."""
    update: Update = NO_UPDATE
    unreadable: Exception | None = None
    """Why the tool's changes could not even be turned into JSON."""
    ends_turn: bool = False
    question: Question | None = None
    timers: Mapping[str, Scheduled | None] = {}
    """The timers that the tool set, or with None removed, by id."""
    blocked: str | None = None
    """If an output guardrail has blocked what the tool was to tell the user, the turn's reply."""
    spent_below: tuple[Usage, int] | None = None
    """What a sub-agent has spent, and its sub-session's version after that."""
    moves: Moves = ()
    """Where the objects of `ctx.memory` have gone, if the memory has unknown fields."""
    is_shown: bool = True
    """If false, the result's text only says why the value that the tool returned cannot be shown."""

    def save(self, tx: Transaction, call: str) -> Exception | None:
        """Make the tool's changes. If they cannot be made, note why on the commit, and return the error."""
        tx.must_land = True
        if self.error is not None:
            tx.note["error"] = self.error
        # A `goto` that is already waiting came from outside, and wins over the step in flight.
        update = replace(self.update, goto=None) if "goto" in tx.doc else self.update
        unscheduled = self._schedule(tx)
        if dropped := self.unreadable or self._save(tx, update, call) or unscheduled:
            tx.note["dropped"] = {"paths": getattr(dropped, "paths", []), "why": explain(dropped)}
            # Keep the tool's `goto` even so. Following the node's edges instead could ship an unpaid order.
            with contextlib.suppress(*REFUSALS):
                tx.update(Update(goto=update.goto))
        return dropped

    def answer(self, tx: Transaction, call: str) -> Exception | None:
        """Like `save`, for an executor's request. The commit keeps the response for any repeat."""
        dropped = self.save(tx, call)
        try:
            tx.note["answer"] = plain(result_value(self.returned), ()) if self.is_json else self.returned
        except StateValidationError:  # A value past the limits stays text, or its commit could not be read.
            tx.note["answer"] = self.returned
        if dropped and self.error is None:
            tx.note["error"] = f"{UNSAVED} {explain(dropped)}"
        if not self.is_shown:
            tx.note.setdefault("error", self.result.text)
        return dropped

    def _schedule(self, tx: Transaction) -> Exception | None:
        try:
            timers.change(tx, self.timers)
        except StateValidationError as error:
            return error
        return None

    def _save(self, tx: Transaction, update: Update, call: str) -> Exception | None:
        before, mismatch, carried, clashes = dict(tx.doc), tx.mismatch, tx.carried, list[str]()
        try:
            trial = tx.before_migration() if self.draft or update.memory else None
            target = trial or tx
            if self.draft:
                memory, clashes = target.with_draft(*self.draft, self.moves)
                if memory is not target.doc["memory"]:
                    target.set_memory(memory)
            if trial:
                trial.update(Update(update.memory))
                tx.check(rest := replace(update, memory=None))
                tx.defer(call, trial)
                tx.update(rest)
            else:
                tx.update(update)
        except REFUSALS as error:
            tx.doc.update(before)
            tx.mismatch, tx.carried = mismatch, carried
            return _conflict(clashes, " The rest is not valid without it.") if clashes else error
        return _conflict(clashes) if clashes else None


def explain(error: Exception) -> str:
    """An error's text for the model. Validation errors quote values, which the model must not see."""
    if isinstance(error, ValidationError):
        error = StateValidationError(*map(describe, error.errors()))
    return clean_text(error.redacted if isinstance(error, StateValidationError) else str(error))[:4000]


def _conflict(paths: list[str], more: str = "") -> ConflictError:
    return ConflictError(f"Conflict: another writer changed {', '.join(paths)} meanwhile.{more}", paths)
