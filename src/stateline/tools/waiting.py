"""`Wait`, and the type of the answer that a tool waits for."""

import contextlib
import json
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass
from datetime import timedelta
from typing import Any, NamedTuple

from stateline.state import limits
from stateline.state.errors import Problem, SchemaError, StateValidationError
from stateline.state.values import MISSING, Json, clean_text, dotted, plain
from stateline.tools.parameters import ArgumentError, SchemaParameters, Typed
from stateline.tools.signature import Signature, unwrap
from stateline.turns.results import Question


@dataclass(frozen=True)
class Wait:
    """A tool returns this to make its call wait for an answer. The tool declares the type in `answer=`."""

    question: str = ""
    """What to ask. Whoever answers reads it as `Pending.question`."""
    _: KW_ONLY
    timeout: float | timedelta | None = None
    """How long to wait before the call is closed as unanswered, in seconds or as a `timedelta`."""
    from_user: bool = False
    """Make the question the turn's response, and take the user's next message as the answer."""
    schema: Mapping[str, Any] | None = None
    """A JSON Schema for this question's answer, in place of the declared type."""

    def __post_init__(self) -> None:
        if not isinstance(self.question, str):
            raise StateValidationError.at("question", f"must be text, not {type(self.question).__name__}")
        if self.from_user and not self.question.strip():
            raise StateValidationError.at("question", "must not be empty, since the user is to read it")
        limits.check_size(len(self.question), limits.SETTINGS_BYTES, "question")
        if limits.seconds(self.timeout, "timeout") == 0:
            raise StateValidationError.at("timeout", "must be more than 0")
        if self.schema is not None:
            AnswerType.described(plain(self.schema, ("schema",)))

    def as_question(self, declared: Mapping[str, Any] | None) -> Question:
        own = self.schema is not None
        schema = plain(self.schema if own else declared, ("schema",))
        timeout = limits.seconds(self.timeout, "timeout")
        return Question(clean_text(self.question), schema, own, bool(self.from_user), timeout)


@dataclass(frozen=True)
class Relayed(Wait):
    """Another system's question, with its schema. The tool's `relay` gets the answer, and also a refusal.

    Such a tool declares no `answer`. Nobody can answer before the question is stored, so a call whose worker
    dies is closed as unknown, like that of any tool.
    """

    state: Json = None
    """What `relay` needs to go on. It is stored with the question, and shown to no one."""

    def as_question(self, declared: Mapping[str, Any] | None) -> Question:
        return super().as_question(declared)._replace(relayed=self.state)


class RelayedAnswer(NamedTuple):
    state: Json
    answer: Sequence[Json]
    """The answer in a list, which is empty if the question was declined."""


@dataclass(frozen=True, eq=False, repr=False)
class AnswerType:
    """The schema and the validation of the answer to a question."""

    schema: Mapping[str, Any]
    _validate: Callable[[Json], Any]

    @classmethod
    def of(cls, annotation: Any) -> "AnswerType":
        try:
            typed = Typed(annotation)
        except SchemaError as error:
            raise SchemaError(f"the type in `answer` {error}") from error.__cause__
        return cls(typed.schema, typed.validate)

    @classmethod
    def described(cls, schema: Mapping[str, Any]) -> "AnswerType":
        shared = {key: schema[key] for key in ("$defs", "definitions") if key in schema}
        wrapper = {"type": "object", "properties": {"answer": schema}, **shared}
        check = SchemaParameters.without_function(wrapper).check

        def validate(answer: Json) -> Any:
            try:
                return check({"answer": answer})["answer"]
            except ArgumentError as error:
                raise ArgumentError(*((path[1:], text) for path, text in error.problems)) from None

        return cls(schema, validate)

    def load(self, answer: Json) -> Any:
        """The answer as the declared type, or `StateValidationError`."""
        try:
            return self._validate(answer)
        except ArgumentError as error:
            problems = (Problem(dotted(("answer", *path)), text, True) for path, text in error.problems)
            raise StateValidationError(*problems) from None

    def from_text(self, text: str) -> Json:
        """The answer that a person means by this text, or MISSING if it fits no reading."""
        for reading in _readings(text, self.schema):
            with contextlib.suppress(StateValidationError):
                self.load(reading := plain(reading, ("answer",)))
                return reading
        return MISSING


def _readings(text: str, schema: Mapping[str, Any]) -> Iterator[Json]:
    """People do not mind case or a full stop, and answer a form that has one field with just its value."""
    word = text.strip().rstrip(".!").casefold()
    options = [schema, *schema.get("anyOf", ()), *schema.get("oneOf", ()), *schema.get("$defs", {}).values()]
    for option in (option for option in options if isinstance(option, Mapping)):
        choices = option.get("enum", [option["const"]] if "const" in option else ())
        yield from (choice for choice in choices if str(choice).casefold() == word)
        if option.get("type") == "boolean" and word in _YES_OR_NO:
            yield _YES_OR_NO[word]
    if schema.get("type") not in ("string", None):
        with contextlib.suppress(ValueError, RecursionError):
            yield json.loads(text.strip().rstrip(".!"))
    yield text
    with contextlib.suppress(ValueError, RecursionError):
        yield json.loads(text)
    if len(fields := schema.get("properties", {})) == 1:
        [(name, field)] = fields.items()
        yield from (
            {name: reading} for reading in _readings(text, field if isinstance(field, Mapping) else {})
        )


_YES_OR_NO = {"yes": True, "y": True, "no": False, "n": False}


class OnAnswer:
    """The function of `@tool.answered`. It takes the answer, and any of the call's arguments by name."""

    def __init__(self, fn: Callable[..., Any], arguments: Mapping[str, Any]) -> None:
        self.fn, self.signature = fn, Signature(fn, *unwrap(fn, stop_at=OnAnswer), typed=False)
        if not self.signature.parameters:
            raise SchemaError("its `answered` function must take the answer.")
        self._answer, *self._wanted = (parameter.name for parameter in self.signature.parameters)
        for name in set(self._wanted) - arguments.keys():
            raise SchemaError(f"its `answered` function takes {name!r}, which is no parameter of the tool.")

    def keywords(self, answer: Any, arguments: Mapping[str, Any]) -> dict[str, Any]:
        return {name: arguments[name] for name in self._wanted if name in arguments} | {self._answer: answer}
