"""A tool's parameters: the JSON Schema that the model sees, and the check of what it sends."""

import dataclasses
import json
import math
from collections.abc import Collection, Iterator, Mapping, Sequence
from decimal import Decimal
from inspect import Parameter
from itertools import islice
from typing import Annotated, Any, NotRequired

from pydantic import BaseModel, Field, TypeAdapter, ValidationError, with_config
from pydantic.fields import FieldInfo
from pydantic.json_schema import GenerateJsonSchema
from pydantic_core import ErrorDetails, PydanticSerializationError, to_json
from typing_extensions import TypedDict

from stateline.state import limits
from stateline.state.errors import SchemaError, StatelineError, StateValidationError, suggest
from stateline.state.parts import Analysis
from stateline.state.values import Json, Path, clean_text, dotted, plain

_SHOWN = 20
_LISTED = 100_000  # pydantic lists all of its errors or none, and listing more than this is slow.
_UNKNOWN_KEY = ("extra_forbidden", "unexpected_keyword_argument")


class ArgumentError(StatelineError):
    """What the model wrote does not fit. The text is meant for the model, so that it can try again."""

    heading = "Invalid arguments"

    def __init__(self, *problems: tuple[Path, str]) -> None:
        self.problems = problems
        shown = [
            f"{_short(dotted(path), 120)}: {_short(text, 400)}" if path else _short(text, 400)
            for path, text in problems[:_SHOWN]
        ]
        more = "; and more" if len(problems) > _SHOWN else ""
        super().__init__(clean_text(f"{self.heading}: {'; '.join(shown)}{more}"))


def _short(text: str, length: int) -> str:
    """Cut a long text in the middle, since jsonschema quotes the value first and gives the reason last."""
    return text if len(text) <= length else f"{text[: length // 2]}…{text[-length // 2 :]}"


def read_object(source: str | Mapping[str, Any]) -> dict[str, Json]:
    """JSON text or a mapping as a private JSON object, within the limits of a message."""
    value: object = source
    try:
        if isinstance(source, str):
            limits.check_size(len(source), limits.MESSAGE_BYTES, "the text")
            value = json.loads(source) if source.strip() else {}
        if not isinstance(value, Mapping):
            raise ArgumentError(((), f"expected one JSON object, not {value!r:.60}"))
        return dict(plain(value, ()))
    except StateValidationError as error:
        raise ArgumentError(*(((p.path,) if p.path else (), p.text) for p in error.problems)) from None
    except json.JSONDecodeError as error:
        near = error.doc[max(error.pos - 30, 0) : error.pos + 30]
        raise ArgumentError(((), f"not valid JSON ({error}), near {near!r}")) from None
    except RecursionError:
        raise ArgumentError(((), f"the JSON is nested more than {limits.DEPTH} levels deep")) from None
    except ValueError:
        raise ArgumentError(((), "a number has too many digits")) from None


class _QuietGenerator(GenerateJsonSchema):
    ignored_warning_kinds = {"skipped-choice", "non-serializable-default"}  # noqa: RUF012

    def json_or_python_schema(self, schema: Any) -> dict[str, Any]:
        """Mark `Secret[T]` as pydantic marks `SecretStr`. Only its serialiser tells it from a `T`."""
        serialiser = getattr(schema.get("serialization", {}).get("function"), "__name__", "")
        return super().json_or_python_schema(schema) | ({"writeOnly": True} if "secret" in serialiser else {})

    def encode_default(self, dft: Any) -> Any:
        encoded = super().encode_default(dft)
        try:
            json.dumps(encoded, allow_nan=False)
        except ValueError as error:  # Leave out a default of infinity, or no request could be sent.
            raise PydanticSerializationError(str(error)) from error
        return encoded


