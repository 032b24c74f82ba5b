"""Erasing the sessions that have expired."""

import contextlib
from collections.abc import Sequence
from dataclasses import replace

from stateline.log.ledger import Ledger
from stateline.log.scopes import is_sub_session
from stateline.sessions import deliveries, timers
from stateline.state.errors import DamageError, SessionNotFoundError
from stateline.stores import Query, Row
from stateline.stores.base import RestingRow
from stateline.turns.work import Work

_BATCH = 500


async def prune(ledger: Ledger) -> int:
    # A repeating timer keeps its row from looking expired, but it stops firing and so stays due.
    due = await ledger.rows(Query(ledger.namespace, name="main", due=True, status="idle"))
    count = await _prune(ledger, [row for row in due if row.branch.ttl is not None])
    # Each listing sorts all the expired sessions, so it takes far more of them than one erasure does.
    query = Query(ledger.namespace, name="main", expired=True, limit=50_000)
    while mains := await ledger.rows(query):
        count += await _prune(ledger, mains)
        query = replace(query, before=(mains[-1].updated, mains[-1].branch.id))
    return count


async def _prune(ledger: Ledger, mains: Sequence[Row]) -> int:
    count = 0
    for start in range(0, len(mains), _BATCH):
        families = await ledger.readers.run(_expired_families, ledger, mains[start : start + _BATCH])
        count += await _erase(ledger, families)
    return count


async def _erase(ledger: Ledger, families: Sequence[Sequence[Row]]) -> int:
    """Erasing is costly, so erase the sessions together, and in halves only if one has changed since."""
    if not families or await ledger.erase([row for family in families for row in family]):
        return len(families)
    half = len(families) // 2
    return half and await _erase(ledger, families[:half]) + await _erase(ledger, families[half:])


def _expired_families(ledger: Ledger, mains: Sequence[Row]) -> list[list[Row]]:
    """The rows of each of these sessions whose branches are all expired, idle and delivered."""
    families, handlers = [], deliveries.names(ledger)
    for main in mains:
        query = Query(ledger.namespace, main.branch.session)
        family = ledger.store.rows(query)
        expired = set(ledger.store.rows(replace(query, expired=True, status="idle")))
        with contextlib.suppress(SessionNotFoundError):
            if (
                family
                and all(
                    _has_expired(ledger, row, row in expired)
                    for row in family
                    if not is_sub_session(row.branch)
                )
                and not any(
                    ledger.backlog.lags(ledger.namespace, name, session=query.session) for name in handlers
                )
            ):
                families.append(family)
    return families


def _has_expired(ledger: Ledger, row: Row, by_its_row: bool) -> bool:
    if isinstance(row, RestingRow) or row.status != "idle":
        return by_its_row
    try:
        head = ledger.cache.current(row)
    except DamageError:
        return by_its_row
    if not (work := Work(head.doc)).timers:
        return by_its_row
    return not timers.keeps_alive(work) and (by_its_row or timers.has_expired(head, ledger.clock.now()))
