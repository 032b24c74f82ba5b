"""Typed answers, for `run(output=…)`."""

import contextlib
import json
from collections.abc import Callable, Mapping
from functools import lru_cache
from typing import Any

from stateline.state.errors import SchemaError
from stateline.tools.parameters import ArgumentError, SchemaParameters, Typed, object_of, read_object
from stateline.turns.records import NO_PURPOSE, Purpose


class OutputError(ArgumentError):
    """The model's answer is not of the type that was asked for. The text can go back to the model."""

    heading = "The answer must be only a JSON object that follows the schema"


class Output:
    """The JSON Schema of a type, and the way back from the model's text."""

    def __init__(self, type: Any) -> None:
        try:
            hash(type)
        except TypeError:
            self._typed, self._wrapped = _compile.__wrapped__(type)
        else:
            self._typed, self._wrapped = _compile(type)
        self.schema: Mapping[str, Any] = self._typed.schema
        self._validate: Callable[[dict[str, Any]], Any] = self._typed.validate

    def parse(self, text: str) -> Any:
        """The validated value, or `OutputError`."""
        text = json_part(text)
        if not text:
            raise OutputError(((), "it is empty"))
        try:
            value = self._validate(read_object(_with_wrapper(text) if self._wrapped else text))
        except ArgumentError as error:
            raise OutputError(*error.problems) from error.__cause__
        return value["value"] if self._wrapped else value


class Text(Output):
    """`output=str`: any answer, with no schema."""

    def __init__(self) -> None:
        self.schema = {}

    def parse(self, text: str) -> str:
        return text


class _SchemaOutput(Output):
    def __init__(self, schema: Mapping[str, Any]) -> None:
        self.schema, self._wrapped = schema, False
        self._validate = SchemaParameters.without_function(schema).check


def as_output(type: Any) -> Output | None:
    return None if type is None else Text() if type is str else Output(type)


def as_purpose(output: Output | None) -> Purpose:
    """What a turn's record says about the type of its answer."""
    if output and output.schema:
        return Purpose(output=json.dumps(output.schema))
    return Purpose(wants_text=True) if output else NO_PURPOSE


@lru_cache(maxsize=256)
def output_from_schema(schema: str) -> Output:
    """The output for a JSON Schema that another process stored, whose Python type this one lacks."""
    return _SchemaOutput(json.loads(schema))


@lru_cache(maxsize=256)
def _compile(annotation: Any) -> tuple[Typed, bool]:
    if isinstance(annotation, str | Mapping):
        raise SchemaError(f"`output` takes a type, such as a pydantic model, not {annotation!r:.80}.")
    try:
        typed = Typed(annotation)
    except SchemaError as error:
        raise SchemaError(f"The output type {annotation!r:.80} {error}") from error.__cause__
    if typed.schema.get("type") == "object":
        return typed, False
    return Typed(object_of({"value": annotation})), True  # Providers take only an object at the root.


def _with_wrapper(text: str) -> str:
    """Wrap a bare list or number, which a model often gives if it is not held to the schema."""
    with contextlib.suppress(ValueError, RecursionError):
        if not isinstance(json.loads(text), dict):
            return f'{{"value": {text}}}'
    return text


def json_part(text: str) -> str:
    """An answer without the code fence around it, or the commentary before it."""
    text = text.strip()
    if (start := max(text.rfind("\n\n{"), text.rfind("\n\n["))) > 0:
        with contextlib.suppress(ValueError, RecursionError):
            json.loads(text[start:])
            return text[start:].lstrip()
    return _unfenced(text).strip()


def _unfenced(text: str) -> str:
    """Remove a code fence. If the text starts as JSON, its backticks are inside a string, and stay."""
    if text.startswith("{") or "```" not in text:
        return text
    inside = text.partition("```")[2].rsplit("```", 1)[0].lstrip("`").rstrip("`")
    return inside[4:] if inside[:4].lower() == "json" else inside
