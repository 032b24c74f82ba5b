"""A schema decides which memories are valid, and turns stored JSON into the user's type and back."""

import contextlib
from collections.abc import Callable, Iterator, Mapping, Sequence, Set
from typing import Any, get_args

from pydantic import BaseModel, PydanticUserError, RootModel, ValidationError
from pydantic_core import ErrorDetails, from_json, to_json
from pydantic_core.core_schema import ErrorType

from stateline.state import limits
from stateline.state.changes import diff
from stateline.state.errors import Problem, SchemaError, StateValidationError, suggest
from stateline.state.shape import FREE, Shape
from stateline.state.values import Json, Path, copy, dotted, dump, dumps_as, plain, same

Migration = Callable[[dict[str, Any]], dict[str, Any]]
MEMORY: Path = ("memory",)

# The kinds of error whose text is pydantic's own and never quotes the input.
_DISCREET = frozenset(get_args(ErrorType)) - {
    *("value_error", "assertion_error", "union_tag_invalid", "uuid_parsing", "bytes_invalid_encoding"),
    *("get_attribute_error", "iteration_error", "mapping_type", "datetime_object_invalid", "timezone_offset"),
}


class Schema:
    """Free JSON: any object is a valid memory, and it reads as a dict."""

    shape: Shape = FREE
    declared = False

    def check(self, memory: Json) -> Json:
        """The memory as it is to be stored, or `StateValidationError`."""
        return self._encode(memory)[0]

    def load(self, memory: Json) -> Any:
        """A private, mutable copy of a valid memory."""
        return copy(memory)

    def dump(self, memory: object) -> Json:
        """A whole memory from the user's code as JSON, not yet checked."""
        return self.shape.stored(memory, MEMORY)

    def json_schema(self) -> dict[str, Any]:
        return {"type": "object"}

    @staticmethod
    def _encode(memory: Json) -> tuple[Json, bytes]:
        """The memory with its text cleaned, and as JSON text, if it is an object within the limits."""
        if not isinstance(memory, dict):
            raise StateValidationError.at("memory", f"must be an object, not {type(memory).__name__}")
        try:
            text = to_json(memory)
        except ValueError:
            text = b"NaN"  # A lone surrogate or a cycle, which the slow walk deals with too.
        limits.check_size(len(text), limits.MEMORY_BYTES, "memory")
        if b"NaN" in text or b"Infinity" in text or _may_be_too_deep(text):
            memory = plain(memory, MEMORY)  # The slow walk, which names the path at fault.
            text = to_json(memory)
        return memory, text


_ONLY_BRACKETS = bytes.maketrans(b"{}", b"[]"), bytes(set(range(256)) - set(b'[]{}"'))


def _may_be_too_deep(text: bytes) -> bool:
    """A screen at C speed: peel the innermost brackets until none are left."""
    brackets = text.replace(b"\\\\", b"").replace(b'\\"', b"").translate(*_ONLY_BRACKETS).replace(b'""', b"")
    brackets = b"".join(brackets.split(b'"')[::2])
    for _ in range(limits.DEPTH):
        if not brackets:
            break
        brackets = brackets.replace(b"[]", b"")
    return bool(brackets)


