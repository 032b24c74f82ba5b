"""Turning what a tool returned into the text that a model reads. That is never a `repr`."""

import dataclasses
import logging
import re
from collections import UserString
from collections.abc import Iterable, Iterator, Mapping, Sequence, Set, Sized, ValuesView
from functools import partial
from typing import Any

from pydantic_core import to_json, to_jsonable_python

from stateline.state import limits
from stateline.state.values import Path, clean_text, dotted, fields_of

logger = logging.getLogger("stateline")

_DEPTH = 250
"""pydantic writes no JSON that is much deeper."""


class _CannotShow(Exception):
    def __init__(self, path: Path, reason: str) -> None:
        super().__init__(f"{dotted(path)[:200]} {reason}")


def result_text(value: object) -> str:
    """This never raises, because the tool's effect has happened."""
    return shown(value)[0]


def shown(value: object) -> tuple[str, bool]:
    """The text of a result, and whether that is the result itself or says why it cannot be shown."""
    if isinstance(value, str):
        return clean_text(str.__str__(value)), True
    try:
        data = _data(value, ("result",))
        try:
            return to_json(data, inf_nan_mode="strings").decode(), True
        except ValueError:  # It holds binary data.
            return to_json(data, inf_nan_mode="strings", bytes_mode="base64").decode(), True
    except Exception as error:
        reason = error if isinstance(error, _CannotShow) else f"result raised {type(error).__name__}"
    text = clean_text(
        f"The tool ran, but its result ({type(value).__name__}) cannot be shown as JSON: {reason}."
    )
    logger.warning("%r", text)
    return text, False


def _data(value: Any, path: Path) -> Any:
    """The value as JSON data, in which bytes are still bytes."""
    kind = type(value)
    if kind is str:
        return clean_text(value)
    if value is None or kind in (int, float, bool, bytes, bytearray):
        return value
    if len(path) > _DEPTH:
        raise _CannotShow(path[:4], "is nested too deeply, or contains itself")
    try:
        return _converted(value, path)
    except _CannotShow:
        raise
    except Exception as error:  # Its text is left out, since it may quote a field that dumps exclude.
        raise _CannotShow(
            path, f"has the type {kind.__name__}, which raised {type(error).__name__}"
        ) from error


def _converted(value: Any, path: Path) -> Any:
    if isinstance(value, Mapping):
        fields = {_key(key, path): _data(item, (*path, key)) for key, item in value.items()}
        if len(fields) < len(value):
            raise _CannotShow(path, "has two keys that are the same as text")
        return fields
    if isinstance(value, str | UserString):
        return clean_text(str.__str__(value) if isinstance(value, str) else value.data)
    if isinstance(value, bytes | memoryview):
        return bytes(value)
    if isinstance(value, Sequence | Set | ValuesView | Iterator) and not hasattr(
        value, "__pydantic_serializer__"
    ):
        if isinstance(value, Sized) and 2 * len(value) > limits.MESSAGE_BYTES:
            raise _CannotShow(path, f"has {len(value):,} items, which is over the limit")
        return [_data(item, (*path, index)) for index, item in enumerate(value)]
    if dataclasses.is_dataclass(type(value)) and not hasattr(value, "__pydantic_serializer__"):
        return _data(fields_of(value), path)
    try:
        return _data(to_jsonable_python(value, fallback=partial(_foreign, path=path)), path)
    except Exception:
        # pydantic does not say which of a model's fields failed, so try each one that it dumps.
        declared = getattr(value, "__pydantic_fields__", {}) if not isinstance(value, type) else {}
        _data({name: getattr(value, name) for name, info in declared.items() if not info.exclude}, path)
        raise


def _foreign(value: Any, path: Path) -> Any:
    """The data of an object that pydantic does not know."""
    if isinstance(value, Mapping | Sequence | Set | ValuesView):
        return _data(value, path)
    # This covers the arrays and scalars of NumPy and its like. One with keys, as pandas has, would lose them.
    if hasattr(value, "tolist") and not hasattr(value, "keys"):
        # Times become text first, since `tolist` drops their unit.
        is_time = getattr(getattr(value, "dtype", None), "kind", None) in ("m", "M")
        if type(listed := (value.astype(str) if is_time else value).tolist()) is not type(value):
            return _data(listed, path)
    # An id or an exception has a text of its own. A container's text is a picture, which may leave items out.
    kind: Any = type(value)
    if kind.__str__ is not object.__str__ and not isinstance(value, Iterable | Sized):
        text, like_repr = str(value), rf"<.*>|[\w.]*{re.escape(kind.__name__)}\(.*\)"
        if not re.fullmatch(like_repr, text, re.DOTALL):
            return clean_text(text)
    raise _CannotShow(path, f"has the type {kind.__name__}, which has no JSON form")


def _key(key: object, path: Path) -> str:
    if type(key) is str:
        return clean_text(key)
    [name] = to_jsonable_python({key: None}, fallback=partial(_foreign, path=path))
    return str(name)
