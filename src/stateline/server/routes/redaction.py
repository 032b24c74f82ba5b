"""The route that redacts a session."""

import re

from fastapi import APIRouter
from pydantic import BaseModel

from stateline.server.bodies import Body
from stateline.server.deps import CallerDep, IfMatch, ServiceDep, TargetDep
from stateline.sessions.redaction.text import compiled
from stateline.state.errors import StateValidationError

router = APIRouter()


class Redact(Body):
    text: str | None = None
    pattern: str | None = None
    """A regular expression in Python's syntax, in place of `text`."""
    by: str | None = None


class Redacted(BaseModel):
    places: int


@router.post("/sessions/{id}/redact")
async def redact(
    service: ServiceDep, target: TargetDep, caller: CallerDep, body: Redact, if_match: IfMatch = None
) -> Redacted:
    """Replace a text with "[redacted]" in all of the session's history, for good. It can be repeated."""
    caller.require_operator("redact a session")
    await target.check_if_match(if_match)
    if (body.text is None) == (body.pattern is None):
        raise StateValidationError.at("body", "must have either `text` or `pattern`")
    sought: str | re.Pattern[str] = body.text or "" if body.pattern is None else compiled(body.pattern)
    return Redacted(places=await service.tasks.run(target.session.redact(sought, by=caller.author(body.by))))
