"""Adding up the tokens that commits record, and pricing them with the list that `genai-prices` ships."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Literal

from stateline.finding import entries
from stateline.log.commit import Entry
from stateline.log.ledger import Ledger
from stateline.log.reader import Log
from stateline.log.scopes import kind_of
from stateline.state.errors import StateValidationError, suggest
from stateline.state.limits import check_id
from stateline.state.usage import Usage, noted_usage
from stateline.stores import Branch, Query, Row

By = Literal["model", "owner", "session", "day"]

_KEYS: dict[str, Callable[[Branch, Entry], str | None]] = {
    "model": lambda _, commit: commit.note.get("model"),
    "owner": lambda branch, _: branch.owner,
    "session": lambda branch, _: branch.session,
    "day": lambda _, commit: datetime.fromtimestamp(commit.time, UTC).date().isoformat(),
}
_ROWS_AT_ONCE = 200
_CLOCK_SLACK_SECONDS = 86400  # A row's time is the database's, and a commit's is its writer's.


@dataclass(frozen=True)
class PricedUsage(Usage):
    """A `Usage` with its cost, from `Sessions.usage`."""

    cost: float | None = None
    """The cost in US dollars, at the list prices of the time. It is `None` if no price is known."""
    unpriced_tokens: int = 0
    """The tokens that `cost` leaves out, because their model's price is not known."""

    def __add__(self, other: Usage) -> "PricedUsage":
        cost, unpriced = getattr(other, "cost", None), getattr(other, "unpriced_tokens", other.total_tokens)
        cost = self.cost if cost is None else round(cost + (self.cost or 0), 12)
        counts = {name: count + getattr(other, name) for name, count in vars(Usage() + self).items()}
        return PricedUsage(**counts, cost=cost, unpriced_tokens=self.unpriced_tokens + unpriced)


async def usage(
    ledger: Ledger, owner: str | None, session: str | None, since: datetime | None, by: str
) -> dict[str | None, PricedUsage]:
    if not isinstance(by, str) or by not in _KEYS:
        raise StateValidationError.at("by", f"must be model, owner, session or day{suggest(by, _KEYS)}")
    if not (since is None or (isinstance(since, datetime) and since.utcoffset() is not None)):
        raise StateValidationError.at("since", "must be a datetime with a time zone")
    start, totals = since.timestamp() if since else 0, dict[str | None, PricedUsage]()

    def add(rows: Sequence[Row]) -> None:
        for row in rows:
            for commit in _own_commits_with_usage(ledger, row):
                if commit.time >= start and (spent := noted_usage(commit.note)):
                    key = _KEYS[by](row.branch, commit)
                    totals[key] = totals.get(key, PricedUsage()) + priced(spent, commit)

    session = None if session is None else check_id(session, "session_id")
    query = Query(ledger.namespace, session, owner=None if owner is None else check_id(owner, "owner"))
    # The commits within a turn leave the row's time as it is, so a running branch is always read.
    rows = [r for r in await ledger.rows(query) if r.holder or r.updated >= start - _CLOCK_SLACK_SECONDS]
    for first in range(0, len(rows), _ROWS_AT_ONCE):
        await ledger.readers.run(add, rows[first : first + _ROWS_AT_ONCE])
    return dict(sorted(totals.items(), key=lambda pair: (pair[0] is None, pair[0])))


def _own_commits_with_usage(ledger: Ledger, row: Row) -> list[Entry]:
    """The commits that a fork inherited count on its parent. A sub-session's count under its session's id."""
    if kind_of(row.branch):
        return []
    with entries.skipping_unreadable():
        commits = Log(ledger.store, [row.branch]).scan(row.branch.base, row.version)
        return [commit for commit in commits if "usage" in commit.note]
    return []


def priced(spent: Usage, commit: Entry) -> PricedUsage:
    """Each commit is priced by itself, since a price depends on the date and on the size of the request."""
    import genai_prices  # This import is slow.

    provider, _, model = commit.note.get("model", "").partition(":")
    try:
        tokens = genai_prices.Usage(
            input_tokens=spent.input_tokens,
            output_tokens=spent.output_tokens,
            cache_read_tokens=spent.cached_tokens,
            cache_write_tokens=spent.cache_write_tokens,
        )
        price = genai_prices.calc_price(
            tokens,
            model or provider,
            provider_id=provider if model else None,
            genai_request_timestamp=datetime.fromtimestamp(commit.time, UTC),
        )
    except (LookupError, ValueError):  # The model is unknown, or its provider's counts do not add up.
        return PricedUsage(**vars(spent), unpriced_tokens=spent.total_tokens)
    return PricedUsage(**vars(spent), cost=float(price.total_price))
