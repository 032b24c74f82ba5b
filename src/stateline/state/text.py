"""Decodes a text file whose encoding is not known."""

import codecs
import re
import warnings
from collections.abc import Iterable, Iterator
from itertools import chain
from typing import NamedTuple

from stateline.state.errors import SchemaError, StatelineError

_ENCODINGS = (
    *("ascii", "utf-8", "utf-8-sig", "cp1252"),
    *("utf-16", "utf-16-le", "utf-16-be", "utf-32", "utf-32-le", "utf-32-be"),
)
_SAMPLE_BYTES = 64
_ASCII = re.compile(rb"(?:[\0-\x7f]{4})*+")  # Four at a time, so that no wide character is split.


class Decoded(NamedTuple):
    text: str
    """The text has no byte-order mark, and every line ending is a line feed."""
    guessed: bool = False
    """Whether cp1252 was assumed. The guess may be wrong, so the caller should tell the user."""


def decode(data: bytes, source: str) -> Decoded:
    """Read UTF-8, UTF-16, UTF-32 or cp1252. `source` names the data in errors."""
    encoding = encoding_of([data])
    return Decoded("".join(whole_lines([data], source, encoding)).lstrip("\ufeff"), encoding == "cp1252")


def decode_declaration(data: bytes, source: str, *, stacklevel: int) -> str:
    """The text of a file that declares a flow or a state. A warning says if its encoding was guessed."""
    try:
        text, guessed = decode(data, source)
    except StatelineError as error:
        raise SchemaError(str(error)) from None
    if guessed:
        warnings.warn(f"{source} is not UTF-8, so it was read as Windows-1252.", stacklevel=stacklevel + 1)
    return text.removesuffix("\x1a")  # Old Windows programs end a file with this mark.


def encoding_of(blocks: Iterable[bytes]) -> str:
    import chardet  # This import would slow every program's start.

    sample = _sample(iter(blocks))
    found = chardet.detect(sample, include_encodings=_ENCODINGS, compat_names=False)["encoding"]
    # Any bytes pass for cp1252, so damaged UTF-8 would be garbled where it should be refused.
    return (
        "utf-8"
        if not found or (found == "cp1252" and not sample.decode(errors="ignore").isascii())
        else found
    )


def whole_lines(blocks: Iterable[bytes], source: str, encoding: str) -> Iterator[str]:
    """Decode the blocks into pieces of text that each end where a line does."""
    try:
        "".encode(encoding)
    except (LookupError, ValueError):
        raise StatelineError(f"There is no text encoding named {encoding!r}.") from None
    line, held = 1, list[str]()
    try:
        for text in codecs.iterdecode(blocks, encoding):
            # A carriage return at the very end may be the first half of a line ending.
            end = max(text.rfind("\n"), text.rstrip("\r").rfind("\r")) + 1
            if end:
                yield (piece := _with_line_feeds("".join([*held, text[:end]])))
                line, held = line + piece.count("\n"), []
            held.append(text[end:])
    except UnicodeError as error:
        if isinstance(error, UnicodeDecodeError):
            held.append(error.object[: error.start].decode(encoding, "replace"))
        line += _with_line_feeds("".join(held)).count("\n")
        problem = f"is not {'UTF-8' if encoding == 'cp1252' else encoding.upper()} text. Save it as UTF-8."
        raise StatelineError(f"{source}, line {line}: {problem}") from None
    yield _with_line_feeds("".join(held))


def _sample(blocks: Iterator[bytes]) -> bytes:
    """Return the start of a file and its first bytes that are not ASCII, which may come a gigabyte later."""
    first = next(blocks, b"")
    block = next((block for block in chain([first], blocks) if not block.isascii()), b"")
    start = found.end() if (found := _ASCII.match(block)) else 0
    rest = block[start : start + _SAMPLE_BYTES] + next(blocks, b"")
    head = first[: min(start, _SAMPLE_BYTES) if block is first else _SAMPLE_BYTES]
    return head + rest[:_SAMPLE_BYTES]


def _with_line_feeds(text: str) -> str:
    return re.sub(r"\r\r?\n|\r", "\n", text) if "\r" in text else text