class Typed:
    """A Python type, as a JSON Schema and as a validator."""

    def __init__(self, annotation: Any, names: Mapping[str, Any] | None = None) -> None:
        try:
            self._adapter: TypeAdapter[Any] = TypeAdapter(annotation)
            self._adapter.rebuild(_types_namespace=names)
            self.schema = self._adapter.json_schema(schema_generator=_QuietGenerator)
        except Exception as error:  # pydantic has no one class for a type that it cannot handle.
            reason = str(error).partition("\n")[0].partition(". Set `arbitrary")[0]
            raise SchemaError(f"has no JSON Schema: {reason}") from error
        self.runs_user_code = Analysis(self._adapter.core_schema).runs_user_code()
        for part in _parts(self.schema):
            part.pop("title", None)
        if "$ref" in self.schema:  # The type is recursive, and providers refuse a root that is a reference.
            self.schema |= self.schema["$defs"][self.schema.pop("$ref").rpartition("/")[2]]

    def validate(self, value: Json, *, forbid_extras: bool = False) -> Any:
        try:
            # Validate JSON text, because a strict type would refuse the JSON form of a date in a dict.
            validated = self._adapter.validate_json(to_json(value), extra="forbid" if forbid_extras else None)
        except ValidationError as error:
            if error.error_count() > _LISTED:
                raise ArgumentError(((), f"{error.error_count()} values do not fit the schema")) from None
            details = error.errors(include_url=False, include_context=False, include_input=False)
            raise ArgumentError(*map(self._problem, details[: _SHOWN + 1])) from None
        except (Exception, SystemExit) as error:
            raise ArgumentError(((), f"a validator raised {type(error).__name__}: {error}")) from error
        # pydantic reads the text "nan" as a float, which then passes any guard such as `amount > 100`.
        if paths := list(islice(_not_finite(validated, value, ()), _SHOWN + 1)):
            raise ArgumentError(*((path, "must be a finite number") for path in paths))
        return validated

    def _problem(self, error: ErrorDetails) -> tuple[Path, str]:
        path = error["loc"]
        if error["type"] not in _UNKNOWN_KEY:
            return path, error["msg"]
        parts = list(_parts(self.schema))[1:] if len(path) > 1 else [self.schema]
        return _unknown(path, [key for part in parts for key in part.get("properties", ())])


def _not_finite(value: object, given: Json, path: Path) -> Iterator[Path]:
    """The paths at which a validated value has NaN or infinity. A default, which was not given, may have."""
    if type(value) in (str, int, bool):
        return
    if isinstance(value, float | Decimal):
        if not (value.is_finite() if isinstance(value, Decimal) else math.isfinite(value)):
            yield path
    elif isinstance(value, BaseModel):
        for name in value.model_fields_set:
            sent_field = given.get(name) if isinstance(given, dict) else None
            yield from _not_finite(getattr(value, name), sent_field, (*path, name))
    elif type(value) is not dict and (defaults := _defaults(value)):
        items = {name: getattr(value, name, None) for name in defaults}
        yield from _not_finite({k: None if v is defaults[k] else v for k, v in items.items()}, given, path)
    elif isinstance(value, Mapping):
        sent = given if isinstance(given, dict) else {}
        has_aliases = not sent.keys() <= value.keys()  # Then the defaults cannot be told from what was sent.
        for key, item in value.items():
            yield from _not_finite(key, None, path)
            if key in sent or has_aliases or not isinstance(given, dict):
                yield from _not_finite(item, sent.get(key), (*path, key))
    elif isinstance(value, Collection) and not isinstance(value, str | bytes):
        sent_items = given if isinstance(given, list) and len(given) == len(value) else [None] * len(value)
        for index, (item, sent_item) in enumerate(zip(value, sent_items, strict=True)):
            yield from _not_finite(item, sent_item, (*path, index))


def _defaults(value: Any) -> dict[str, object]:
    """The fields of a dataclass or a named tuple, each with its default. Any other value has none."""
    if dataclasses.is_dataclass(value):
        return {field.name: field.default for field in dataclasses.fields(value)}
    if isinstance(value, tuple) and hasattr(value, "_fields"):
        return dict.fromkeys(value._fields) | getattr(value, "_field_defaults", {})
    return {}


