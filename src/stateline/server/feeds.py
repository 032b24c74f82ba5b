"""Fans a branch's commits out to its subscribers. Each commit is read and encoded once for all of them.

A subscriber holds only its position. If it falls behind the recent commits, it catches up from the log.
"""

import asyncio
from collections.abc import AsyncGenerator
from dataclasses import replace
from typing import Any

from stateline.log.commit import REDACTED, Commit
from stateline.log.head import Head
from stateline.server import sse
from stateline.server.target import Target
from stateline.server.view import View
from stateline.state.changes import Change
from stateline.state.schema import MEMORY

RECENT = 16


class Feeds:
    def __init__(self) -> None:
        self._feeds: dict[object, _Feed] = {}

    async def follow(self, target: Target, after: int, view: View) -> AsyncGenerator[bytes, None]:
        key = asyncio.get_running_loop(), target.row.branch.id
        if key not in self._feeds or self._feeds[key].task.done():
            self._feeds[key] = _Feed(target)
        feed = self._feeds[key]
        feed.subscribers += 1
        try:
            while True:
                newest = await feed.wait_after(after)
                if after + 1 in feed.recent:
                    after += 1
                    yield feed.encoded(after, view)
                    continue
                for commit in await target.commits(after, min(after + RECENT, newest)):
                    after = commit.version
                    yield _encode(commit, await _shared_values(target, commit), view)
        finally:
            feed.subscribers -= 1
            if not feed.subscribers:
                feed.task.cancel()
                if self._feeds.get(key) is feed:
                    del self._feeds[key]


class _Feed:
    def __init__(self, target: Target) -> None:
        self.subscribers, self._version = 0, target.row.version
        self.recent: dict[int, tuple[Commit, list[Change], dict[View, bytes]]] = {}
        self._moved = asyncio.Event()
        self._error: Exception | None = None
        self.task: asyncio.Task[Any] = asyncio.create_task(self._watch(target))

    async def _watch(self, target: Target) -> None:
        try:
            async for commit in target.session.watch(after=self._version):
                shared = await _shared_values(target, commit)
                if REDACTED in commit.note:
                    self.recent.clear()
                self._version, self.recent[commit.version] = commit.version, (commit, shared, {})
                self.recent.pop(commit.version - RECENT, None)
                self._wake()
        except Exception as error:
            self._error = error
            self._wake()

    def _wake(self) -> None:
        self._moved.set()
        self._moved = asyncio.Event()

    async def wait_after(self, version: int) -> int:
        """Wait for a commit after that version, and return the newest version."""
        while self._version <= version:
            if self._error:
                raise self._error
            await self._moved.wait()
        return self._version

    def encoded(self, version: int, view: View) -> bytes:
        commit, shared, by_view = self.recent[version]
        if view not in by_view:
            by_view[view] = _encode(commit, shared, view)
        return by_view[view]


async def _shared_values(target: Target, commit: Commit) -> list[Change]:
    """If others have changed shared memory since the commit before, set it to what this one built on.

    A commit lists only its own changes, and those would not apply to a subscriber's older copy.
    """
    if not (saw := commit.note.get("saw")):
        return []

    def read(head: Head) -> list[Change]:
        seen = head.doc["shared"]
        if commit.version > 1:
            seen = seen | {kind: seen[kind] | {"version": version} for kind, version in saw.items()}
            head = replace(head, doc=head.doc | {"shared": seen}, scopes=None, checked=None, scratch={})
        memory = target.session.ref.ledger.versions.memory(head)
        names = (name for kind in saw for name in seen[kind]["defaults"] if name in memory)
        return [Change("set", (*MEMORY, name), memory[name]) for name in names]

    return await target.session.ref.read(read, commit.version)


def _encode(commit: Commit, shared: list[Change], view: View) -> bytes:
    own = sse.event("commit", view.commit(commit), commit.version)
    if not (shared and (changes := view.commit(replace(commit, changes=shared, messages=[]))["changes"])):
        return own
    event = sse.event("shared", {"changes": changes})
    return event + own if commit.version > 1 else own + event  # The first commit sets the whole memory.