class ModelSchema(Schema):
    """A pydantic model. It always validates JSON text, since instances and assignments go unchecked."""

    declared = True

    def __init__(self, model: type[BaseModel]) -> None:
        try:
            model.model_rebuild()
        except (NameError, PydanticUserError) as error:
            raise SchemaError(f"The schema {model.__name__} is not fully defined: {error}") from error
        self.model, self.shape = model, Shape(model)
        shapes = list(self.shape.walk(MEMORY))
        for path, shape in shapes:
            shape.check_reducer(path)
            shape.check_aliases(path)
        # "forbid" overrides every nested model, so it cannot be used where one of them allows extras.
        self._mixed = any(shape.allows_extras for _, shape in shapes)
        self._drops_keys = self._mixed or any(shape.own_init for _, shape in shapes)
        self._has_sets = any(shape.holds(Set) for _, shape in shapes)
        self._spare: list[tuple[bytes, BaseModel]] = []
        """The last memory that was checked, as the model. The next load is most often of that one."""

    def check(self, memory: Json) -> Json:
        memory, text = self._encode(memory)
        validated = self._validate(text)
        # The usual case. Keeping the given value keeps what it shares with the last, which the diff skips.
        if not self._has_sets and dumps_as(validated, text):
            self._spare = [(text, validated)]
            return memory
        stored = dump(validated, MEMORY)
        if same(stored, memory):
            return stored
        if self._drops_keys and (unknown := list(self._unknown_keys(memory, stored, self.shape, MEMORY))):
            raise StateValidationError(*unknown)
        return self._fixed_point(stored)

    def load(self, memory: Json) -> BaseModel:
        text = to_json(memory)
        with contextlib.suppress(IndexError):
            checked, spare = self._spare.pop()  # Taken, so that only one caller gets it.
            if checked == text:
                return spare
        return self._validate(text)

    def json_schema(self) -> dict[str, Any]:
        return self.model.model_json_schema(by_alias=False)

    def _round_trip(self, text: bytes) -> Json:
        return dump(self._validate(text), MEMORY)

    def _validate(self, text: bytes) -> BaseModel:
        try:
            extra: Any = None if self._mixed else "forbid"
            return self.model.model_validate_json(text, extra=extra, by_name=True, by_alias=False)
        except ValidationError as error:
            errors = _first_errors(error)
            memory = None if errors[0]["type"] == "json_invalid" else from_json(text)
            problems = [problem for each in errors if (problem := self._problem(each, memory))]
            raise StateValidationError(*dict.fromkeys(problems or [describe(errors[0], MEMORY)])) from None
        except Exception as error:  # A validator that raised something other than ValueError.
            reason = f"a validator raised {type(error).__name__}: {error}"
            raise StateValidationError.at("memory", reason, may_quote=True) from error

    def _problem(self, error: ErrorDetails, value: Json) -> Problem | None:
        """The error at its path in the memory, or None if it is about a union's member that was not meant."""
        path, parent, shape = MEMORY, self.shape, self.shape
        steps = iter(error["loc"])
        for step in steps:
            path, parent, shape = (*path, step), shape, shape.child(step)
            try:
                value = value[step]
            except (LookupError, TypeError):
                value = None
            if len(shape.kinds) > 1:  # pydantic names the union's member next, which is no part of the path.
                member, union = next(steps, None), shape
                shape = union.variant(value) if isinstance(value, dict) else union
                if any(member == r.__name__ for r in union.records if r not in shape.records):
                    return None
        if error["type"] in ("extra_forbidden", "unexpected_keyword_argument"):
            return unknown_key(path, parent)
        return describe(error)._replace(path=dotted(path))

    def _unknown_keys(self, given: Json, kept: Json, shape: Shape, path: Path) -> Iterator[Problem]:
        if isinstance(given, list) and isinstance(kept, list):
            for index, (item, twin) in enumerate(zip(given, kept, strict=False)):
                yield from self._unknown_keys(item, twin, shape.items, (*path, index))
        elif isinstance(given, dict) and isinstance(kept, dict):
            shape = shape.variant(kept)
            for key, item in given.items():
                if key in kept:
                    yield from self._unknown_keys(item, kept[key], shape.child(key), (*path, key))
                elif not shape.open:
                    yield unknown_key((*path, key), shape)

    def _fixed_point(self, stored: Json) -> Json:
        advice = "Defaults must be valid, and validators and serialisers must leave a stored value as it is."
        for _ in range(2):  # Defaults go unvalidated the first time, so `price: Decimal = 0` settles late.
            before, text = self._encode(stored)
            try:
                stored = self._round_trip(text)
            except StateValidationError as error:
                raise SchemaError(f"The schema refuses its own output. {error.redacted}. {advice}") from error
            if same(before, stored):
                return stored
        drift = [dotted(change.path) for change in diff(before, stored, MEMORY)]
        raise SchemaError(f"{', '.join(drift[:5])} changes each time it is validated. {advice}")


def _first_errors(error: ValidationError, count: int = 100) -> list[ErrorDetails]:
    if error.error_count() <= count:
        return error.errors(include_url=False, include_input=False)
    # As Python objects, millions of them would take gigabytes. In JSON text a string's quotes are escaped.
    text, between = error.json(include_url=False, include_input=False, include_context=False), '},{"type":'
    first: list[ErrorDetails] = from_json(between.join(text.split(between, count)[:count]) + "}]")
    return first


def unknown_key(path: Path, shape: Shape) -> Problem:
    if shape.computes(path[-1]):
        return Problem(dotted(path), "is computed, so leave it out, as `model_dump(round_trip=True)` does")
    return Problem(dotted(path), "is not a field of the schema" + suggest(path[-1], shape.fields))


def describe(error: ErrorDetails, path: Path = ()) -> Problem:
    """One of pydantic's complaints, without the input that it would quote."""
    return Problem(dotted((*path, *error["loc"])), error["msg"], error["type"] not in _DISCREET)


def as_schema(schema: object) -> Schema:
    if schema is None or isinstance(schema, Schema):
        return schema or Schema()
    if isinstance(schema, type) and issubclass(schema, BaseModel) and not issubclass(schema, RootModel):
        return ModelSchema(schema)
    raise SchemaError(f"A schema is a pydantic model class with named fields, or None; got {schema!r:.80}.")


def migrated(memory: Json, version: int, migrations: Sequence[Migration]) -> Json:
    """A memory of schema `version`, after each later migration."""
    for number, migration in enumerate(migrations[version - 1 :], version):
        name = f"Migration {getattr(migration, '__name__', number)} (schema {number} to {number + 1})"
        try:
            result = migration(copy(memory))
        except Exception as error:
            raise SchemaError(f"{name} raised {type(error).__name__}: {error}") from error
        if not isinstance(result, Mapping):
            raise SchemaError(f"{name} must return a dict, not {type(result).__name__}.")
        memory = plain(result, MEMORY)
    return memory
