"""A turn's requests to models: streaming each answer, asking again for a valid one, and counting tokens."""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field, replace
from typing import TypeVar

from stateline.models.base import Model, Reasoning, Reply, Request
from stateline.runtime import spans
from stateline.runtime.running import RunningTurn
from stateline.runtime.turn import ReasoningDelta, TextDelta
from stateline.state import limits
from stateline.state.errors import ModelError
from stateline.state.messages import Message, as_message, text_message
from stateline.state.usage import Usage
from stateline.state.values import new_id
from stateline.tools.parameters import ArgumentError
from stateline.turns.outcomes import RecordUsage

T = TypeVar("T")

_TRIES = 3


class TokenLimit(Exception):
    """The turn has used up its tokens, so no model may be asked."""


@dataclass(eq=False, repr=False)
class Answer:
    """A reply as far as it has come."""

    id: str
    model: str
    pieces: list[str] = field(default_factory=list)
    role: str | None = None
    """The role that gives it, if the agent has roles."""
    reply: Reply = field(default=Reply(truncated=True))
    blocked: dict[int, str] = field(default_factory=dict)
    """The results of the calls that a guardrail has blocked, by their index."""

    @property
    def text(self) -> str:
        return "".join(self.pieces)

    def message(self) -> Message | None:
        """The message to store, if the model said anything."""
        text, reply, role = self.text, self.reply, self.role
        if not text and not reply.tool_calls:
            return None
        if not reply.tool_calls and reply.opaque is None and not reply.truncated and not role:
            return text_message("assistant", text, ("message",), self.id)
        opaque = None if reply.opaque is None else {"model": self.model, "data": reply.opaque}
        calls, cut = tuple(reply.tool_calls), reply.truncated
        return as_message(
            Message("assistant", text or None, calls, name=role, id=self.id, interrupted=cut, opaque=opaque)
        )


Accept = Callable[[Answer], Awaitable[None]]


class ModelCalls:
    def __init__(self, turn: RunningTurn) -> None:
        self._turn, self._spec = turn, turn.spec
        self.spent: tuple[Usage, str] | None = None
        """The tokens that no commit has recorded yet, and the name of their model."""
        self.streaming: Answer | None = None
        """The reply that no commit holds yet."""
        self.speaker: str | None = None
        """The role that the model is asked as, if the agent has roles."""

    def partial_reply(self) -> Message | None:
        """The text of a reply that will not be finished, marked as interrupted."""
        answer = self.streaming
        return Answer(answer.id, "", answer.pieces, answer.role).message() if answer else None

    async def ask(self, model: Model, request: Request, accept: Accept | None = None) -> Answer:
        """`accept` is given for the turn's own reply, which is streamed. It may change the answer."""
        if limit := self._spec.rules.max_tokens:
            unrecorded = self.spent[0].total_tokens if self.spent else 0
            if self._turn.work.running.tokens + unrecorded >= limit:
                raise TokenLimit
        answer = Answer(reply_id(self._turn.id), model.name, role=self.speaker)
        held_back = "output" in self._spec.guardrails
        self.streaming = answer if accept and not held_back else None
        with spans.chat_span(model, request, self._turn.job.ref.session, answer.role) as span:
            spans.note_request(span, request)
            await self._receive(model, request, answer)
            spans.note_reply(span, answer.reply)
            if accept:
                await accept(answer)
            if answer.reply.tool_calls:
                spans.note_request(span, request, answer.reply)
            # No guardrail has seen what a flow or a summary asked for, so that is left out of the span.
            if accept or not self._spec.guardrails:
                spans.note_output(span, answer.text, answer.reply)
        if accept and held_back and answer.text:
            self.streaming = answer
            self._turn.emit(TextDelta(answer.id, answer.text))
        return answer

    async def ask_until_valid(
        self, model: Model, request: Request, read: Callable[[Answer], T], accept: Accept | None = None
    ) -> T:
        """Send an invalid answer back to the model, with what is wrong with it. Neither is stored."""
        for tries_left in reversed(range(_TRIES)):
            answer = await self.ask(model, request, accept)
            try:
                return read(answer)
            except ArgumentError as error:
                wrong = [Message("assistant", answer.text)] if answer.text.strip() else []
                messages = [*request.messages, *wrong, Message("user", str(error))]
                request = replace(request, messages=messages, last_try=tries_left == 1)
                self.streaming, problem = None, error
        raise ModelError(f"{model.name} gave no valid output in {_TRIES} tries. {problem}") from problem

    async def _receive(self, model: Model, request: Request, answer: Answer) -> None:
        channel = self._turn.job.channel if self.streaming else None
        if channel and channel.reasoning:
            request = replace(request, reasoning=True)
        stream, size, ended = model.stream(request), 0, False
        try:
            async for piece in stream:
                if isinstance(piece, Reply):
                    answer.reply, answer.model, ended = piece, piece.model or model.name, True
                    await self._count(piece.usage, answer.model)
                elif isinstance(piece, Reasoning):
                    if channel and channel.reasoning:
                        channel.put(ReasoningDelta(answer.id, piece.text))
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

    async def _count(self, usage: Usage, model: str) -> None:
        if self.spent and self.spent[1] != model:  # A commit records the tokens of one model.
            await self._turn.commit(RecordUsage())
        if any(vars(usage).values()):
            self.spent = self.spent[0] + usage if self.spent else usage, model


def reply_id(turn: str) -> str:
    """A reply's id starts as its turn's id does, so that a reply can be traced before it is stored."""
    return turn[:6] + new_id()[6:]


def may_be_reply_of(id: str, turn: str | None) -> bool:
    return turn is not None and id[:6] == turn[:6]
