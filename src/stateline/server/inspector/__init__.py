"""The inspector: the page in `static/`, and the routes that only it needs. See docs/guides/inspector.md."""

from fastapi import APIRouter, Depends

from stateline.server.deps import CallerDep
from stateline.server.inspector import files, history, listing, live, messages, routes, turns


async def _operator_only(caller: CallerDep) -> None:
    caller.require_operator("use the inspector")


def _router(*parts: APIRouter) -> APIRouter:
    """These routes change together with the page, so they are left out of the OpenAPI document."""
    whole = APIRouter(include_in_schema=False)
    for part in parts:
        whole.include_router(part, prefix="/inspector", dependencies=[Depends(_operator_only)])
    return whole


router = _router(routes.router, listing.router, messages.router, history.router, turns.router, live.router)
router.include_router(files.router)
writes = _router(live.writes)
"""The read-only app lacks these."""
