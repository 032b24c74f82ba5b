"""A value comes back from the memory exactly, or as the type that its field declares, or it is refused.

A quick walk finds the parts that JSON might change. Only if there are any is the value loaded again, to see
what comes back. docs/reference/limits.md lists the conversions that are allowed where no type is declared.
"""

import contextlib
import dataclasses
import re
from collections import defaultdict, deque
from collections.abc import Collection, Iterator, Mapping
from decimal import Decimal
from enum import Enum
from itertools import chain, compress, repeat
from numbers import Number
from operator import attrgetter, is_
from types import MappingProxyType
from typing import Any, NamedTuple, NoReturn

from pydantic import BaseModel

from stateline.state.containers import restored, with_order
from stateline.state.errors import SchemaError, StateValidationError
from stateline.state.limits import DEPTH, MEMORY_BYTES, check_size
from stateline.state.root_models import is_root_model
from stateline.state.shape import Shape
from stateline.state.values import (
    MEMORY,
    MISSING,
    Json,
    Path,
    clean_text,
    dotted,
    fields_of,
    plain,
    plain_key,
)

_SAFE = frozenset({str, float, bool, type(None)})
_ORDINARY = frozenset({dict, list, tuple, set, frozenset, MappingProxyType})
_CONTAINERS = (Mapping, list, tuple, set, frozenset, deque)
_FITS_A_FLOAT = 2**53
_own_dict = attrgetter("__dict__")


class _Suspect(NamedTuple):
    path: Path
    value: Any
    shape: Shape


def to_stored(value: object, shape: Shape, path: Path) -> Json:
    """Convert a value from the user's code to JSON. In the memory, refuse one that would not come back."""
    if path[:1] != MEMORY:
        return shape.stored(value, path)
    suspects: list[_Suspect] = []
    _walk(value, shape, path, suspects)
    stored = shape.stored(value, path)
    _judge(suspects, stored, shape, path)
    return with_order(stored, shape)


def check_merged(patch: Mapping[Any, Any], shape: Shape, path: Path) -> None:
    """Like `to_stored` for a mapping that is merged key by key. Its values are checked as they are merged."""
    if path[:1] == MEMORY:
        _check_keys(patch, path)
        if type(patch) is not dict and _may_change(patch, shape, path):
            _judge([_Suspect(path, patch, shape)], {}, shape, path)


def check_default(shape: Shape, path: Path) -> None:
    suspects: list[_Suspect] = []
    try:
        _walk(shape.example, shape, path, suspects)
        stored = shape.stored(shape.example, path) if suspects else None
    except StateValidationError:  # The field may have a serialiser for it. If not, the first write says so.
        return
    try:
        _judge(suspects, stored, shape, path)
    except StateValidationError as error:
        raise SchemaError(f"The default of {dotted(path)} cannot be stored as it is. {error}") from None


def _walk(value: Any, shape: Shape, path: Path, suspects: list[_Suspect]) -> None:
    kind = type(value)
    if kind in _SAFE or (kind is int and abs(value) <= _FITS_A_FLOAT):
        return None
    if len(path) > DEPTH:
        plain(value, path)  # This raises, unless the value is a leaf.
    if kind is not dict and kind is not list:
        if isinstance(value, BaseModel) or dataclasses.is_dataclass(kind):
            return _walk_record(value, shape, path, suspects)
        if _may_change(value, shape, path):
            suspects.append(_Suspect(path, value, shape))
    if isinstance(value, Mapping):
        _check_keys(value, path)
        _walk_fields(value, shape.variant(value), path, suspects)
    elif isinstance(value, _CONTAINERS):
        if 2 * len(value) > MEMORY_BYTES:  # Each item takes 2 bytes or more, so fail before the walk.
            check_size(2 * len(value), MEMORY_BYTES, dotted(path))
        if (bound := shape.bound) is not None and len(value) > bound:
            _refuse(path, f"has {len(value)} items, and its deque keeps {bound}")
        if not _are_safe(value, shape.items):
            for index, item in enumerate(value):
                _walk(item, shape.items, (*path, index), suspects)
    elif isinstance(value, Iterator):
        plain(value, path)  # This raises. Within a model, pydantic would use the iterator up instead.
    return None


def _are_safe(values: Collection[Any], shape: Shape) -> bool:
    """Whether all are safe leaves, or models of such. This spares most items a visit from Python code."""
    kinds = set(map(type, values))
    if len(shape.kinds) <= 1 and kinds and all(map(_is_closed_model, kinds)):
        values = list(chain.from_iterable(map(dict.values, map(_own_dict, values))))
        kinds = set(map(type, values))
    if int in kinds:
        numbers = compress(values, map(is_, map(type, values), repeat(int)))
        return kinds - _SAFE == {int} and max(map(abs, numbers)) <= _FITS_A_FLOAT
    return kinds <= _SAFE


def _is_closed_model(kind: type) -> bool:
    return issubclass(kind, BaseModel) and kind.model_config.get("extra") != "allow"


def _walk_fields(fields: Mapping[Any, Any], shape: Shape, path: Path, suspects: list[_Suspect]) -> None:
    if not shape.fields and _are_safe(fields.values(), shape.items):
        return
    for key, item in fields.items():
        if type(item) not in _SAFE:
            _walk(item, shape.child(shape.name(key)), (*path, key), suspects)


