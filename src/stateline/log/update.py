"""An update: what a caller, a tool or a queued input asks to change."""

import contextlib
import json
from collections.abc import Mapping, Sequence, Set
from dataclasses import dataclass
from hashlib import blake2b
from typing import Any

from stateline.state import limits
from stateline.state.errors import StateValidationError
from stateline.state.merge import patched
from stateline.state.messages import Message, RemoveMessage, as_messages
from stateline.state.schema import MEMORY, Schema
from stateline.state.values import (
    DELETE,
    Json,
    Path,
    Whole,
    check_depth,
    dotted,
    looks_generated,
    plain,
    plain_key,
)

Patch = Mapping[str, Any]


@dataclass(frozen=True, slots=True)
class Update:
    """What a caller asks to change in one commit. A field that is None stays as it is."""

    memory: Patch | None = None
    messages: Sequence[Message | RemoveMessage] = ()
    goto: object = None
    config: Patch | None = None
    metadata: Patch | None = None
    fresh: bool = False
    """The messages' ids were generated just now, so the log need not be searched for them."""
    role: str | None = None

    @classmethod
    def of(
        cls,
        memory: object = None,
        messages: object = None,
        goto: object = None,
        config: object = None,
        metadata: object = None,
        role: object = None,
    ) -> "Update":
        """Check a caller's arguments, and make an update of them."""
        if goto is not None and goto is not DELETE:
            limits.check_id(goto, "goto")
        checked = () if messages is None else as_messages(messages)
        return cls(
            as_patch(memory, "memory"),
            checked,
            goto,
            as_patch(config, "config"),
            as_patch(metadata, "metadata"),
            role=None if role is None else limits.check_id(role, "role"),
        )

    def to_json(self) -> dict[str, Json]:
        parts = {name: pack(patch, (name,)) for name in _PATCHES if (patch := getattr(self, name))}
        if self.messages:
            parts["messages"] = [m.pack() if isinstance(m, Message) else m.id for m in self.messages]
        if self.role:
            parts["role"] = [self.role]
        return parts if self.goto is None else parts | {"goto": pack(self.goto, ("goto",))}

    @classmethod
    def from_json(cls, parts: Mapping[str, Json]) -> "Update":
        messages = [
            RemoveMessage(m) if type(m) is str else Message.unpack(m) for m in parts.get("messages", ())
        ]
        return cls(messages=messages, **{k: unpack(part) for k, part in parts.items() if k != "messages"})

    def digest(self, *more: Json) -> str:
        """A hash that is equal for a resent request. It leaves out the message ids that were generated."""
        parts = self.to_json()
        parts["messages"] = [
            m | {"id": None} if type(m) is dict and looks_generated(m["id"]) else m
            for m in parts.get("messages", ())
        ]
        return digest(parts, *more)


NO_UPDATE = Update()
MAIN = "main"
"""The role of the agent itself. A document with no `role` has this one."""
_PATCHES = ("memory", "config", "metadata")


ERASED_DIGEST = "redacted"
"""It stands for a digest that a redaction removed, and matches any request."""


def digest(*request: Json) -> str:
    return blake2b(json.dumps(request, sort_keys=True).encode(), digest_size=8).hexdigest()


def initial_memory(schema: Schema, *layers: object) -> Json:
    """Merge each patch over those before it, without reducers. A whole memory replaces them."""
    memory: Json = {}
    for layer in layers:
        if layer is None or isinstance(layer, Mapping):
            memory = patched(memory, layer or {}, MEMORY, schema.shape, reduce=False)
        else:
            memory = schema.dump(layer)
    return memory


def split_shared(schema: Schema, patch: Patch) -> tuple[Patch, Patch]:
    """Split a patch into the session's own fields and the shared ones, which creation would only fill."""
    names = {name for each in schema.shared.values() for name in each}
    shared = {key: value for key, value in patch.items() if schema.shape.name(key) in names}
    return {key: value for key, value in patch.items() if key not in shared}, shared


def as_patch(patch: object, name: str) -> Patch | None:
    if patch is None or isinstance(patch, Mapping):
        return patch
    advice = "; to replace the whole memory, use `set`" if name == "memory" else ""
    raise StateValidationError.at(
        name, f"must be a dict of what to change, not {type(patch).__name__}{advice}"
    )


def pack(patch: object, path: Path) -> Json:
    """A patch as JSON: an object is merged, `[value]` replaces, and `[]` deletes.

    `[value, kind]` keeps a type that a reducer or the schema treats differently from its JSON.
    """
    if patch is DELETE:
        return []
    if isinstance(patch, bytes):
        return [patch.hex(), "bytes"]
    if not isinstance(patch, Mapping | list | tuple | Set):
        return [plain(patch.value if isinstance(patch, Whole) else patch, path)]
    check_depth(path)
    if isinstance(patch, Mapping):
        return {(name := plain_key(key, path)): pack(item, (*path, name)) for key, item in patch.items()}
    limits.check_size(2 * len(patch), limits.MEMORY_BYTES, dotted(path))  # Refuse before the long walk.
    items = [pack(item, (*path, index)) for index, item in enumerate(patch)]
    if isinstance(patch, Set):
        return [sorted(items, key=json.dumps), "set"]
    return [items, "tuple" if isinstance(patch, tuple) else "list"]


def unpack(packed: Json) -> Any:
    match packed:
        case []:
            return DELETE
        case [text, "bytes"]:
            return bytes.fromhex(text)
        case [members, kind]:
            items = [unpack(member) for member in members]
            with contextlib.suppress(TypeError):  # Frozen models come back as JSON, which no set holds.
                return {"list": list, "tuple": tuple, "set": frozenset}[kind](items)
            return items
        case [value]:
            return Whole(value) if isinstance(value, dict) else value
    return {key: unpack(item) for key, item in packed.items()}
