"""A session as one HTTP request uses it."""

from collections.abc import Callable
from typing import TypeVar

from stateline.log.head import Head
from stateline.log.ledger import Ledger, Ref
from stateline.log.scopes import kind_of
from stateline.log.writer import Intent
from stateline.sessions.history import require_version
from stateline.sessions.session import Session
from stateline.sessions.state import M, State
from stateline.stores import Branch

T = TypeVar("T")


class GuardedSession(Session[M]):
    """A session whose methods all check `If-Match` and `Idempotency-Key`, even those that take no `expect`.

    It is pinned to the branch that was authorised, since an erased session's id may go to another owner.
    """

    def __init__(
        self,
        ledger: Ledger,
        branch: Branch,
        expect: int | None = None,
        key: str | None = None,
        digest: str = "",
    ) -> None:
        kind = kind_of(branch)  # A scope's stored names are not valid ids.
        super().__init__(ledger, kind or branch.session, kind or branch.name)
        self.ref, self.expect, self._key, self._digest = Ref.to(ledger, branch), expect, key, digest

    async def _read(self, read: Callable[[Head], T], at: int | None = None) -> T:
        if self.expect is None:
            return await self.ref.read(read, at)
        return await self.ref.read(lambda head: read(require_version(head, self.expect).at(at)))

    async def _write(
        self,
        change: Intent[None],
        author: str,
        expect: int | None = None,
        key: str | None = None,
        digest: str = "",
        quick: bool = False,
    ) -> State[M]:
        expect = expect if self.expect is None else self.expect
        return await super()._write(change, author, expect, self._key or key, self._digest or digest, quick)
