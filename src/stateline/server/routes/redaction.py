"""The route that redacts a session."""

from fastapi import APIRouter

from stateline.server import bodies, replies
from stateline.server.deps import CallerDep, IfMatch, ServiceDep, TargetDep

router = APIRouter()


@router.post("/sessions/{id}/redact")
async def redact(
    service: ServiceDep, target: TargetDep, caller: CallerDep, body: bodies.Redact, if_match: IfMatch = None
) -> replies.Redacted:
    """Replace a text with "[redacted]" in all of the session's history, for good. It can be repeated."""
    caller.require_operator("redact a session")
    target.check_if_match(if_match)
    places = await service.tasks.run(target.session.redact(body.sought(), by=caller.author(body.by)))
    return replies.Redacted(places=places)
