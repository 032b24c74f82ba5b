"""Commits checkpoints and the writes of tasks to a branch."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from hashlib import sha256
from itertools import takewhile
from typing import Any

import ormsgpack
from langgraph.checkpoint.base import Checkpoint, CheckpointMetadata
from langgraph.checkpoint.serde.base import SerializerProtocol
from langgraph.checkpoint.serde.types import TASKS
from langgraph.constants import START
from langgraph.types import Send

from stateline.langgraph.saver.conversation import Conversation
from stateline.langgraph.saver.reading import MESSAGES
from stateline.langgraph.saver.recent import Recent, Tip
from stateline.langgraph.saver.records import KEY, Record, Saved, Scan, high_of
from stateline.langgraph.saver.values import encode, is_conversation, packed
from stateline.sessions.session import Session
from stateline.sessions.sessions import Sessions
from stateline.state.errors import (
    ConflictError,
    SessionExistsError,
    SessionNotFoundError,
    VersionConflictError,
)
from stateline.state.limits import ID_LENGTH
from stateline.state.messages import Message, identical
from stateline.state.values import Json
from stateline.threads import shared_lock

_SHORT_LIST = 3
"""A list of this many messages is stored as it is, without a look at the conversation."""


class Writer:
    """Makes one commit. It encodes the values before it first awaits, because the graph may edit them."""

    def __init__(
        self,
        sessions: Sessions[Any],
        session: Session[Any],
        ns: str,
        conversation: Conversation,
        serde: SerializerProtocol,
        recent: Recent,
    ) -> None:
        self._sessions, self._session, self._ns, self._place = sessions, session, ns, (session.id, ns)
        self._conversation, self._serde, self._recent = conversation, serde, recent
        self._said: Sequence[Message] | None = None
        self._lists: list[Sequence[Message]] = []
        # A run's calls share one event loop, so this keeps a checkpoint from passing its own early writes.
        self._lock = shared_lock(recent, *self._place)

    async def checkpoint(
        self, checkpoint: Checkpoint, metadata: CheckpointMetadata, parent: str | None, only_on_latest: bool
    ) -> None:
        values = dict(checkpoint["channel_values"])
        rest = {key: value for key, value in checkpoint.items() if key not in ("id", "channel_values")}
        internal = [
            name for name in values if name in (START, TASKS) or name.startswith(("branch:", "join:"))
        ]
        record: Record = {
            "ns": self._ns,
            "id": checkpoint["id"],
            "parent": parent,
            "metadata": encode(dict(metadata), self._serde),
            "rest": encode(rest, self._serde),
            "names": list(values),
            "sent": sorted({send.node for send in values.get(TASKS, ()) if isinstance(send, Send)}),
            "internal": {name: self._encode(values.pop(name)) for name in internal},
        }
        if is_conversation(values.get(MESSAGES)):
            self._said = self._conversation.to_session(values.pop(MESSAGES), self._serde, is_latest=True)
        # Most steps change no other channel. So take a quick copy, and encode that only if it has changed.
        data = packed(values)
        digest, memory = (sha256(data).digest(), None) if data else (None, self._memory(values))

        async with self._lock:
            record["early"] = self._recent.release(self._place, record["id"])
            tip, version = self._recent.tips.pop(self._place, None), 0
            if tip and tip.record["id"] == parent:
                memory = self._memory(ormsgpack.unpackb(data)) if data and digest != tip.memory else memory
                version = await self._commit(record, memory, tip.version, tip.record, high_of(tip.record))
            while not version:
                scan = await self._checked_scan(record, only_on_latest)
                found = await scan.find(parent) if parent else None
                if not found and parent in scan.undone:
                    raise ConflictError(
                        f"Thread {self._session.id!r} was rewound past the checkpoint that this run follows."
                    )
                memory = self._memory(ormsgpack.unpackb(data)) if data else memory
                high = high_of(scan.seen[0].record) if scan.seen else ""
                version = await self._commit(
                    record, memory, scan.version, found.record if found else None, high
                )
            self._recent.keep(self._place, Tip(version, record | {"early": [], "internal": {}}, digest))

    async def writes(self, id: str, writes: Sequence[tuple[str, Any]], task: str, path: str) -> None:
        encoded = [[channel, self._encode(value)] for channel, value in writes]
        record: Record = {"ns": self._ns, "for": id, "task": task, "path": path, "writes": encoded}
        before = self._recent.tips.get(self._place)
        async with self._lock:
            tip = self._recent.tips.get(self._place)
            is_stored = tip is not None and tip.record["id"] == id
            # A tip that was committed during this call is current, so a greater id cannot be stored yet.
            if not is_stored and not (tip and tip is not before and high_of(tip.record) < id):
                scan = Scan(self._session)
                is_stored = await scan.has(id)
                if not scan.version:
                    await self._create()
            with suppress(SessionNotFoundError):  # The thread was erased, and this checkpoint with it.
                record["lists"] = await self._stored_lists()
                if not is_stored:
                    self._recent.hold(self._place, record)
                    return
                state = await self._session.replace(note={KEY: record}, author=KEY)
                if tip and state.version == tip.version + 1:
                    self._recent.keep(self._place, replace(tip, version=state.version))

    async def _commit(
        self, record: Record, memory: Json, expect: int, parent: Record | None, high: str
    ) -> int:
        """Return the new version, or 0 if the branch is no longer at the one that was expected."""
        # A subgraph's first checkpoint has no messages yet. It keeps those that it inherited, for the next.
        messages = () if self._said is None and not self._ns else self._said
        if high > record["id"]:
            record["high"] = high
        try:
            note = {KEY: record | {"lists": await self._stored_lists()}}
            state = await self._session.replace(
                memory=memory, messages=messages, note=note, expect=expect, author=_author(record, parent)
            )
        except (VersionConflictError, SessionNotFoundError):
            return 0
        if messages:
            self._conversation.adopt(messages, state.messages)
        return state.version

    async def _checked_scan(self, record: Record, only_on_latest: bool) -> Scan:
        """Read back to the latest checkpoint, and raise if the new one may not follow it."""
        while True:
            scan = Scan(self._session)
            latest = await scan.latest()
            if scan.version:
                break
            await self._create()
        if only_on_latest and latest and latest.id not in (record["parent"], record["id"]):
            raise ConflictError(
                f"Thread {self._session.id!r} has a newer checkpoint than this run started from: another run"
                " wrote to it, or this one went back in time. Run it again from the latest checkpoint, or"
                ' use `on_conflict="allow"`.'
            )
        if not self._ns and (scan.agent_ran or not scan.seen):
            state = await self._session.get(at=scan.version, last=1)
            if state.memory or state.messages:
                raise ConflictError(
                    f"Session {state.session_id!r} holds {'turns of an agent' if scan.agent_ran else 'data'}"
                    " that a checkpoint would overwrite. Use another thread id, or give the saver a `name`."
                )
        return scan

    def _memory(self, values: dict[str, Any]) -> dict[str, Json]:
        return {name: encode(value, self._serde) for name, value in values.items()}

    def _encode(self, value: Any) -> Json:
        return encode(value, self._serde, self._set_aside)

    def _set_aside(self, items: list[Any]) -> int:
        self._lists.append(self._conversation.to_session(items, self._serde))
        return len(self._lists) - 1

    async def _stored_lists(self) -> list[Json]:
        """A subgraph's input and output hold the whole conversation, so refer to what is stored already."""
        is_long = any(len(each) > _SHORT_LIST for each in self._lists)
        state = await self._session.get() if is_long else None
        stored = []
        for each in self._lists:
            count = _shared(each, state.messages) if state else 0
            stored.append([state and state.version, count, [message.to_json() for message in each[count:]]])
        return stored

    async def _create(self) -> None:
        """A subgraph that is given the thread's conversation forks from it, and any other starts empty."""
        main = self._sessions.open(self._session.id)
        with suppress(SessionExistsError):
            await self._sessions.create(main.id)
        if self._ns:
            state = await main.get()
            shared = max(_shared(each, state.messages) for each in (self._said or (), *self._lists))
            with suppress(SessionExistsError):
                await main.fork(
                    self._session.branch, at=state.version if 2 * shared > len(state.messages) else 1
                )


