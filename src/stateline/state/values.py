"""JSON values: how Python values become them, and how they compare.

A stored value is never mutated. Versions share what did not change, and callers get copies.
"""

import contextlib
import dataclasses
import enum
import math
import os
import re
from collections import OrderedDict, deque
from collections.abc import Iterator, Mapping
from typing import Any, Final, NoReturn

from pydantic import BaseModel
from pydantic_core import from_json, to_json, to_jsonable_python

from stateline.state import limits
from stateline.state.errors import StateValidationError
from stateline.state.root_models import is_root_model

Json = Any
Path = tuple[str | int, ...]
MEMORY: Path = ("memory",)

_LARGEST_NUMBER = 10**limits.NUMBER_DIGITS
_AS_STORED: dict[str, Any] = {"by_alias": False, "round_trip": True, "polymorphic_serialization": True}
_BYTES_HINT = ' unless it is UTF-8, or the model sets ser_json_bytes and val_json_bytes to "base64"'


class _Marker(enum.Enum):
    DELETE = "DELETE"
    MISSING = "MISSING"

    def __repr__(self) -> str:
        return self.name


DELETE: Final = _Marker.DELETE
"""As a value in a patch, this removes the key, or resets a model's field to its default."""
MISSING: Final = _Marker.MISSING


@dataclasses.dataclass(frozen=True)
class Whole:
    """Wraps a dumped model in a patch, so that it replaces the old value as the model itself would."""

    value: Json


def new_id() -> str:
    return os.urandom(10).hex()


def looks_generated(id: str) -> bool:
    """Whether an id has the form that `new_id` gives."""
    return re.fullmatch("[0-9a-f]{20}", id) is not None


def dotted(path: Path) -> str:
    return ".".join(map(str, path))


def clean_text(text: str) -> str:
    """Join surrogate pairs and replace each lone surrogate by U+FFFD, since UTF-8 cannot hold one."""
    if text.isascii():
        return text
    return text.encode("utf-16", "surrogatepass").decode("utf-16", "replace")


def plain(value: object, path: Path) -> Json:
    """Return a JSON copy of any value that pydantic can serialise. `path` names it in errors."""
    kind = type(value)
    if type(value) is str:
        return value if value.isascii() else clean_text(value)
    if value is None or kind is bool:
        return value
    if type(value) is int:
        return value if abs(value) < _LARGEST_NUMBER else _refuse(path, "has too many digits")
    if isinstance(value, float):
        return float(value) if math.isfinite(value) else _refuse(path, "JSON cannot hold NaN or infinity")
    if value is DELETE:
        _refuse(path, "DELETE works only as the value of an object's key in an update")
    check_depth(path)
    if isinstance(value, dict | Mapping):  # Naming `dict` spares most values the slow check of an ABC.
        return {plain_key(key, path): plain(item, (*path, key)) for key, item in value.items()}
    if isinstance(value, list | tuple | deque):
        if 2 * len(value) > limits.MEMORY_BYTES:  # Each item takes 2 bytes or more, so fail before copying.
            limits.check_size(2 * len(value), limits.MEMORY_BYTES, dotted(path))
        return [plain(item, (*path, index)) for index, item in enumerate(value)]
    if isinstance(value, set | frozenset):
        return sorted(plain(list(value), path), key=to_json)
    if isinstance(value, BaseModel):
        return dump(value, path)
    if isinstance(value, Whole):
        return plain(value.value, path)
    if (fields := fields_of(value)) is not value:
        return plain(fields, path)
    if hasattr(value, "get_secret_value"):
        return plain(value.get_secret_value(), path)
    if isinstance(value, Iterator):  # A retried write would find the iterator empty.
        _refuse(path, "an iterator can be read only once, so pass a list")
    try:
        converted = to_jsonable_python(value)
    except (ValueError, TypeError):
        hint = _BYTES_HINT if isinstance(value, bytes) else ". Use its `tolist()`" * hasattr(value, "tolist")
        _refuse(path, f"a {kind.__name__} value cannot be stored as JSON{hint}")
    return plain(from_json(to_json(converted)) if type(converted) is kind else converted, path)


