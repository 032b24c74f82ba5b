"""Lists a namespace's sessions and their waiting calls, one page at a time."""

import logging
import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from itertools import islice
from typing import Any, Generic, TypeVar, get_args

from stateline.finding import values
from stateline.log.ledger import Ledger
from stateline.log.scopes import is_sub_session
from stateline.state.errors import DamageError, SessionNotFoundError, StateValidationError, suggest
from stateline.state.limits import check_count, check_id
from stateline.stores import Query, Row
from stateline.stores.base import Status
from stateline.turns.work import Pending, Work

logger = logging.getLogger("stateline")
T = TypeVar("T")


@dataclass(frozen=True)
class Page(Generic[T]):
    """One page of a listing. Iterating over it gives its items."""

    items: list[T]
    """The items on this page."""
    next: str | None
    """The value to pass as `after` for the next page, or `None` on the last page."""

    def __iter__(self) -> Iterator[T]:
        return iter(self.items)


@dataclass(frozen=True)
class SessionSummary:
    """A session, as `Sessions.list` describes it."""

    id: str
    """The session's id."""
    owner: str | None
    """The user that the session belongs to, if any."""
    status: Status
    """Whether its `main` branch is `"idle"`, `"running"` or `"waiting"`."""
    version: int
    """The newest version of its `main` branch."""
    updated: datetime
    """The time of the latest activity on its `main` branch, in UTC."""

    @property
    def session_id(self) -> str:
        """The same as `id`."""
        return self.id

    def to_json(self) -> dict[str, Any]:
        """Return the fields as JSON."""
        return vars(self) | {"updated": self.updated.isoformat()}


async def listing(
    ledger: Ledger,
    owner: str | None,
    status: Status | None,
    limit: int,
    after: str | None,
    wanted: values.Filter,
    may_build: bool = True,
) -> Page[SessionSummary]:
    if status not in (None, *get_args(Status)):
        hint = suggest(status, get_args(Status))
        hint = ". To find failed turns, use the option `failed`" if str(status) == "failed" else hint
        raise StateValidationError.at("status", f"must be idle, running or waiting{hint}")
    query = Query(ledger.namespace, name="main", owner=check_owner(owner), status=status)
    query = _paged(query, limit, _position(after)[:2] if after else None)
    rows = await (values.rows(ledger, query, wanted, may_build) if wanted else ledger.rows(query))
    items = [
        SessionSummary(
            r.branch.session, r.branch.owner, r.status, r.version, datetime.fromtimestamp(r.updated, UTC)
        )
        for r in rows[:limit]
    ]
    return Page(items, _cursor(rows[limit - 1]) if len(rows) > limit else None)


async def waiting_calls(ledger: Ledger, owner: str | None, limit: int, after: str | None) -> Page[Pending]:
    query = Query(ledger.namespace, owner=check_owner(owner), waiting=True)
    check_count(limit, "limit", least=1)

    def waiting() -> Iterator[tuple[Pending, str]]:
        updated, id, skip = _position(after) if after else (math.inf, 0, 0)
        # A page may end within a branch's calls, so the next one starts at that same branch.
        position = (updated, id + 1) if after else None
        while rows := ledger.store.rows(_paged(query, limit, position)):
            for row in rows:
                for number, call in enumerate(_pending(ledger, row), 1):
                    if row.branch.id != id or number > skip:
                        yield call, _cursor(row, number)
            position = rows[-1].updated, rows[-1].branch.id

    found = await ledger.readers.run(lambda: list(islice(waiting(), limit + 1)))
    return Page([call for call, _ in found[:limit]], found[limit - 1][1] if len(found) > limit else None)


def _pending(ledger: Ledger, row: Row) -> list[Pending]:
    if is_sub_session(row.branch):  # Its parent lists its calls.
        return []
    try:
        return Work(ledger.cache.current(row).doc).pending(row.branch.session, row.branch.name)
    except SessionNotFoundError:  # It was erased after it was listed.
        return []
    except DamageError as error:  # One damaged session must not hide the approvals of the others.
        logger.warning("The approvals of one session cannot be listed: %s", error)
        return []


def check_owner(owner: object) -> str | None:
    return None if owner is None else check_id(owner, "owner")


def _paged(query: Query, limit: int, before: tuple[float, int] | None) -> Query:
    return replace(query, before=before, limit=check_count(limit, "limit", least=1) + 1)


def _cursor(row: Row, calls: int = 0) -> str:
    return f"{row.updated!r}_{row.branch.id}_{calls}"


def _position(cursor: str) -> tuple[float, int, int]:
    try:
        updated, id, calls = cursor.split("_")
        if math.isfinite(float(updated)) and 0 <= int(id) < 2**63 - 1:
            return float(updated), int(id), int(calls)
    except (ValueError, AttributeError):
        pass
    raise StateValidationError.at("after", "must be the `next` of an earlier page")
