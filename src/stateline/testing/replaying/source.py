"""Where a recording comes from: a database or an exported log. It is only read."""

import asyncio
import contextlib
import os
from collections.abc import AsyncIterator, Collection
from typing import Any

from stateline.agent.agent import Agent
from stateline.log.reader import Log, not_found
from stateline.sessions import backup, json_file, log_file
from stateline.sessions.backup import Backup
from stateline.sessions.sessions import Sessions
from stateline.state.errors import StatelineError
from stateline.state.scopes import scope_of
from stateline.stores import Row, SQLiteStore, Store, StoreLike, open_store
from stateline.stores.encryption import encrypted, encrypted_like, unwrapped
from stateline.testing.replaying.recording import Recording, RecordingReader


@contextlib.asynccontextmanager
async def opened(agent: Agent[Any], source: StoreLike | None, ids: Collection[str]) -> AsyncIterator[Store]:
    """Give a store that has these sessions. One that the caller has opened stays open."""
    if source is None:
        own = unwrapped(agent.sessions.store)
        # The agent's own store would create a missing file.
        source = own.path if isinstance(own, SQLiteStore) and own.path != ":memory:" else own
    if not isinstance(source, str | os.PathLike):
        yield encrypted(encrypted_like(open_store(source), agent.sessions.store))
        return
    backups = await asyncio.to_thread(_backups, os.path.expanduser(source), ids)
    store = open_store(source, create=False) if backups is None else open_store(":memory:")
    async with Sessions(store=encrypted_like(store, agent.sessions.store), name=agent.name) as sessions:
        for each in backups or ():
            await backup.restore(sessions, each)
        yield sessions.store


async def find(agent: Agent[Any], store: Store, id: str, branch: str) -> Row:
    if row := await asyncio.to_thread(store.row, agent.name, id, branch):
        return row
    error, names = not_found(id, branch), await asyncio.to_thread(store.namespaces)
    if names and agent.name not in names:
        listed = ", ".join(map(repr, names[:10]))
        error.args = (f"{error}. The agent's name is {agent.name!r}, and the source has {listed}.",)
    raise error


async def read(agent: Agent[Any], store: Store, row: Row) -> Recording:
    ledger = agent.sessions.ledger
    return await asyncio.to_thread(
        lambda: RecordingReader(Log.of(store, row.branch), ledger.versions, ledger.initial).read(row.version)
    )


def _backups(path: str, ids: Collection[str]) -> list[Backup] | None:
    """Return these sessions of an exported log and their shared memory, or None if it is a database."""
    if not os.path.isfile(path):
        return None
    with open(path, "rb") as stream:
        if b"SQLite format 3\0".startswith(stream.read(16)):
            return None
        stream.seek(0)
        file = json_file.JsonFile(stream, path)
        if not log_file.recognises(file):
            raise StatelineError(
                f"{path} is neither a database nor a file from `stateline export --format log`."
                " To replay conversations of another shape, `stateline import` them first."
            )
        found, owners = [], set[str | None]([None])
        for each in log_file.backups(file):  # An export has shared memory after the sessions that use it.
            if each.id in ids or (scope_of(each.id)[0] and each.owner in owners):
                found.append(each)
                owners.add(each.owner)
        return found
