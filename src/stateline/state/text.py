"""From a file's bytes to its text, however the file was saved."""

import codecs
import re
from typing import NamedTuple

from stateline.state.errors import StatelineError

_MARKS = (
    (codecs.BOM_UTF32_LE, "utf-32-le"),  # It starts with UTF-16's mark, so it comes first.
    (codecs.BOM_UTF32_BE, "utf-32-be"),
    (codecs.BOM_UTF16_LE, "utf-16-le"),
    (codecs.BOM_UTF16_BE, "utf-16-be"),
    (codecs.BOM_UTF8, "utf-8"),
)
# Without a mark, the zero bytes of the first characters give a wide encoding away.
_ZEROS = (
    (rb"[^\0]\0\0\0", "utf-32-le"),
    (rb"\0\0\0[^\0]", "utf-32-be"),
    (rb"[^\0]\0", "utf-16-le"),
    (rb"\0[^\0]", "utf-16-be"),
)


class Decoded(NamedTuple):
    text: str
    """With no byte-order mark, and every line ending as a line feed."""
    guessed: bool = False
    """It was taken for cp1252, which no bytes can prove. Tell the user."""


def decode(data: bytes, source: str, encoding: str | None = None) -> Decoded:
    """Read UTF-8, UTF-16, UTF-32 or cp1252, or else the given `encoding`. `source` names it in errors."""
    encoding = encoding or _evident(data)
    guessed = not encoding and _is_legacy(data)
    encoding = encoding or ("cp1252" if guessed else "utf-8")
    try:
        text = data.decode(encoding)
    except LookupError:
        raise StatelineError(f"There is no text encoding named {encoding!r}.") from None
    except UnicodeDecodeError as error:
        line = _unix(data[: error.start].decode(encoding, "replace")).count("\n") + 1
        problem = f"is not {'UTF-8' if guessed else encoding.upper()} text. Save it as UTF-8."
        raise StatelineError(f"{source}, line {line}: {problem}") from None
    return Decoded(_unix(text).lstrip("\ufeff"), guessed)


def _evident(data: bytes) -> str | None:
    marked = (name for mark, name in _MARKS if data.startswith(mark))
    wide = (name for pattern, name in _ZEROS if re.match(pattern, data))
    return next(marked, None) or next(wide, None)


def _is_legacy(data: bytes) -> bool:
    """Whether it is not UTF-8 at all. Damaged UTF-8 must be refused, as cp1252 would garble the rest."""
    return not data.isascii() and data.decode("utf-8", "ignore").isascii()


def _unix(text: str) -> str:
    return re.sub(r"\r\r?\n|\r", "\n", text) if "\r" in text else text
