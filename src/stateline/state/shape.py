"""What merging needs to know about a type: its fields, aliases, defaults and reducers."""

import contextlib
import dataclasses
import datetime
import decimal
import fractions
import inspect
import types
import typing
from collections import Counter, OrderedDict, defaultdict, deque
from collections.abc import Callable, Collection, Generator, Iterable, Iterator, Mapping
from functools import cached_property, partial
from typing import Annotated, Any, Literal, TypeVar, get_args, get_origin

from pydantic import AliasChoices, BaseModel, ConfigDict, TypeAdapter
from pydantic.fields import FieldInfo
from pydantic_core import to_json, to_jsonable_python
from typing_extensions import get_type_hints, is_typeddict

from stateline.state.errors import SchemaError
from stateline.state.limits import DEPTH
from stateline.state.reducers import Add, Append, Reducer
from stateline.state.root_models import is_root_class
from stateline.state.scopes import Scope
from stateline.state.values import DELETE, MISSING, Json, Path, dotted, plain

_NUMBERS = (int, float, decimal.Decimal, fractions.Fraction, datetime.timedelta)
_REWRITES_TEXT = ("str_to_lower", "str_to_upper", "str_strip_whitespace")


class Shape:
    """One position in the memory. Children are built on demand, so a type may contain itself."""

    reduces_first_write = True
    """If false, the first write to an absent value with no default is stored without the reducer."""

    def __init__(
        self,
        annotation: Any = Any,
        reducer: Reducer | None = None,
        default: Callable[[], Any] | None = None,
        config: ConfigDict | None = None,
        factory: Callable[[], Any] | None = None,
    ) -> None:
        """`config` belongs to the model, and `factory` to the defaultdict, that contains this position."""
        metadata: list[Any] = []
        self.annotation = annotation
        self.kinds = list(_alternatives(annotation, metadata))
        reducers = [item for item in (reducer, *metadata) if isinstance(item, Reducer)]
        # LangGraph takes a bare function as a reducer. Refuse one, or updates would overwrite the field.
        if len(reducers) > 1 or any(item is Reducer or inspect.isroutine(item) for item in metadata):
            raise SchemaError("takes one reducer: Append, Add, Replace or Reducer(fn)")
        self.reducer = reducers[0] if reducers else None
        self.scopes = {item.kind for item in metadata if isinstance(item, Scope)}
        self._default, self._config = default, config or ConfigDict()
        self.bytes_mode = self._config.get("val_json_bytes", "utf8")
        self.aliases: dict[str, str] = {}
        self._contains: dict[Any, bool] = {}
        self._by_class: dict[type, Shape] = {}
        self._make = default or factory
        self.classes = [get_origin(kind) or kind for kind in self.kinds]
        self.is_untyped = any(kind in (Any, object) or isinstance(kind, TypeVar) for kind in self.kinds)

    @cached_property
    def records(self) -> list[Any]:
        """The member types that have named fields: models, dataclasses and TypedDicts."""
        return [get_origin(kind) or kind for kind in self.kinds if _is_record(kind)]

    @cached_property
    def fields(self) -> dict[str, "Shape"]:
        if len(self.records) != 1:
            return {}
        fields, record, kind = {}, self.records[0], next(filter(_is_record, self.kinds))
        for name, info in _field_infos(record).items():
            try:
                fields[name] = _field_shape(info, kind, _config(record))
            except SchemaError as error:
                raise SchemaError(f"{record.__name__}.{name} {error}.") from None
            alias = info.validation_alias
            choices = alias.choices if isinstance(alias, AliasChoices) else [alias]
            self.aliases |= {c: name for c in (*choices, info.serialization_alias) if isinstance(c, str)}
        return fields

    @cached_property
    def variants(self) -> list["Shape"]:
        return [Shape(kind) for kind in self.kinds if _is_record(kind)] if len(self.records) > 1 else []

    @cached_property
    def items(self) -> "Shape":
        """The shape of a mapping's values, or of a list's items."""
        factory = getattr(self.template, "default_factory", None)
        for kind in self.kinds:
            args = [arg for arg in get_args(kind) if arg is not ...]
            if args and _is_a(kind, Collection) and get_origin(kind) not in self.records:
                item = args[-1] if _is_a(kind, Mapping) else _union(args)
                return Shape(item, config=self._config, factory=factory)
        # A factory may make defaultdicts without end, so only declared types are followed further.
        return Shape(factory=factory) if factory and self._default else FREE

    @cached_property
    def example(self) -> Any:
        """The default as Python has it, if that may be or hold a container. Otherwise None."""
        if self._make and (self.is_untyped or self.records or self.holds((Mapping, list, tuple, deque))):
            with contextlib.suppress(Exception):  # It is reported when the default is needed.
                return self._make()
        return None

    @cached_property
    def template(self) -> Any:
        """The default, if it is a container that a loaded value must be made like."""
        return self.example if type(self.example) in (deque, defaultdict, Counter) else None

    @cached_property
    def bound(self) -> int | None:
        """How many items the deque here keeps."""
        return getattr(self.template, "maxlen", None) if self.is_untyped or self.holds(deque) else None

    @cached_property
    def has_templates(self) -> bool:
        return any(shape.template is not None for _, shape in self.walk())

    @cached_property
    def has_order(self) -> bool:
        return any(shape.holds(OrderedDict) for _, shape in self.walk())

    def of_class(self, record: type) -> "Shape":
        """The shape of an instance of a model or dataclass that is found here."""
        if not (shape := self._by_class.get(record)):
            shape = next((each for each in (self, *self.variants) if each.classes == [record]), None)
            if not shape:
                try:
                    shape = Shape(record)
                    list(shape.walk())
                except SchemaError:  # It could not be part of a schema, but it is only a value here.
                    shape = FREE
            if len(self._by_class) > 100:  # Classes may be made without end.
                self._by_class.clear()
            self._by_class[record] = shape
        return shape

    @cached_property
    def open(self) -> bool:
        """Whether an object here may have keys besides its fields."""
        return not self.fields or self.allows_extras or dict in (get_origin(k) or k for k in self.kinds)

    @cached_property
    def allows_extras(self) -> bool:
        return any(_config(record).get("extra") == "allow" for record in self.records)

    @cached_property
    def has_custom_init(self) -> bool:
        """Whether pydantic calls a model's `__init__` here, which drops the options of the validation."""
        return any(getattr(record, "__pydantic_custom_init__", False) for record in self.records)

    def holds(self, base: Any) -> bool:
        """Whether the declared type, or a member of its union, is a kind of `base`."""
        return any(_is_a(kind, base) for kind in self.kinds)

    def converted(self, value: Json, base: Any, convert: Callable[[Json], Json]) -> Json:
        """Apply `convert` to each part of a stored value whose declared type is a kind of `base`."""
        if base not in self._contains:
            self._contains[base] = any(shape.holds(base) for _, shape in self.walk())
        if value is None or not self._contains[base]:
            return value
        if self.holds(base):
            return convert(value)
        if isinstance(value, dict):
            shape = self.variant(value)
            return {key: shape.child(key).converted(item, base, convert) for key, item in value.items()}
        return [self.items.converted(item, base, convert) for item in value] if type(value) is list else value

    def computes(self, name: object) -> bool:
        return any(name in getattr(record, "model_computed_fields", ()) for record in self.records)

    def child(self, key: str | int) -> "Shape":
        return self.fields.get(str(key)) or self.items

    def name(self, key: str) -> str:
        """Return the field's name for a key that may be an alias."""
        return key if key in self.fields else self.aliases.get(key, key)

    def existing_key(self, key: str, keys: Collection[str]) -> str:
        """If validation would turn `key` into one of `keys`, as it may "1" into "1.0", return that one."""
        if not (keys and self._rewrites_keys):
            return key
        try:
            typed = self._key_adapter.validate_json(to_json({key: None}))
            [name] = self._key_adapter.dump_python(typed, mode="json", round_trip=True)
        except Exception:  # Validation of the whole memory reports the bad key later.
            return key
        return str(name) if name in keys else key

    @cached_property
    def _rewrites_keys(self) -> bool:
        if len(self.kinds) != 1 or self.records or not self.holds(Mapping):
            return False
        key = next(iter(get_args(self.kinds[0])), Any)
        return any(map(self._config.get, _REWRITES_TEXT)) if key is str else key is not Any

    @cached_property
    def _key_adapter(self) -> TypeAdapter[Any]:
        mapping: Any = types.GenericAlias(dict, (get_args(self.kinds[0])[0], None))
        return TypeAdapter(mapping, config=self._config)

    def tuple_fields(self, value: list[Json]) -> dict[str, Json]:
        """Return the fields of a named tuple, which is stored as a list. Other lists have none."""
        names = getattr(self.kinds[0], "_fields", ()) if len(self.kinds) == 1 else ()
        return dict(zip(names, value, strict=False))

    def variant(self, *layers: Mapping[Any, Any]) -> "Shape":
        """Pick the union member that best fits an object and any patch: by `Literal` tags, then by keys."""
        if not self.variants:
            return self

        def mismatch(shape: Shape) -> list[int]:
            unknown = [sum(shape.name(key) not in shape.fields for key in layer) for layer in layers[::-1]]
            return [*(0 if shape.allows_extras else count for count in unknown), *unknown, len(shape.fields)]

        candidates = (shape for shape in self.variants if shape.matches_tags(layers))
        return min(candidates, key=mismatch, default=self)

    def matches_tags(self, layers: tuple[Mapping[Any, Any], ...]) -> bool:
        value = {self.name(key): item for layer in layers for key, item in layer.items()}
        return all(value.get(name, DELETE) in (DELETE, *tags) for name, tags in self.tags.items())

    @cached_property
    def tags(self) -> dict[str, list[Any]]:
        """The values of each `Literal` field, as declared and as stored."""
        tags = {
            name: [tag for kind in field.kinds for tag in get_args(kind)]
            for name, field in self.fields.items()
            if field.kinds and all(get_origin(kind) is Literal for kind in field.kinds)
        }
        return {name: [None, *values, *to_jsonable_python(values)] for name, values in tags.items()}

    def default(self, path: Path) -> Json:
        return self.stored(self._default(), path) if self._default else MISSING

    def stored(self, value: object, path: Path) -> Json:
        """Convert a value from the user's code to its stored form: a JSON copy, keyed by field name."""
        return self.unalias(plain(self.encode_bytes(value, len(path)), path))

    def encode_bytes(self, value: object, depth: int) -> object:
        """Encode bytes as the model that holds them will decode them."""
        if isinstance(value, bytes) and self.bytes_mode != "utf8" and self.holds(bytes):
            return to_jsonable_python(value, bytes_mode=self.bytes_mode)
        if depth > DEPTH or not self._encodes_bytes:
            return value
        if isinstance(value, Mapping):
            shape = self.variant(value)
            return {k: shape.child(shape.name(k)).encode_bytes(v, depth + 1) for k, v in value.items()}
        if isinstance(value, list | tuple | set | frozenset):
            return [self.items.encode_bytes(item, depth + 1) for item in value]
        return value

    @cached_property
    def _encodes_bytes(self) -> bool:
        return any(shape.bytes_mode != "utf8" and shape.holds(bytes) for _, shape in self.walk())

    def unalias(self, value: Json) -> Json:
        if not self._has_aliases or not isinstance(value, dict | list):
            return value
        if isinstance(value, list):
            return [self.items.unalias(item) for item in value]
        shape = self.variant(value)
        return {(name := shape.name(key)): shape.child(name).unalias(item) for key, item in value.items()}

    @cached_property
    def _has_aliases(self) -> bool:
        return any(shape.fields and shape.aliases for _, shape in self.walk())

    def load(self, value: Json) -> Any:
        """Return a copy of a valid JSON value as the declared type."""
        return self._adapter.validate_json(to_json([value]), by_name=True, by_alias=False)[0]

    def load_unconstrained(self, value: Json) -> Any:
        """Convert to the declared type without its constraints, which apply to a sum but not its terms."""
        return self._unconstrained_adapter.validate_json(to_json(value))

    @cached_property
    def _adapter(self) -> TypeAdapter[Any]:
        config = ConfigDict(val_json_bytes=self.bytes_mode, arbitrary_types_allowed=True)
        in_list: Any = types.GenericAlias(list, self.annotation)  # A bare model would refuse the config.
        return TypeAdapter(in_list, config=config)

    @cached_property
    def _unconstrained_adapter(self) -> TypeAdapter[Any]:
        return TypeAdapter(_union(self.kinds))

    def walk(self, path: Path = (), seen: list[Any] | None = None) -> Iterator[tuple[Path, "Shape"]]:
        """Yield this shape and all below it. Each type is entered once, since it may contain itself."""
        seen = [] if seen is None else seen
        yield path, self
        if self.kinds in seen and self.template is None:
            return
        seen.append(self.kinds)
        for variant in self.variants:
            yield from variant.walk(path, seen)
        for name, field in self.fields.items():
            yield from field.walk((*path, name), seen)
        if self.items is not FREE:
            yield from self.items.walk((*path, "*"), seen)

    def check_aliases(self, path: Path) -> None:
        """Refuse aliases at or below a custom `__init__`, which would ignore the stored field names."""
        for below, shape in self.walk(path) if self.has_custom_init else ():
            for record in shape.records:
                if _config(record).get("validate_by_name") or _config(record).get("populate_by_name"):
                    continue
                for name, info in _field_infos(record).items():
                    alias = info.validation_alias or name
                    if name not in (alias.choices if isinstance(alias, AliasChoices) else [alias]):
                        raise SchemaError(
                            f"{dotted((*below, name))} has an alias, and is in a model with its own __init__,"
                            f" so its value would be lost. Set validate_by_name=True on {record.__name__}."
                        )

    def check_iterable(self, path: Path) -> None:
        if Iterable in self.classes or Generator in self.classes:
            raise SchemaError(f"{dotted(path)} is an iterable, which can be read only once. Declare a list.")

    def check_reducer(self, path: Path) -> None:
        kinds = [kind for kind in self.kinds if kind is not Any and not isinstance(kind, TypeVar)]
        if self.reducer is Append and not all(_is_sequence(kind) for kind in kinds):
            raise SchemaError(f"{dotted(path)} has the reducer Append, so it must be a list.")
        if self.reducer is Add and not all(_is_a(kind, _NUMBERS) and kind is not bool for kind in kinds):
            raise SchemaError(f"{dotted(path)} has the reducer Add, so it must be a number.")


