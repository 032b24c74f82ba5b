"""Importing and exporting conversations in OpenAI's chat format.

A conversation gets the history that an agent would have written, so turns, forks and rewinds work on it.
"""

import contextlib
import json
from collections.abc import AsyncIterator, Callable, Mapping, Sequence
from dataclasses import dataclass
from hashlib import blake2b
from typing import Any, Literal

from stateline.log import writer
from stateline.log.transaction import Transaction
from stateline.log.update import Update, initial_memory
from stateline.sessions.session import Session
from stateline.sessions.sessions import Sessions
from stateline.state import limits
from stateline.state.errors import (
    DamageError,
    SessionExistsError,
    SessionNotFoundError,
    StateValidationError,
    suggest,
)
from stateline.state.messages import Message, as_message
from stateline.state.values import Json, Path, copy, dotted, new_id, plain
from stateline.stores import Query

Outcome = Literal["imported", "unchanged", "conflict"]

_KEYS = ("id", "messages", "metadata")


@dataclass(frozen=True)
class Conversation:
    id: str
    messages: Sequence[Message]
    metadata: Mapping[str, Json]

    @classmethod
    def of(cls, value: Json, path: Path = ()) -> "Conversation":
        """Check an object with `messages`, or a bare list of them. `path` names it in errors."""
        if isinstance(value, list):
            id, messages, metadata = None, _messages(value, path), {}
        elif isinstance(value, dict):
            id, metadata = value.get("id"), _metadata(value, path)
            messages = _messages(value.get("messages"), (*path, "messages"))
        else:
            raise _refused(path, 'must be a conversation such as {"id": "a", "messages": […]}')
        if id is None:
            content = json.dumps([_chat(messages), metadata], sort_keys=True)
            id = "import-" + blake2b(content.encode(), digest_size=8).hexdigest()
        return cls(
            limits.check_id(str(id) if type(id) is int else id, dotted((*path, "id"))), messages, metadata
        )

    def is_in(self, messages: Sequence[Message], metadata: Mapping[str, Json]) -> bool:
        """Whether a stored session is this conversation. It may have more metadata, which exports omit."""
        return _chat(self.messages) == _chat(messages) and self.metadata.items() <= metadata.items()


async def add(sessions: Sessions[Any], conversation: Conversation) -> Outcome:
    """Store the whole conversation as a new session. One that has its id is left as it is."""
    ledger = sessions.ledger

    def intent(tx: Transaction) -> None:
        tx.author = "import"
        tx.create(initial_memory(ledger.versions.schema, None))
        tx.update(Update(metadata=conversation.metadata))
        tx.seal()
        _replay(tx, conversation.messages)

    try:
        await writer.create(ledger, ledger.new_session(conversation.id, None, None), intent)
    except SessionExistsError:
        state = await sessions.open(conversation.id).get()
        return "unchanged" if conversation.is_in(state.messages, state.metadata) else "conflict"
    return "imported"


async def export(session: Session[Any]) -> dict[str, Json]:
    return {"id": session.id, "messages": _chat((await session.get()).messages)}


async def export_all(
    sessions: Sessions[Any], branch: str, on_damage: Callable[[DamageError], None]
) -> AsyncIterator[dict[str, Json]]:
    """Every readable session that has this branch. The oldest comes first, so an import keeps the order."""
    # List the ids in one query, since paging by activity would miss a session that is written to meanwhile.
    for row in reversed(await sessions.ledger.rows(Query(sessions.name, name=branch))):
        try:
            with contextlib.suppress(SessionNotFoundError):  # It was erased after it was listed.
                yield await export(sessions.open(row.branch.session, branch))
        except DamageError as error:
            on_damage(error)


def _replay(tx: Transaction, messages: Sequence[Message]) -> None:
    tools: dict[str | None, str] = {}  # By call id. Providers reuse ids, so the latest call counts.
    for message, following in zip(messages, [*messages[1:], None], strict=False):
        tools |= {call.id: call.name for call in message.tool_calls}
        tool = tools.get(message.tool_call_id) or message.name or "unknown"
        tx.author = {"user": "user", "assistant": "model", "tool": f"tool:{tool}"}.get(message.role, "import")
        if message.role == "user":
            tx.turn = new_id()
        if tx.turn and (following is None or following.role == "user"):
            tx.note["ended"] = "done"
        tx.add(message)
        tx.seal()


def _messages(values: Json, path: Path) -> list[Message]:
    if not isinstance(values, list):
        raise _refused(path, "is missing" if values is None else "must be a list of messages")
    messages: dict[str, Message] = {}
    for index, value in enumerate(values):
        message = as_message(value, (*path, index))
        if messages.setdefault(message.id, message) is not message:
            raise _refused((*path, index, "id"), "is the id of an earlier message too")
    return list(messages.values())


def _metadata(value: dict[str, Json], path: Path) -> dict[str, Json]:
    """`metadata`, and every key that has no other place, such as `title` or `tools`."""
    others = {key: item for key, item in value.items() if key not in _KEYS}
    for key in others:
        if hint := suggest(key, [known for known in ("id", "messages") if known not in value]):
            raise _refused((*path, key), f"is not a key of a conversation{hint}")
    given = {} if value.get("metadata") is None else value["metadata"]
    if not isinstance(given, dict):
        raise _refused((*path, "metadata"), "must be an object")
    for key in others.keys() & given.keys():
        if others[key] != given[key]:
            raise _refused((*path, key), "has another value in `metadata`, where it would be kept")
    metadata: dict[str, Json] = plain(given | others, (*path, "metadata"))
    size = len(json.dumps(metadata, ensure_ascii=False).encode())
    limits.check_size(size, limits.SETTINGS_BYTES, dotted((*path, "metadata")))
    return metadata


def _chat(messages: Sequence[Message]) -> list[dict[str, Json]]:
    return [m.to_openai() | ({"metadata": copy(m.metadata)} if m.metadata else {}) for m in messages]


def _refused(path: Path, text: str) -> StateValidationError:
    return StateValidationError.at(dotted(path), text)
