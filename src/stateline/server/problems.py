"""Turns errors into RFC 9457 problem documents, leaving out what the caller may not know."""

import logging
from collections.abc import Iterable, Mapping
from http import HTTPStatus
from itertools import islice
from typing import Any, TypeVar

from fastapi.exceptions import RequestValidationError
from pydantic import BaseModel, ValidationError
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import JSONResponse
from starlette.routing import Match

from stateline.server.access import CALLER, Caller
from stateline.state import errors
from stateline.state.errors import Problem, StateValidationError
from stateline.state.values import Json, clean_text, dotted

logger = logging.getLogger("stateline")
M = TypeVar("M", bound=BaseModel)

MEDIA_TYPE = "application/problem+json"
MAX_ERRORS = 100

# Each error's status, its `code`, and the text that end users get if its own could reveal too much.
_KINDS: dict[type[Exception], tuple[int, str, str | None]] = {
    errors.SessionNotFoundError: (404, "session_not_found", None),
    errors.SessionExistsError: (409, "session_exists", None),
    errors.SessionBusyError: (409, "session_busy", None),
    errors.ConflictError: (
        409,
        "conflict",
        "The request conflicts with an earlier write. Read the session again.",
    ),
    errors.SchemaError: (503, "schema", "This server's code does not fit the session. Try again."),
    errors.UnknownFieldError: (503, "schema", "This server's code does not fit the session. Try again."),
    errors.ModelError: (502, "model", "The model failed. Try again."),
    errors.StoreError: (503, "store", "The database is unavailable. Try again."),
    errors.TemporalError: (503, "temporal", "The workers are out of reach. The turn will run later."),
    errors.StatelineError: (400, "bad_request", "The request could not be carried out."),
}


def problem(error: Exception, caller: Caller | None) -> dict[str, Json]:
    user = caller if caller and not caller.is_operator else None
    if isinstance(error, HTTPException):
        return _document(error.status_code, HTTPStatus(error.status_code).name.lower(), str(error.detail))
    if isinstance(error, RequestValidationError):
        return _invalid(map(_field_problem, error.errors()))
    if isinstance(error, StateValidationError) and not isinstance(error, errors.UnknownFieldError):
        return _invalid(_redact(one, user) if user else one for one in error.problems)
    for kind, (status, code, redacted) in _KINDS.items():
        if isinstance(error, kind):
            if status >= 500:
                where = f"Session {id!r}: " if (id := getattr(error, "session_id", None)) else ""
                logger.warning("%s%s: %s", where, type(error).__name__, error)
            trusted = caller and caller.is_operator
            text = ". ".join([str(error), *getattr(error, "__notes__", ())]) if trusted else redacted
            document = _document(status, code, text or str(error))
            if isinstance(error, errors.ConflictError):
                document["paths"] = [path for path in error.paths if not user or user.may_see(path)]
            return document
    logger.error("A request failed: %s: %s", type(error).__name__, error, exc_info=error)
    return _document(500, "internal", "The server failed. Its log has the cause.")


def problem_response(error: Exception, caller: Caller | None) -> JSONResponse:
    document = problem(error, caller)
    headers = error.headers if isinstance(error, HTTPException) else None
    return JSONResponse(document, document["status"], headers, MEDIA_TYPE)


async def handle_error(request: Request, error: Exception) -> JSONResponse:
    """The app's handler of the errors that FastAPI itself catches."""
    if isinstance(error, HTTPException) and error.status_code in (404, 405):
        error = _routing_error(request) or error
    return problem_response(error, request.scope.get(CALLER))


def _routing_error(request: Request) -> HTTPException | None:
    """Improve on the router's 404 and 405, which name no cause and list only one route's methods."""

    def takes(method: str) -> bool:
        scope = {**request.scope, "method": method}
        return any(route.matches(scope)[0] is Match.FULL for route in request.app.routes)

    if takes(request.method):
        return None
    path = f"{request.scope['path']!r:.200}"
    if allowed := ", ".join(filter(takes, ("GET", "POST", "PUT", "PATCH", "DELETE"))):
        return HTTPException(405, f"{path} takes {allowed}, not {request.method}.", {"Allow": allowed})
    return HTTPException(404, f"There is no route {path}. /openapi.json lists the routes.")


def validate_body(model: type[M], body: Json) -> M:
    """Validate a body that FastAPI did not, and fail with the error that FastAPI would raise."""
    try:
        return model.model_validate(body)
    except ValidationError as error:
        failures = [{**one, "loc": ("body", *one["loc"])} for one in error.errors()]
        raise RequestValidationError(failures) from None


def _document(status: int, code: str, detail: str) -> dict[str, Json]:
    title = HTTPStatus(status).phrase
    return {
        "type": "about:blank",
        "title": title,
        "status": status,
        "detail": clean_text(detail),
        "code": code,
    }


def _invalid(problems: Iterable[Problem]) -> dict[str, Json]:
    distinct = list(dict.fromkeys(islice(problems, MAX_ERRORS)))
    listed = [{"path": one.path, "detail": one.text} for one in distinct]
    return _document(422, "validation", str(StateValidationError(*distinct))) | {"errors": listed}


def _field_problem(error: Mapping[str, Any]) -> Problem:
    return Problem(dotted(error["loc"][1:] or error["loc"]), error["msg"])


def _redact(problem: Problem, user: Caller) -> Problem:
    """Hide the path of a field that the user cannot access, and any text that may quote the memory."""
    root, _, path = problem.path.partition(".")
    hidden = root == "memory" and not (user.may_see(path) or user.policy.writable.covers_dotted(path))
    if hidden or problem.may_quote:
        return Problem(root if hidden else problem.path, "breaks a rule of the schema")
    return problem
