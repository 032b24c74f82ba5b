"""Reads a file of consecutive JSON values, and finds the line of any part for error messages."""

import json
import re
from collections import Counter
from collections.abc import Iterator, Sequence

from stateline.state.errors import StatelineError
from stateline.state.values import Json

# This is skipped between values: commas, byte-order marks from joined files, comments and Markdown fences.
_GAP = re.compile(r"(?:[\s,\ufeff\u200b\x1a]+|(?:#|//).*|```\w*)*")
_PUNCTUATION = re.compile(r"[\s,:]*")


def _object(pairs: list[tuple[str, Json]]) -> dict[str, Json]:
    if len(members := dict(pairs)) < len(pairs):  # `json` would silently keep the last duplicate.
        key = Counter(key for key, _ in pairs).most_common(1)[0][0]
        raise ValueError(f"an object has the key {key!r:.80} twice")
    return members


_read = json.JSONDecoder(object_pairs_hook=_object).raw_decode


class JsonFile:
    """A file of JSON Lines, or of one or more JSON documents. A place is an offset into its text."""

    def __init__(self, text: str, source: str) -> None:
        self.text, self.source = text, source

    def values(self) -> Iterator[tuple[int, Json]]:
        """Yield the place and the value of each top-level value."""
        end = 0
        while (start := self._skip(_GAP, end)) < len(self.text):
            try:
                value, end = _read(self.text, start)
            except json.JSONDecodeError as error:
                raise self._syntax_error(start, error) from None
            except RecursionError:
                raise self.error(start, "", "is nested too deeply") from None
            except ValueError as error:
                raise self.error(start, "", str(error).partition(";")[0]) from None
            yield start, value

    def find(self, place: int, path: Sequence[str | int]) -> int:
        """Return the place of `path` within the value at `place`, or of its nearest ancestor that exists."""
        for step in path:
            member = next((at for key, at in self._members(place) if key == str(step)), None)
            if member is None:
                break
            place = member
        return place

    def line(self, place: int) -> int:
        return self.text.count("\n", 0, place) + 1

    def error(self, place: int, path: str, problem: str) -> StatelineError:
        where = f"{self.source}, line {self.line(place)}" + (f", {path[:200]}" if path else "")
        return StatelineError(f"{where}: {problem}. Nothing was stored.")

    def _members(self, place: int) -> Iterator[tuple[str, int]]:
        opening, end, index = self.text[place], place + 1, 0
        while opening in "[{" and self.text[place := self._skip(_PUNCTUATION, end)] not in "]}":
            key = str(index)
            if opening == "{":
                key, end = _read(self.text, place)
                place = self._skip(_PUNCTUATION, end)
            yield key, place
            end, index = _read(self.text, place)[1], index + 1

    def _skip(self, pattern: re.Pattern[str], place: int) -> int:
        found = pattern.match(self.text, place)
        return found.end() if found else place

    def _syntax_error(self, start: int, error: json.JSONDecodeError) -> StatelineError:
        cause = error.msg.removesuffix(" at").removesuffix(" starting")
        if not self.text[error.pos :].strip():
            return self.error(start, "", "is not JSON: the file ends within the value that starts here")
        if self.text[error.pos] == "\n":
            cause = "the line ends within a string"
        elif self.text[error.pos] in "]}" and self.text[start : error.pos].rstrip().endswith(","):
            cause = "a comma must not come before the bracket"
        elif self.text[error.pos] in "#/":
            cause = "a value cannot hold the comment"
        problem = f"is not JSON: {cause[0].lower()}{cause[1:]} at column {error.colno}"
        if (first := self.line(start)) < error.lineno:  # The parser notices a truncated line on the next one.
            problem += f", in the value that starts on line {first}"
        return self.error(error.pos, "", problem)
