"""Messages, and their form as OpenAI chat dicts."""

import json
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from itertools import starmap
from typing import Any, Literal, NoReturn, Self, TypeVar, get_args

from pydantic import BaseModel
from pydantic_core import to_json

from stateline.state import limits
from stateline.state.errors import StateValidationError, suggest
from stateline.state.frozen import EMPTY, frozen
from stateline.state.langchain import from_langchain, langchain_classes
from stateline.state.values import Json, Path, clean_text, copy, dotted, new_id, plain

MessageRole = Literal["system", "developer", "user", "assistant", "tool"]
Content = str | list[dict[str, Any]] | None
M = TypeVar("M", bound="Message")

STATUS = "status"
"""The key under which a stored tool result has its status. `results.Result` reads and writes it."""

_ROLES = get_args(MessageRole)
_KEYS = ("id", "role", "content", "tool_calls", "tool_call_id", "name", "interrupted", "opaque", "metadata")
_EXTRA_KEYS = (
    *("refusal", "annotations", "audio", "function_call", "weight"),
    *("reasoning", "reasoning_content", "reasoning_details", "provider_specific_fields"),
)
MESSAGE_KEYS = frozenset((*_KEYS, *_EXTRA_KEYS))
_PARTS = {"text": str, "refusal": str, "image_url": dict, "file": dict, "input_audio": dict}

_new, _set = object.__new__, object.__setattr__


@dataclass(frozen=True, slots=True, init=False)
class ToolCall:
    """A model's request to run a tool. In a test, make one with `ToolCall("refund", {"amount": 5})`."""

    name: str
    """The tool's name."""
    arguments: str
    """The arguments as JSON text, exactly as the model wrote them. The text may not be valid JSON."""
    id: str
    """The model's id for the call, which the result has as its `tool_call_id`. By default, a random one."""

    def __init__(self, name: str, arguments: str | Mapping[str, Any] = "{}", id: str | None = None) -> None:
        if not isinstance(arguments, str):
            arguments = json.dumps(plain(arguments, ("arguments",)), ensure_ascii=False)
        _set(self, "name", name)
        _set(self, "arguments", arguments)
        _set(self, "id", id or f"call_{new_id()}")

    def to_openai(self) -> dict[str, Any]:
        """Return the call in the form of OpenAI's Chat Completions API."""
        function = {"name": self.name, "arguments": self.arguments}
        return {"id": self.id, "type": "function", "function": function}


@dataclass(frozen=True)
class Message:
    """One immutable message of a conversation."""

    role: MessageRole
    """Who speaks: `"user"`, `"assistant"`, `"tool"` for a tool's result, `"system"` or `"developer"`."""
    content: Content = None
    """Text, or a list of OpenAI content parts such as text, images and files.

    It is `None` in an assistant's message that only calls tools. `text` gives the text in every case.
    """
    tool_calls: tuple[ToolCall, ...] = ()
    """The tools that an assistant's message calls."""
    tool_call_id: str | None = None
    """In a tool's result, the `id` of the `ToolCall` that it answers."""
    name: str | None = None
    """In a tool's result, the tool's name. In a reply by an agent that has roles, the role's name."""
    id: str = field(default_factory=new_id)
    """The message's id, by default a random one. Writing a message with a known id replaces the old one."""
    interrupted: bool = False
    """Whether the text was cut short: by a cancel, a caller who spoke over it, a broken stream or a limit."""
    opaque: Mapping[str, Any] | None = field(default=None, repr=False)
    """Data such as reasoning that is sent back only to the model that made it: `{"model": …, "data": …}`."""
    extra: Mapping[str, Any] | None = field(default=None, repr=False)
    """The other keys of the OpenAI dict that the message was made from, such as `annotations`."""
    metadata: Mapping[str, Any] = field(default=EMPTY, repr=False, hash=False)
    """Your own JSON about the message. It is stored and exported, and never sent to a model."""

    @property
    def text(self) -> str:
        """The text of the content, without images and files. It is empty if there is none."""
        if isinstance(self.content, list):
            return "".join(part["text"] for part in self.content if part["type"] == "text")
        return self.content or ""

    def to_openai(self) -> dict[str, Any]:
        """Return the message as a dict in the form of OpenAI's Chat Completions API."""
        chat: dict[str, Any] = {"role": self.role, "content": copy(self.content)}
        if self.tool_calls:
            chat["tool_calls"] = [call.to_openai() for call in self.tool_calls]
        if self.tool_call_id is not None:
            chat["tool_call_id"] = self.tool_call_id
        if self.name is not None:
            chat["name"] = self.name
        return chat | copy(self.extra) if self.extra else chat

    def to_json(self) -> dict[str, Any]:
        """Return the OpenAI dict with Stateline's own keys too. Any call that takes messages takes this."""
        marks = {
            "interrupted": self.interrupted,
            "opaque": copy(self.opaque),
            "metadata": copy(self.metadata),
        }
        return {"id": self.id, **self.to_openai(), **{key: mark for key, mark in marks.items() if mark}}

    def pack(self) -> dict[str, Json]:
        """The stored form, which leaves out what is empty."""
        packed = {k: v for k, v in vars(self).items() if v or (k == "content" and v is not None)}
        if self.tool_calls:
            packed["tool_calls"] = [[call.name, call.arguments, call.id] for call in self.tool_calls]
        return packed

    @classmethod
    def unpack(cls, packed: dict[str, Json]) -> Self:
        return adopt_message(packed.copy(), cls)


