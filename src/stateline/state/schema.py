"""A schema decides which memories are valid, and turns stored JSON into the user's type and back."""

import contextlib
import math
from collections.abc import Callable, Iterator, Mapping, Sequence, Set
from functools import partial
from typing import Any, get_args

from pydantic import BaseModel, PydanticUserError, ValidationError
from pydantic_core import ErrorDetails, from_json, to_json
from pydantic_core.core_schema import ErrorType

from stateline.state import limits
from stateline.state.changes import diff
from stateline.state.containers import restored, with_order
from stateline.state.errors import Problem, SchemaError, StatelineError, StateValidationError, suggest
from stateline.state.exact import check_default, to_stored
from stateline.state.parts import ANY, WHOLE, Analysis, Part, pruned
from stateline.state.reducers import Add, Append, Replace
from stateline.state.root_models import is_root_class
from stateline.state.shape import FREE, Shape
from stateline.state.values import MEMORY as MEMORY
from stateline.state.values import MISSING, Json, Path, copy, dotted, dump, dumps_as, plain, same

NOT_A_FIELD = "is not a field of the schema"
_UNKNOWN_KEY = ("extra_forbidden", "unexpected_keyword_argument")
_CALLED = ("model_validate_json", "model_dump", "model_copy", "__copy__")

Migration = Callable[[dict[str, Any]], dict[str, Any]]

# pydantic writes the text of these errors itself, and never quotes the input in them.
_NEVER_QUOTE_INPUT = frozenset(get_args(ErrorType)) - {
    *("value_error", "assertion_error", "union_tag_invalid", "uuid_parsing", "bytes_invalid_encoding"),
    *("get_attribute_error", "iteration_error", "mapping_type", "datetime_object_invalid", "timezone_offset"),
}


class Schema:
    """The default schema: any JSON object is a valid memory, and it loads as a dict."""

    shape: Shape = FREE
    declared = False
    parts: Part = WHOLE
    shared: Mapping[str, Sequence[str]] = {}
    """The names of the shared fields, by the kind of their scope."""
    runs_user_code = True
    """Whether a change of the memory may call a validator or a reducer of the user's, which could block."""

    def __init__(self) -> None:
        if type(self) is Schema:  # A subclass has rules of its own, of which nothing is known here.
            self.parts, self.runs_user_code = ANY, False

    def check(self, memory: Json) -> Json:
        """Return the memory as it will be stored, or raise `StateValidationError`."""
        return self._encode(memory)[0]

    def check_change(self, old: Json, new: Json, room: float) -> tuple[Json, float]:
        """The same as `check(new)`, but it skips what `new` shares with the valid memory `old`.

        `room` is how many bytes may be added within the limit. Also return at most how many were added.
        """
        # After a refusal, check the whole memory, so that the error has the right paths.
        with contextlib.suppress(StatelineError, LookupError, RecursionError):
            rest, restore = pruned(old, new, self.parts)
            if rest is not new:
                checked = self.check(rest)
                if (added := len(to_json(checked))) <= room:
                    return new if checked is rest else restore(checked), added
        return self.check(new), math.inf

    def unknown_paths(self, memory: Json) -> list[Path]:
        """The paths of the keys that `check` refuses because they are no fields."""
        return [] if self.shape.open else [(key,) for key in memory if key not in self.shape.fields]

    def load(self, memory: Json) -> Any:
        """Return a mutable copy of a valid memory."""
        return copy(memory)

    def dump(self, memory: object) -> Json:
        """Convert a whole memory from the user's code to JSON, without validating it."""
        return to_stored(memory, self.shape, MEMORY)

    def json_schema(self) -> dict[str, Any]:
        return {"type": "object"}

    @staticmethod
    def _encode(memory: Json) -> tuple[Json, bytes]:
        """Check that the memory is an object within the limits. Return it cleaned, and as JSON text."""
        if not isinstance(memory, dict):
            raise StateValidationError.at("memory", f"must be an object, not {type(memory).__name__}")
        try:
            text = to_json(memory)
        except ValueError:
            text = b"NaN"  # Send a lone surrogate or a cycle to `plain` below, which handles both.
        limits.check_size(len(text), limits.MEMORY_BYTES, "memory")
        if b"NaN" in text or b"Infinity" in text or _may_be_too_deep(text):
            memory = plain(memory, MEMORY)  # This is slow, but its error names the path at fault.
            text = to_json(memory)
        return memory, text


_ONLY_BRACKETS = bytes.maketrans(b"{}", b"[]"), bytes(set(range(256)) - set(b'[]{}"'))


def _may_be_too_deep(text: bytes) -> bool:
    """Check the depth quickly, by removing the innermost pairs of brackets until none are left."""
    brackets = text.replace(b"\\\\", b"").replace(b'\\"', b"").translate(*_ONLY_BRACKETS).replace(b'""', b"")
    brackets = b"".join(brackets.split(b'"')[::2])
    for _ in range(limits.DEPTH):
        if not brackets:
            break
        brackets = brackets.replace(b"[]", b"")
    return bool(brackets)


