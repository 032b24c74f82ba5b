"""The effects that ask the model: for a reply, for an answer that only a flow reads, or for a summary."""

import functools
import logging
from collections.abc import Awaitable, Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, TypeVar

from stateline.log.config import allows
from stateline.models import open_model
from stateline.models.base import Model, Reply, Request, ToolSpec, Usage
from stateline.prompts import compaction
from stateline.prompts.conversation import conversation, unsummarised
from stateline.prompts.output import described
from stateline.runtime import spans
from stateline.runtime.running import RunningTurn
from stateline.runtime.turn import TextDelta
from stateline.state import limits
from stateline.state.errors import ContextOverflowError, ModelError, suggest
from stateline.state.messages import Message, as_message, text_message
from stateline.state.values import clean_text, new_id
from stateline.threads import call
from stateline.tools.parameters import ArgumentError
from stateline.turns.outcomes import AdmitSteering, Summarised
from stateline.turns.records import Summary
from stateline.turns.steps import AskModel

logger = logging.getLogger("stateline")
T = TypeVar("T")

NO_USAGE = Usage()
_TRIES = 3
_LEAST_SUMMARY_BUDGET = 500


@dataclass
class Answer:
    """A reply as far as it has come."""

    id: str
    pieces: list[str] = field(default_factory=list)
    reply: Reply = field(default=Reply(truncated=True))

    @property
    def text(self) -> str:
        return "".join(self.pieces)

    def message(self, model_name: str) -> Message | None:
        """The message to store, if the model said anything."""
        text, reply = self.text, self.reply
        if not text and not reply.tool_calls:
            return None
        if not reply.tool_calls and reply.opaque is None and not reply.truncated:
            return text_message("assistant", text, ("message",), self.id)
        opaque = None if reply.opaque is None else {"model": model_name, "data": reply.opaque}
        calls, cut = tuple(reply.tool_calls), reply.truncated
        return as_message(
            Message("assistant", text or None, calls, id=self.id, interrupted=cut, opaque=opaque)
        )