def identical(a: Message, b: Message) -> bool:
    """Like `==`, but 1, 1.0 and True differ, and so do objects whose keys are in another order."""
    if a is b or a != b:
        return a is b
    parts = [(m.metadata, m.opaque, m.extra, isinstance(m.content, list) and m.content) for m in (a, b)]
    return not any(parts[0]) or to_json(parts[0]) == to_json(parts[1])


def adopt_message(fields: dict[str, Json], cls: type[M]) -> M:
    """Like `Message.unpack`, but the message keeps the dict, so the caller must not use it again."""
    # Skip the frozen dataclass's __init__, which would be most of the cost of reading a conversation.
    message = _new(cls)
    _set(message, "__dict__", fields)
    if "tool_calls" in fields:
        fields["tool_calls"] = tuple(starmap(ToolCall, fields["tool_calls"]))
    if "opaque" in fields or "extra" in fields or type(fields.get("content")) is list:
        fields.update({key: frozen(fields.get(key)) for key in ("content", "opaque", "extra")})
    if "metadata" in fields:
        fields["metadata"] = frozen(fields["metadata"])
    return message


@dataclass(frozen=True)
class RemoveMessage:
    """Pass this among the messages to write, to remove the message that has this id."""

    id: str
    """The id of the message to remove."""


MessageLike = Message | RemoveMessage | Mapping[str, Any] | BaseModel


def as_messages(values: object, name: str = "messages") -> list[Message | RemoveMessage]:
    """Checked, private copies of one message or several."""
    if isinstance(values, Message | RemoveMessage | Mapping | BaseModel):
        values = [values]
    if isinstance(values, str | bytes) or not isinstance(values, Iterable):
        _refuse((name,), f"must be a list of messages, not {type(values).__name__}")
    return [
        RemoveMessage(limits.check_id(value.id, f"{name}.{index}.id"))
        if isinstance(value, RemoveMessage) or "RemoveMessage" in langchain_classes(value)
        else as_message(value, (name, index))
        for index, value in enumerate(values)
    ]


def as_message(value: object, path: Path = ("message",)) -> Message:
    status = None
    if isinstance(value, Message):
        status = vars(value).get(STATUS)
        value = {**vars(value), **(value.extra or {}), "extra": None, STATUS: None}
    elif isinstance(value, BaseModel):
        value = from_langchain(value) if langchain_classes(value) else value.model_dump(exclude_none=True)
    if not isinstance(value, Mapping):
        example = '{"role": "user", "content": "…"}'
        _refuse(path, f"must be a message such as {example}, not {type(value).__name__}")
    for key, item in value.items():
        if key not in MESSAGE_KEYS and item is not None:
            _refuse((*path, key), "is not a key of a message" + suggest(key, _KEYS))
    role: Any = value.get("role")
    if role not in _ROLES:
        _refuse((*path, "role"), f"must be one of {', '.join(_ROLES)}" + suggest(role, _ROLES))
    ids = {
        key: limits.check_id(value[key], dotted((*path, key)))
        for key in ("id", "tool_call_id", "name")
        if value.get(key) is not None
    }
    if (role == "tool") != ("tool_call_id" in ids):
        _refuse((*path, "tool_call_id"), "belongs on every tool message, and on no other")
    opaque = plain(value.get("opaque"), (*path, "opaque"))
    if opaque is not None and not (isinstance(opaque, dict) and opaque.keys() == {"model", "data"}):
        _refuse((*path, "opaque"), "must be an object of `model` and `data`")
    metadata = plain(value.get("metadata"), (*path, "metadata"))
    if not isinstance(metadata, dict | None):
        _refuse((*path, "metadata"), f"must be an object, not {type(metadata).__name__}")
    message = Message(
        role,
        frozen(_content(value.get("content"), role, (*path, "content"))),
        _tool_calls(value.get("tool_calls") or (), role, (*path, "tool_calls")),
        tool_call_id=ids.get("tool_call_id"),
        name=ids.get("name"),
        id=ids.get("id") or new_id(),
        interrupted=bool(value.get("interrupted")),
        opaque=frozen(opaque),
        extra=frozen({key: plain(value[key], (*path, key)) for key in _EXTRA_KEYS if key in value}) or None,
        metadata=frozen(metadata) or EMPTY,
    )
    if status:
        vars(message)[STATUS] = status
    limits.check_size(len(to_json(message.pack())), limits.MESSAGE_BYTES, dotted(path))
    return message


