"""Asking the model: for a reply, which is committed, or for an answer that only the runtime reads."""

import contextlib
import functools
import logging
from collections.abc import Awaitable, Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any, TypeVar

from stateline.log.config import allows
from stateline.log.transaction import Transaction
from stateline.models.base import Model, Reply, Request, ToolSpec, Usage
from stateline.prompts.compaction import Compactor
from stateline.prompts.conversation import conversation
from stateline.runtime import spans
from stateline.runtime.stream import Channel
from stateline.runtime.turn import TextDelta
from stateline.state import limits
from stateline.state.errors import ContextOverflowError, ModelError, suggest
from stateline.state.messages import Message, as_message, said
from stateline.state.values import new_id
from stateline.threads import call
from stateline.tools.parameters import ArgumentError
from stateline.turns import admission as inbox
from stateline.turns import work

if TYPE_CHECKING:
    from stateline.runtime.driver import Runner

logger = logging.getLogger("stateline")
T = TypeVar("T")

_TRIES = 3


class Asker:
    def __init__(self, runner: "Runner") -> None:
        self._runner = runner
        self._compactor = Compactor(runner, runner.agent.compaction) if runner.agent.compaction else None
        self.unsaved = Answer()
        """The text and usage that no commit holds yet."""

    async def reply(
        self,
        then: Callable[[Transaction], None],
        *,
        prompt: str = "",
        tools: Collection[str] | None = None,
        typed: bool = True,
    ) -> None:
        """Commit the model's next message. If it calls no tool, `then` is part of that commit."""
        runner = self._runner
        await self.admit_steering()
        withheld = runner.tools.keys() - (runner.tools if tools is None else tools)
        output = runner.job.output if typed else None

        def check(answer: Answer) -> None:
            if output and not (answer.reply and answer.reply.tool_calls):
                output.parse(answer.text)

        async def ask() -> Message | None:
            config = runner.doc["config"]
            for name in config.get("disabled_tools") or ():
                if name not in runner.tools:
                    _warn_if_misspelt(name, tuple(runner.tools))
            offered = [t.spec for n, t in runner.tools.items() if n not in withheld and allows(config, n)]
            model, request = await self._request(prompt, offered, (output and output.schema) or None)
            await self._insist(model, request, check, runner.job.channel)
            return self.unsaved.message(model.name)

        message = await self._within_budget(ask)

        def record(tx: Transaction) -> None:
            tx.author = "model"
            if message and message.tool_calls:
                open_calls(tx, message, withheld)
                runner.calls.advance(tx)
                return
            if message:
                tx.add(message)
            if not inbox.steering(tx.doc):
                then(tx)

        await runner.commit(record, spends=True)

    async def admit_steering(self) -> None:
        """Before the model decides anything, since that input may be meant to change the decision."""
        if inbox.steering(self._runner.doc):
            await self._runner.commit(inbox.absorb)

    async def query(self, prompt: str, schema: Mapping[str, Any], parse: Callable[[str], T]) -> T:
        """An answer that follows a JSON Schema. It is neither streamed nor stored."""

        def read(answer: Answer) -> T:
            # Some models answer a request for arguments with the call itself.
            calls = answer.reply.tool_calls if answer.reply else ()
            return parse(calls[0].arguments if calls else answer.text)

        async def ask() -> T:
            model, request = await self._request("", (), schema)
            request = replace(request, messages=[*request.messages, Message("user", prompt)])
            return await self._insist(model, request, read, None)

        try:
            return await self._within_budget(ask)
        finally:
            self.unsaved.pieces = []

    async def aside(self, model: Model, request: Request) -> tuple[str, Reply]:
        """Free text that is neither streamed nor stored."""
        try:
            return await self._insist(
                model, request, lambda answer: (answer.text, answer.reply or Reply()), None
            )
        finally:
            self.unsaved.pieces = []

    async def _within_budget(self, ask: Callable[[], Awaitable[T]]) -> T:
        """Compact first if it is due, and again if the provider finds the request too long."""
        if self._compactor:
            await self._compactor.compact()
            await self.admit_steering()  # A summary takes long enough for more to come.
        while True:
            try:
                return await ask()
            except ContextOverflowError:
                if not self._compactor or not await self._compactor.compact(overflowed=True):
                    raise

    async def _request(
        self, prompt: str, tools: Sequence[ToolSpec], schema: Mapping[str, Any] | None
    ) -> tuple[Model, Request]:
        runner, agent, config = self._runner, self._runner.agent, self._runner.doc["config"]
        model = agent._model(config.get("model"))
        messages = await conversation(runner.head, model, config.get("history_limit") or agent.history_limit)
        instructions = agent.instructions if config.get("instructions") is None else config["instructions"]
        if callable(instructions):
            instructions = await call(instructions, runner.state)
        instructions = "\n\n".join(filter(None, [instructions, prompt]))
        return model, Request(messages, instructions, tools, schema, agent.model_settings)

    async def _insist(
        self, model: Model, request: Request, read: Callable[["Answer"], T], channel: Channel | None
    ) -> T:
        """An answer that does not fit goes back with what is wrong. Neither is stored."""
        for _ in range(_TRIES):
            answer = self.unsaved = Answer(reply_id(self._runner.turn or ""), usage=self.unsaved.usage)
            with spans.chat_span(model, request, self._runner.job.session) as span:
                spans.note_request(span, request)
                reply = await answer.receive(model, request, channel)
                spans.note_reply(span, answer.text, reply)
            try:
                return read(answer)
            except ArgumentError as error:
                wrong = [Message("assistant", answer.text)] if answer.text.strip() else []
                request = replace(request, messages=[*request.messages, *wrong, Message("user", str(error))])
                answer.pieces, problem = [], error
        raise ModelError(f"{model.name} gave no valid output in {_TRIES} tries. {problem}") from problem

    def spend(self, tx: Transaction) -> None:
        if any(usage := vars(self.unsaved.usage).values()):
            tx.note["usage"] = list(usage)

    def salvage(self, tx: Transaction) -> None:
        """Keep the text of a reply that will not be finished."""
        message = replace(self.unsaved, reply=None).message("")
        if message and not tx.find([message.id])[message.id]:  # A commit that raised may have landed.
            tx.author = "model"
            tx.add(message)


