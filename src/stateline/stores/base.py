"""The `Store` protocol: logs of opaque bytes, with one mutable row per branch.

A store's methods block and must be thread-safe. Stateline calls them off the event loop.
A store raises `StoreError` for every failure. All times are seconds on the database's clock.
`stateline.testing.StoreContract` tests everything that is promised here.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Literal, NamedTuple, Protocol, runtime_checkable

Status = Literal["idle", "running", "waiting"]


class Branch(NamedTuple):
    """The fields of a branch that never change, except that one with no owner may be given one."""

    id: int
    """The id is random and never reused, so that no cache mistakes a new session for an erased one."""
    namespace: str
    session: str
    name: str
    parent: int | None = None
    base: int = 0
    """The parent's version at the fork. The branch's own records start after it."""
    owner: str | None = None
    ttl: float | None = None


class Row(NamedTuple):
    """A branch and its current state."""

    branch: Branch
    version: int
    updated: float
    """The time of the last write. A store may ignore the writes in which a holder keeps its lease."""
    waiting: bool = False
    holder: str | None = None
    """The holder of the lease, even if the lease has lapsed."""
    lapsed: bool = False
    tip: str = ""
    """The `tip` of the last write."""

    @property
    def status(self) -> Status:
        return "running" if self.holder else "waiting" if self.waiting else "idle"


class RestingRow(Row):
    """A row whose last write set no `wake`. A store that returns these spares `prune` from reading logs."""


class Record(NamedTuple):
    """One commit, as it is written."""

    body: bytes
    marks: Sequence[int] = ()
    """Distinct signed 64-bit numbers by which `find` can look up this record's version."""
    has_messages: bool = False
    snapshot: bytes | None = None


class Lease(NamedTuple):
    """A change to a branch's lease, which must be free, lapsed, or held by `by`."""

    by: str | None
    holder: str | None
    """The next holder, or None to release the lease."""
    seconds: float = 0


@dataclass(slots=True)
class Write:
    """The records to append from version `after + 1`, and the row's new values."""

    branch: Branch
    after: int
    records: Sequence[Record]
    create: bool = False
    """Create the row too. The name must be free, and the parent must exist."""
    lease: Lease | None = None
    waiting: bool = False
    wake: float | None = None
    """The seconds until the branch becomes due (see `Query.due`), or None for never."""
    tip: str = ""
    """Identifies the newest commit. The version cannot, as a database that loses commits reuses versions."""


@dataclass(slots=True)
class WriteAfterTip(Write):
    """A store whose `checks_tips` is true refuses this write unless the row's tip is `after_tip`."""

    after_tip: str = ""


@dataclass(frozen=True, slots=True)
class Query:
    """A filter on the rows of a namespace. Rows are sorted by (`updated`, `id`), highest first."""

    namespace: str
    session: str | None = None
    name: str | None = None
    owner: str | None = None
    status: Status | None = None
    waiting: bool = False
    """Select only the branches that await an approval, whether or not a turn is running."""
    due: bool = False
    """Select only the branches whose lease has lapsed or whose wake time has come."""
    expired: bool = False
    """Select only the branches that have had no write for `ttl` seconds."""
    before: tuple[float, int] | None = None
    limit: int | None = None


@runtime_checkable
class Store(Protocol):
    def append(self, writes: Sequence[Write]) -> bool:
        """Commit all the writes durably. Write nothing and return False if any write's conditions fail."""

    def row(self, namespace: str, session: str, name: str) -> Row | None: ...

    def rows(self, query: Query) -> list[Row]: ...

    def namespaces(self) -> list[str]:
        """Return the namespaces that have a branch, sorted."""

    def read(
        self, branch: int, after: int, upto: int, *, limit: int, messages_only: bool = False
    ) -> list[tuple[int, bytes]]:
        """Return up to `limit` of a branch's own (version, body) pairs in (`after`, `upto`], newest first."""

    def snapshot(self, branch: int, upto: int) -> tuple[int, bytes] | None:
        """Return the branch's own newest (version, snapshot) at or before version `upto`."""

    def find(self, branch: int, marks: Sequence[int], upto: int) -> dict[int, int]:
        """Map each of the marks that the branch's own records have to its newest version up to `upto`."""

    def renew(self, leases: Mapping[tuple[int, str], float]) -> None:
        """Extend each (branch, holder) lease to that many seconds from now, if that holder still has it."""

    def poll(self, branches: Sequence[int], wait: float) -> dict[int, int]:
        """Wait `wait` seconds, or until a branch may have moved. Return the versions of those that exist."""

    def erase(self, rows: Sequence[Row]) -> bool:
        """Erase all the branches. Erase none and return False if one has moved or would orphan a fork.

        When it returns True, even for no rows, no erased body is left in the store's tables,
        nor in any file that the store itself manages.
        """

    def close(self) -> None:
        """Close the connections. A later call opens them again."""


@runtime_checkable
class Claimable(Protocol):
    """What a store must offer besides, for `Session.claim`."""

    def set_owner(self, branch: int, owner: str) -> None:
        """Durably give the branch this owner, unless it has one already."""


def name_of(branch: Branch) -> tuple[str, str, str]:
    return branch.namespace, branch.session, branch.name


def rows_named(store: Store, names: Sequence[tuple[str, str, str]]) -> dict[tuple[str, str, str], Row]:
    """Read several branches' rows in order, or in one query if the store has a method for that."""
    at_once = getattr(store, "rows_named", None)
    rows = at_once(names) if at_once else (store.row(*name) for name in names)
    return {name_of(row.branch): row for row in rows if row}