def keyed_calls(reply: Message) -> dict[str, ToolCall]:
    """A reply's calls by key. Providers reuse their ids, so Stateline knows a call by its place instead.

    The key is also the id of the call's result.
    """
    return {f"{reply.id}.{index}": call for index, call in enumerate(reply.tool_calls)}


class CallKeys:
    """Pairs results with calls, as it is given a conversation's messages in order.

    An imported result's id is not its call's key. It answers the latest reply that used its `tool_call_id`.
    If several calls of that reply share the id, their results are taken to be in the same order.
    """

    def __init__(self) -> None:
        self._by_provider_id: dict[str | None, list[str]] = {}
        self._by_result_id: dict[str, str] = {}

    def add(self, reply: Message) -> dict[str, ToolCall]:
        """Take note of a reply's calls, and return them by key."""
        calls = keyed_calls(reply)
        self._by_provider_id |= {call.id: [] for call in calls.values()}
        for key, call in calls.items():
            self._by_provider_id[call.id].append(key)
            self._by_result_id[key] = key
        return calls

    def answered_by(self, result: Message) -> str | None:
        """The key of the call that a message answers, if that call was added."""
        unanswered = self._by_provider_id.get(result.tool_call_id, [])
        key = self._by_result_id.get(result.id) or next(iter(unanswered), None)
        if key in unanswered:
            unanswered.remove(key)
            self._by_result_id[result.id] = key
        return key


def text_message(role: MessageRole, text: str, path: Path, id: str | None = None) -> Message:
    """The same as `as_message` for a message of plain text, but faster."""
    if type(text) is not str or len(text) > limits.MESSAGE_BYTES // 8:
        return as_message({"role": role, "content": text, "id": id}, path)
    return Message.unpack({"role": role, "content": clean_text(text), "id": id or new_id()})


def _content(content: object, role: str, path: Path) -> Json:
    if isinstance(content, str):
        limits.check_size(len(content), limits.MESSAGE_BYTES, dotted(path))
        return plain(content, path)
    if content is None and role == "assistant":
        return None
    if not isinstance(content, list | tuple):
        _refuse(path, f"must be text or a list of parts, not {type(content).__name__}")
    parts: list[Json] = [
        {"type": "text", "text": part} if isinstance(part, str) else part for part in plain(content, path)
    ]
    for index, part in enumerate(parts):
        kind = part.get("type") if isinstance(part, dict) else None
        if not isinstance(kind, str) or kind not in _PARTS:
            _refuse((*path, index, "type"), f"must be one of {', '.join(_PARTS)}")
        if kind == "image_url" and isinstance(part.get(kind), str):
            part[kind] = {"url": part[kind]}
        if not isinstance(part.get(kind), _PARTS[kind]):
            _refuse((*path, index, kind), "must be text" if _PARTS[kind] is str else "must be an object")
    return parts


def _tool_calls(calls: object, role: str, path: Path) -> tuple[ToolCall, ...]:
    if not isinstance(calls, list | tuple) or (calls and role != "assistant"):
        _refuse(path, "must be a list, on an assistant message")
    checked = []
    for index, call in enumerate(calls):
        call = call.to_openai() if isinstance(call, ToolCall) else call
        function = call.get("function") if isinstance(call, Mapping) else None
        if not isinstance(function, Mapping) or not isinstance(function.get("name"), str):
            _refuse((*path, index, "function"), "must be an object of `name` and `arguments`")
        arguments = function.get("arguments", "{}")
        if not isinstance(arguments, str | Mapping):
            _refuse((*path, index, "function", "arguments"), "must be JSON text")
        if not isinstance(call.get("id"), str):
            _refuse((*path, index, "id"), "must be text")
        arguments = clean_text(arguments) if isinstance(arguments, str) else arguments
        checked.append(ToolCall(clean_text(function["name"]), arguments, clean_text(call["id"])))
    return tuple(checked)


def _refuse(path: Path, text: str) -> NoReturn:
    raise StateValidationError.at(dotted(path), text)
