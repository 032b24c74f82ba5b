"""Listing the sessions that contain some values. The index narrows them down, and their logs decide."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial

from stateline.finding import entries, terms
from stateline.finding.indexing import index_for, with_index
from stateline.log import scopes
from stateline.log.head import Head
from stateline.log.ledger import Ledger
from stateline.log.sharing import joined
from stateline.state.errors import StateValidationError
from stateline.state.scopes import PerApp
from stateline.state.values import Json, plain
from stateline.stores import Query, Row
from stateline.stores.base import name_of
from stateline.stores.index import SearchIndex

_Need = tuple[Sequence[str], Sequence[str]]

_ROWS_AT_ONCE = 200
_MOST_TERMS, _MOST_FIELDS = 64, 16


@dataclass(frozen=True, eq=False, repr=False)
class Filter:
    """The values that a listed session must have."""

    memory: dict[str, Json]
    metadata: dict[str, Json]
    shown: Callable[[Json], Json] | None = None
    """Gives the part of a memory that the caller may filter on."""
    failed: bool = False
    """Keep only the sessions whose last turn failed."""

    @classmethod
    def of(
        cls,
        memory: object,
        metadata: object,
        shown: Callable[[Json], Json] | None = None,
        failed: bool = False,
    ) -> "Filter":
        return cls(_object(memory, "memory"), _object(metadata, "metadata"), shown, failed)

    def __bool__(self) -> bool:
        return bool(self.memory or self.metadata or self.failed)


def contains(value: Json, wanted: Json) -> bool:
    """An object needs only the wanted keys, and a list the wanted items. Empty ones match only their like."""
    if isinstance(wanted, list) and wanted:
        return isinstance(value, list) and all(contains(value, item) for item in wanted)
    if isinstance(value, list) and value:
        return any(contains(item, wanted) for item in value)
    if isinstance(wanted, dict) and wanted:
        return isinstance(value, dict) and all(
            k in value and contains(value[k], v) for k, v in wanted.items()
        )
    return bool(value == wanted) and isinstance(value, bool) == isinstance(wanted, bool)


async def rows(ledger: Ledger, query: Query, wanted: Filter, may_build: bool = True) -> list[Row]:
    """Like `Store.rows` for a listing, but only the sessions that pass the filter."""
    scan = partial(_passing, ledger, query, wanted)
    if not (index := await index_for(ledger, may_build)):
        return await scan(ledger.store.rows)

    async def narrowed(_: object) -> list[Row]:
        needs = await ledger.readers.run(_needs, ledger, index, query.owner, wanted)
        return await scan(partial(index.sessions, needs=needs) if needs else ledger.store.rows)

    return await with_index(ledger, index, query.owner, narrowed)


async def _passing(
    ledger: Ledger, query: Query, wanted: Filter, candidates: Callable[[Query], list[Row]]
) -> list[Row]:
    found, limit = list[Row](), query.limit or _ROWS_AT_ONCE

    def check(page: Query) -> list[Row]:
        listed, known = candidates(page), dict[object, Head]()
        for row in listed:
            if len(found) < limit and _passes(ledger, row, wanted, known):
                found.append(row)
        return listed

    page = replace(query, limit=limit)
    while len(listed := await ledger.readers.run(check, page)) == page.limit and len(found) < limit:
        page = replace(page, before=(listed[-1].updated, listed[-1].branch.id), limit=_ROWS_AT_ONCE)
    return found


def _passes(ledger: Ledger, row: Row, wanted: Filter, known: dict[object, Head]) -> bool:
    """The values are taken as they are stored, so that the answer does not depend on the caller's schema."""
    with entries.skipping_unreadable():
        doc = ledger.cache.current(row).doc
        if wanted.failed and "failed" not in doc:
            return False
        if wanted.metadata and not contains(doc["metadata"], wanted.metadata):
            return False
        if not wanted.memory:
            return True
        heads = {kind: _scope(ledger, kind, row.branch.owner, known) for kind in doc.get("shared", ())}
        memory = entries.without_secrets(doc, joined(doc, heads))
        return contains(wanted.shown(memory) if wanted.shown else memory, wanted.memory)
    return False


def _scope(ledger: Ledger, kind: str, owner: str | None, known: dict[object, Head]) -> Head:
    blank = scopes.unstored(ledger.store, ledger.namespace, kind, owner)
    if (name := name_of(blank.log.branch)) not in known:
        known[name] = ledger.cache.current(row) if (row := ledger.store.row(*name)) else blank
    return known[name]


def _needs(ledger: Ledger, index: SearchIndex, owner: str | None, wanted: Filter) -> list[_Need]:
    """What the index can ask of a session. Without a schema, any field may be its own or a scope's."""
    namespace = ledger.namespace
    tag = terms.owner_tag(namespace, owner, "values")
    app = _scope(ledger, PerApp.kind, None, {}).doc.get("memory", {}) if wanted.memory else {}
    own = terms.of_values(namespace, wanted.metadata, ("metadata",)) if wanted.metadata else []
    own += terms.of_values(namespace, True, ("failed",)) if wanted.failed else []
    needs: list[_Need] = []
    for name, value in list(wanted.memory.items())[:_MOST_FIELDS]:
        if contains(app, {name: value}):  # Any session may have it.
            continue
        direct = terms.of_values(namespace, value, ("memory", name))[:_MOST_TERMS]
        shared = terms.of_values(namespace, value, ("shared", name))[:_MOST_TERMS] + tag
        if index.count(shared, limit=1):
            needs.append((direct + tag, shared))
        else:
            own += direct
    return [(own[:_MOST_TERMS] + tag, ()), *needs] if own else needs


def _object(value: object, name: str) -> dict[str, Json]:
    if not isinstance(value, Mapping | None):
        raise StateValidationError.at(
            name, f"must be an object of values to find, not {type(value).__name__}"
        )
    checked: dict[str, Json] = plain(value or {}, (name,))
    return checked
