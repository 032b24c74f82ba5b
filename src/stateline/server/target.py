"""The branch that a request is about, once it is known to exist and to be the caller's."""

import contextlib
import copy
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any, Self

from starlette.exceptions import HTTPException

from stateline.agent.agent import Agent, Precondition
from stateline.log.commit import Commit
from stateline.log.head import Head
from stateline.log.reader import Log
from stateline.server.access import Caller
from stateline.sessions.history import VersionConflictError
from stateline.sessions.session import Guarded, Session
from stateline.stores import Query, Row
from stateline.turns.work import Work

STALE = "The session has changed since that ETag. Read it again."


@contextlib.contextmanager
def stale_as_412(if_match: str | int | None) -> Iterator[None]:
    """Report a version conflict as a failed `If-Match`. Without that header it is about a body's `expect`."""
    try:
        yield
    except VersionConflictError as error:
        if if_match is None:
            raise
        raise HTTPException(412, STALE) from error


@dataclass(frozen=True)
class Target:
    session: Session[Any]
    row: Row
    """As it was when the request came."""

    @classmethod
    async def find(cls, session: Session[Any], caller: Caller) -> Self:
        row = await replace(session.ref, owner=caller.owner).row()
        return cls(Guarded(session.ref.ledger, row.branch), row)

    def guarded(self, if_match: str | None, key: str | None = None, digest: str = "") -> Guarded[Any]:
        return Guarded(self.session.ref.ledger, self.row.branch, self.expected(if_match), key, digest)

    def agent_if(self, agent: Agent[Any], if_match: str | None) -> Agent[Any]:
        """Return an agent whose next call checks `If-Match` in the same transaction as its first commit."""
        if (version := self.expected(if_match)) is None:
            return agent
        guarded = copy.copy(agent)
        guarded.wiring = replace(
            agent.wiring, precondition=Precondition(self.row.branch, version), original=agent
        )
        return guarded

    async def commits(self, after: int, upto: int) -> list[Commit]:
        def read() -> list[Commit]:
            log = Log.of(self.session.ref.ledger.store, self.row.branch)
            return [entry.commit() for entry in log.entries(after, upto)]

        return await self.session.ref.ledger.readers.run(read) if after < upto else []

    async def family(self) -> list[Row]:
        """All the session's branches: `main`, then the others by name."""
        rows = await self.session.ref.ledger.rows(Query(self.row.branch.namespace, self.session.id))
        return sorted(rows, key=lambda row: (row.branch.name != "main", row.branch.name))

    async def tool_of(self, call_id: str) -> str | None:
        """The tool of a call that is open, or that has its result."""

        def read(head: Head) -> str | None:
            if call := Work(head.doc).calls.get(call_id):
                return call.tool
            found = head.locate([call_id]).get(call_id)
            return found[1].name if found else None

        return await self.session.ref.read(read)

    def etag(self, version: int) -> str:
        """It names the branch too, since an erased session's id may be used again."""
        return f'"{version}-{self.row.branch.id:x}"'

    def expected(self, if_match: str | None) -> int | None:
        """The version that `If-Match` asks for, by ETag or by number. 0 if it can match none."""
        if if_match is None or if_match.strip() == "*":
            return None
        versions = [0]
        for tag in if_match.split(","):
            version, _, branch = tag.strip().removeprefix("W/").strip('"').partition("-")
            if version.isdecimal() and len(version) < 18 and branch in ("", f"{self.row.branch.id:x}"):
                versions.append(int(version))
        return self.row.version if self.row.version in versions else versions[-1]

    async def require(self, if_match: str | None) -> None:
        """Refuse a request that was already stale when it came."""
        if self.expected(if_match) not in (None, self.row.version):
            raise HTTPException(412, STALE)

    async def erase_unchanged(self, *, family: bool) -> bool:
        """Erase the branch, or its whole `family`, if it is as it was. False if a fork stands in the way."""
        while True:
            rows = await self.family()
            own = [row for row in rows if row.branch.id == self.row.branch.id]
            if not own or own[0].version != self.row.version:
                raise HTTPException(412, STALE)
            if not family and any(row.branch.parent == self.row.branch.id for row in rows):
                return False
            if await self.session.ref.ledger.erase(rows if family else own):
                return True
