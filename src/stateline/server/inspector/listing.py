"""Finding sessions: by id or owner, by a value in the memory, and by the words of a message."""

import contextlib

from fastapi import APIRouter, Response

from stateline.finding import words
from stateline.finding.search import Hit, search
from stateline.log.ledger import Ref
from stateline.server.deps import ServiceDep
from stateline.server.replies import page
from stateline.server.routes.finding import FilterDep
from stateline.sessions.listing import SessionSummary, listing
from stateline.sessions.masked import mask_for
from stateline.state.errors import StatelineError
from stateline.state.values import Json
from stateline.stores.base import Status

router = APIRouter()

SEARCH_RESULTS, SEARCH_BATCH, SEARCH_BATCHES = 25, 200, 100
_FIRST_COMMITS, _LINE, _LEAD = 8, 160, 24


@router.get("/search")
async def list_sessions(
    service: ServiceDep,
    values: FilterDep,
    text: str = "",
    owner: str | None = None,
    status: Status | None = None,
    after: str | None = None,
) -> Response:
    """`text` is part of an id or owner. Only so many are scanned, so an empty page may have a `next`."""
    sessions, wanted = service.sessions, text.casefold()
    found: list[SessionSummary] = []
    for _ in range(SEARCH_BATCHES):
        size = SEARCH_BATCH if text else SEARCH_RESULTS
        batch = await listing(sessions.ledger, owner, status, size, after, values, service.may_write)
        found += (
            one for one in batch if wanted in one.id.casefold() or wanted in (one.owner or "").casefold()
        )
        if (after := batch.next) is None or len(found) >= SEARCH_RESULTS:
            break

    def described() -> list[Json]:
        return [one.to_json() | {"about": _opening(sessions.open(one.id).ref)} for one in found]

    return page(await sessions.ledger.readers.run(described), after)


def _opening(ref: Ref) -> str:
    """The user's first message, unless it was removed. An unreadable session must not fail the list."""
    with contextlib.suppress(StatelineError):
        head = ref.ledger.cache.current(ref.load_row())
        for entry in head.log.scan(0, min(head.version, _FIRST_COMMITS)):
            said = [message.id for message in entry.added if message.role == "user"][:1]
            for _, message in head.locate(said).values() if said else ():
                return mask_for(ref).message(message).text[:_LINE]
    return ""


@router.get("/hits")
async def list_hits(service: ServiceDep, text: str) -> Response:
    """The messages that best match some words, each as the line around its first match."""
    ledger = service.sessions.ledger
    hits = await search(ledger, text, limit=SEARCH_RESULTS, may_build=service.may_write)
    return page(await ledger.readers.run(lambda: [_hit_json(hit, words.of_query(text)) for hit in hits]))


def _hit_json(hit: Hit, sought: list[str]) -> Json:
    calls = (f"{call.name} {call.arguments}" for call in hit.message.tool_calls)
    text = " ".join([hit.message.text, *calls]).strip()
    at = words.position(text, sought)
    lead = text[:at] if at <= _LEAD else "…" + text[at - _LEAD : at].split(" ", 1)[-1]
    where = {"session": hit.session_id, "branch": hit.branch, "slot": hit.slot}
    return where | {"role": hit.message.role, "lead": lead, "rest": text[at : at + _LINE]}
