"""Guardrails may change or block a text before it is stored, streamed or acted on."""

from collections.abc import Awaitable, Callable, Mapping
from contextlib import suppress
from dataclasses import replace
from typing import Any, Literal, get_args

from stateline.state.errors import SchemaError, suggest
from stateline.state.messages import Message, ToolCall, as_message
from stateline.state.results import CALL_BLOCKED, WITHHELD, Result
from stateline.state.values import Json, clean_text, plain, same
from stateline.threads import call
from stateline.tools.context import Context
from stateline.tools.parameters import ArgumentError, read_object
from stateline.tools.signature import signature_of
from stateline.turns.admission import Input
from stateline.turns.records import Purpose, WaitBelow
from stateline.turns.results import Question, ToolOutput

Kind = Literal["input", "output", "call", "result"]


class Blocked(Exception):
    """A guardrail raises this to stop what it was shown.

    Args:
        reason: Why. The commit records it, and the model reads it in place of a blocked call's result.
        reply: The turn's response, if an input or an output was blocked.
    """

    def __init__(self, reason: str = "blocked", reply: str = "I can't help with that.") -> None:
        super().__init__(reason, reply)
        self.reason, self.reply = clean_text(str(reason))[:2000], clean_text(str(reply))


_PARAMETERS = {
    "input": ("ctx", "text"),
    "output": ("ctx", "text"),
    "call": ("ctx", "name", "arguments"),
    "result": ("ctx", "name", "text"),
}


class Guardrails(dict[Kind, list[Callable[..., Any]]]):
    def add(self, kind: Kind, guardrail: Callable[..., Any]) -> None:
        if not callable(guardrail):
            raise SchemaError(f"A guardrail is a function, not {guardrail!r:.80}.")
        try:
            with suppress(ValueError):  # Some compiled functions have no signature.
                signature_of(guardrail, follow_wrapped=False).bind(*_PARAMETERS[kind])
        except TypeError:
            parameters = ", ".join(_PARAMETERS[kind])
            raise SchemaError(f"A guardrail of the kind {kind!r} must take ({parameters}).") from None
        self[kind] = [*self.get(kind, ()), guardrail]


def as_kind(kind: Any) -> Kind:
    if kind not in get_args(Kind):
        hint = suggest(kind, get_args(Kind))
        raise SchemaError(
            f'Write @agent.guardrail("input"), "output", "call" or "result", not {kind!r:.40}{hint}.'
        )
    checked: Kind = kind
    return checked


