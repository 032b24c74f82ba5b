"""Searching messages. The index and a scan give the same entries, which are then ranked in the same way."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import UTC, datetime
from functools import cache, lru_cache, partial
from itertools import islice
from typing import Any

from stateline.finding import entries, terms, words
from stateline.finding.indexing import index_for, with_index
from stateline.finding.ranking import Corpus, ranked
from stateline.log.ledger import Ledger
from stateline.log.masks import mask_of
from stateline.log.reader import Log
from stateline.log.scopes import HIDDEN
from stateline.state.errors import StateValidationError
from stateline.state.limits import check_count, check_id
from stateline.state.mask import Mask
from stateline.state.messages import Message
from stateline.stores import Query, Row, Store
from stateline.stores.index import IndexEntry, IndexState, SearchIndex

Shown = Callable[[Message], Message | None]
"""Gives what the caller may see of a message. It must keep the words of what users and the model said."""

_MOST_RANKED = 10_000
_ROWS_AT_ONCE = 200


@dataclass(frozen=True)
class Hit:
    """A message that a search found."""

    session_id: str
    """The session that has the message."""
    branch: str
    """The branch that has the message."""
    message: Message
    """The message."""
    score: float
    """How well the message matches. Higher is better, and scores compare only within one search."""
    time: datetime
    """When the message was written, in UTC."""
    version: int
    """The version of the commit that wrote the message."""
    slot: int = field(repr=False)
    """A number that orders the messages of one branch. It is not an index into `State.messages`."""

    def to_json(self) -> dict[str, Any]:
        """Return every field but `slot` as JSON."""
        shown = vars(self) | {"message": self.message.to_json(), "time": self.time.isoformat()}
        return {key: value for key, value in shown.items() if key != "slot"}


async def search(
    ledger: Ledger,
    text: str,
    *,
    limit: int,
    owner: str | None = None,
    only: str | None = None,
    without: str | None = None,
    shown: Shown | None = None,
    may_build: bool = True,
) -> list[Hit]:
    """`only` and `without` name a session. What `shown` hides neither matches nor adds to a score."""
    if not isinstance(text, str):
        raise StateValidationError.at("text", f"must be text, not {type(text).__name__}")
    query = Query(ledger.namespace, only, owner=None if owner is None else check_id(owner, "owner"))
    check_count(limit, "limit", least=1)
    run = ledger.readers.run
    if not (sought := await run(words.of_query, text)):
        return []
    one = _Search(ledger, query, sought, limit, without, shown)
    if only is None and (index := await index_for(ledger, may_build)):  # One session is quick to scan.
        return await with_index(ledger, index, owner, lambda state: run(one.by_index, index, state))
    rows, found, sizes = await ledger.rows(query), list[IndexEntry](), [Corpus(0, 0)]
    for start in range(0, len(rows), _ROWS_AT_ONCE):
        sizes.append(await run(one.scan, rows[start : start + _ROWS_AT_ONCE], found))
    corpus = Corpus(sum(size.messages for size in sizes), sum(size.words for size in sizes))
    return await run(one.hits, found, corpus, lambda _: {row.branch.id: row for row in rows})


class _Search:
    """One search. All calls block."""

    def __init__(
        self,
        ledger: Ledger,
        query: Query,
        sought: list[str],
        limit: int,
        without: str | None,
        shown: Shown | None,
    ) -> None:
        self._store, self._query, self._sought, self._limit = ledger.store, query, sought, limit
        self._without, self._shown = without, shown
        self._terms = [terms.of_word(query.namespace, word) for word in sought]
        # One commit may have many of the messages.
        self._edits = lru_cache(32)(partial(_edits, ledger.store))
        self._mask = cache(partial(_mask, ledger))

    def scan(self, rows: Sequence[Row], found: list[IndexEntry]) -> Corpus:
        """Add these branches' matching entries to `found`."""
        visible = [row for row in rows if not row.branch.name.startswith(HIDDEN)]
        read = [entry for row in visible for entry in entries.scanned(self._store, row)]
        found += [entry for entry in read if terms.counts_in(entry, self._terms)]
        return Corpus(len(read), sum(entry.length for entry in read))

    def by_index(self, index: SearchIndex, state: IndexState) -> list[Hit]:
        tag = terms.owner_tag(self._query.namespace, self._query.owner, "messages")
        counts = {term: count for term in self._terms if (count := index.count([*tag, term]))}
        if not counts:
            return []
        most = max(_MOST_RANKED, self._limit)
        size = index.measure(tag[0], 2 * most) if tag else (state.messages, state.words)
        if sum(counts.values()) <= most:
            return self.hits(index.entries(tag, list(counts), most), Corpus(*size), index.rows)
        # There are too many to rank. Take those with all the words, and then those with the rarest.
        found = set(index.entries([*tag, *counts], (), most // 2) if len(counts) > 1 else ())
        for term in sorted(counts, key=counts.__getitem__):
            if len(found) < most:
                found.update(index.entries([*tag, term], (), most - len(found)))
        return self.hits(list(found), Corpus(*size, counts), index.rows)

    def hits(
        self, found: list[IndexEntry], corpus: Corpus, rows_of: Callable[[list[int]], Mapping[int, Row]]
    ) -> list[Hit]:
        if self._shown:
            rows = rows_of(list({entry.branch for entry in found}))
            ordered = sorted(found, key=lambda entry: (entry.branch, entry.version))
            found = [seen for entry in ordered if (seen := self._as_shown(rows.get(entry.branch), entry))]
        return list(islice(self._checked(ranked(found, self._terms, corpus), rows_of), self._limit))

    def _as_shown(self, row: Row | None, entry: IndexEntry) -> IndexEntry | None:
        if not (row and entry.guarded):
            return entry
        message = self._message(row, entry)
        return terms.entry_of(row.branch, entry.slot, entry.version, entry.time, message) if message else None

    def _checked(
        self, scored: list[tuple[float, IndexEntry]], rows_of: Callable[[list[int]], Mapping[int, Row]]
    ) -> Iterator[Hit]:
        """Read each message from its log. One that several branches of a session have is given once."""
        given, size = set[object](), min(2 * self._limit, _ROWS_AT_ONCE)
        for start in range(0, len(scored), size):
            rows = rows_of([entry.branch for _, entry in scored[start : start + size]])
            for score, entry in scored[start : start + size]:
                if not (row := rows.get(entry.branch)) or not (message := self._message(row, entry)):
                    continue
                same = row.branch.session, message.id, message.text, message.tool_calls
                if same not in given and not words.of_message(message).keys().isdisjoint(self._sought):
                    given.add(same)
                    time = datetime.fromtimestamp(entry.time, UTC)
                    yield Hit(same[0], row.branch.name, message, score, time, entry.version, entry.slot)

    def _message(self, row: Row, entry: IndexEntry) -> Message | None:
        branch, query = row.branch, self._query
        is_in_scope = branch.namespace == query.namespace and query.owner in (None, branch.owner)
        if not is_in_scope or branch.session == self._without:
            return None
        message = self._edits(row, entry.version).get(entry.slot)
        # A word may turn out to be a secret long after it was indexed, so it is taken out here.
        message = mask.message(message) if message and (mask := self._mask(row)) else None
        return self._shown(message) if message and self._shown else message


def _mask(ledger: Ledger, row: Row) -> Mask | None:
    with entries.skipping_unreadable():
        return mask_of(ledger.store, ledger.cache, row)
    return None


def _edits(store: Store, row: Row, version: int) -> dict[int, Message]:
    with entries.skipping_unreadable():
        edits = Log.of(store, row.branch).entry(version).edits
        return {slot: message for slot, message in edits if isinstance(message, Message)}
    return {}
