"""An operator's view of the durable handlers: what each is behind on, and the ways to move it on."""

import builtins
from dataclasses import dataclass
from typing import Any, Literal

from stateline.log.ledger import Ledger
from stateline.log.scopes import HIDDEN, kind_of, public_name
from stateline.sessions.shared import SharedMemory
from stateline.state.errors import ConflictError, StateValidationError, suggest
from stateline.state.limits import check_count, check_id
from stateline.state.scopes import described
from stateline.stores import Lag

Source = str | SharedMemory
"""Whose commits are meant: a session's id, or the handle of an owner's or the app's memory."""


@dataclass(frozen=True)
class Delivery:
    """The commits of one branch that one durable handler has yet to hear."""

    name: str
    """The handler's `durable` name."""
    session_id: str
    """The session that the commits belong to."""
    branch: str
    """The branch that the commits belong to."""
    version: int
    """The version of the next commit to deliver."""
    behind: int
    """How many commits are left, including that one."""
    running: bool
    """Whether a process has taken the delivery. That process may have died since."""
    attempts: int
    """How many times the handler has failed on the next commit."""
    error: str | None
    """What the last failed attempt raised, or `None`."""
    scope: Literal["owner", "app"] | None = None
    """For shared memory, `"owner"` or `"app"`, and `session_id` is then empty. Otherwise `None`."""
    owner: str | None = None
    """The owner of the session or of the shared memory, if it has one."""

    def to_json(self) -> dict[str, Any]:
        """Return the fields as JSON."""
        return dict(vars(self))


def names(ledger: Ledger) -> list[str]:
    """The durable handlers that the store knows. This blocks."""
    ledger.require_keys()
    return [name for name in ledger.backlog.followers(ledger.namespace) if not name.startswith(HIDDEN)]


class Deliveries:
    """A handle on what the durable handlers are behind on, from `Sessions.deliveries`.

    Wherever a method takes a `session_id`, it also takes a `SharedMemory`.
    """

    def __init__(self, ledger: Ledger) -> None:
        self._ledger = ledger

    async def names(self) -> builtins.list[str]:
        """Return the names of the durable handlers that the store knows."""
        return await self._ledger.readers.run(names, self._ledger)

    async def list(
        self, name: str | None = None, *, session_id: Source | None = None, limit: int = 50
    ) -> builtins.list[Delivery]:
        """Return the branches that one handler, or any, is behind on. Those that failed come first."""
        check_count(limit, "limit", least=1)
        lags = [lag for each in await self._chosen(name) for lag in await self._lags(each, session_id)]
        return [_delivery(lag) for lag in sorted(lags, key=lambda lag: -lag.attempts)[:limit]]

    async def retry(self, name: str, session_id: Source | None = None, *, branch: str = "main") -> int:
        """Make a failed delivery due at once, or without a session all of that handler's. Return how many."""
        [name], count = await self._chosen(check_id(name, "name")), 0
        for lag in await self._lags(name, session_id):
            if lag.attempts and not lag.holder and (session_id is None or _is_on(lag, branch)):
                count += await self._ledger.move(lag, lag)
        return count

    async def skip(
        self, name: str, session_id: Source, *, branch: str = "main", version: int | None = None
    ) -> int:
        """Give up on the commit that a handler failed on, and return its version.

        Pass that `version` to be sure that a repeat of this call skips no other.
        """
        [name], session = await self._chosen(check_id(name, "name")), _stored_id(session_id)
        for lag in await self._lags(name, session_id):
            is_meant = _is_on(lag, branch) and version in (None, lag.delivered + 1)
            skipped = Lag(name, lag.branch, lag.delivered + 1, lag.newest)
            if is_meant and (lag.attempts or lag.holder) and await self._ledger.move(lag, skipped):
                return skipped.delivered
        what = "a commit" if version is None else f"version {version}"
        raise ConflictError(f"The handler {name!r} is not stuck at {what} of {described(session)}.")

    async def drop(self, name: str) -> None:
        """Forget a handler that no process runs any more, with all that it had yet to hear."""
        [name], ledger = await self._chosen(check_id(name, "name")), self._ledger
        await ledger.appender.workers.run(ledger.backlog.unfollow, ledger.namespace, name)

    async def _chosen(self, name: str | None) -> builtins.list[str]:
        known = await self.names()
        if name is not None and name not in known:
            raise StateValidationError.at(
                "name", f"no durable handler is named {name!r:.100}{suggest(name, known)}"
            )
        return known if name is None else [name]

    async def _lags(self, name: str, session_id: Source | None) -> builtins.list[Lag]:
        ledger, session = self._ledger, None if session_id is None else _stored_id(session_id)
        return await ledger.readers.run(lambda: ledger.backlog.lags(ledger.namespace, name, session=session))


def _stored_id(source: Source) -> str:
    return source.ref.session if isinstance(source, SharedMemory) else check_id(source, "session_id")


def _is_on(lag: Lag, branch: str) -> bool:
    return lag.branch.name == branch or kind_of(lag.branch) is not None


def _delivery(lag: Lag) -> Delivery:
    branch = lag.branch
    place = lag.follower, *public_name(branch.session, branch.name), lag.delivered + 1
    progress = lag.newest - lag.delivered, bool(lag.holder), lag.attempts, lag.error or None
    scope: Any = kind_of(branch)
    return Delivery(*place, *progress, scope, branch.owner)