class Screen:
    """Runs the guardrails on one subject, in their declared order. Its methods may raise `Blocked`."""

    def __init__(self, guardrails: Guardrails, context: Callable[[], Awaitable[Context]]) -> None:
        self._guardrails, self._make_context = guardrails, context
        self._context: Context | None = None
        self.verdicts: list[Json] = []
        """Which guardrails acted, and why. It holds nothing of the subject."""

    async def text(self, kind: Kind, text: str, *tool: str) -> str:
        screened: str = await self._run(kind, tool, text, str) if text else text
        return screened

    async def strings(self, value: Json) -> Json:
        """Screen each string of a JSON value as input, keys included."""
        if isinstance(value, dict):
            return {await self.text("input", key): await self.strings(item) for key, item in value.items()}
        if isinstance(value, list):
            return [await self.strings(item) for item in value]
        return await self.text("input", value) if isinstance(value, str) else value

    async def input(self, input: Input) -> Input:
        """Return the input as it may be stored. If it is blocked, what is returned only gives the reply."""
        given, trigger = input.update.messages, input.purpose.trigger
        try:
            messages = [
                await self.message(m)
                if isinstance(m, Message) and m.role not in ("system", "developer")
                else m
                for m in given
            ]
            trigger = trigger and replace(trigger, body=await self.strings(trigger.body))
        except Blocked as blocked:
            ids = () if input.update.fresh else [m.id for m in given if isinstance(m, Message)]
            return replace(self.refusal(input.id, input.author, blocked), withheld=ids)
        update, purpose = replace(input.update, messages=messages), replace(input.purpose, trigger=trigger)
        return replace(input, update=update, purpose=purpose, verdicts=self.verdicts, is_screened=True)

    def refusal(self, id: str, author: str, blocked: Blocked) -> Input:
        """The input of a turn that only ends as blocked."""
        purpose = Purpose(blocked=blocked.reply)
        return Input(id, author=author, purpose=purpose, verdicts=self.verdicts, is_screened=True)

    async def message(self, message: Message) -> Message:
        content = message.content
        if isinstance(content, str):
            content = await self.text("input", content)
        elif content:
            content = [
                p | {"text": await self.text("input", p["text"])} if p["type"] == "text" else p
                for p in content
            ]
        return message if content == message.content else as_message(replace(message, content=content))

    async def arguments(self, tool: str, arguments: dict[str, Json]) -> dict[str, Json]:
        screened: dict[str, Json] = await self._run("call", (tool,), arguments, Mapping)
        return screened

    async def call(self, made: ToolCall) -> tuple[ToolCall, str | None]:
        """Return the call as it may be stored, and its result if it must not run."""
        if "call" not in self._guardrails:
            return made, None
        try:
            given = read_object(made.arguments)
        except ArgumentError:  # No guardrail can be shown these arguments, so they are not kept.
            return ToolCall(made.name, "{}", made.id), "Error: the arguments were not a valid JSON object."
        try:
            screened = await self.arguments(made.name, given)
        except Blocked as blocked:
            return ToolCall(made.name, "{}", made.id), f"{CALL_BLOCKED} Reason: {blocked.reason}"
        return (made if screened is given else ToolCall(made.name, screened, made.id)), None

    async def tool_output(self, tool: str, output: ToolOutput) -> ToolOutput:
        """Screen a tool's result or question. What is meant for the user passes the output guardrails too."""
        try:
            if output.question:
                return output._replace(question=await self._question(tool, output.question))
            text = await self._told(tool, output.result.text, output.ends_turn and not output.result.failed)
        except Blocked as blocked:
            output = withheld(output, f"Reason: {blocked.reason}")
            return output._replace(blocked=blocked.reply) if self.verdicts[-1]["kind"] == "output" else output
        if text == output.result.text:
            return output
        error = output.error and text.removeprefix("Error: ")
        result, raised = replace(output.result, text=text), output.raised and RuntimeError(error)
        returned = "null" if error else text
        return output._replace(result=result, error=error, raised=raised, returned=returned)

    async def _told(self, tool: str, text: str, is_for_user: bool) -> str:
        text = await self.text("result", text, tool)
        return await self.text("output", text) if is_for_user else text

    async def _question(self, tool: str, question: Question) -> Question:
        """A sub-agent's call has a copy of each question below. Its own text is the one that was said."""
        if not question.below:
            return question._replace(text=await self._told(tool, question.text, question.from_user))
        below, said = dict(question.below), ""
        for id, wait in question.below.items():
            if (call := wait["call"]).get("question"):
                text = await self._told(tool, call["question"], bool(call.get("from_user")))
                below[id] = WaitBelow(via=wait["via"], call={**call, "question": text})
                said = text if call["question"] == question.text else said
        return question._replace(text=said, below=below)

    async def _run(self, kind: Kind, tool: tuple[str, ...], subject: Json, wanted: type) -> Json:
        for guardrail in self._guardrails.get(kind, ()):
            self._context = self._context or await self._make_context()
            verdict = {"guardrail": getattr(guardrail, "__name__", type(guardrail).__name__), "kind": kind}
            try:
                given = await call(guardrail, self._context, *tool, plain(subject, ()))
            except Blocked as blocked:
                self.verdicts.append(verdict | {"action": "blocked", "reason": blocked.reason})
                raise
            if not isinstance(given, wanted | None):
                what = "text" if wanted is str else "a dict"
                raise SchemaError(
                    f"The guardrail {verdict['guardrail']} must return {what} or None, or raise Blocked."
                    f" It returned {type(given).__name__}."
                )
            if given is not None and not same(given := plain(given, (kind,)), subject):
                subject, verdict["action"] = given, "replaced"
                self.verdicts += [] if verdict in self.verdicts else [verdict]
        return subject


def withheld(output: ToolOutput, why: str) -> ToolOutput:
    """The output without the tool's words. The tool has run, so its changes stay."""
    error = f"{WITHHELD} {why}"
    result = Result("error", f"Error: {error}")
    return output._replace(
        result=result, error=error, raised=None, returned="null", is_json=True, question=None
    )
