"""The effects that ask the model: for a reply, or for an answer that only a flow reads."""

import functools
import logging
from collections.abc import Awaitable, Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any, TypeVar

from stateline.models.base import Model, Request, ToolSpec
from stateline.models.fallback import names_of
from stateline.prompts.conversation import conversation
from stateline.prompts.output import output_from_schema
from stateline.prompts.window import Audience
from stateline.runtime.context_budget import ContextBudget
from stateline.runtime.guardrails import Screen
from stateline.runtime.model_calls import Accept, Answer, ModelCalls
from stateline.runtime.running import RunningTurn
from stateline.state.errors import ModelError, suggest
from stateline.state.messages import Message
from stateline.threads import call
from stateline.tools.json_text import with_decoded_arguments
from stateline.turns.outcomes import AdmitSteering
from stateline.turns.steps import AskModel

logger = logging.getLogger("stateline")
T = TypeVar("T")


class ModelStep:
    def __init__(self, turn: RunningTurn) -> None:
        self._turn, self._spec, self.calls = turn, turn.spec, ModelCalls(turn)
        self._budget = ContextBudget(turn, self.calls)

    async def reply(self, asked: AskModel, prompt: str, role: str | None, screen: Screen) -> Answer:
        """Ask the model of that role. An output guardrail may raise `Blocked`."""
        turn, tools, rules = self._turn, self._spec.tools_of(role), self._spec.rules
        schema = turn.work.running.output
        output = (
            (turn.job.output or (output_from_schema(schema) if schema else None)) if asked.final else None
        )

        async def accept(answer: Answer) -> None:
            if made := answer.reply.tool_calls:
                calls = [
                    with_decoded_arguments(c, tools[c.name].parameters) if c.name in tools else c
                    for c in made
                ]
                if calls != list(made):
                    answer.reply = replace(answer.reply, tool_calls=calls)
            if self._spec.guardrails:
                await screen_answer(answer, screen)

        def check(answer: Answer) -> Answer:
            if output and not answer.reply.tool_calls:
                output.parse(answer.text)
            return answer

        async def build() -> tuple[Model, Request]:
            work = turn.work
            for name in work.config.get("disabled_tools") or ():
                if not any(name in each for each in (tools, *rules.roles.values())):
                    _warn_if_misspelt(name, tuple(tools))
            specs = [tool.spec for tool in tools.values()]
            specs += (ToolSpec(name, **it) for name, it in rules.client_tools(work).items())
            names = asked.tools
            offered = [
                s for s in specs if (names is None or s.name in names) and rules.allows(work, role, s.name)
            ]
            return await self._request(prompt, offered, (output and output.schema) or None, role)

        return await self._ask(build, check, accept)

    async def query(self, prompt: str, schema: Mapping[str, Any], parse: Callable[[str], T]) -> T:
        """Ask for an answer that follows a JSON Schema. It is neither streamed nor stored."""

        def read(answer: Answer) -> T:
            # Some models answer a request for arguments with the call itself.
            calls = answer.reply.tool_calls
            return parse(calls[0].arguments if calls else answer.text)

        async def build() -> tuple[Model, Request]:
            model, request = await self._request("", (), schema)
            return model, replace(request, messages=[*request.messages, Message("user", prompt)])

        return await self._ask(build, read)

    async def admit_steering(self) -> None:
        """Take in the input that came to steer, since it may change what the model decides next."""
        if self._turn.work.steering:
            await self._turn.commit(AdmitSteering())

    async def _request(
        self,
        prompt: str,
        tools: Sequence[ToolSpec],
        schema: Mapping[str, Any] | None,
        role: str | None = None,
    ) -> tuple[Model, Request]:
        turn, spec, config = self._turn, self._spec, self._turn.work.config
        if role:
            instructions, model, _ = spec.roles[role]
        else:
            model = spec.model_named(config.get("model"))
            instructions = spec.instructions if config.get("instructions") is None else config["instructions"]
        limit = config.get("history_limit") or spec.history_limit
        audience = Audience(names_of(model), spec.keep_attachments, tuple(spec.roles))
        messages = await conversation(turn.head, audience, limit, spec.ledger.readers)
        if callable(instructions):
            instructions = await call(instructions, turn.state)
        instructions = "\n\n".join(filter(None, [instructions, prompt]))
        return model, Request(messages, instructions, tools, schema, spec.model_settings)

    async def _ask(
        self,
        build: Callable[[], Awaitable[tuple[Model, Request]]],
        read: Callable[[Answer], T],
        accept: Accept | None = None,
    ) -> T:
        """Compact the conversation if that is due, and again while the request is found too long."""
        if self._budget.tokens:
            await self._budget.compact()
            await self.admit_steering()  # More may have come while the summary was written.
        while True:
            model, request = await build()
            request = self._budget.fitted(request)
            try:
                return await self.calls.ask_until_valid(model, request, read, accept)
            except ModelError as error:
                if self.calls.partial_reply() or not await self._budget.shrink(error, model, request):
                    raise


async def screen_answer(answer: Answer, screen: Screen) -> None:
    acted, calls = len(screen.verdicts), []
    text = await screen.text("output", answer.text)
    for index, made in enumerate(answer.reply.tool_calls):
        screened, refusal = await screen.call(made)
        calls.append(screened)
        if refusal:
            answer.blocked[index] = refusal
    # The model's reasoning may well quote what was taken out.
    if len(screen.verdicts) > acted or text != answer.text or calls != list(answer.reply.tool_calls):
        answer.pieces, answer.reply = [text], replace(answer.reply, tool_calls=calls, opaque=None)


@functools.lru_cache(1000)
def _warn_if_misspelt(name: str, tools: tuple[str, ...]) -> None:
    """Warn once. A name that is like none of the tools may belong to another agent or to an executor."""
    if hint := suggest(name, tools):
        logger.warning("A session's disabled_tools names %r, which is not a tool of its agent%s.", name, hint)
