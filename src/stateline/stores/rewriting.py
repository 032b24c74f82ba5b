"""The `Rewritable` protocol, for `redact` and `rekey`. `stateline.testing.RewriteContract` tests it."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple, Protocol, runtime_checkable

from stateline.state.errors import StoreError
from stateline.stores.base import Record, Store, Write


class Rewrite(NamedTuple):
    """New records for some of a branch's own versions. With none, this only states a condition."""

    branch: int
    """The branch's id."""
    version: int
    """The version at which the branch must still be."""
    records: Mapping[int, Record]
    """By version. Each replaces all of the old one: its body, its snapshot and its marks."""
    children: int | None = None
    """If set, how many branches must have this one as their parent."""


@runtime_checkable
class Rewritable(Protocol):
    """The optional method that a store needs for `Session.redact` and `Sessions.rekey`."""

    def rewrite(self, rewrites: Sequence[Rewrite], writes: Sequence[Write] = ()) -> bool:
        """Replace the records and append the writes, durably. If a condition fails, only return False.

        Replacing records leaves their branch's row as it is, and no follower hears of it.
        After the next `erase`, even of no rows, the old records are as gone as those of an erased branch.
        """


def rewritable(store: Store, purpose: str) -> Rewritable:
    if not isinstance(store, Rewritable):
        kind = type(getattr(store, "inner", store)).__name__
        raise StoreError(f"{kind} cannot {purpose}: it has no `rewrite`. Nothing was changed.")
    return store


def snapshots_between(store: Store, branch: int, after: int, upto: int) -> dict[int, bytes]:
    """The branch's own snapshots in (`after`, `upto`], by version."""
    snapshots = {}
    while (found := store.snapshot(branch, upto)) and found[0] > after:
        snapshots[found[0]], upto = found[1], found[0] - 1
    return snapshots
