"""The middleware that authenticates each request, limits its body, and turns errors into responses."""

import json
from urllib.parse import unquote

from pydantic_core import to_json
from starlette.datastructures import MutableHeaders
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect, Request
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from stateline.server.access import CALLER
from stateline.server.auth import Authenticator
from stateline.server.problems import problem_response
from stateline.state import limits
from stateline.state.errors import StateValidationError
from stateline.state.values import Json, plain

MAX_BODY_BYTES = 8 * 2**20
BYTES_PER_VALUE = 64
"""Each JSON value counts as at least this many bytes, since millions of tiny ones are slow to validate."""


class RequestMiddleware:
    def __init__(self, app: ASGIApp, auth: Authenticator, max_body_bytes: int) -> None:
        self._app, self._auth, self._limit = app, auth, max_body_bytes

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] == "lifespan":
            return await self._app(scope, receive, send)
        root = scope.get("root_path", "").replace("%", "%25")  # Escape it like the path that it prefixes.
        scope, answered = {**scope, "path": _escaped_path(scope), "root_path": root}, False

        async def answer(message: Message) -> None:
            nonlocal answered
            answered = True
            if message["type"] == "http.response.start":
                # Forbid caching, or a CDN could serve one user's state to another.
                MutableHeaders(scope=message).setdefault("Cache-Control", "no-store")
            await send(message)

        try:
            await self._app(scope, await self._admit(scope, receive), answer)
        except ClientDisconnect:
            pass
        except Exception as error:
            if answered:
                raise
            response = problem_response(error, scope.get(CALLER))
            if scope["type"] == "http":
                await response(scope, receive, answer)
            else:
                await send({"type": "websocket.close", "code": 1008})

    async def _admit(self, scope: Scope, receive: Receive) -> Receive:
        is_http = scope["type"] == "http"
        if is_http:
            request = Request(scope, self._bounded(receive))
        else:  # A WebSocket handshake is a GET, so give `authorize` an ordinary `Request` for it too.
            request = Request({**scope, "type": "http", "method": "GET"})
        self._auth.check_address(request)
        if _is_public(scope):
            return receive
        scope[CALLER] = await self._auth.identify(request)
        if not is_http:
            return receive
        declared = request.headers.get("content-length", "")
        check_size(float(declared) if declared.isdecimal() else 0, self._limit)
        if body := await request.body():
            body = to_json(parse_json(body, self._limit))
            MutableHeaders(scope=scope)["content-type"] = "application/json"  # `curl -d` sends a form's type.
        unread = [{"type": "http.request", "body": body}]

        async def replay() -> Message:
            return unread.pop() if unread else await receive()

        return replay

    def _bounded(self, receive: Receive) -> Receive:
        size = 0

        async def bounded() -> Message:
            nonlocal size
            message = await receive()
            check_size(size := size + len(message.get("body", b"")), self._limit)
            return message

        return bounded


def check_size(size: float, limit: int) -> None:
    if size > limit:
        raise HTTPException(413, f"The body is larger than the limit of {limit:,} bytes.")


def parse_json(text: str | bytes, limit: int) -> Json:
    """Parse JSON, and reject it if it is too deep, has too many values, or holds NaN or a lone surrogate."""
    try:
        value = json.loads(text)
    except RecursionError:
        raise StateValidationError.at("body", f"is nested more than {limits.DEPTH} levels deep") from None
    except ValueError as error:
        raise StateValidationError.at("body", f"is not valid JSON ({error})") from None
    _check_width(value, max(limit, MAX_BODY_BYTES) // BYTES_PER_VALUE)
    return plain(value, () if isinstance(value, dict) else ("body",))


def _check_width(value: Json, most: int) -> None:
    values = [value]
    for item in values:  # The loop appends to the list, which makes this a breadth-first walk.
        if isinstance(item, dict | list):
            values += item.values() if isinstance(item, dict) else item
            if len(values) > most:
                raise HTTPException(413, f"The body has more than the limit of {most:,} values.")


def _is_public(scope: Scope) -> bool:
    """The health check and the inspector's static files hold no data, so they need no credentials."""
    path: str = scope["path"].removeprefix(scope.get("root_path", ""))
    return scope.get("method") in ("GET", "HEAD") and (
        path in ("", "/", "/health") or path.startswith("/static/")
    )


def _escaped_path(scope: Scope) -> str:
    """Return the path with `%` and `/` still escaped within each segment, so that an id may contain them."""
    raw = (scope.get("raw_path") or b"").decode("latin-1")
    segments = map(unquote, raw.split("/")) if unquote(raw) == scope["path"] else scope["path"].split("/")
    return "/".join(segment.replace("%", "%25").replace("/", "%2F") for segment in segments)