class ModelSchema(Schema):
    """A schema from a pydantic model. It validates JSON text, as pydantic does not recheck instances."""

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
            shape.check_iterable(path)
            check_default(shape, path)
        self.shared = _shared_fields(model, shapes)
        # "forbid" overrides every nested model, so it cannot be used where one of them allows extras.
        self._allows_extras = any(shape.allows_extras for _, shape in shapes)
        self._drops_keys = self._allows_extras or any(shape.has_custom_init for _, shape in shapes)
        self._has_sets = any(shape.holds(Set) for _, shape in shapes)
        analysis = Analysis(model.__pydantic_core_schema__, self._has_template)
        # The core schema does not show a model's own versions of the methods that are called here.
        overrides = any(
            name in vars(base) for base in model.__mro__ if base is not BaseModel for name in _CALLED
        )
        self.parts = WHOLE if overrides else analysis.part()
        own_reducers = any(shape.reducer not in (None, Add, Append, Replace) for _, shape in shapes)
        self.runs_user_code = overrides or own_reducers or analysis.runs_user_code()
        self._last_checked: list[tuple[bytes, BaseModel]] = []
        """The model from the last `check`, kept because the next `load` is usually of the same memory."""

    def _has_template(self, model: type, name: str) -> bool:
        return self.shape.has_templates and self.shape.of_class(model).child(name).template is not None

    def check(self, memory: Json) -> Json:
        return with_order(self._check(memory), self.shape)

    def _check(self, memory: Json) -> Json:
        memory, text = self._encode(memory)
        validated = self._validate(text)
        # Usually validation changes nothing. Return the given value then, because it shares objects with the
        # previous version, and `diff` skips those.
        if not self._has_sets and dumps_as(validated, text):
            self._last_checked = [(text, validated)]
            return memory
        stored = dump(validated, MEMORY)
        if same(stored, memory):
            return stored
        dropped = _dropped_keys(memory, stored, self.shape, MEMORY) if self._drops_keys else ()
        if unknown := [unknown_key(path, shape) for path, shape in dropped if not shape.open]:
            raise StateValidationError(*unknown)
        return self._fixed_point(stored)

    def unknown_paths(self, memory: Json) -> list[Path]:
        """A key is unknown if pydantic both refuses it and can do without it.

        Refusal alone would count the fields of another member of a union. Being dropped alone would count a
        key that a validator renames.
        """
        validate = partial(self.model.model_validate_json, to_json(memory), by_name=True, by_alias=False)
        refused: set[str | int] = set()
        try:
            kept = dump(validate(extra="ignore"), MEMORY)
            try:
                validate(extra=None if self._allows_extras else "forbid")
            except ValidationError as error:
                errors = error.errors(include_url=False, include_input=False, include_context=False)
                refused = {each["loc"][-1] for each in errors if each["type"] in _UNKNOWN_KEY}
        except (Exception, SystemExit):  # More is wrong with the memory than its keys.
            return []
        dropped = _dropped_keys(memory, kept, self.shape, ())
        return [
            path for path, shape in dropped if path[-1] in refused or (self._drops_keys and not shape.open)
        ]

    def load(self, memory: Json) -> BaseModel:
        text = to_json(memory)
        with contextlib.suppress(IndexError):
            checked, model = self._last_checked.pop()  # Pop it, so that only one caller gets it.
            if checked == text:
                return model
        return self._validate(text)

    def json_schema(self) -> dict[str, Any]:
        return self.model.model_json_schema(by_alias=False)

    def _validate(self, text: bytes) -> BaseModel:
        try:
            extra: Any = None if self._allows_extras else "forbid"
            model = self.model.model_validate_json(text, extra=extra, by_name=True, by_alias=False)
            restored(model, self.shape)
            return model
        except ValidationError as error:
            errors = _first_errors(error)
            memory = None if errors[0]["type"] == "json_invalid" else from_json(text)
            problems = [problem for each in errors if (problem := self._problem(each, memory))]
            raise StateValidationError(*dict.fromkeys(problems or [describe(errors[0], MEMORY)])) from None
        except (Exception, SystemExit) as error:  # A validator that raised something other than ValueError.
            reason = f"a validator raised {type(error).__name__}: {error}"
            raise StateValidationError.at("memory", reason, may_quote=True) from error

    def _problem(self, error: ErrorDetails, value: Json) -> Problem | None:
        """Locate an error in the memory. Return None if it is about a union member that was not meant."""
        path, parent, shape = MEMORY, self.shape, self.shape
        steps = iter(error["loc"])
        for step in steps:
            path, parent, shape = (*path, step), shape, shape.child(step)
            try:
                value = value[step]
            except (LookupError, TypeError):
                value = None
            if len(shape.kinds) > 1:  # The next step names the union's member, and is not part of the path.
                member, union = next(steps, None), shape
                shape = union.variant(value) if isinstance(value, dict) else union
                if any(member == r.__name__ for r in union.records if r not in shape.records):
                    return None
        if error["type"] in _UNKNOWN_KEY:
            return unknown_key(path, parent)
        return describe(error)._replace(path=dotted(path))

    def _fixed_point(self, stored: Json) -> Json:
        advice = "Defaults must be valid, and validators and serialisers must leave a stored value as it is."
        for _ in range(2):  # A default such as `price: Decimal = 0` is validated only on the second pass.
            before, text = self._encode(stored)
            try:
                stored = dump(self._validate(text), MEMORY)
            except StateValidationError as error:
                raise SchemaError(f"The schema refuses its own output. {error.redacted}. {advice}") from error
            if same(before, stored):
                return stored
        unstable = [dotted(change.path) for change in diff(before, stored, MEMORY)]
        raise SchemaError(f"{', '.join(unstable[:5])} changes each time it is validated. {advice}")


