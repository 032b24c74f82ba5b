"""Keeps a server's credentials out of errors, logs and spans."""

import logging
import re
import traceback
from collections.abc import Iterable
from contextvars import ContextVar
from urllib.parse import unquote

from mcp.shared.message import SessionMessage
from mcp.types import JSONRPCError

_MIN_LENGTH = 6  # Hiding "1" or "true" would garble every message.
_URL_PASSWORD = re.compile(r"://[^/:\s]*:(\S+)@")


class Secrets:
    def __init__(self, values: Iterable[str]) -> None:
        # A server may quote just a part: the token after "Bearer", a line of a key, or a URL's password.
        parts = {part for value in values for part in (value, *value.split(), *url_passwords(value))}
        parts |= set(map(unquote, parts))
        self._parts = sorted((part for part in parts if len(part) >= _MIN_LENGTH), key=len, reverse=True)

    def hide(self, text: str) -> str:
        for part in self._parts:
            text = text.replace(part, "***")
        return text

    def hide_in_error(self, item: SessionMessage | Exception) -> SessionMessage | Exception:
        """Redact an error before the SDK reads it, because the SDK's own span quotes the message."""
        if isinstance(item, SessionMessage) and isinstance(item.message, JSONRPCError):
            item.message.error.message = self.hide(item.message.error.message)
        return item


def url_passwords(text: str) -> list[str]:
    return _URL_PASSWORD.findall(text)


current: ContextVar[Secrets] = ContextVar("secrets")
"""The secrets of the server that this task talks to. Log records from other tasks are not redacted."""


def _hide_in_record(record: logging.LogRecord) -> bool:
    if secrets := current.get(None):
        record.msg, record.args = secrets.hide(record.getMessage()), None
        if record.exc_info:
            record.exc_text = secrets.hide("".join(traceback.format_exception(*record.exc_info)))
            record.exc_info = None
    return True


# These loggers write whole URLs, and quote what a server sent.
for _name in ("httpx2", "httpcore2.http11", "mcp.client.streamable_http", "mcp.client.stdio"):
    logging.getLogger(_name).addFilter(_hide_in_record)
