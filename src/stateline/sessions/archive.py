"""Sessions into a store and out of it: as a `Conversation` in OpenAI's chat format, or whole as a `Backup`.

A conversation gets the history that an agent would have written, so turns, forks and rewinds work on it.
"""

import contextlib
import json
from collections import defaultdict
from collections.abc import AsyncIterator, Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from hashlib import blake2b
from typing import Any, Literal, NamedTuple, cast

from stateline.log.commit import Entry
from stateline.log.head import Head
from stateline.log.ledger import Ledger, new_branch_id
from stateline.log.migrations import Versions
from stateline.log.reader import Log, not_found
from stateline.log.transaction import Transaction
from stateline.log.update import Update
from stateline.sessions import check
from stateline.sessions.session import Session
from stateline.sessions.sessions import Sessions, initial_memory
from stateline.state import limits
from stateline.state.changes import Change
from stateline.state.errors import (
    SessionExistsError,
    SessionNotFoundError,
    StateValidationError,
    StoreError,
    suggest,
)
from stateline.state.messages import Message, as_message
from stateline.state.values import Json, Path, copy, dotted, new_id, plain, same
from stateline.stores import Branch, Lease, Query, Row, Store, Write
from stateline.threads import offload
from stateline.turns import work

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
        """Whether these hold just this conversation. An export has no metadata, so more of that is fine."""
        return _chat(self.messages) == _chat(messages) and self.metadata.items() <= metadata.items()


async def add(sessions: Sessions[Any], conversation: Conversation) -> Outcome:
    """Store the whole conversation as a new session. One that has its id is left as it is."""
    ledger = sessions._ledger

    def intent(tx: Transaction) -> None:
        tx.author = "import"
        tx.create(initial_memory(ledger.versions.schema, None))
        tx.update(Update(metadata=conversation.metadata))
        tx.seal()
        _replay(tx, conversation.messages)

    head = Head(Log(ledger.store, [ledger.new_branch(conversation.id, None, None)]))
    try:
        await offload(ledger.start, head, intent)
    except SessionExistsError:
        state = await sessions.open(conversation.id).get()
        return "unchanged" if conversation.is_in(state.messages, state.metadata) else "conflict"
    return "imported"


async def export(session: Session[Any]) -> dict[str, Json]:
    return {"id": session.id, "messages": _chat((await session.get()).messages)}


async def export_all(sessions: Sessions[Any], branch: str = "main") -> AsyncIterator[dict[str, Json]]:
    """Every session that has this branch, one at a time. Oldest first, so that an import keeps the order."""
    # One query for the ids, since paging by activity would miss a session that is written to meanwhile.
    for row in reversed(await offload(sessions.store.rows, Query(sessions.name, name=branch))):
        with contextlib.suppress(SessionNotFoundError):  # Erased since it was listed.
            yield await export(sessions.open(row.branch.session, branch))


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
    return [message.to_openai() for message in messages]


def _refused(path: Path, text: str) -> StateValidationError:
    return StateValidationError.at(dotted(path), text)


class BranchLog(NamedTuple):
    name: str
    parent: str | None
    base: int
    entries: list[Entry]
    """Its own commits, without nonces."""


class Backup(NamedTuple):
    """A whole session, free of its store's ids: `merged` names a branch by its place here, from "1"."""

    id: str
    owner: str | None
    ttl: float | None
    branches: list[BranchLog]
    """Parents first."""


def back_up(sessions: Sessions[Any], id: str) -> Backup:
    """The session as it stood at one moment. This blocks."""
    store = sessions.store
    family = check.parents_first(store.rows(Query(sessions.name, limits.check_id(id, "session_id"))))
    if not family:
        raise not_found(id)
    # A branch that was merged and then deleted has no place, and gets a number after the last.
    places: dict[str, str] = defaultdict(lambda: str(len(places) + 1))
    places |= {str(row.branch.id): str(place) for place, row in enumerate(family, 1)}
    names: dict[int | None, str | None] = {None: None}
    logs = []
    for branch, version, *_ in family:
        if branch.parent not in names:
            raise StoreError(f"Session {id!r}, branch {branch.name!r}: its parent is missing.")
        names[branch.id] = branch.name
        try:
            entries = list(Log(store, [branch]).scan(branch.base, version))
        except StoreError as error:
            raise StoreError(f"Session {id!r}, branch {branch.name!r}: {error}") from error
        entries = [_renamed(entry, places.__getitem__)._replace(nonce="") for entry in entries]
        logs.append(BranchLog(branch.name, names[branch.parent], branch.base, entries))
    return Backup(id, family[0].branch.owner, family[0].branch.ttl, logs)


