"""Converts a graph's messages to a session's and back, and remembers those that it has converted.

What a `Message` has no field for is kept in its `metadata`. A node may edit a message in place, so one is
recognised by a copy of its fields, and never by its identity.
"""

import threading
from collections import Counter, OrderedDict
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from hashlib import blake2b
from itertools import compress, takewhile
from operator import is_, is_not
from typing import Any

import ormsgpack
from langchain_core import messages as lc
from langgraph.checkpoint.serde.base import SerializerProtocol
from pydantic_core import to_json

from stateline.langgraph.messages import to_langchain
from stateline.langgraph.saver.copies import CLASSES, EMPTY, Copy, built
from stateline.langgraph.saver.values import decode, encode, packed
from stateline.state.errors import StateValidationError
from stateline.state.limits import check_id
from stateline.state.messages import Message, as_message, identical
from stateline.state.values import clean_text

_FIELDS, _WHOLE = "langgraph_fields", "langgraph_message"
"""The metadata has either the fields that `to_langchain` would not restore, or the whole message."""
_WORDS = ("content", "tool_calls", "invalid_tool_calls")
_USUAL, _OTHER = b"u", b"o"
"""A key is one of these, and then the packed fields of a usual message, or a copy of any other."""
_MISFITS = (StateValidationError, ValueError, TypeError, LookupError, AttributeError, RuntimeError)
_NOTHING = (), EMPTY, frozenset[str]()
_CACHE_BYTES = 128 * 2**20


@dataclass(slots=True)
class _Converted:
    key: bytes
    message: Message


class Conversation:
    """The messages of one thread that this process has converted. The store decides which are current."""

    def __init__(self) -> None:
        self._by_key: dict[bytes | tuple[bytes, int], _Converted] = {}
        self._by_id: dict[str, _Converted] = {}
        self._latest: tuple[Sequence[Message], Copy, frozenset[str]] = _NOTHING
        """The last checkpoint's messages and ids, up to any that is not usual. Most steps only add more."""
        self.weight = 1000

    def to_session(
        self, items: Sequence[Any], serde: SerializerProtocol, *, is_latest: bool = False
    ) -> Sequence[Message]:
        latest = self._latest
        first, copy, ids = latest if latest[1].starts(items) else _NOTHING
        more, taken, repeats = list[_Converted](), set[str](), Counter[bytes]()
        for item in items[len(first) :]:
            key = _key(item, serde)
            found = self._by_key.get(key) or self._convert(item, key, serde)
            # A session's ids must be unique, and a graph's need not be.
            while found.message.id in ids or found.message.id in taken:
                repeats[key] += 1
                found = self._by_key.get((key, repeats[key])) or self._convert(item, key, serde, repeats[key])
            taken.add(found.message.id)
            more.append(found)
        messages = [*first, *(each.message for each in more)]
        if is_latest and (more or not first):
            usual = list(takewhile(lambda each: each.key.startswith(_USUAL), more))
            copy = copy.extended([ormsgpack.unpackb(each.key[1:]) for each in usual])
            self._latest = messages[: len(copy.fields)], copy, ids.union([each.message.id for each in usual])
        return messages

    def adopt(self, given: Sequence[Message], stored: Sequence[Message]) -> None:
        """Keep the session's own copies of the messages that it was given, since it need not check those."""
        for old, new in compress(zip(given, stored, strict=True), map(is_not, given, stored)):
            if (known := self._by_id.get(old.id)) and known.message is old:
                known.message = new
        first, copy, ids = self._latest
        if _starts_with(given, first):
            self._latest = stored[: len(first)], copy, ids

    def to_graph(self, messages: Sequence[Message], serde: SerializerProtocol) -> list[Any]:
        """Return new objects, which the graph is free to edit."""
        first, copy, _ = self._latest
        items, unbuilt = copy.build() if _starts_with(messages, first) else [], list[int]()
        for message in messages[len(items) :]:
            known = self._by_id.get(message.id)
            if not (known and identical(known.message, message)):
                item = _restored(message, serde)
                self._remember(key := _key(item, serde), _Converted(key, message))
            elif known.key.startswith(_USUAL):
                known.message, item = message, ormsgpack.unpackb(known.key[1:])
                unbuilt.append(len(items))
            else:
                known.message, item = message, _restored(message, serde)
            items.append(item)
        for index, item in zip(unbuilt, built([items[index] for index in unbuilt]), strict=True):
            items[index] = item
        return items

    def _convert(self, item: Any, key: bytes, serde: SerializerProtocol, number: int = 0) -> _Converted:
        id = f"auto-{blake2b(b'%d %b' % (number, key), digest_size=8).hexdigest()}"
        with suppress(StateValidationError):
            id = id if number else check_id(item.get("id") if type(item) is dict else item.id, "id")
        message = _stored(item, id, serde)
        if _key(item, serde) != key:  # The next node is editing it on another thread.
            return _Converted(_OTHER, message)
        self._remember((key, number) if number else key, converted := _Converted(key, message))
        return converted

    def _remember(self, name: bytes | tuple[bytes, int], converted: _Converted) -> None:
        self._by_key.setdefault(name, converted)
        self._by_id[converted.message.id] = converted
        self.weight += 1000 + 4 * len(converted.key)