def _unknown(path: Path, known: Sequence[str]) -> tuple[Path, str]:
    return path, "is not a known key" + suggest(path[-1], known)


def _parts(schema: Json) -> Iterator[dict[str, Any]]:
    """Yield a schema and its subschemas. A plain walk would mistake defaults and names for schemas."""
    if isinstance(schema, list):
        for item in schema:
            yield from _parts(item)
    elif isinstance(schema, dict):
        yield schema
        for key in ("properties", "patternProperties", "$defs"):
            yield from _parts(list(schema.get(key, {}).values()))
        for key in ("items", "prefixItems", "additionalProperties", "propertyNames", "contentSchema"):
            yield from _parts(schema.get(key))
        for key in ("anyOf", "oneOf", "allOf"):
            yield from _parts(schema.get(key))


def object_of(fields: Mapping[str, Any]) -> Any:
    """The type of an object with exactly these keys. Unlike a model's fields, they may have any name."""
    return with_config(extra="forbid")(TypedDict("Arguments", dict(fields)))  # type: ignore[operator]


class SignatureParameters:
    """Parameters taken from a function's signature, whose annotations are resolved."""

    def __init__(
        self, parameters: Sequence[Parameter], descriptions: Mapping[str, str], names: Mapping[str, Any]
    ) -> None:
        fields = {each.name: _field(each, descriptions.get(each.name)) for each in parameters}
        try:
            self._typed = Typed(object_of(fields), names)
        except SchemaError as error:
            for name, field in fields.items():  # Find the parameter to name in the error.
                try:
                    Typed(object_of({name: field}), names)
                except SchemaError as own:
                    raise SchemaError(f"the type of {name!r} {own}") from own
            raise SchemaError(f"its signature {error}") from error
        self.schema, self.runs_user_code = self._typed.schema, self._typed.runs_user_code
        # "forbid" overrides every nested model, so it cannot be used where one of them allows extras.
        self._closed = not any(
            "properties" in part and part.get("additionalProperties", False) is not False
            for part in _parts(self.schema)
        )

    def check(self, arguments: dict[str, Json]) -> dict[str, Any]:
        return dict(self._typed.validate(arguments, forbid_extras=self._closed))


def _field(parameter: Parameter, description: str | None) -> Any:
    if parameter.kind is Parameter.VAR_KEYWORD:
        raise SchemaError(
            f"**{parameter.name} tells the model nothing. Name each one, or pass `parameters=`."
        )
    annotation, default = parameter.annotation, parameter.default
    if default is Parameter.empty:
        info = Field()
    elif isinstance(default, FieldInfo):
        info = default
    else:
        info = Field(default)
    field: Any = Annotated[Any if annotation is Parameter.empty else annotation, info]
    description = next((note for note in field.__metadata__ if isinstance(note, str)), description)
    if description and FieldInfo.from_annotation(field).description is None:
        field = Annotated[field, Field(description=description)]
    return field if FieldInfo.from_annotation(field).is_required() else NotRequired[field]


