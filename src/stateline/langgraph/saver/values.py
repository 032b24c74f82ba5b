"""Converts a graph's values to JSON that people can read, and back to the same values.

JSON stays as it is. Anything else becomes an object with a `$type`. LangGraph's serializer takes objects
apart and rebuilds them, so its list of allowed classes applies. Only its msgpack is rewritten as JSON.
"""

import math
from base64 import b64decode, b64encode
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import ormsgpack
from langchain_core.messages import BaseMessage
from langgraph.checkpoint.serde.base import SerializerProtocol
from langgraph.types import Send
from pydantic_core import to_json

from stateline.state.values import Json, clean_text

TYPE, VALUE = "$type", "$value"
_DEPTH = 40
"""A deeper value is stored as bytes. This leaves room within the limit for what a value is stored in."""
_CLASS_CODES = range(6)
"""The extensions whose content is a module, a class's name, its argument, and perhaps a method's name."""
_KEYS = ormsgpack.OPT_NON_STR_KEYS
_ONLY_EXACT = (
    ormsgpack.OPT_PASSTHROUGH_DATACLASS
    | ormsgpack.OPT_PASSTHROUGH_DATETIME
    | ormsgpack.OPT_PASSTHROUGH_ENUM
    | ormsgpack.OPT_PASSTHROUGH_SUBCLASS
    | ormsgpack.OPT_PASSTHROUGH_TUPLE
    | ormsgpack.OPT_PASSTHROUGH_UUID
)


class _Extension(NamedTuple):
    code: int
    data: bytes


class _TooDeep(Exception):
    pass


def is_conversation(value: object) -> bool:
    """Whether a value is a list of LangChain messages, or of dicts with a role."""
    if type(value) is not list:
        return False
    others = {kind for kind in set(map(type, value)) if not issubclass(kind, BaseMessage)}
    return not others or (others == {dict} and all("role" in m for m in value if type(m) is dict))


def packed(value: object) -> bytes | None:
    """Return a quick copy of a value, to compare later, or None if msgpack would not keep all its types."""
    try:
        return ormsgpack.packb(value, option=_ONLY_EXACT)
    except TypeError:
        return None


def encode(value: Any, serde: SerializerProtocol, set_aside: Callable[[Any], int] | None = None) -> Json:
    """`set_aside` takes each list of messages in the value, and returns a number that stands for it."""
    try:
        return _Encoder(serde, set_aside).walk(value, 0)
    except _TooDeep:
        return _serialized(*serde.dumps_typed(value))


class _Encoder(NamedTuple):
    serde: SerializerProtocol
    set_aside: Callable[[Any], int] | None

    def walk(self, value: Any, depth: int) -> Json:
        kind = type(value)
        if kind is str:
            is_clean = value.isascii() or clean_text(value) == value
            return value if is_clean else _tagged("text", _text(value.encode("utf-8", "surrogatepass")))
        if value is None or kind is bool:
            return value
        if kind is int:
            return value if value.bit_length() <= 64 else _tagged("int", hex(value))
        if kind is float:
            return value if math.isfinite(value) else _tagged("float", repr(value))
        if kind is bytes:
            return _tagged("bytes", _text(value))
        if depth > _DEPTH:
            raise _TooDeep
        if kind is list:
            if self.set_aside and value and is_conversation(value):
                return _tagged("messages", self.set_aside(value))
            return [self.walk(item, depth + 1) for item in value]
        if kind is dict:
            value = value.copy()  # The next node may be editing it on another thread.
            if TYPE not in value and VALUE not in value and all(map(_is_key, value)):
                return {key: self.walk(item, depth + 1) for key, item in value.items()}
            return _tagged(
                "dict", [[self.walk(k, depth + 3), self.walk(v, depth + 3)] for k, v in value.items()]
            )
        if kind is tuple:
            return _tagged("tuple", [self.walk(item, depth + 2) for item in value])
        if kind is Send and self.set_aside and value.timeout is None:  # It may carry a whole state.
            return _tagged("send", [value.node, self.walk(value.arg, depth + 2)])
        if kind is _Extension:
            content = _unpack(value.data)
            if value.code not in _CLASS_CODES:
                return _tagged([value.code], self.walk(content, depth + 1))
            tag, fields = [value.code, *content[:2], *content[3:]], self.walk(content[2], depth + 1)
            # An object's fields stand beside its tag, so that a path such as `order.status` finds them.
            return (
                {TYPE: tag, **fields} if type(fields) is dict and TYPE not in fields else _tagged(tag, fields)
            )
        form, data = self.serde.dumps_typed(value)
        return self.walk(_unpack(data), depth) if form == "msgpack" else _serialized(form, data)


def decode(stored: Json, serde: SerializerProtocol, lists: Sequence[Callable[[], Any]] = ()) -> Any:
    """`lists` makes each of the lists of messages that were set aside."""
    return _Decoder(serde, lists).walk(stored, False)


class _Decoder(NamedTuple):
    serde: SerializerProtocol
    lists: Sequence[Callable[[], Any]]

    def walk(self, stored: Json, in_object: bool) -> Any:
        if isinstance(stored, list):
            return [self.walk(item, in_object) for item in stored]
        if not isinstance(stored, dict):
            return stored
        if TYPE not in stored:
            return {key: self.walk(item, in_object) for key, item in stored.items()}
        value: Json = stored[VALUE] if VALUE in stored else {k: v for k, v in stored.items() if k != TYPE}
        match stored[TYPE]:
            case "text":
                return b64decode(value).decode("utf-8", "surrogatepass")
            case "int":
                return int(value, 16)
            case "float":
                return float(value)
            case "bytes":
                return b64decode(value)
            case "messages":
                return self.lists[value]()
            case "dict":
                return dict(self.walk(value, in_object))
            case "tuple":
                return tuple(self.walk(value, in_object))
            case "send":
                return Send(*self.walk(value, in_object))
            case "serialized":
                return self.serde.loads_typed((value[0], b64decode(value[1])))
        code, *names = stored[TYPE]
        content = [*names[:2], self.walk(value, True), *names[2:]] if names else self.walk(value, True)
        extension = ormsgpack.Ext(code, ormsgpack.packb(content, option=_KEYS))
        return extension if in_object else self.serde.loads_typed(("msgpack", ormsgpack.packb(extension)))


def constructors(stored: Json) -> Iterator[bytes]:
    """Name all that `decode` would have the serializer import and call."""
    if isinstance(stored, dict):
        if (tag := stored.get(TYPE)) == "serialized":
            yield to_json(stored)
        elif TYPE in stored and tag not in ("text", "int", "float", "bytes", "dict", "tuple"):
            yield to_json(tag)
    for item in stored.values() if isinstance(stored, dict) else stored if isinstance(stored, list) else ():
        yield from constructors(item)


def _is_key(key: object) -> bool:
    return type(key) is str and (key.isascii() or clean_text(key) == key)


def _unpack(data: bytes) -> Any:
    return ormsgpack.unpackb(data, ext_hook=_Extension, option=_KEYS)


def _tagged(tag: Json, value: Json) -> Json:
    return {TYPE: tag, VALUE: value}


def _serialized(form: str, data: bytes) -> Json:
    return _tagged("serialized", [form, _text(data)])


def _text(data: bytes) -> str:
    return b64encode(data).decode()