def _alternatives(annotation: Any, metadata: list[Any]) -> Iterator[Any]:
    """Yield the types that an annotation allows, except None, and add its metadata to `metadata`."""
    origin = get_origin(annotation)
    if origin is Annotated:
        metadata += annotation.__metadata__
        yield from _alternatives(annotation.__origin__, metadata)
    elif origin in (typing.Union, types.UnionType):
        for member in get_args(annotation):
            yield from _alternatives(member, metadata)
    elif inner := getattr(annotation, "__value__", None) or getattr(annotation, "__supertype__", None):
        yield from _alternatives(_substitute(inner, annotation), metadata)  # Unwrap a type alias or NewType.
    elif is_root_class(annotation):
        yield from _alternatives(annotation.model_fields["root"].rebuild_annotation(), metadata)
    elif annotation is not types.NoneType:
        yield annotation


def _substitute(annotation: Any, generic: Any) -> Any:
    """Replace the type variables in an annotation with the arguments of the generic type that holds it."""
    given = dict(zip(getattr(get_origin(generic), "__parameters__", ()), get_args(generic), strict=False))
    if isinstance(annotation, TypeVar):
        return given.get(annotation, annotation)
    variables = getattr(annotation, "__parameters__", ())
    if given and variables and (get_origin(annotation) or _is_a(annotation, BaseModel)):
        with contextlib.suppress(TypeError):  # Variadic variables do not pair with arguments.
            return annotation[tuple(given.get(variable, variable) for variable in variables)]
    return annotation


