"""The routes that search messages and add up usage, and the filter of the listing. They need no agent."""

from typing import Annotated

from fastapi import APIRouter, Depends, Query, Response
from pydantic import AwareDatetime
from pydantic_core import from_json

from stateline.finding.search import search as search_messages
from stateline.finding.terms import leaves
from stateline.finding.usage import By
from stateline.finding.values import Filter
from stateline.server import replies
from stateline.server.deps import CallerDep, Limit, ServiceDep
from stateline.server.replies import Page, page
from stateline.state.errors import StateValidationError
from stateline.state.values import Json, dotted

router = APIRouter()

Values = Annotated[str | None, Query(description="A JSON object of the values that a session must contain.")]


async def _filter(
    caller: CallerDep, memory: Values = None, metadata: Values = None, failed: bool = False
) -> Filter:
    caller.require(metadata is None, "filter on metadata")
    visible = caller.policy.view.visible
    shown = None if caller.is_operator else visible.pick
    wanted = Filter.of(_parsed(memory, "memory"), _parsed(metadata, "metadata"), shown, failed)
    for path, _ in leaves(wanted.memory) if wanted.memory else ():
        caller.require(visible.covers(path), f"filter on {dotted(('memory', *path)):.200}")
    return wanted


FilterDep = Annotated[Filter, Depends(_filter)]


@router.get("/search", response_model=Page[replies.Hit])
async def search(
    service: ServiceDep,
    caller: CallerDep,
    q: str,
    owner: str | None = None,
    limit: Limit = 10,
) -> Response:
    """The messages that best match some words. An end user searches what they are shown of their sessions."""
    shown = None if caller.is_operator else caller.policy.view.message
    owner = caller.owner or owner
    hits = await search_messages(
        service.sessions.ledger, q, limit=limit, owner=owner, shown=shown, may_build=service.may_write
    )
    return page(hit.to_json() for hit in hits)


@router.get("/usage", response_model=Page[replies.UsageGroup])
async def usage(
    service: ServiceDep,
    caller: CallerDep,
    owner: str | None = None,
    session_id: str | None = None,
    since: AwareDatetime | None = None,
    by: By = "model",
) -> Response:
    """Tokens, and their cost in US dollars. An item's `key` is its model, owner, session or day."""
    caller.require_operator("see usage")
    groups = await service.sessions.usage(owner=owner, session_id=session_id, since=since, by=by)
    return page({"key": key} | vars(spent) for key, spent in groups.items())


def _parsed(text: str | None, name: str) -> Json:
    try:
        return None if text is None else from_json(text)
    except ValueError as error:
        raise StateValidationError.at(name, f"is not valid JSON ({error})") from None
