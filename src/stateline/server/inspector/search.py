"""Sessions by a part of their id or owner. No store has an index for that, so it walks the list."""

from fastapi import APIRouter, Response

from stateline.server.replies import page
from stateline.server.routes.given import TheService
from stateline.sessions.sessions import SessionSummary
from stateline.stores.base import Status

router = APIRouter()

ENOUGH, BATCH, BATCHES = 25, 200, 100


@router.get("/search")
async def search(
    service: TheService, text: str, status: Status | None = None, after: str | None = None
) -> Response:
    """A page may be empty and still have a `next`, since one request looks only so far."""
    found: list[SessionSummary] = []
    wanted = text.casefold()
    for _ in range(BATCHES):
        batch = await service.sessions.list(status=status, limit=BATCH, after=after)
        found += (
            one for one in batch if wanted in one.id.casefold() or wanted in (one.owner or "").casefold()
        )
        if (after := batch.next) is None or len(found) >= ENOUGH:
            break
    return page((summary.to_json() for summary in found), after)