async def hide(session: Session[Any], doomed: Callable[[Saved, Saved], bool]) -> None:
    """Hide the checkpoints for which `doomed(checkpoint, latest)` holds. The newest left is the state."""
    while True:
        scan = Scan(session)
        visible = [saved async for saved in scan if not saved.hidden]
        if not (ids := {saved.id for saved in visible if doomed(saved, visible[0])}):
            return
        restored: dict[str, Any] = {}
        if visible[0].id in ids:
            state = await session.get(at=next((s.version for s in visible if s.id not in ids), 1))
            restored = {"memory": state.memory, "messages": state.messages}
        note = {KEY: {"ns": visible[0].record["ns"], "hide": sorted(ids)}}
        with suppress(VersionConflictError):
            await session.replace(**restored, note=note, expect=scan.version, author=KEY)
            return


def _shared(items: Sequence[Message], messages: Sequence[Message]) -> int:
    """Count the messages that both lists start with."""
    return len(list(takewhile(bool, map(identical, items, messages))))


def _author(record: Record, parent: Record | None) -> str:
    """Name the nodes that ran between two checkpoints."""
    if (source := record["metadata"].get("source")) != "loop":
        return "user" if source == "input" else "api"
    before = parent["rest"].get("versions_seen", {}) if parent else {}
    ran = {
        node for node, seen in record["rest"].get("versions_seen", {}).items() if seen != before.get(node, {})
    }
    ran.update(parent["sent"] if parent else ())
    names = ", ".join(sorted(name for name in ran if not name.startswith("__") and name.isprintable()))
    return names[:ID_LENGTH] or ("user" if START in ran else KEY)
