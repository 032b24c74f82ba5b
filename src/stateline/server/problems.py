"""Any error as an RFC 9457 problem document, with no more in it than the caller may know."""

import logging
from collections.abc import Iterable, Mapping
from http import HTTPStatus
from itertools import islice
from typing import Any

from fastapi.exceptions import RequestValidationError
from pydantic import ValidationError
from starlette.exceptions import HTTPException
from starlette.responses import JSONResponse

from stateline.server.access import Caller
from stateline.state import errors
from stateline.state.errors import Problem, StateValidationError
from stateline.state.values import Json, clean_text, dotted

logger = logging.getLogger("stateline")

MEDIA_TYPE = "application/problem+json"
MAX_ERRORS = 100

# The status, the `code`, and what an end user reads if the error's own text could tell too much.
_KINDS: dict[type[Exception], tuple[int, str, str | None]] = {
    errors.SessionNotFoundError: (404, "session_not_found", None),
    errors.SessionExistsError: (409, "session_exists", None),
    errors.SessionBusyError: (409, "session_busy", None),
    errors.ConflictError: (
        409,
        "conflict",
        "The request conflicts with an earlier write. Read the session again.",
    ),
    errors.SchemaError: (409, "schema", "The session does not fit the server's schema."),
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
    if isinstance(error, StateValidationError):
        return _invalid(_discreet(one, user) if user else one for one in error.problems)
    for kind, (status, code, discreet) in _KINDS.items():
        if isinstance(error, kind):
            if status >= 500:
                logger.warning("%s: %s", type(error).__name__, error)
            trusted = caller and caller.is_operator
            document = _document(status, code, discreet if discreet and not trusted else str(error))
            if isinstance(error, errors.ConflictError):
                document["paths"] = [path for path in error.paths if not user or _visible(path, user)]
            return document
    logger.error("A request failed: %s: %s", type(error).__name__, error, exc_info=error)
    return _document(500, "internal", "The server failed. Its log has the cause.")


def problem_response(error: Exception, caller: Caller | None) -> JSONResponse:
    document = problem(error, caller)
    headers = error.headers if isinstance(error, HTTPException) else None
    return JSONResponse(document, document["status"], headers, MEDIA_TYPE)


def invalid_fields(error: ValidationError) -> RequestValidationError:
    """For a body that a route parses itself."""
    return RequestValidationError([{**one, "loc": ("body", *one["loc"])} for one in error.errors()])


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


def _discreet(problem: Problem, user: Caller) -> Problem:
    root, _, path = problem.path.partition(".")
    hidden = root == "memory" and not (
        _visible(path, user) or user.policy.writable.covers(tuple(path.split(".")))
    )
    if hidden or problem.may_quote:
        return Problem(root if hidden else problem.path, "breaks a rule of the schema")
    return problem


def _visible(path: str, user: Caller) -> bool:
    return user.policy.view.visible.covers(tuple(path.split(".")))
