"""Classifies the errors of a vendor's SDK, and explains each in one line that says what to do."""

import re
from types import ModuleType
from typing import Any, NamedTuple

from stateline.models.overflow import says_rate_limit, says_too_long
from stateline.models.wire import as_object
from stateline.state.errors import ContextOverflowError, ModelError

_BILLING = re.compile(r"insufficient_quota|spend_limit_reached|credit balance")
_ATTACHMENT = re.compile(r"image|download|multimodal|\b(audio|document|files?|pdf)\b", re.IGNORECASE)
_TRANSIENT = re.compile(r"(overloaded|api|timeout|server|rate_limit)_error|rate_limit_exceeded|429|5\d\d")
_TEMPLATE = re.compile(r"jinja|template|\broles?\b|schema|grammar", re.IGNORECASE)
_SLIPS = ("tool_use_failed", "json_validate_failed", "output_parse_failed")
"""Groq checks what the model wrote, and reports a mistake in it as a bad request with one of these codes."""


class ReplyError(Exception):
    """The server accepted the request, but did not give a complete reply."""

    def __init__(self, what: str, remedy: str = "", body: object = None) -> None:
        super().__init__(what)
        self.remedy, self.body = remedy, body


class UnfinishedError(ReplyError):
    """The reply ended for no reason, or for one that means that it failed. Another try may work."""

    def __init__(self, reason: str | None = None) -> None:
        super().__init__("ended its answer without finishing it" + (f" ({reason})" if reason else ""))


def stream_error(error: object) -> ReplyError:
    return ReplyError(f"reported an error ({error_text(error)})", "Try again.", error)


def no_room_error() -> ReplyError:
    return ReplyError("had no room left to answer", body="The context window is exceeded.")


def setup_error(text: str) -> ModelError:
    """An error in how the model is set up, which a fallback to another model must not hide."""
    error = ModelError(text)
    error.refused = True
    return error


def error_text(error: object) -> str:
    """Return the message in a server's error object."""
    if isinstance(error := _unwrap(error), dict):
        message = error.get("message") or error.get("detail") or error
        match error, message:
            case {"metadata": {"raw": str(raw)}}, _:  # OpenRouter says only "Provider returned error".
                return f"{message}: {error_text(as_object(raw) or raw)}"
            case (_, {"detail": [*problems]}) | (_, [*problems]):
                return "; ".join(map(_field_problem, problems))
        return str(message)
    return str(error or "no details")


def _field_problem(problem: object) -> str:
    """Describe one of pydantic's errors without its input, which may be a whole message."""
    match problem:
        case {"loc": [*path], "msg": text}:
            return f"{'.'.join(map(str, path))}: {text}"
    return str(problem)


def _unwrap(error: object) -> object:
    if isinstance(error, list) and error:  # Gemini wraps its error in a list.
        error = error[0]
    while isinstance(error, dict) and isinstance(error.get("error"), dict):
        error = error["error"]
    return error


class Advice(NamedTuple):
    """A provider's advice for a bad key, an unreachable address and a missing model."""

    key: str
    address: str
    missing: str


def explain(
    error: Exception, name: str, client: Any, *, sdk: ModuleType, api: str, advice: Advice
) -> ModelError:
    what, remedy = _diagnose(error, sdk, api, advice)
    key = getattr(client, "api_key", None) or getattr(client, "auth_token", None) or ""
    if len(key) >= 8:  # A shorter key is a placeholder, and may also be a word in the message.
        what = what.replace(key, "[key]")
        # Redact the original error too, because a traceback prints it as the cause.
        error.args = tuple(arg.replace(key, "[key]") if isinstance(arg, str) else arg for arg in error.args)
    what = " ".join(what.split())
    what = what if len(what) <= 400 else what[:400] + "…)"
    url = str(client.base_url.copy_with(userinfo=b"", query=None)).rstrip("/")
    if overflowed(error):
        return ContextOverflowError(
            f"{name} at {url} {what}. Send less, or use a model with a larger context."
        )
    failure = ModelError(f"{name} at {url} {what}. {remedy}")
    status = getattr(error, "status_code", None)
    if model_slipped(error):  # The same request may well work next time, whatever the status says.
        return failure
    failure.status = status
    if status is None:  # Such an error comes from building the request, or from a server of another API.
        failure.refused = isinstance(error, TypeError | AttributeError)
    elif 400 <= status < 500 and status not in (402, 408, 409, 429):
        failure.refused = not (says_rate_limit(_summary(error)) or _BILLING.search(_summary(error)))
    return failure