def _is_a(kind: Any, base: Any) -> bool:
    kind = get_origin(kind) or kind
    return isinstance(kind, type) and issubclass(kind, base)


def _is_record(kind: Any) -> bool:
    kind = get_origin(kind) or kind
    return _is_a(kind, BaseModel) or dataclasses.is_dataclass(kind) or is_typeddict(kind)


def _is_sequence(kind: Any) -> bool:
    return _is_a(kind, Collection) and not _is_a(kind, (str, bytes, Mapping))


def _union(kinds: list[Any]) -> Any:
    return typing.Union[tuple(kinds)]  # noqa: UP007 (`|` does not take forward references)


def _config(record: Any) -> ConfigDict:
    return getattr(record, "model_config", None) or getattr(record, "__pydantic_config__", ConfigDict())


def _field_infos(record: Any) -> dict[str, FieldInfo]:
    if hasattr(record, "__pydantic_fields__"):
        if issubclass(record, BaseModel) and not record.__pydantic_complete__:
            record.model_rebuild(raise_errors=False)
        return dict(record.__pydantic_fields__)
    try:
        hints = get_type_hints(record, localns={record.__name__: record}, include_extras=True)
    except NameError as error:  # The type is local to a function. That matters only if it hides a reducer.
        if "Annotated" in repr(record.__annotations__):
            raise SchemaError(f"{record.__name__}: {error}. Define it at the top of a module.") from None
        return {}
    if is_typeddict(record):
        return {name: FieldInfo.from_annotation(hint) for name, hint in hints.items()}
    return {f.name: FieldInfo.from_annotated_attribute(hints[f.name], f) for f in dataclasses.fields(record)}


def _field_shape(info: FieldInfo, record: Any, config: ConfigDict) -> Shape:
    if info.exclude or info.exclude_if:
        raise SchemaError("is excluded from dumps, so it would be lost; keep such values in `deps`")
    annotation = _substitute(info.rebuild_annotation(), record)
    if info.is_required() or info.default_factory_takes_validated_data:
        return Shape(annotation, config=config)
    default = partial(info.get_default, call_default_factory=True)
    return Shape(annotation, default=default, config=config)


FREE = Shape()
"""The shape of a value that may be any JSON and has no reducers."""
