"""Classifies the errors of a vendor's SDK, and explains each in one line that says what to do."""

import re
from types import ModuleType
from typing import Any, NamedTuple

from stateline.models.wire import as_object
from stateline.state.errors import ContextOverflowError, ModelError

# Only OpenAI and llama.cpp have an error code for a context overflow, so match the others' messages.
_OVERFLOW = re.compile(
    r"context_length_exceeded|exceed_context_size_error|context_window_exceeded|(prompt|input) is too long"
    r"|exceeds? (the |your )?(available |model's )?context (limit|window|size|length)"
    r"|maximum (context|prompt) length|input token count .*exceeds|reduce the length of the messages"
    r"|(longer|greater) than the (model's )?context length|exceeded (max context length|model token limit)",
    re.IGNORECASE,
)
_BILLING = re.compile(r"insufficient_quota|spend_limit_reached|credit balance")
_ATTACHMENT = re.compile(r"image|download|multimodal|\b(audio|document|files?|pdf)\b", re.IGNORECASE)
_TRANSIENT = re.compile(r"(overloaded|api|timeout|server|rate_limit)_error|rate_limit_exceeded|429|5\d\d")


class ReplyError(Exception):
    """The server accepted the request, but did not give a complete reply."""

    def __init__(self, what: str, remedy: str = "", body: object = None) -> None:
        super().__init__(what)
        self.remedy, self.body = remedy, body


def stream_error(error: object) -> ReplyError:
    return ReplyError(f"reported an error ({error_text(error)})", "Try again.", error)


def unfinished_error() -> ReplyError:
    return ReplyError("ended its answer without finishing it")


def error_text(error: object) -> str:
    """Return the message in a server's error object."""
    if isinstance(error := _unwrap(error), dict):
        text = str(error.get("message") or error.get("detail") or error)
        match error:
            case {"metadata": {"raw": str(raw)}}:  # OpenRouter says only "Provider returned error".
                return f"{text}: {error_text(as_object(raw) or raw)}"
        return text
    return str(error or "no details")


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
        return ContextOverflowError(f"{name} at {url} {what}. Send less: set history_limit or compaction.")
    failure = ModelError(f"{name} at {url} {what}. {remedy}")
    failure.status = status = getattr(error, "status_code", None)
    failure.refused = status is not None and 400 <= status < 500 and status not in (402, 408, 409, 429)
    return failure


def overflowed(error: Exception) -> bool:
    status = getattr(error, "status_code", None)
    return status == 413 or (status != 429 and bool(_OVERFLOW.search(str(getattr(error, "body", "")))))


def blames_attachment(error: Exception) -> bool:
    refused = getattr(error, "status_code", 200) in (200, 400, 404, 422, 500) and not overflowed(error)
    return refused and bool(_ATTACHMENT.search(str(getattr(error, "body", ""))))


def is_transient(error: Exception, sdk: ModuleType) -> bool:
    """Whether the SDK would have retried this error if it had come before the stream began."""
    import httpx2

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
    if status in (408, 409, 429) or status >= 500:
        return "Try again later, or raise max_retries."
    return "Check model_settings, and that the model supports what was sent."
