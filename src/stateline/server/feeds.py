"""Fans a branch's commits out to its subscribers. Each commit is read and encoded once for all of them.

A subscriber holds only its position. If it falls behind the recent commits, it catches up from the log.
"""

import asyncio
from collections.abc import AsyncGenerator
from typing import Any

from stateline.log.commit import Commit
from stateline.server import sse
from stateline.server.target import Target
from stateline.server.view import View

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
                    yield _encode(commit, view)
        finally:
            feed.subscribers -= 1
            if not feed.subscribers:
                feed.task.cancel()
                if self._feeds.get(key) is feed:
                    del self._feeds[key]


class _Feed:
    def __init__(self, target: Target) -> None:
        self.subscribers, self._version = 0, target.row.version
        self.recent: dict[int, tuple[Commit, dict[View, bytes]]] = {}
        self._moved = asyncio.Event()
        self._error: Exception | None = None
        self.task: asyncio.Task[Any] = asyncio.create_task(self._watch(target))

    async def _watch(self, target: Target) -> None:
        try:
            async for commit in target.session.watch(after=self._version):
                self._version, self.recent[commit.version] = commit.version, (commit, {})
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
        commit, by_view = self.recent[version]
        if view not in by_view:
            by_view[view] = _encode(commit, view)
        return by_view[view]


def _encode(commit: Commit, view: View) -> bytes:
    return sse.event("commit", view.commit(commit), commit.version)
