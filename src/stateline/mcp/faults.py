"""What went wrong with a request, and whether the server can have acted on it."""

from contextvars import ContextVar

import httpx2
from mcp import ConnectionClosedError, MCPError, SessionNotFoundError
from mcp.types import CONNECTION_CLOSED, PARSE_ERROR
from pydantic import ValidationError

from stateline.state.errors import StatelineError
from stateline.state.values import dotted


class MCPServerError(StatelineError):
    """An MCP server could not be started or reached, or did not give a result."""


statuses: ContextVar[list[int]] = ContextVar("statuses")
"""The HTTP statuses of this task's request, collected here because the SDK's errors omit them."""


def http_failure() -> int | None:
    return next((status for status in statuses.get()[-1:] if status >= 400), None)


def never_arrived(error: Exception) -> bool:
    # After a request is accepted, the same errors can come from resuming its stream or from its next round.
    accepted = any(status < 300 for status in statuses.get())
    unreachable = isinstance(error.__cause__, httpx2.ConnectError | httpx2.ConnectTimeout)
    return not accepted and (unreachable or isinstance(error, SessionNotFoundError))


def is_error_response(error: Exception) -> bool:
    """Whether the server itself sent the error. A 5xx may be from a proxy whose server died mid-call."""
    lost = not isinstance(error, MCPError) or error.code in (CONNECTION_CLOSED, PARSE_ERROR)
    return not lost and (http_failure() or 0) < 500


def cause(error: BaseException) -> str:
    while isinstance(error, BaseExceptionGroup):
        error = error.exceptions[0]
    if isinstance(error, ConnectionClosedError):
        return cause(error.__cause__) if error.__cause__ else "the connection closed"
    if isinstance(error, MCPError):
        return f"{error} (HTTP {status})" if (status := http_failure()) else str(error)
    if isinstance(error, ValidationError):
        first = error.errors()[0]
        return f"its answer is not valid MCP, at {dotted(first['loc'])}: {first['msg']}"
    return f"{type(error).__name__}: {error}".removesuffix(": ")
