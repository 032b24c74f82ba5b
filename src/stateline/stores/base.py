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
    """A random number that is never reused, so that no cache mistakes a new session for an erased one."""
    namespace: str
    """The `name` of the `Sessions` or `Agent` that the branch belongs to."""
    session: str
    """The session's id."""
    name: str
    """The branch's name, which is unique within its session."""
    parent: int | None = None
    """The id of the branch that this one was forked from, if any."""
    base: int = 0
    """The parent's version at the fork. The branch's own records start after it."""
    owner: str | None = None
    """The session's owner, if it has one."""
    ttl: float | None = None
    """The seconds without a write after which the branch has expired, or `None` for never."""


class Row(NamedTuple):
    """A branch and its current state."""

    branch: Branch
    """The fields that do not change."""
    version: int
    """The version of the newest record."""
    updated: float
    """The time of the last write. A store may ignore the writes in which a holder keeps its lease."""
    waiting: bool = False
    """The `waiting` of the last write."""
    holder: str | None = None
    """The holder of the lease, even if the lease has lapsed."""
    lapsed: bool = False
    """Whether the holder's lease has run out."""
    tip: str = ""
    """The `tip` of the last write."""

    @property
    def status(self) -> Status:
        """`"running"` if the lease has a holder, or else `"waiting"` or `"idle"`."""
        return "running" if self.holder else "waiting" if self.waiting else "idle"


class RestingRow(Row):
    """A row whose last write set no `wake`. A store that returns these spares `prune` from reading logs."""


class Record(NamedTuple):
    """One commit, as it is written."""

    body: bytes
    """The encoded commit."""
    marks: Sequence[int] = ()
    """Distinct signed 64-bit numbers by which `find` can look up this record's version."""
    has_messages: bool = False
    """Whether `read` returns this record with `messages_only`."""
    snapshot: bytes | None = None
    """The encoded state at this version, which some records have."""


class Lease(NamedTuple):
    """A change to a branch's lease, which must be free, lapsed, or held by `by`."""

    by: str | None
    """The holder that makes the change."""
    holder: str | None
    """The next holder, or None to release the lease."""
    seconds: float = 0
    """How long the next holder's lease lasts."""


@dataclass(slots=True)
class Write:
    """The records to append from version `after + 1`, and the row's new values."""

    branch: Branch
    """The branch to append to."""
    after: int
    """The version at which the branch must still be."""
    records: Sequence[Record]
    """The records to append, oldest first."""
    create: bool = False
    """Create the row too. The name must be free, and the parent must exist."""
    lease: Lease | None = None
    """A change to the lease, or `None` to leave the lease as it is."""
    waiting: bool = False
    """Whether a call on the branch now awaits an approval or an answer."""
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
    """The namespace to look in."""
    session: str | None = None
    """Select only this session's branches."""
    name: str | None = None
    """Select only the branches of this name."""
    owner: str | None = None
    """Select only this owner's branches."""
    status: Status | None = None
    """Select only the rows that have this `status`."""
    waiting: bool = False
    """Select only the branches that await an approval, whether or not a turn is running."""
    due: bool = False
    """Select only the branches whose lease has lapsed or whose wake time has come."""
    expired: bool = False
    """Select only the branches that have had no write for `ttl` seconds."""
    before: tuple[float, int] | None = None
    """Select only the rows whose (`updated`, `id`) is lower than this, to get the next page."""
    limit: int | None = None
    """The most rows to return."""


@runtime_checkable
class Store(Protocol):
    """What Stateline needs of a database: logs of opaque bytes, with one mutable row for each branch.

    The methods block, and must be thread-safe. They raise `StoreError` for every failure. All times are
    seconds on the database's clock.
    """

    def append(self, writes: Sequence[Write]) -> bool:
        """Commit all the writes durably. Write nothing and return False if any write's conditions fail."""

    def row(self, namespace: str, session: str, name: str) -> Row | None:
        """Return the row of one branch, or `None` if there is no such branch."""

    def rows(self, query: Query) -> list[Row]:
        """Return the rows that match the query, in the order that `Query` describes."""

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
    """The optional method that a store needs for `Session.claim`."""

    def set_owner(self, branch: int, owner: str) -> None:
        """Durably give the branch this owner, unless it has one already."""


def name_of(branch: Branch) -> tuple[str, str, str]:
    return branch.namespace, branch.session, branch.name


def rows_named(store: Store, names: Sequence[tuple[str, str, str]]) -> dict[tuple[str, str, str], Row]:
    """Read several branches' rows in order, or in one query if the store has a method for that."""
    at_once = getattr(store, "rows_named", None)
    rows = at_once(names) if at_once else (store.row(*name) for name in names)
    return {name_of(row.branch): row for row in rows if row}
