"""The inspector: the page in `static/`, and the few routes that only it needs. See docs/inspector.md."""

from fastapi import APIRouter

from stateline.server.inspector import files, routes

# These routes change together with the page, so they are left out of the OpenAPI document.
router = APIRouter(include_in_schema=False)
router.include_router(files.router)
router.include_router(routes.router)