class ModelStep:
    def __init__(self, turn: RunningTurn) -> None:
        self._turn, self._spec = turn, turn.spec
        self.usage = NO_USAGE
        """The tokens that no commit has recorded yet."""
        self.streaming: Answer | None = None
        """The reply that no commit holds yet."""
        self._summary_failed = False

    def partial_reply(self) -> Message | None:
        """The text of a reply that will not be finished, marked as interrupted."""
        return Answer(self.streaming.id, self.streaming.pieces).message("") if self.streaming else None

    async def reply(self, asked: AskModel, prompt: str) -> Message | None:
        turn, tools = self._turn, self._spec.tools
        schema = turn.work.running.output
        output = (turn.job.output or (described(schema) if schema else None)) if asked.final else None

        def check(answer: Answer) -> Answer:
            if output and not answer.reply.tool_calls:
                output.parse(answer.text)
            return answer

        async def ask() -> Message | None:
            config = turn.work.config
            for name in config.get("disabled_tools") or ():
                if name not in tools:
                    _warn_if_misspelt(name, tuple(tools))
            names = tools if asked.tools is None else asked.tools
            offered = [tool.spec for name, tool in tools.items() if name in names and allows(config, name)]
            model, request = await self._request(prompt, offered, (output and output.schema) or None)
            return (await self._ask_until_valid(model, request, check, stream=True)).message(model.name)

        return await self._within_budget(ask)

    async def query(self, prompt: str, schema: Mapping[str, Any], parse: Callable[[str], T]) -> T:
        """Ask for an answer that follows a JSON Schema. It is neither streamed nor stored."""

        def read(answer: Answer) -> T:
            calls = (
                answer.reply.tool_calls
            )  # Some models answer a request for arguments with the call itself.
            return parse(calls[0].arguments if calls else answer.text)

        async def ask() -> T:
            model, request = await self._request("", (), schema)
            request = replace(request, messages=[*request.messages, Message("user", prompt)])
            return await self._ask_until_valid(model, request, read)

        return await self._within_budget(ask)

    async def admit_steering(self) -> None:
        """Take in the input that came to steer, since it may change what the model decides next."""
        if self._turn.work.steering:
            await self._turn.commit(AdmitSteering())

    async def _request(
        self, prompt: str, tools: Sequence[ToolSpec], schema: Mapping[str, Any] | None
    ) -> tuple[Model, Request]:
        turn, spec, config = self._turn, self._spec, self._turn.work.config
        model, limit = (
            spec.model_named(config.get("model")),
            config.get("history_limit") or spec.history_limit,
        )
        messages = await conversation(turn.head, model.name, limit, spec.ledger.readers)
        instructions = spec.instructions if config.get("instructions") is None else config["instructions"]
        if callable(instructions):
            instructions = await call(instructions, turn.state)
        instructions = "\n\n".join(filter(None, [instructions, prompt]))
        return model, Request(messages, instructions, tools, schema, spec.model_settings)

    async def _ask_until_valid(
        self, model: Model, request: Request, read: Callable[[Answer], T], *, stream: bool = False
    ) -> T:
        """Send an invalid answer back to the model, with what is wrong with it. Neither is stored."""
        for _ in range(_TRIES):
            answer = Answer(reply_id(self._turn.id))
            self.streaming = answer if stream else None
            with spans.chat_span(model, request, self._turn.job.ref.session) as span:
                spans.note_request(span, request)
                await self._receive(model, request, answer)
                spans.note_reply(span, answer.text, answer.reply)
            try:
                return read(answer)
            except ArgumentError as error:
                wrong = [Message("assistant", answer.text)] if answer.text.strip() else []
                request = replace(request, messages=[*request.messages, *wrong, Message("user", str(error))])
                self.streaming, problem = None, error
        raise ModelError(f"{model.name} gave no valid output in {_TRIES} tries. {problem}") from problem

    async def _receive(self, model: Model, request: Request, answer: Answer) -> None:
        channel = self._turn.job.channel if self.streaming else None
        stream, size, ended = model.stream(request), 0, False
        try:
            async for piece in stream:
                if isinstance(piece, Reply):
                    answer.reply, ended = piece, True
                    self.usage = piece.usage if self.usage is NO_USAGE else self.usage + piece.usage
                elif piece:
                    if (size := size + len(piece)) > limits.MESSAGE_BYTES // 8:
                        raise ModelError(f"{model.name} wrote {size:,} characters and did not stop.")
                    answer.pieces.append(piece)
                    if channel:
                        channel.put(TextDelta(answer.id, piece))
                        await channel.drained(self._spec.ledger.clock.reader_grace)
        finally:
            if close := getattr(stream, "aclose", None):
                await close()
        if not ended:
            raise ModelError(f"The stream of {model.name} ended without a Reply.")

    async def _within_budget(self, ask: Callable[[], Awaitable[T]]) -> T:
        """Compact the conversation if it is due, and again if the provider finds the request too long."""
        if not (settings := self._spec.compaction):
            return await ask()
        await self._compact(settings)
        await self.admit_steering()  # More may have come while the summary was written.
        while True:
            try:
                return await ask()
            except ContextOverflowError:
                if not await self._compact(settings, overflowed=True):
                    raise

    async def _compact(self, settings: compaction.Compaction, *, overflowed: bool = False) -> bool:
        """Summarise if that is due, and return whether it did. If it fails, the turn goes on without."""
        window = await self._spec.ledger.readers.run(unsummarised, self._turn.head)
        size = compaction.size(self._turn.work, window)
        if self._summary_failed or (size <= settings.tokens and not overflowed):
            return False
        # After an overflow the budget is known to be too high, also for the summary's own requests.
        budget = min(settings.tokens, size // 2 + 1) if overflowed else settings.tokens
        keep = budget // 4 if settings.keep is None or overflowed else settings.keep
        done = False
        try:
            while await self._summarise(settings, budget, keep):
                done = True
        except ModelError as error:
            self._summary_failed = True
            await self._turn.report(error)
        return done

    async def _summarise(self, settings: compaction.Compaction, budget: int, keep: int) -> bool:
        """Commit one more summary, and return whether there was anything to summarise."""
        head, work = self._turn.head, self._turn.work
        window = await self._spec.ledger.readers.run(unsummarised, head)
        if not (plan := compaction.plan(work, window, settings, budget, keep, self._spec.model_settings)):
            return False
        model = open_model(settings.model or self._spec.model_named(work.config.get("model")))
        try:
            answer = await self._ask_until_valid(model, plan.request, lambda answer: answer)
        except ContextOverflowError:
            if budget < _LEAST_SUMMARY_BUDGET:
                raise
            return await self._summarise(settings, budget // 2, keep)
        if not answer.text.strip() or answer.reply.truncated:
            raise ModelError(f"{model.name} wrote no whole summary, so the conversation was not compacted.")
        summary = Summary(text=clean_text(answer.text.strip()), slot=plan.slot, kept=plan.kept)
        await self._turn.commit(Summarised(summary, head.version))
        return self._turn.head.doc.get("summary") == summary.to_json()


def reply_id(turn: str) -> str:
    """A reply's id starts as its turn's id does, so that a reply can be traced before it is stored."""
    return turn[:6] + new_id()[6:]


def may_be_reply_of(id: str, turn: str | None) -> bool:
    return turn is not None and id[:6] == turn[:6]


@functools.lru_cache(1000)
def _warn_if_misspelt(name: str, tools: tuple[str, ...]) -> None:
    """Warn once. A name that is like none of the tools may belong to another agent or to an executor."""
    if hint := suggest(name, tools):
        logger.warning("A session's disabled_tools names %r, which is not a tool of its agent%s.", name, hint)
