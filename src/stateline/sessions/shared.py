"""A handle on shared memory: an owner's, or the app's."""

import asyncio
import contextlib
import re
from collections.abc import AsyncIterator, Callable, Mapping
from dataclasses import replace
from functools import partial
from typing import Any

from stateline.log import scopes, writer
from stateline.log.commit import Commit
from stateline.log.head import Head
from stateline.log.ledger import Ledger, Ref
from stateline.log.update import Patch
from stateline.sessions.draft import Draft
from stateline.sessions.session import Session
from stateline.sessions.state import State, snapshot
from stateline.state.errors import SchemaError, StateValidationError
from stateline.state.limits import check_count
from stateline.state.scopes import Scope, scope_of
from stateline.stores import Row
from stateline.threads import POLL_SECONDS


class SharedMemory:
    """A handle on an owner's or the app's shared fields, from `Sessions.owner` or `Sessions.app`.

    Its memory has only those fields, and it has a history and versions of its own. Until its first write it
    is at version 1, with the defaults. Each method takes the same arguments as that of `Session`.
    """

    def __init__(self, ledger: Ledger, scope: Scope, owner: str | None = None) -> None:
        self._ledger, self._scope, self.owner = ledger, scope, owner
        branch = self._unstored().log.branch
        self._log: Session[Any] = Session(ledger, scope.kind)
        self._log.ref = self.ref = Ref(ledger, branch.session, branch.name)

    def __repr__(self) -> str:
        return f"SharedMemory({self._scope!r}" + (f", {self.owner!r})" if self.owner else ")")

    async def get(self, *, at: int | None = None) -> State[Any]:
        """Read the shared fields, now or `at` a version. They are the `memory` of the result."""
        if await self._exists():
            return await self._log.get(at=at)
        head, versions = self._unstored(), self._ledger.versions
        blank = {"config": {}, "metadata": {}, "calls": {}, "queue": {}, "type": "text"}
        doc = blank | {"memory": versions.memory(head), "schema": versions.stamp}
        return replace(snapshot(replace(head, version=1, doc=doc).at(at), versions))

    async def update(
        self, *, memory: Patch, expect: int | None = None, key: str | None = None, author: str = "api"
    ) -> State[Any]:
        """Merge a patch into the shared fields, with their reducers, and return the new state."""
        return await (await self._stored()).update(memory=memory, expect=expect, key=key, author=author)

    async def set(
        self,
        value: Any | Mapping[str, Any] | Callable[[Any], Any],
        *,
        expect: int | None = None,
        author: str = "api",
    ) -> State[Any]:
        """Replace all the shared fields without running reducers, and return the new state."""
        return await (await self._stored()).set(value, expect=expect, author=author)

    async def draft(self, *, author: str = "api") -> Draft[Any]:
        """Return a working copy of the shared fields."""
        return await (await self._stored()).draft(author=author)

    @contextlib.asynccontextmanager
    async def edit(self, *, author: str = "api") -> AsyncIterator[Any]:
        """Lend a copy of the shared fields to change in place, and save it at the end of the block."""
        async with (await self._stored()).edit(author=author) as memory:
            yield memory

    async def redact(self, text: str | re.Pattern[str], *, by: str = "api") -> int:
        """Replace a text in this memory's whole history, whoever wrote it, and return the number of places.

        A session that wrote the text has a copy in its own log, so redact that session too.
        """
        return await self._log.redact(text, by=by) if await self._exists() else 0

    async def history(self, *, after: int = 0) -> AsyncIterator[Commit]:
        """Yield the commits, oldest first. A commit's `session_id` names the session that made it."""
        if await self._exists():
            async for commit in self._log.history(after=after):
                yield commit

    async def blame(self, path: str, *, at: int | None = None) -> Commit | None:
        """Return the commit that last changed a dotted path, or `None` if none did."""
        return await self._log.blame(path, at=at) if await self._exists() else None

    async def watch(self, *, after: int | None = None) -> AsyncIterator[Commit]:
        """Yield commits as any process makes them."""
        after = None if after is None else check_count(after, "after")
        while not await self._exists():
            after = 1 if after is None else after
            await asyncio.sleep(4 * POLL_SECONDS)
        commits: Any = self._log.watch(after=after)
        async with contextlib.aclosing(commits):
            async for commit in commits:
                yield commit

    def _unstored(self) -> Head:
        return scopes.unstored(self._ledger.store, self._ledger.namespace, self._scope.kind, self.owner)

    async def _exists(self) -> bool:
        return await self._ledger.readers.run(self.ref.find_row) is not None

    async def _stored(self) -> Session[Any]:
        await stored_row(self.ref)
        return self._log


async def stored_row(ref: Ref) -> Row:
    """The row of the shared memory that is about to be written. It is stored first, if it is new."""
    ledger, (kind, owner) = ref.ledger, scope_of(ref.session)
    if kind not in ledger.versions.schema.shared:
        if not ledger.versions.schema.declared and await ledger.readers.run(ref.find_row) is not None:
            raise SchemaError("To write shared memory, open the sessions with its schema and migrations.")
        raise StateValidationError.at("memory", f"the schema has no {Scope(kind)!r} fields")
    while not (row := await ledger.readers.run(ref.find_row)):
        new = partial(scopes.unstored, ledger.store, ledger.namespace, kind, owner)
        await writer.write(ref, lambda tx: None, new=new)
    return row