def reply_id(turn: str) -> str:
    """It starts as its turn's id does, so that a reply can be traced before it is stored."""
    return turn[:6] + new_id()[6:]


def may_be_reply_of(id: str, turn: str | None) -> bool:
    return turn is not None and id[:6] == turn[:6]


def open_calls(tx: Transaction, message: Message, withheld: Collection[str] = (), **fields: Any) -> None:
    """Add an assistant message, and its calls under keys of our own, since providers reuse their ids."""
    tx.add(message)
    for index, made in enumerate(message.tool_calls):
        entry = {"tool": made.name, "id": made.id, "arguments": made.arguments, "state": "new"}
        if made.name in withheld:
            entry["denial"] = f"Error: the tool {made.name!r} is not offered at this step. It was not run."
        elif message.interrupted and not made.arguments.strip():  # Or it would run on its defaults.
            entry["denial"] = "Error: the reply was cut off before this call's arguments. It was not run."
        work.put(tx, "calls", f"{message.id}.{index}", **entry | fields)


@dataclass
class Answer:
    """A reply as far as it has come."""

    id: str = field(default_factory=new_id)
    pieces: list[str] = field(default_factory=list)
    reply: Reply | None = None
    usage: Usage = field(default_factory=Usage)

    @property
    def text(self) -> str:
        return "".join(self.pieces)

    async def receive(self, model: Model, request: Request, channel: Channel | None) -> Reply:
        stream, size = model.stream(request), 0
        async with contextlib.AsyncExitStack() as stack:
            if close := getattr(stream, "aclose", None):
                stack.push_async_callback(close)
            async for piece in stream:
                if isinstance(piece, Reply):
                    self.reply, self.usage = piece, self.usage + piece.usage
                elif piece:
                    if (size := size + len(piece)) > limits.MESSAGE_BYTES // 8:
                        raise ModelError(f"{model.name} wrote {size:,} characters and did not stop.")
                    self.pieces.append(piece)
                    if channel:
                        channel.put(TextDelta(self.id, piece))
                        await channel.drained()
        if not self.reply:
            raise ModelError(f"The stream of {model.name} ended without a Reply.")
        return self.reply

    def message(self, model_name: str) -> Message | None:
        """What there is to store. Text with no end is marked as interrupted."""
        text, reply = self.text, self.reply or Reply(truncated=True)
        if not text and not reply.tool_calls:
            return None
        if not reply.tool_calls and reply.opaque is None and not reply.truncated:
            return said("assistant", text, ("message",), self.id)
        opaque = None if reply.opaque is None else {"model": model_name, "data": reply.opaque}
        calls, cut = tuple(reply.tool_calls), reply.truncated
        return as_message(
            Message("assistant", text or None, calls, id=self.id, interrupted=cut, opaque=opaque)
        )


@functools.lru_cache(1000)
def _warn_if_misspelt(name: str, tools: tuple[str, ...]) -> None:
    """Once. A name that is like none of these may be another agent's or an executor's."""
    if hint := suggest(name, tools):
        logger.warning("A session's disabled_tools names %r, which is not a tool of its agent%s.", name, hint)
