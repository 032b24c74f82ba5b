"""Which parts of a document, a message and a note are the user's words. Ids and our own keys stay.

A rule says what to do with a value. For a list, it applies to each item.
"""

import re
from collections.abc import Callable
from dataclasses import dataclass
from enum import Enum
from typing import Any

from stateline.log.commit import Doc
from stateline.sessions.redaction.text import MARK, leaf, parsed, renamed
from stateline.state.results import RAISED, UNSAVED
from stateline.state.shape import FREE, Shape
from stateline.state.values import MISSING, Json

Redact = Callable[[str], str]


class _Kind(Enum):
    KEEP = "nothing is redacted"
    TEXTS = "strings are redacted, but neither keys nor numbers"
    DATA = "strings, keys and numbers are redacted"


KEEP, TEXTS, DATA = _Kind


@dataclass(frozen=True)
class _Memory:
    """Like `DATA`, but the names of a schema's fields stay."""

    shape: Shape
    has_fields: bool = False
    """All keys here are fields, even if today's schema is unknown or lacks them."""


Rule = _Kind | _Memory | dict[str, Any] | Callable[[Redact, Json], Json]
"""A dict has a rule for each key, and under "*" one for the others. That is `TEXTS` if it is left out."""

# Readers tell a tool's exception and an approver's arguments by these, and hide them from end users.
_REMARKS = re.compile(
    f"((?:Error: )?{RAISED} |\\[The approver changed the arguments to |\n\\[{re.escape(UNSAVED)} )"
)
_PAYLOADS = ("data", "file_data", "format", "detail")
# The LangGraph saver tags the values that are not JSON with a `$type`. These kinds have no readable text.
_ENCODED = ("bytes", "float", "int", "messages", "serialized", "text")


def redacted(redact: Redact, rule: Rule, value: Json, old: Json = MISSING, done: Json = None) -> Json:
    """Return the same object if nothing changes. What `value` shares with `old` is taken from `done`."""
    if value is old:
        return done
    if rule is KEEP:
        return value
    if callable(rule):
        return rule(redact, value)
    if isinstance(value, dict):
        return _object(redact, rule, value, *((old, done) if isinstance(old, dict) else ({}, {})))
    if isinstance(value, list):
        item_rule = _Memory(rule.shape.items) if isinstance(rule, _Memory) else rule
        pairs = list(zip(old, done, strict=True)) if isinstance(old, list) else []
        by_id = {id(pair[0]): pair for pair in pairs}  # An item may have moved.
        items = [
            redacted(redact, item_rule, item, *by_id.get(id(item), pairs[at] if at < len(pairs) else ()))
            for at, item in enumerate(value)
        ]
        return value if all(new is item for new, item in zip(items, value, strict=True)) else items
    return leaf(value, redact) if isinstance(value, str) or _has_data(rule) else value


def _object(redact: Redact, rule: Rule, value: Json, old: Json, done: Json) -> Json:
    if value.get("$type") in _ENCODED:
        return value
    names, result, is_same = dict(zip(old, done, strict=True)), dict[str, Json](), True
    if isinstance(rule, _Memory):
        rule = _Memory(rule.shape.variant(value), rule.has_fields)
    for key, item in value.items():
        if key in names and item is old[key]:
            name, new = names[key], done[names[key]]
        else:
            is_kept, inner = _child(rule, key)
            name = names.get(key) or (key if is_kept else renamed(key, redact(key), result, done, value))
            new = redacted(redact, inner, item, *((old[key], done[names[key]]) if key in names else ()))
        while name in result:  # The user has since written the very name that another key was given.
            name += MARK
        result[name], is_same = new, is_same and name == key and new is item
    return value if is_same else result


def _child(rule: Rule, key: str) -> tuple[bool, Rule]:
    """Whether a key stays, and the rule for its value."""
    if key in ("$type", "$value"):
        return True, KEEP if key == "$type" else rule
    if isinstance(rule, _Memory):
        return rule.has_fields or rule.shape.name(key) in rule.shape.fields, _Memory(rule.shape.child(key))
    if isinstance(rule, dict):
        others: Rule = rule.get("*", TEXTS)
        return (True, rule[key]) if key in rule else (others is not DATA, others)
    return rule is not DATA, rule


