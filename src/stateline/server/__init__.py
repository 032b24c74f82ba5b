"""Serves an agent over HTTP. `app.py` builds the app, and docs/reference/http.md lists the routes."""

from importlib.util import find_spec

from stateline.state.errors import MissingExtraError

if not all(map(find_spec, ("ag_ui", "fastapi", "uvicorn", "websockets"))):
    raise MissingExtraError("The server", "server")

from stateline.server.app import create_app, create_read_only_app

__all__ = ["create_app", "create_read_only_app"]