class Conversations:
    """The conversations that were used last. The newest stays even if it is over the limit."""

    def __init__(self) -> None:
        self._held: OrderedDict[str, tuple[Conversation, int]] = OrderedDict()
        self._weight, self._lock = 0, threading.Lock()

    def of(self, thread_id: str) -> Conversation:
        with self._lock:
            conversation, counted = self._held.pop(thread_id, (Conversation(), 0))
            self._held[thread_id] = conversation, (weight := conversation.weight)
            self._weight += weight - counted
            while self._weight > _CACHE_BYTES and len(self._held) > 1:
                self._weight -= self._held.popitem(last=False)[1][1]
            return conversation

    def drop(self, thread_id: str) -> None:
        with self._lock:
            self._weight -= self._held.pop(thread_id, (None, 0))[1]


def _starts_with(messages: Sequence[Message], first: Sequence[Message]) -> bool:
    return len(messages) >= len(first) and all(map(is_, messages, first))


def _is_usual(item: Any) -> bool:
    return CLASSES.get(getattr(item, "type", "")) is type(item) and not item.__pydantic_extra__


def _key(item: Any, serde: SerializerProtocol) -> bytes:
    if not _is_usual(item):
        return _OTHER + (packed(item) or to_json(encode(item, serde)))
    return _USUAL + data if (data := packed(vars(item))) else _OTHER + to_json([_fields(item, serde)])


def _fields(item: lc.BaseMessage, serde: SerializerProtocol) -> dict[str, Any]:
    return {name: encode(value, serde) for name, value in vars(item).items()}


def _stored(item: Any, id: str, serde: SerializerProtocol) -> Message:
    message = replace(_readable(item), id=id)
    if not _is_usual(item) or type(plain := to_langchain(message)) is not type(item):
        return replace(message, metadata={_WHOLE: encode(item, serde)})
    implied = _fields(plain, serde)
    rest = {k: v for k, v in _fields(item, serde).items() if to_json(v) != to_json(implied.get(k))}
    return replace(message, metadata={_FIELDS: rest}) if rest else message


def _readable(item: Any) -> Message:
    """Return as much of any message as a session can show."""
    return _as_shown(item) or Message("assistant", clean_text(str(item)))


def _as_shown(item: Any) -> Message | None:
    with suppress(*_MISFITS):
        [given] = lc.convert_to_messages([item])
        with suppress(*_MISFITS):
            return as_message(given)
        with suppress(*_MISFITS):
            return as_message(given.model_copy(update={"content": str(given.text), "id": None, "name": None}))
        return Message("assistant", clean_text(str(given.text)))
    return None


def _restored(message: Message, serde: SerializerProtocol) -> Any:
    """The metadata has the graph's own form of the message, unless an outside edit has outdated that."""
    if _WHOLE in message.metadata:
        item = decode(message.metadata[_WHOLE], serde)
        if not _is_edited(message, item):
            return item
        if type(item) is dict:
            return _without_words(item) | message.to_openai()
        edited = vars(to_langchain(message))
        return item.model_copy(
            update={name: edited[name] for name in _WORDS if name in edited.keys() & vars(item)}
        )
    item, fields = to_langchain(message), decode(dict(message.metadata.get(_FIELDS, {})), serde)
    if not fields.keys().isdisjoint(_WORDS) and _is_edited(message, item.model_copy(update=fields)):
        fields = _without_words(fields)
    vars(item).update(fields)
    return item


def _is_edited(message: Message, original: Any) -> bool:
    def words(message: Message) -> object:  # A call that had no id gets a random one.
        calls = [(call.name, call.arguments) for call in message.tool_calls]
        return message.content, calls, message.role if type(original) is dict else None

    return (shown := _as_shown(original)) is not None and words(shown) != words(message)


def _without_words(fields: dict[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in fields.items() if name not in _WORDS}
