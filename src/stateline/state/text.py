"""Decodes a text file whose encoding is not known."""

import codecs
import re
from typing import NamedTuple

from stateline.state.errors import StatelineError

_BYTE_ORDER_MARKS = (
    (codecs.BOM_UTF32_LE, "utf-32-le"),  # This starts with UTF-16's mark, so it must come first.
    (codecs.BOM_UTF32_BE, "utf-32-be"),
    (codecs.BOM_UTF16_LE, "utf-16-le"),
    (codecs.BOM_UTF16_BE, "utf-16-be"),
    (codecs.BOM_UTF8, "utf-8"),
)
# UTF-16 and UTF-32 files that have no mark are recognised by the zero bytes in their first character.
_ZERO_PATTERNS = (
    (rb"[^\0]\0\0\0", "utf-32-le"),
    (rb"\0\0\0[^\0]", "utf-32-be"),
    (rb"[^\0]\0", "utf-16-le"),
    (rb"\0[^\0]", "utf-16-be"),
)


class Decoded(NamedTuple):
    text: str
    """The text has no byte-order mark, and every line ending is a line feed."""
    guessed: bool = False
    """Whether cp1252 was assumed. The guess may be wrong, so the caller should tell the user."""


def decode(data: bytes, source: str, encoding: str | None = None) -> Decoded:
    """Read UTF-8, UTF-16, UTF-32 or cp1252, or else the given `encoding`. `source` names it in errors."""
    encoding = encoding or _detect_encoding(data)
    guessed = not encoding and _is_cp1252(data)
    encoding = encoding or ("cp1252" if guessed else "utf-8")
    try:
        text = data.decode(encoding)
    except LookupError:
        raise StatelineError(f"There is no text encoding named {encoding!r}.") from None
    except UnicodeDecodeError as error:
        line = _normalise_newlines(data[: error.start].decode(encoding, "replace")).count("\n") + 1
        problem = f"is not {'UTF-8' if guessed else encoding.upper()} text. Save it as UTF-8."
        raise StatelineError(f"{source}, line {line}: {problem}") from None
    return Decoded(_normalise_newlines(text).lstrip("\ufeff"), guessed)


def _detect_encoding(data: bytes) -> str | None:
    marked = (name for mark, name in _BYTE_ORDER_MARKS if data.startswith(mark))
    wide = (name for pattern, name in _ZERO_PATTERNS if re.match(pattern, data))
    return next(marked, None) or next(wide, None)


def _is_cp1252(data: bytes) -> bool:
    """Whether no non-ASCII byte is valid UTF-8. Damaged UTF-8 does not count, as cp1252 would garble it."""
    return not data.isascii() and data.decode("utf-8", "ignore").isascii()


def _normalise_newlines(text: str) -> str:
    return re.sub(r"\r\r?\n|\r", "\n", text) if "\r" in text else text
