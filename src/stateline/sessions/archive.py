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
)
from stateline.state.messages import CallKeys, Message, ToolCall
from stateline.state.values import Json, Path, copy, dotted, new_id, plain
from stateline.stores import Query

Outcome = Literal["imported", "unchanged", "conflict"]


@dataclass(frozen=True)
class Conversation:
    id: str
    messages: Sequence[Message]
    metadata: Mapping[str, Json]

    @classmethod
    def of(
        cls, id: Json, messages: Sequence[Message], metadata: Mapping[str, Json], path: Path = ()
    ) -> "Conversation":
        """Check the id and the metadata. With no id, it gets one from its content. `path` is for errors."""
        metadata = plain(metadata, (*path, "metadata"))
        size = len(json.dumps(metadata, ensure_ascii=False).encode())
        limits.check_size(size, limits.SETTINGS_BYTES, dotted((*path, "metadata")))
        if id is None:
            id = "import-" + _digest([_chat(messages), metadata])
        return cls(
            limits.check_id(str(id) if type(id) is int else id, dotted((*path, "id"))), messages, metadata
        )

    def is_in(self, messages: Sequence[Message], metadata: Mapping[str, Json]) -> bool:
        """Whether a stored session is this conversation. It may have more metadata, which exports omit."""
        return _chat(self.messages) == _chat(messages) and self.metadata.items() <= metadata.items()

    def digests(self) -> set[str]:
        """One digest of the messages and one of each metadata key. `is_in` holds where these are a subset."""
        return {_digest(_chat(self.messages)), *map(_digest, self.metadata.items())}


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
    keys, calls = CallKeys(), dict[str, ToolCall]()
    for message, following in zip(messages, [*messages[1:], None], strict=False):
        calls |= keys.add(message)
        tool = calls[key].name if (key := keys.answered_by(message)) else message.name or "unknown"
        tx.author = {"user": "user", "assistant": "model", "tool": f"tool:{tool}"}.get(message.role, "import")
        if message.role == "user":
            tx.turn = new_id()
        if tx.turn and (following is None or following.role == "user"):
            tx.note["ended"] = "done"
        tx.add(message)
        tx.seal()


def _chat(messages: Sequence[Message]) -> list[dict[str, Json]]:
    return [m.to_openai() | ({"metadata": copy(m.metadata)} if m.metadata else {}) for m in messages]


def _digest(value: Json) -> str:
    return blake2b(json.dumps(value, sort_keys=True).encode(), digest_size=8).hexdigest()
