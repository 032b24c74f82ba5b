"""The `Backlog` protocol, by which a named follower hears every commit of a namespace at least once.

There is no global order of commits, since a sequence has gaps while transactions are open. Instead the
append that moves a branch also records, for each follower, that it is behind on that branch.

A store may offer one as its attribute `backlog`. `stateline.testing.BacklogContract` tests it.
"""

from collections.abc import Mapping
from typing import NamedTuple, Protocol

from stateline.stores.base import Branch


class Lag(NamedTuple):
    """How far one follower is behind on one branch."""

    follower: str
    """The follower's name."""
    branch: Branch
    """The branch that the follower is behind on."""
    delivered: int
    """The last version that the follower has dealt with."""
    newest: int
    """The branch's newest version."""
    holder: str = ""
    """The worker that is delivering it, even if its lease has lapsed."""
    attempts: int = 0
    """How often the next version has failed."""
    error: str = ""
    """What the last failure raised."""


class Backlog(Protocol):
    """An optional record of the commits that each follower, such as a durable handler, has yet to hear.

    A store offers one as its attribute `backlog`.
    """

    def follow(self, namespace: str, follower: str) -> None:
        """Track the commits that are made from now on. Do nothing if the follower is known already."""

    def unfollow(self, namespace: str, follower: str) -> None:
        """Forget a follower, and all that it is behind on."""

    def followers(self, namespace: str) -> list[str]:
        """Return the followers' names, sorted."""

    def lags(
        self,
        namespace: str,
        follower: str,
        *,
        session: str | None = None,
        due: bool = False,
        limit: int | None = None,
    ) -> list[Lag]:
        """Return the branches that the follower is behind on. With `due`, leave out those held or paused.

        New lags come before those that wait to be tried again, so that no `limit` lets these crowd them out.
        """

    def move(self, old: Lag, new: Lag, seconds: float = 0) -> bool:
        """Store `new`, and make the lag due in that many seconds. It ends once caught up and not held.

        Store nothing and return False if the lag is gone, if its `delivered` or `holder` is no longer that of
        `old`, or if `new` has another holder and the lag is not due.
        """

    def renew(self, leases: Mapping[tuple[int, str], float]) -> None:
        """Like `Store.renew`, for the holders of lags."""


def clear_errors(backlog: Backlog, branch: Branch) -> None:
    """Blank the `error` of a branch's lags, which may quote its text, if the backlog has a way to."""
    if clear := getattr(backlog, "clear_errors", None):
        clear(branch)
