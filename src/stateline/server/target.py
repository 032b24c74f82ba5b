"""The branch that a request addresses, after checking that it exists and belongs to the caller."""

import contextlib
import copy
import re
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any, Self

from starlette.exceptions import HTTPException

from stateline.agent.agent import Agent
from stateline.agent.settings import Precondition
from stateline.log.commit import Commit
from stateline.log.head import Head
from stateline.log.ledger import Ledger
from stateline.log.reader import Log
from stateline.log.scopes import ReadVersion, is_sub_session
from stateline.server.access import Caller
from stateline.server.guarded import GuardedSession
from stateline.sessions import subsessions
from stateline.sessions.history import wait_named
from stateline.sessions.session import Session
from stateline.state.errors import VersionConflictError
from stateline.state.scopes import KINDS
from stateline.stores import Query, Row
from stateline.turns.records import Asking, key_of, wait_id
from stateline.turns.waits import answer_key
from stateline.turns.work import Work

_TAG = re.compile(
    r"(?P<version>\d{1,17})(-(?P<branch>[0-9a-f]+)(-owner(?P<owner>\d{1,17}))?(-app(?P<app>\d{1,17}))?)?"
)


@contextlib.contextmanager
def stale_as_412(if_match: str | int | None, what: str = "session") -> Iterator[None]:
    """Report a version conflict as a failed `If-Match`. Without that header it is about a body's `expect`."""
    try:
        yield
    except VersionConflictError as error:
        if if_match is None:
            raise
        raise _stale(what) from error


def _stale(what: str = "session") -> HTTPException:
    return HTTPException(412, f"The {what} has changed since that ETag. Read it again.")


def rewired(agent: Agent[Any], **wiring: Any) -> Agent[Any]:
    """A copy of the agent for one request."""
    copied = copy.copy(agent)
    copied.wiring = replace(agent.wiring, original=agent, **wiring)
    return copied


@dataclass(frozen=True)
class Target:
    session: Session[Any]
    row: Row
    """The branch's row when the request arrived."""

    @classmethod
    async def find(cls, session: Session[Any], caller: Caller) -> Self:
        return cls.at(session.ref.ledger, await replace(session.ref, owner=caller.owner).row())

    @classmethod
    def at(cls, ledger: Ledger, row: Row) -> Self:
        return cls(GuardedSession(ledger, row.branch), row)

    def guarded(self, if_match: str | None, key: str | None = None, digest: str = "") -> GuardedSession[Any]:
        return GuardedSession(self.session.ref.ledger, self.row.branch, self.expected(if_match), key, digest)

    def guarded_agent(self, agent: Agent[Any], if_match: str | None) -> Agent[Any]:
        """Return an agent whose next call checks `If-Match` in the same transaction as its first commit."""
        version = self.expected(if_match)
        return (
            agent if version is None else rewired(agent, precondition=Precondition(self.row.branch, version))
        )

    async def commits(self, after: int, upto: int) -> list[Commit]:
        def read() -> list[Commit]:
            log = Log.of(self.session.ref.ledger.store, self.row.branch)
            return [entry.commit() for entry in log.entries(after, upto)]

        return await self.session.ref.ledger.readers.run(read) if after < upto else []

    async def branches(self) -> list[Row]:
        """Return the rows of all the session's branches: `main`, then the others by name."""
        rows = await self.session.ref.ledger.rows(Query(self.row.branch.namespace, self.session.id))
        own = (row for row in rows if not is_sub_session(row.branch))
        return sorted(own, key=lambda row: (row.branch.name != "main", row.branch.name))

    async def tool_of(self, call_id: str) -> str | None:
        """Return the name of a call's tool, whether the call is open or finished. A sub-agent's is a path."""

        def read(head: Head) -> str | None:
            if wait := wait_named(head, call_id):
                return wait.tool_path
            if call := Work(head.doc).calls.get(call_id):
                return call.tool
            found = head.locate([call_id]).get(call_id)
            return found[1].name if found else None

        return await self.session.ref.read(read)

    async def question(self, id: str) -> Asking | None:
        """Return the question that has this id. It may have ended, since a request may be a repeat."""

        def read(head: Head) -> Asking | None:
            if (wait := wait_named(head, id)) and wait.via:
                return wait.call if isinstance(wait.call, Asking) else None
            key = key_of(id)
            if answered := head.log.keyed(answer_key(id), head.version):
                head = head.at(answered.version - 1)
            elif key not in Work(head.doc).calls and (closed := head.log.first_edit(key, head.version)):
                head = head.at(max(closed - 1, 1))
            call = Work(head.doc).calls.get(key)
            is_asked = call and call.questions and wait_id(key, call.questions) == id
            return Asking.from_json(call.to_json()) if call and is_asked else None

        return await self.session.ref.read(read)

    def etag(self, version: int) -> str:
        """The ETag includes the branch's id, because a new session may reuse an erased session's id.

        It ends with the versions of the shared memory that was read, as in `"7-1f3a-owner2-app5"`.
        """
        shared = version.shared if isinstance(version, ReadVersion) else {}
        parts = f"{version:d}", f"{self.row.branch.id:x}", *(f"{k}{shared[k]}" for k in KINDS if k in shared)
        return '"' + "-".join(parts) + '"'

    def expected(self, if_match: str | None) -> int | None:
        """Return the version that `If-Match` names, as an ETag or a number, or 0 if nothing can match."""
        if if_match is None or if_match.strip() == "*":
            return None
        versions = [0]
        for tag in if_match.split(","):
            found = _TAG.fullmatch(tag.strip().removeprefix("W/").strip('"'))
            if found and found["branch"] in (None, f"{self.row.branch.id:x}"):
                shared = {kind: int(found[kind]) for kind in KINDS if found[kind]}
                versions.append(
                    ReadVersion(int(found["version"]), shared) if shared else int(found["version"])
                )
        return next((version for version in versions if version == self.row.version), versions[-1])

    def expected_beside(self, if_match: str | None, in_body: int | None) -> int | None:
        """Like `expected`, but None if `If-Match` holds and the write is to fail on the body's `expect`."""
        expect = self.expected(if_match)
        return None if expect == self.row.version and in_body not in (None, expect) else expect

    def check_if_match(self, if_match: str | None) -> None:
        """Refuse the request if its `If-Match` was already stale when it arrived."""
        if self.expected(if_match) not in (None, self.row.version):
            raise _stale()

    async def erase_unchanged(self, *, whole_session: bool) -> bool:
        """Erase the session or the branch, if unchanged. Return False if the branch's forks prevent it."""
        ledger, branch = self.session.ref.ledger, self.row.branch
        while True:
            rows = await ledger.rows(Query(branch.namespace, branch.session))
            own = [row for row in rows if row.branch.id == branch.id]
            if not own or own[0].version != self.row.version:
                raise _stale()
            if not whole_session:
                if any(row.branch.parent == branch.id and not is_sub_session(row.branch) for row in rows):
                    return False
                rows = own + await subsessions.descendants(ledger, branch)
            if await ledger.erase(rows):
                return True