def _has_data(rule: Rule) -> bool:
    return rule is DATA or isinstance(rule, _Memory)


def _keeping(*keys: str) -> dict[str, Any]:
    return dict.fromkeys(keys, KEEP)


def _arguments(redact: Redact, text: str) -> str:
    """Providers refuse a conversation whose calls are not JSON."""
    new = redact(text)
    return "{}" if new is not text and parsed(new) is None and parsed(text) is not None else new


def message(redact: Redact, packed: Json) -> Json:
    """`packed` is a message as it is stored, or the id of one that is removed."""
    if not isinstance(packed, dict):
        return packed
    new = dict(redacted(redact, _MESSAGE, packed))
    if isinstance(content := packed.get("content"), list):
        new["content"] = _parts(redact, content)
    elif content:
        pieces = _REMARKS.split(content) if packed["role"] == "tool" else [content]
        new["content"] = "".join(piece if at % 2 else redact(piece) for at, piece in enumerate(pieces))
    if calls := packed.get("tool_calls"):
        new["tool_calls"] = [[name, _arguments(redact, arguments), id] for name, arguments, id in calls]
    # Reasoning is signed, so it cannot be edited. It may also hold the message's text, encrypted.
    if (opaque := packed.get("opaque")) and (
        new != packed or redacted(redact, TEXTS, opaque["data"]) != opaque["data"]
    ):
        del new["opaque"]
    return packed if new == packed else new


def _parts(redact: Redact, parts: list[Json]) -> list[Json]:
    new = [_part(redact, part) for part in parts]
    whole = "".join(part["text"] for part in new if part["type"] == "text")
    if (joined := redact(whole)) is whole:
        return new
    return [{"type": "text", "text": joined}, *(part for part in new if part["type"] != "text")]


def _part(redact: Redact, part: Json) -> Json:
    """An attachment goes whole if its address or name matches. Its encoded bytes are no text."""
    if (kind := part["type"]) in ("text", "refusal"):
        return redacted(redact, _keeping("type", "cache_control"), part)
    about = [v for key, v in part[kind].items() if key not in _PAYLOADS and not str(v).startswith("data:")]
    return part if redacted(redact, TEXTS, about) is about else {"type": "text", "text": MARK}


def _patch(rule: Rule) -> Rule:
    """The rule for a queued patch, in the form that `Update.to_json` gives it."""

    def redact_patch(redact: Redact, packed: Json) -> Json:
        new: Json
        match packed:
            case dict():
                new, own = {}, rule
                if isinstance(rule, _Memory):
                    own = _Memory(rule.shape.variant(packed), rule.has_fields)
                for key, item in packed.items():
                    is_kept, inner = _child(own, key)
                    name = key if is_kept else renamed(key, redact(key), new, packed)
                    new[name] = redacted(redact, _patch(inner), item)
            case [digits, "bytes"]:
                text = bytes.fromhex(digits).decode(errors="replace")
                new = (
                    packed
                    if rule is KEEP or (clean := redact(text)) is text
                    else [clean.encode().hex(), "bytes"]
                )
            case [members, kind]:
                inner = _Memory(rule.shape.items) if isinstance(rule, _Memory) else rule
                new = [[redacted(redact, _patch(inner), member) for member in members], kind]
            case _:
                new = [redacted(redact, rule, value) for value in packed]
        return packed if new == packed else new

    return redact_patch


def _messages(redact: Redact, packed: Json) -> Json:
    return packed if (new := [message(redact, each) for each in packed]) == packed else new