class SchemaParameters:
    """Parameters declared as a JSON Schema. `reserved` names those that the function is given otherwise."""

    runs_user_code = False

    def __init__(self, schema: object, parameters: Sequence[Parameter], reserved: Sequence[str]) -> None:
        if not isinstance(schema, Mapping) or schema.get("type", "object") != "object":
            raise SchemaError('`parameters` must be the JSON Schema of an object: {"type": "object", …}.')
        try:
            self.schema: dict[str, Any] = {"type": "object", "properties": {}} | plain(
                schema, ("parameters",)
            )
        except StateValidationError as error:
            raise SchemaError(f"`parameters` is not JSON. {error}") from error
        self._validator = _validator(self.schema)
        named = [each for each in parameters if each.kind is not Parameter.VAR_KEYWORD]
        self._open, self._reserved = len(named) < len(parameters), reserved
        self._names = [each.name for each in named]
        self._required = [each.name for each in named if each.default is Parameter.empty]
        for key in self.schema["properties"]:
            if not self._takes(key):
                raise SchemaError(f"`parameters` has {key!r}, which the function does not take.")

    @classmethod
    def without_function(cls, schema: object) -> "SchemaParameters":
        """A checker for an object that is passed to no function, so that only the schema limits its keys."""
        return cls(schema, [Parameter("any", Parameter.VAR_KEYWORD)], ())

    def _takes(self, key: str) -> bool:
        return key in self._names or (self._open and key not in self._reserved)

    def check(self, arguments: dict[str, Json]) -> dict[str, Any]:
        if problems := list(islice(self._problems(arguments), _SHOWN + 1)):
            raise ArgumentError(*problems)
        return arguments

    def _problems(self, arguments: dict[str, Json]) -> Iterator[tuple[Path, str]]:
        try:
            for error in self._validator.iter_errors(arguments):
                yield tuple(error.absolute_path), error.message
        except Exception as error:  # Such as an overflow, or a $ref that leads nowhere or in a circle.
            yield (), f"they cannot be checked against the tool's schema: {error}"
        # A schema may allow more than the function can be called with.
        if self.schema.get("additionalProperties") is not False:
            yield from (_unknown((key,), self._names) for key in arguments if not self._takes(key))
        for name in self._required:
            if name not in arguments and name not in self.schema.get("required", ()):
                yield (name,), "is required"


def _validator(schema: dict[str, Any]) -> Any:
    import jsonschema
    from referencing import Registry
    from referencing.exceptions import Unresolvable
    from referencing.jsonschema import DRAFT202012, specification_with

    def follow_references(resource: Any, resolver: Any) -> None:
        for key in ("$ref", "$dynamicRef"):
            if isinstance(resource.contents, dict) and key in resource.contents:
                resolver.lookup(resource.contents[key])
        for inner in resource.subresources():
            follow_references(inner, resolver.in_subresource(inner))

    def unique_items(
        _: object, wanted: bool, value: Json, __: object
    ) -> Iterator[jsonschema.ValidationError]:
        # jsonschema's own check compares every pair of objects, which takes minutes on a long list.
        if wanted and isinstance(value, list) and len(set(map(_hashable, value))) < len(value):
            yield jsonschema.ValidationError("must not hold the same item twice")

    if not isinstance(dialect := schema.get("$schema", ""), str):
        raise SchemaError("`parameters` is not a valid JSON Schema: $schema must be text.")
    draft = jsonschema.validators.validator_for(schema, jsonschema.Draft202012Validator)
    registry: Registry[Any] = Registry()  # The default one would fetch a remote $ref.
    try:
        draft.check_schema(schema)
        root = specification_with(dialect, DRAFT202012).create_resource(schema)
        follow_references(root, registry.resolver_with_root(root))
    except jsonschema.SchemaError as error:
        where = dotted(("parameters", *error.absolute_path))
        raise SchemaError(f"{where} is not valid JSON Schema: {error.message}.") from error
    except Unresolvable as error:
        raise SchemaError(f"the $ref {error.ref!r} is not inside `parameters`; none is fetched.") from error
    quick: Any = jsonschema.validators.extend(draft, {"uniqueItems": unique_items})  # type: ignore[no-untyped-call]
    return quick(schema, registry=registry)


def _hashable(value: Json) -> object:
    """Equal where JSON Schema says so: 1 is 1.0, but not true."""
    if isinstance(value, dict):
        return frozenset((key, _hashable(item)) for key, item in value.items())
    if isinstance(value, list):
        return tuple(map(_hashable, value))
    return (bool, value) if isinstance(value, bool) else value