def fields_of(value: object) -> object:
    """Return the fields of a model or dataclass, unconverted. Any other value is returned as it is."""
    if is_root_model(value):
        return value.root
    if isinstance(value, BaseModel):
        names = type(value).__pydantic_fields__  # Its `__dict__` holds cached properties too.
        return {name: item for name, item in vars(value).items() if name in names} | (value.model_extra or {})
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        return {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
    return value


def plain_key(key: object, path: Path) -> str:
    if type(key) is str and key.isascii():
        return key
    name = plain(key, path)
    if isinstance(name, dict | list):
        _refuse(path, f"a {type(key).__name__} cannot be the key of an object")
    return name if isinstance(name, str) else to_json(name).decode()


def check_depth(path: Path) -> None:
    if len(path) > limits.DEPTH:
        _refuse(path[:4], f"is nested more than {limits.DEPTH} levels deep, or contains itself")


def dump(model: BaseModel, path: Path) -> Json:
    """Dump a model to JSON by field name, with secrets unmasked and sets sorted."""
    try:
        as_json = model.model_dump(mode="json", warnings="error", **_AS_STORED)
    except (ValueError, TypeError):
        fields = fields_of(model)
        if is_root_model(model) or not isinstance(fields, dict):
            return plain(fields, path)
        return {plain_key(name, path): _dump_field(model, name, item, path) for name, item in fields.items()}
    try:
        as_python: object = model.model_dump(warnings=False, **_AS_STORED)
    except TypeError:  # A set of models has no Python dump.
        as_python = model
    return _restore(as_json, as_python, path)


def _dump_field(model: BaseModel, name: str, value: object, path: Path) -> Json:
    """Dump one field of a model that cannot be dumped whole, with the field's serialiser if it works."""
    try:
        as_json = model.model_dump(mode="json", warnings="error", include={name}, **_AS_STORED)[name]
    except (ValueError, TypeError, KeyError):
        # An assignment put a value of the wrong type in the field. Pass it on for validation to judge,
        # because pydantic's serialiser would guess.
        return plain(value, (*path, name))
    with contextlib.suppress(TypeError):  # A set of models has no Python dump.
        value = model.model_dump(warnings=False, include={name}, **_AS_STORED)[name]
    return plain(_restore(as_json, value, (*path, name)), (*path, name))


def dumps_as(model: BaseModel, text: bytes) -> bool:
    try:
        return model.__pydantic_serializer__.to_json(model, warnings="error", **_AS_STORED) == text
    except (ValueError, TypeError):
        return False


def _restore(as_json: Json, as_python: object, path: Path) -> Json:
    """Restore what pydantic's JSON mode masks, shuffles or turns into null."""
    if as_json == as_python:
        return as_json
    if (fields := fields_of(as_python)) is not as_python:
        if isinstance(fields, dict) and isinstance(as_json, dict) and not is_root_model(as_python):
            fields = {key: fields.get(key, item) for key, item in as_json.items()}
        return _restore(as_json, fields, path)
    if isinstance(as_python, dict) and isinstance(as_json, dict) and len(as_json) == len(as_python):
        restored = {}
        for (key, item), (name, original) in zip(as_json.items(), as_python.items(), strict=True):
            # pydantic turns a key's lone surrogate into three U+FFFD, where `clean_text` gives one.
            clean_key = clean_text(name) if "\ufffd" in key and type(name) is str else key
            restored[clean_key] = _restore(item, original, (*path, key))
        return restored
    if isinstance(as_json, list) and isinstance(as_python, list | tuple | deque):
        if len(as_json) != len(as_python):
            return as_json
        return [_restore(*pair, (*path, i)) for i, pair in enumerate(zip(as_json, as_python, strict=True))]
    if isinstance(as_json, list) and isinstance(as_python, set | frozenset):
        # The two dumps of a set may differ in order, so their items cannot be paired.
        secret = any(hasattr(item, "get_secret_value") for item in as_python)
        nested = any(isinstance(item, dict | list) for item in as_json)
        return plain(as_python, path) if secret or nested else sorted(as_json, key=to_json)
    if hasattr(as_python, "get_secret_value") or (isinstance(as_python, float) and as_json is None):
        return plain(as_python, path)
    return as_json


def same(a: Json, b: Json) -> bool:
    """Compare two values. 1, 1.0 and True differ, and the order of keys counts only in an OrderedDict."""
    if a is b:
        return True
    if type(a) is not type(b):
        return {type(a), type(b)} == {dict, OrderedDict} and same(OrderedDict(a), OrderedDict(b))
    if a != b:
        return False
    if not isinstance(a, dict | list) or to_json(a) == to_json(b):
        return True
    if isinstance(a, dict):
        return all(same(item, b[key]) for key, item in a.items())
    return all(map(same, a, b))


def at(value: Json, path: Path) -> Json:
    """The part of a value at a path, or MISSING."""
    try:
        for step in path:
            value = MISSING if isinstance(value, str) else value[step]
    except (LookupError, TypeError):
        return MISSING
    return value


def copy(value: Json) -> Json:
    return from_json(to_json(value)) if isinstance(value, dict | list) else value


def _refuse(path: Path, text: str) -> NoReturn:
    raise StateValidationError.at(clean_text(dotted(path)), text)