def _dropped_keys(given: Json, kept: Json, shape: Shape, path: Path) -> Iterator[tuple[Path, Shape]]:
    """The path of each key that validation has dropped, with the shape of the object that had it."""
    if isinstance(given, list) and isinstance(kept, list):
        for index, (item, kept_item) in enumerate(zip(given, kept, strict=False)):
            yield from _dropped_keys(item, kept_item, shape.items, (*path, index))
    elif isinstance(given, dict) and isinstance(kept, dict):
        shape = shape.variant(kept)
        for key, item in given.items():
            if key in kept:
                yield from _dropped_keys(item, kept[key], shape.child(key), (*path, key))
            else:
                yield (*path, key), shape


def _shared_fields(model: type[BaseModel], shapes: Sequence[tuple[Path, Shape]]) -> dict[str, list[str]]:
    shared: dict[str, list[str]] = {}
    for path, shape in shapes:
        if not shape.scopes:
            continue
        if len(path) != 2:
            raise SchemaError(f"{dotted(path)} cannot be shared. Mark a field of {model.__name__} itself.")
        if len(shape.scopes) > 1:
            raise SchemaError(f"{dotted(path)} is either PerOwner or PerApp, not both.")
        if shape.default(path) is MISSING:
            raise SchemaError(
                f"{dotted(path)} is shared, so it needs a default that depends on no other field."
            )
        shared.setdefault(min(shape.scopes), []).append(str(path[1]))
    validators = model.__pydantic_decorators__
    if shared and (rule := next(iter(validators.model_validators | validators.root_validators), None)):
        raise SchemaError(
            f"{model.__name__} has shared fields and the model validator {rule}, which another session could"
            " break. Move the rule, with the fields that it reads, to a nested model."
        )
    return shared


def _first_errors(error: ValidationError, count: int = 100) -> list[ErrorDetails]:
    if error.error_count() <= count:
        return error.errors(include_url=False, include_input=False)
    # Millions of errors would take gigabytes as objects, so cut their JSON text. The separator cannot occur
    # inside a string, where quotes are escaped.
    text, between = error.json(include_url=False, include_input=False, include_context=False), '},{"type":'
    first: list[ErrorDetails] = from_json(between.join(text.split(between, count)[:count]) + "}]")
    return first


def unknown_key(path: Path, shape: Shape) -> Problem:
    if shape.computes(path[-1]):
        return Problem(dotted(path), "is computed, so leave it out, as `model_dump(round_trip=True)` does")
    return Problem(dotted(path), NOT_A_FIELD + suggest(path[-1], shape.fields))


def describe(error: ErrorDetails, path: Path = ()) -> Problem:
    """Convert a pydantic error to a `Problem`, and note whether its text may quote the input."""
    return Problem(dotted((*path, *error["loc"])), error["msg"], error["type"] not in _NEVER_QUOTE_INPUT)


def as_schema(schema: object) -> Schema:
    if schema is None or isinstance(schema, Schema):
        return schema or Schema()
    if isinstance(schema, type) and issubclass(schema, BaseModel) and not is_root_class(schema):
        return ModelSchema(schema)
    raise SchemaError(f"A schema is a pydantic model class with named fields, or None; got {schema!r:.80}.")


def migrated(memory: Json, version: int, migrations: Sequence[Migration]) -> Json:
    """Apply every later migration to a memory that was stored at schema `version`."""
    for number, migration in enumerate(migrations[version - 1 :], version):
        name = f"Migration {getattr(migration, '__name__', number)} (schema {number} to {number + 1})"
        try:
            result = migration(copy(memory))
        except (Exception, SystemExit) as error:
            raise SchemaError(f"{name} raised {type(error).__name__}: {error}") from error
        if not isinstance(result, Mapping):
            raise SchemaError(f"{name} must return a dict, not {type(result).__name__}.")
        memory = plain(result, MEMORY)
    return memory