_MESSAGE = _keeping("id", "role", "content", "tool_calls", "tool_call_id", "name", "status", "opaque") | {
    "metadata": {"langgraph_fields": TEXTS, "langgraph_message": TEXTS, "*": DATA}
}
_CONFIG = _keeping("model", "enabled_tools", "disabled_tools", "history_limit") | {
    "instructions": DATA,
    "*": DATA,
}
_TRIGGER = {"name": KEEP, "body": DATA}
_DECISION = _keeping("call", "by") | {"arguments": DATA, "answer": DATA}
_POSITION = _keeping("phase", "tools", "finished") | {"trigger": _TRIGGER}
_TURN = _keeping(
    "id", "decided", "timer", "output", "client_tools", "stop", "route", "detoured", "already_called"
) | {
    "trigger": _TRIGGER,
    "rehear": {"node": KEEP, "flow": _POSITION},
}
_CALL = _keeping("tool", "id", "state", "turn", "asked", "repeats", "request", "role", "schema") | {
    "already_called": KEEP,
    "arguments": _arguments,
    "answer": DATA,
    "early_answer": DATA,
    "forward": _DECISION,
}
_CALL["below"] = {"*": {"via": KEEP, "call": _CALL}}


def _channel_writes(redact: Redact, writes: Json) -> Json:
    return [[channel, redacted(redact, DATA, value)] for channel, value in writes]


_CHECKPOINT = _keeping(
    "ns", "id", "parent", "high", "rest", "names", "sent", "for", "task", "path", "hide"
) | {
    "metadata": _keeping("source", "parents"),
    "internal": {"*": {"*": DATA}},
    "writes": _channel_writes,
    "lists": _keeping("id", "role", "tool_call_id", "type"),
}
_CHECKPOINT["early"] = _CHECKPOINT

NOTE = {
    **_keeping(
        "ended", "model", "queued", "joined", "timer", "trigger", "denied", "said", "cancelled", "repeats"
    ),
    **_keeping("called", "heard", "merged", "claimed", "copied", "session", "branch", "scope"),
    **_keeping("_shared", "_source", "_sent", "_secrets"),  # `replay.py` sees to these.
    "answer": DATA,
    "app": {"langgraph": _CHECKPOINT, "*": DATA},
    "asked": _keeping("call"),
    "decision": _DECISION,
    "guardrails": _keeping("guardrail", "kind", "action"),
    "request": _keeping("id", "call") | {"arguments": DATA},
}


def memory_rule(doc: Doc, shape: Shape = FREE) -> Rule:
    return _Memory(shape, doc["schema"]["declared"])


def document_rule(memory: Rule) -> Rule:
    update = {
        "memory": _patch(memory),
        "config": _patch(_CONFIG),
        "metadata": _patch(DATA),
        "messages": _messages,
    }
    queued = {"author": KEEP, "about": _TURN, "handed": _TURN, "update": update | _keeping("goto", "role")}
    return {
        **_keeping("schema", "type", "goto", "node", "role", "shared", "context", "secrets"),
        "memory": memory,
        "config": _CONFIG,
        "metadata": DATA,
        "calls": {"*": _CALL},
        "queue": {"*": queued},
        "turn": _TURN,
        "failed": _TURN,
        "flow": _POSITION,
        "timers": {"*": {"trigger": _TRIGGER}},
        "summary": _keeping("kept"),
        "deferred": _keeping("in", "call") | {"changes": _changes(memory), "fields": _field_patches},
    }


def _field_patches(redact: Redact, fields: Json) -> Json:
    new = [[path, redacted(redact, _patch(DATA), patch)] for path, patch in fields]
    return fields if new == fields else new


def _changes(rule: Rule) -> Rule:
    return lambda redact, listed: listed if (new := changes(redact, rule, listed)) == listed else new


def changes(redact: Redact, rule: Rule, listed: list[Json]) -> list[Json]:
    """Redact changes to a value that has this rule, where that value is not at hand."""
    result = []
    for op, path, value in listed:
        inner, names = rule, []
        for key in path:
            is_kept, inner = _child(inner, key)
            names.append(key if is_kept or isinstance(key, int) else redact(key))
        result.append([op, names, redacted(redact, inner, value)])
    return result
