"""Redacting one text, in which what is sought may be escaped as JSON, once or several times."""

import json
import re
from bisect import bisect_left
from collections.abc import Callable, Container, Iterator

from stateline.state.errors import StateValidationError
from stateline.state.values import Json, clean_text

MARK = "[redacted]"

Span = tuple[int, int]

_MARKS = re.compile(re.escape(MARK))
_ESCAPE = re.compile(
    r'\\u[dD][89abAB][0-9a-fA-F]{2}\\u[dD][c-fC-F][0-9a-fA-F]{2}|\\u[0-9a-fA-F]{4}|\\["\\/bfnrt]'
)
_ESCAPE_DEPTH = 3


class Redactor:
    """Call it with a text. It returns that same object if there is nothing to replace."""

    def __init__(self, sought: object) -> None:
        if isinstance(sought, str) and sought.strip():
            self._pattern = re.compile(re.escape(clean_text(sought)))
        elif isinstance(sought, re.Pattern) and isinstance(sought.pattern, str) and sought.pattern:
            self._pattern = sought
        else:
            raise StateValidationError.at(
                "text", "must be text that is not blank, or a pattern from `re.compile`"
            )

    def __call__(self, text: str) -> str:
        if (value := parsed(text)) is None:
            return _replaced(text, list(self._spans(text)))
        try:  # JSON is redacted value by value, so that it stays JSON.
            if (redacted := self._json(value)) != value:
                text = clean_text(json.dumps(redacted, ensure_ascii=False))
        except RecursionError:
            return _replaced(text, list(self._spans(text)))
        # A match that has a quote may span several values.
        return _replaced(text, [match.span() for match in self._pattern.finditer(text) if '"' in match[0]])

    def _json(self, value: Json) -> Json:
        if isinstance(value, dict):
            redacted: dict[str, Json] = {}
            for key, item in value.items():
                redacted[renamed(key, self(key), redacted, value)] = self._json(item)
            return redacted
        return [self._json(item) for item in value] if isinstance(value, list) else leaf(value, self)

    def _spans(self, text: str, depth: int = _ESCAPE_DEPTH) -> Iterator[Span]:
        yield from (match.span() for match in self._pattern.finditer(text))
        if depth and "\\" in text and (escapes := [match.span() for match in _ESCAPE.finditer(text)]):
            # These say where each escape's character is in the plain text, and the shift after it.
            places, lost = [], [0]
            for start, end in escapes:
                places.append(start - lost[-1])
                lost.append(lost[-1] + end - start - 1)
            plain = _ESCAPE.sub(lambda escape: json.loads(f'"{escape[0]}"'), text)
            for start, end in self._spans(plain, depth - 1):
                yield start + lost[bisect_left(places, start)], end + lost[bisect_left(places, end)]


def compiled(pattern: str) -> re.Pattern[str]:
    """Compile a pattern that came as text. The error does not quote it."""
    try:
        return re.compile(pattern)
    except (re.error, RecursionError, OverflowError) as error:
        at = f", at position {error.pos}" if isinstance(error, re.error) and error.pos is not None else ""
        raise StateValidationError.at("pattern", f"is not a regular expression{at}") from None


def leaf(value: Json, redact: Callable[[str], str]) -> Json:
    """A number counts as its digits, and becomes text if they match."""
    if isinstance(value, str):
        return redact(value)
    if type(value) in (int, float) and (redacted := redact(digits := repr(value))) != digits:
        return redacted
    return value


def renamed(key: str, redacted: str, *taken: Container[str]) -> str:
    """The new name of an object's key. Two keys must not become one, or a value would be lost."""
    while redacted != key and any(redacted in keys for keys in taken):
        redacted += MARK
    return redacted


def parsed(text: str) -> Json:
    """The object or array that a text is, or None. A repeated key gives None, as it would hide a value."""
    if not text.lstrip().startswith(("{", "[")):
        return None
    try:
        return json.loads(text, object_pairs_hook=_distinct, parse_constant=str)
    except (ValueError, RecursionError):
        return None


def _distinct(pairs: list[tuple[str, Json]]) -> dict[str, Json]:
    if len(value := dict(pairs)) < len(pairs):
        raise ValueError("A key is repeated.")
    return value


def _replaced(text: str, spans: list[Span]) -> str:
    """What lies within earlier marks is no match, so that a repeat finds nothing."""
    if not spans:
        return text
    covered = bytearray(len(text))
    marks = [mark.span() for mark in _MARKS.finditer(text)]
    for start, end in marks:
        covered[start:end] = b"\1" * (end - start)
    if not (spans := [(start, end) for start, end in spans if covered.find(0, start, end) >= 0]):
        return text
    pieces, done = list[str](), 0
    for start, end in sorted(spans + marks):
        if start >= done:
            pieces += text[done:start], MARK
        done = max(done, end)
    return "".join([*pieces, text[done:]])
