"""The inspector: the page in `static/`, and the few routes that only it needs. See docs/inspector.md."""

from fastapi import APIRouter, Depends

from stateline.server.inspector import about, designer, files, messages, search
from stateline.server.routes.given import TheCaller


async def _operator_only(caller: TheCaller) -> None:
    caller.require_operator("use the inspector")


# These change with the page, so OpenAPI does not promise them.
router = APIRouter(include_in_schema=False)
router.include_router(files.router)
for _routes in (about, designer, messages, search):
    router.include_router(_routes.router, prefix="/inspector", dependencies=[Depends(_operator_only)])
