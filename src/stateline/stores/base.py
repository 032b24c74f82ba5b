"""The `Store` protocol: logs of opaque bytes, with one mutable row per branch.

A store blocks, and must be safe to call from many threads; Stateline keeps it off the event loop.
It raises `StoreError` for every failure. All times are seconds on the database's clock.
`stateline.testing.StoreContract` tests everything that is promised here.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Literal, NamedTuple, Protocol, runtime_checkable

Status = Literal["idle", "running", "waiting"]


class Branch(NamedTuple):
    """What never changes about a branch."""

    id: int
    """Random and never reused, so that no cache mistakes a new session for an erased one."""
    namespace: str
    session: str
    name: str
    parent: int | None = None
    base: int = 0
    """The parent's version at the fork. The branch's own records start after it."""
    owner: str | None = None
    ttl: float | None = None


class Row(NamedTuple):
    """A branch, and where it stands now."""

    branch: Branch
    version: int
    updated: float
    """When it was last written to. A store may leave out the writes in which a holder keeps its lease."""
    waiting: bool = False
    holder: str | None = None
    """Who has the lease, even if it has lapsed."""
    lapsed: bool = False
    tip: str = ""
    """As the last write gave it."""

    @property
    def status(self) -> Status:
        return "running" if self.holder else "waiting" if self.waiting else "idle"


class Record(NamedTuple):
    """One commit, as it is written."""

    body: bytes
    marks: Sequence[int] = ()
    """Distinct signed 64-bit numbers by which `find` gives this record's version."""
    has_messages: bool = False
    snapshot: bytes | None = None


class Lease(NamedTuple):
    """A change of the lease. It needs the lease to be free, lapsed, or held by `by`."""

    by: str | None
    holder: str | None
    """The next holder, or None to release it."""
    seconds: float = 0


@dataclass(slots=True)
class Write:
    """Records for versions `after + 1` and on, with the row's new values."""

    branch: Branch
    after: int
    records: Sequence[Record]
    create: bool = False
    """Make the row too. It needs the name to be free, and the parent to exist."""
    lease: Lease | None = None
    waiting: bool = False
    wake: float | None = None
    """In how many seconds the branch needs attention, if ever."""
    tip: str = ""
    """Names the newest commit. A database that lost commits gives their versions to others."""


@dataclass(frozen=True, slots=True)
class Query:
    """Which rows of a namespace to list. They come by (`updated`, `id`), highest first."""

    namespace: str
    session: str | None = None
    name: str | None = None
    owner: str | None = None
    status: Status | None = None
    waiting: bool = False
    """Only those that await a decision, running or not."""
    due: bool = False
    """Only those whose lease has lapsed or whose wake time has come."""
    expired: bool = False
    """Only those not written for `ttl` seconds."""
    before: tuple[float, int] | None = None
    limit: int | None = None


@runtime_checkable
class Store(Protocol):
    def append(self, writes: Sequence[Write]) -> bool:
        """Durably make all the writes, or none and return False if a head has moved or a need is not met."""

    def row(self, namespace: str, session: str, name: str) -> Row | None: ...

    def rows(self, query: Query) -> list[Row]: ...

    def namespaces(self) -> list[str]:
        """Those that have a branch, in order."""

    def read(
        self, branch: int, after: int, upto: int, *, limit: int, messages_only: bool = False
    ) -> list[tuple[int, bytes]]:
        """The newest `limit` of a branch's own (version, body) in the range, newest first."""

    def snapshot(self, branch: int, upto: int) -> tuple[int, bytes] | None:
        """The branch's own newest (version, snapshot), up to that version."""

    def find(self, branch: int, marks: Sequence[int], upto: int) -> dict[int, int]:
        """For each mark on the branch's own records, the newest version that has it."""

    def renew(self, leases: Mapping[tuple[int, str], float]) -> None:
        """Make each (branch, holder) lease last that many seconds from now, if it is still theirs."""

    def poll(self, branches: Sequence[int], wait: float) -> dict[int, int]:
        """The versions of those branches that exist, after `wait` seconds or sooner if one may have moved."""

    def erase(self, rows: Sequence[Row]) -> bool:
        """Erase all these branches, or none and return False if one has moved or would leave a child.

        When it returns True, even for no rows, no erased body is left in the store's tables,
        nor in any file that the store itself manages.
        """

    def close(self) -> None:
        """Let go of connections. A later call opens them again."""
