"""The DevTools URL of a browser that is lent to a tool. It is a secret, so it is never stored or logged."""

import contextlib
from dataclasses import replace
from urllib.parse import urlsplit

from stateline.sessions.state import CDP
from stateline.state.errors import StateValidationError
from stateline.turns.results import ToolOutput


def as_cdp(url: object) -> CDP | None:
    """Check a browser's URL. The error does not quote it, since it is a secret."""
    if url is None or url == "":
        return None
    with contextlib.suppress(ValueError):
        if isinstance(url, str) and any(urlsplit(url)):
            return CDP(url)
    raise StateValidationError.at("cdp_url", "must be a ws:// or http:// URL")


def without_url(output: ToolOutput, cdp: CDP | None) -> ToolOutput:
    """Hide a browser's URL. Libraries quote it in their errors, and it must be neither stored nor logged."""
    if not cdp:
        return output
    error = output.error and hide_url(output.error, cdp)
    return output._replace(
        result=replace(output.result, text=hide_url(output.result.text, cdp)),
        returned=hide_url(output.returned, cdp),
        error=error,
        question=output.question and output.question._replace(text=hide_url(output.question.text, cdp)),
        raised=output.raised and RuntimeError(error),
    )


def hide_url(text: str, cdp: CDP) -> str:
    # The secret is in the path, which errors also quote under another scheme.
    secret = urlsplit(cdp.url)._replace(scheme="", netloc="").geturl()
    text = text.replace(cdp.url, "[CDP URL]")
    return text.replace(secret, "/[CDP]") if len(secret) > 8 else text
