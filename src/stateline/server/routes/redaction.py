"""The route that redacts a session."""

import re

from fastapi import APIRouter

from stateline.server import bodies, replies
from stateline.server.deps import CallerDep, IfMatch, ServiceDep, TargetDep
from stateline.sessions.redaction.text import compiled
from stateline.state.errors import StateValidationError

router = APIRouter()


@router.post("/sessions/{id}/redact")
async def redact(
    service: ServiceDep, target: TargetDep, caller: CallerDep, body: bodies.Redact, if_match: IfMatch = None
) -> replies.Redacted:
    """Replace a text with "[redacted]" in all of the session's history, for good. It can be repeated."""
    caller.require_operator("redact a session")
    target.check_if_match(if_match)
    if (body.text is None) == (body.pattern is None):
        raise StateValidationError.at("body", "must have either `text` or `pattern`")
    sought: str | re.Pattern[str] = body.text or "" if body.pattern is None else compiled(body.pattern)
    places = await service.tasks.run(target.session.redact(sought, by=caller.author(body.by)))
    return replies.Redacted(places=places)