def back_up_all(sessions: Sessions[Any]) -> Iterator[Backup]:
    """Oldest first. They are listed at once, so that a missing database fails before any output."""

    def each(ids: Sequence[str]) -> Iterator[Backup]:
        for id in ids:
            with contextlib.suppress(SessionNotFoundError):  # Erased since it was listed.
                yield back_up(sessions, id)

    return each(check.session_ids(sessions.store, sessions.name))


async def restore(sessions: Sessions[Any], backup: Backup) -> Outcome:
    """Store a checked backup in one append. A session that has its id is left as it is."""

    def store() -> Outcome:
        if sessions.store.append(list(_writes(backup, sessions.name))):
            return "imported"
        return "unchanged" if same(_content(backup), _content(back_up(sessions, backup.id))) else "conflict"

    return await offload(store)


class _Outbox:
    """Stands in for the store of a ledger that reads nothing, and keeps what it would write."""

    def __init__(self) -> None:
        self.writes: list[Write] = []

    def append(self, writes: Sequence[Write]) -> bool:
        self.writes += writes
        return True


def _writes(backup: Backup, namespace: str) -> Iterator[Write]:
    """One for each branch. A ledger makes the records, so that they are as a live session's would be."""
    outbox = _Outbox()
    ledger = Ledger(cast(Store, outbox), namespace, Versions(None, ()), 0)
    ids: dict[str, int] = defaultdict(new_branch_id)  # Fresh, since caches rely on no id being reused.
    forks = {log.base for log in backup.branches}
    heads: dict[str | None, dict[int, Head]] = {None: {0: Head(Log(ledger.store, []))}}
    named: dict[str | None, int] = {}
    for place, (name, parent, base, entries) in enumerate(backup.branches, 1):
        id = named[name] = ids[str(place)]
        branch = Branch(id, namespace, backup.id, name, named.get(parent), base, backup.owner, backup.ttl)
        heads[name] = dict(heads[parent])
        head = replace(heads[name][base], log=Log(ledger.store, [branch]))
        for entry in entries:
            head = _repeat(ledger, head, _renamed(entry, lambda old: str(ids[old])))
            if head.version in forks:
                heads[name][head.version] = head
        ledger.start(head, _orphan)
        records = [record for write in outbox.writes for record in write.records]
        yield replace(outbox.writes[-1], after=base, records=records)
        outbox.writes.clear()


def _repeat(ledger: Ledger, head: Head, entry: Entry) -> Head:
    def intent(tx: Transaction) -> None:
        tx.doc = head.doc_after([entry])
        tx.seal()
        tx.entries = [entry]  # This very commit, in place of the one that was stamped just now.

    written = ledger.attempt(Row(head.log.branch, head.version, 0), head, intent)
    assert written  # An outbox loses no race.
    return written.head


def _orphan(tx: Transaction) -> None:
    """A lease that has lapsed is what `recover` looks for."""
    if work.status(tx.doc) == "running":
        tx.lease = Lease(None, new_id(), 0)


def _renamed(entry: Entry, rename: Callable[[str], str]) -> Entry:
    """The commit with other branch ids in its changes to `merged`."""
    changes = []
    for op, path, value in entry.changes:
        if path[0] == "merged" and len(path) > 1:
            changes.append(Change(op, ("merged", rename(str(path[1])), *path[2:]), value))
        elif path[0] == "merged" and isinstance(value, dict):
            # A change for each key, since their order matters and a tool may sort an object's keys.
            changes.append(Change(op, ("merged",), {}))
            changes += [Change("set", ("merged", rename(id)), version) for id, version in value.items()]
        else:
            changes.append(Change(op, tuple(path), value))
    return entry._replace(changes=changes)


def _content(backup: Backup) -> Json:
    logs = [(*log[:3], [entry.to_json() for entry in log.entries]) for log in backup.branches]
    return copy([*backup[:3], logs])
