"""Keeping a turn's requests within the model's context, by summaries and by cutting huge results."""

from collections.abc import Mapping
from dataclasses import replace

from stateline.models import open_model
from stateline.models.base import Model, Request
from stateline.prompts import compaction
from stateline.prompts.compaction import Compaction
from stateline.prompts.conversation import unsummarised
from stateline.prompts.sizes import tokens, with_results_cut
from stateline.runtime.model_calls import ModelCalls
from stateline.runtime.running import RunningTurn
from stateline.state.errors import ContextOverflowError, ModelError
from stateline.state.transcript import Slotted
from stateline.state.values import clean_text
from stateline.turns.outcomes import Summarised
from stateline.turns.records import Summary

_ON_OVERFLOW_ONLY = Compaction(2**60)
_LEAST_TOKENS = 500
"""No model's context is smaller, so a shorter request was not refused for its length."""
_BAD_REQUEST = (400, 413, 422)


class ContextBudget:
    def __init__(self, turn: RunningTurn, calls: ModelCalls) -> None:
        self._turn, self._spec, self._calls = turn, turn.spec, calls
        self._settings = turn.spec.compaction or _ON_OVERFLOW_ONLY
        self.tokens = turn.spec.compaction and turn.spec.compaction.tokens
        """The budget for messages, if there is one. An overflow lowers it for the rest of the turn."""
        self._summary_failed = False

    def fitted(self, request: Request) -> Request:
        if not self.tokens:
            return request
        return replace(request, messages=with_results_cut(request.messages, self.tokens))

    async def shrink(self, error: ModelError, model: Model, request: Request) -> bool:
        """Halve the budget if the request failed for its length. Return whether the next will be shorter."""
        size = sum(map(tokens, request.messages))
        if not (
            isinstance(error, ContextOverflowError) or await self._is_too_long(error, model, request, size)
        ):
            return False
        self.tokens = min(self.tokens or size, size // 2 + 1)
        return await self.compact() or sum(map(tokens, self.fitted(request).messages)) < size

    async def _is_too_long(self, error: ModelError, model: Model, request: Request, size: int) -> bool:
        """Servers word an overflow in many ways. So see if this one takes the newest message by itself."""
        newest = [message for message in request.messages if message.role == "user"][-1:]
        if error.status not in _BAD_REQUEST or size < max(2 * sum(map(tokens, newest)), _LEAST_TOKENS):
            return False
        settings = [request.settings, *(s for s in request.settings.values() if isinstance(s, Mapping))]
        if any(each.get("tools") for each in settings):  # The provider would run its own tools for the trial.
            return False
        try:
            await self._calls.ask(model, replace(request, messages=newest))
        except ModelError:
            return False
        return True

    async def compact(self) -> bool:
        """Summarise if that is due, and return whether it did. If it fails, the turn goes on without."""
        settings, budget = self._settings, self.tokens
        if not budget or self._summary_failed:
            return False
        if compaction.size(self._turn.work, await self._window(budget)) <= budget:
            return False
        keep = budget // 4 if settings.keep is None or budget < settings.tokens else settings.keep
        done = False
        try:
            while await self._summarise(budget, keep, budget):
                done = True
        except ModelError as error:
            self._summary_failed = True
            await self._turn.report(error)
        return done

    async def _window(self, budget: int) -> list[Slotted]:
        """The messages that count against the budget.

        A huge result counts as cut during its own turn, and whole after it, so that it is then summarised.
        """
        work, start = self._turn.work, self._turn.work.running.slot
        window = await self._spec.ledger.readers.run(unsummarised, self._turn.head)
        old = [(slot, message) for slot, message in window if slot < start]
        own = window[len(old) :]
        limit = work.config.get("history_limit") or self._spec.history_limit
        if limit and not self._spec.compaction:  # The model was not being sent the older ones.
            old = old[max(len(window) - limit, 0) :]
        cut = with_results_cut([message for _, message in own], budget)
        return [*old, *zip((slot for slot, _ in own), cut, strict=True)]

    async def _summarise(self, budget: int, keep: int, room: int) -> bool:
        """Commit one more summary, of at most `room` tokens. Return whether there was any to make."""
        settings, head, work = self._settings, self._turn.head, self._turn.work
        window = await self._window(budget)
        cut = compaction.cut(work, window, budget, keep, room)
        if not (
            plan := cut and compaction.plan(work, window, cut, room, settings, self._spec.model_settings)
        ):
            return False
        model = open_model(settings.model or self._spec.model_named(work.config.get("model")))
        try:
            answer = await self._calls.ask(model, plan.request)
        except ModelError as error:
            if room < _LEAST_TOKENS or not (
                isinstance(error, ContextOverflowError) or error.status in _BAD_REQUEST
            ):
                raise
            return await self._summarise(budget, keep, room // 2)
        if not answer.text.strip() or answer.reply.truncated:
            raise ModelError(f"{model.name} wrote no whole summary, so the conversation was not compacted.")
        summary = Summary(text=clean_text(answer.text.strip()), slot=cut, kept=plan.kept)
        await self._turn.commit(Summarised(summary, head.version))
        return self._turn.head.doc.get("summary") == summary.to_json()