def _summary(error: Exception) -> str:
    """The error's message and code, which unlike its whole body do not quote the request."""
    body = _unwrap(getattr(error, "body", None))
    codes = [str(body.get(key) or "") for key in ("code", "type")] if isinstance(body, dict) else []
    return " ".join([*(code for code in codes if code != "invalid_request_error"), error_text(body)])


def overflowed(error: Exception) -> bool:
    status = getattr(error, "status_code", None)
    if status == 413:  # Groq gives this status for its tokens per minute too.
        return not says_rate_limit(_summary(error))
    return status not in (401, 402, 429) and not model_slipped(error) and says_too_long(_summary(error))


def model_slipped(error: Exception) -> bool:
    body = _unwrap(getattr(error, "body", None))
    return isinstance(body, dict) and body.get("code") in _SLIPS


def may_blame_form(error: Exception) -> bool:
    """Whether the server may object to the request's form. llama.cpp says so with a 500."""
    status = getattr(error, "status_code", None)
    refused = status in (400, 422) or (status == 500 and bool(_TEMPLATE.search(_summary(error))))
    return refused and not overflowed(error) and not model_slipped(error)


def blames_attachment(error: Exception) -> bool:
    refused = getattr(error, "status_code", 200) in (200, 400, 404, 422, 500) and not overflowed(error)
    return refused and not model_slipped(error) and bool(_ATTACHMENT.search(str(getattr(error, "body", ""))))


def is_transient(error: Exception, sdk: ModuleType) -> bool:
    """Whether the SDK would have retried this error if it had come before the stream began."""
    import httpx2

    if isinstance(error, UnfinishedError):
        return True
    if isinstance(error, (sdk.APIConnectionError, httpx2.RequestError)):
        return not isinstance(error, (sdk.APITimeoutError, httpx2.TimeoutException))
    body = _unwrap(getattr(error, "body", None))
    if not isinstance(body, dict) or overflowed(error) or _BILLING.search(str(body)):
        return False
    return any(_TRANSIENT.fullmatch(str(body.get(key))) for key in ("type", "code"))


def _diagnose(error: Any, sdk: ModuleType, api: str, advice: Advice) -> tuple[str, str]:
    import httpx2

    cause = error.__cause__ if isinstance(error, sdk.APIConnectionError) else error
    if isinstance(cause, httpx2.ConnectError | httpx2.ConnectTimeout):
        return f"could not be reached ({str(cause) or 'no answer'})", advice.address
    if isinstance(error, (sdk.APITimeoutError, httpx2.TimeoutException)):
        return "timed out", "Try again, or give the model a longer timeout."
    if isinstance(error, (sdk.APIConnectionError, httpx2.RequestError)):
        return "lost the connection before its answer was complete", "Try again."
    if isinstance(error, sdk.APIStatusError) and error.status_code != 200:
        return f"answered {error.status_code} ({error_text(error.body)})", _status_advice(error, advice)
    if isinstance(error, sdk.APIError):
        error = stream_error(error.body)
    if isinstance(error, ReplyError):
        return str(error), error.remedy or f"Try again, or check that this is a {api} server."
    remedy = f"Check that model_settings is plain JSON, and that this is a {api} server."
    return f"failed ({type(error).__name__}: {error})", remedy


def _status_advice(error: Any, advice: Advice) -> str:
    status = error.status_code
    if status in (401, 403):
        return advice.key
    if status in (404, 405):
        return advice.missing
    if status == 402 or _BILLING.search(str(error.body)):
        return "Check the account's plan and billing."
    if status in (408, 409, 429) or status >= 500 or model_slipped(error) or says_rate_limit(_summary(error)):
        return "Try again later, or raise max_retries."
    return "Check model_settings, and that the model supports what was sent."