def _walk_record(record: Any, shape: Shape, path: Path, suspects: list[_Suspect]) -> None:
    """A model or dataclass declares the types of its own fields, wherever it is put."""
    own, fields = shape.of_class(type(record)), fields_of(record)
    found = [] if shape.is_untyped else suspects
    if is_root_model(record) or not isinstance(fields, dict):
        _walk(fields, own, path, found)
    else:
        _walk_fields(fields, own, path, found)
    if shape.is_untyped and found:
        _judge(found, plain(record, path), own, path)
    elif len(shape.kinds) > 1 and type(record) in shape.records and not own.tags:
        suspects.append(_Suspect(path, record, shape))


def _may_change(value: Any, shape: Shape, path: Path) -> bool:
    kind = type(value)
    if isinstance(value, re.Pattern):
        return bool(value.flags != re.compile(value.pattern).flags)
    if kind is deque and value.maxlen is not None:
        return bool(value.maxlen != shape.bound)
    if kind is defaultdict and isinstance(shape.template, defaultdict):
        return _source(value.default_factory) != _source(shape.template.default_factory)
    if getattr(kind, "nanosecond", None) and value.nanosecond:  # pandas has times that ISO text would cut.
        return True
    if shape.is_untyped:
        return len(path) > 1 and not _converts(value)
    if kind in shape.classes:
        return len(shape.kinds) > 1 or kind is defaultdict
    return not _converts(value) or (kind is int and abs(value) > _FITS_A_FLOAT)


def _converts(value: object) -> bool:
    """Whether the value has a usual JSON form. Other containers, numbers and strings have more to them."""
    kind = type(value)
    if (
        kind in _ORDINARY
        or kind is int
        or isinstance(value, Enum)
        or kind.__module__.startswith("stateline.")
    ):
        return True
    if kind.__module__ == "numpy" and isinstance(value, float | str):  # These are Python's own, renamed.
        return True
    return not isinstance(value, (*_CONTAINERS, Number, str))


def _judge(suspects: list[_Suspect], stored: Json, shape: Shape, path: Path) -> None:
    if not suspects:
        return
    try:
        loaded = restored(shape.load(stored), shape)
    except (Exception, SystemExit):  # Validation of the whole memory reports that.
        loaded = MISSING
    for place, value, own in suspects:
        back = _at(loaded, place[len(path) :])
        if back is MISSING:
            back = _alone(value, own, place)
        if back is not MISSING and (loss := _loss(value, back, own)):
            _refuse(place, loss)


def _at(value: Any, steps: Path) -> Any:
    for step in steps:
        try:
            value = fields_of(value)
            if isinstance(value, Mapping) and step not in value:  # A defaultdict would make the key up.
                return MISSING
            value = value[step]
        except (LookupError, TypeError):
            return MISSING
    return value


def _alone(value: Any, shape: Shape, path: Path) -> Any:
    """What a part comes back as by itself, or MISSING if it is not valid."""
    if shape.is_untyped:
        return {} if isinstance(value, Mapping) else plain(value, path)
    with contextlib.suppress(Exception):
        return restored(shape.load(shape.stored(value, path)), shape)
    return MISSING


def _loss(value: Any, back: Any, shape: Shape) -> str | None:
    """Say how what comes back differs from what was given, unless the declared type asks for that."""
    kind, name = type(value), type(value).__name__
    if type(back) is kind:
        if kind is deque and value.maxlen not in (None, back.maxlen):
            return f"a deque would lose its maxlen. Give the field a default with maxlen={value.maxlen}"
        if kind is defaultdict and not _same_factory(value.default_factory, back.default_factory):
            return "a defaultdict would lose its factory. Give the field a default that has this factory"
        if kind is re.Pattern and value.flags != back.flags:
            return "a pattern would lose its flags. Write them in it, as in (?i)"
        return None
    changed = f"this {name} would come back as {type(back).__name__}"
    if shape.is_untyped:
        return f"{changed}. Convert it, or declare its type in the schema"
    if kind in shape.classes:
        return f"{changed}, since JSON cannot tell the members of this union apart"
    if isinstance(value, _CONTAINERS):
        return None
    is_equal = back == value or (
        isinstance(value, Decimal) and type(back) is float and Decimal(repr(back)) == value
    )
    return None if is_equal and not getattr(value, "__dict__", None) else f"{changed}, which is not the same"


def _source(factory: Any) -> object:
    """A default makes a new lambda each time, and those that capture nothing differ only in identity."""
    captures = getattr(factory, "__closure__", True) or factory.__defaults__
    return factory if captures or hasattr(factory, "__self__") else factory.__code__


def _same_factory(given: Any, declared: Any) -> bool:
    if given is None or _source(given) == _source(declared):
        return True
    with contextlib.suppress(Exception):
        return type(ours := given()) is type(theirs := declared()) and bool(ours == theirs)
    return False


def _check_keys(mapping: Mapping[Any, Any], path: Path) -> None:
    if {str}.issuperset(map(type, mapping)):
        return
    names: set[str] = set()
    for key in mapping:
        if (name := plain_key(key, path)) in names:
            _refuse((*path, name), "two keys would become this one, since JSON's keys are text")
        names.add(name)


def _refuse(path: Path, text: str) -> NoReturn:
    raise StateValidationError.at(clean_text(dotted(path)), text)
