"""Reads a file of consecutive JSON values, and finds the line of any part for error messages."""

import contextlib
import json
import os
import re
import shutil
import tempfile
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import IO

from stateline.state import text
from stateline.state.errors import StatelineError
from stateline.state.values import Json

BLOCK_BYTES = 2**18
_SPOOL_BYTES = 2**25
_NOT_TEXT = {
    b"\x1f\x8b": "compressed. Unpack it with gunzip first",
    b"PK\x03\x04": "a zip archive. Unpack it first",
    b"SQLite format 3\0": "a database. Import what `export --format log` prints for it",
}

# This is skipped between values: commas, byte-order marks from joined files, comments and Markdown fences.
_GAP = re.compile(r"(?:[\s,\ufeff\u200b\x1a]+|(?:#|//).*|```\w*)*")
_PUNCTUATION = re.compile(r"[\s,:]*")


def _object(pairs: list[tuple[str, Json]]) -> dict[str, Json]:
    if len(members := dict(pairs)) < len(pairs):  # `json` would silently keep the last duplicate.
        key = Counter(key for key, _ in pairs).most_common(1)[0][0]
        raise ValueError(f"an object has the key {key!r:.80} twice")
    return members


_read = json.JSONDecoder(object_pairs_hook=_object).raw_decode


@contextlib.contextmanager
def reading(stream: IO[bytes], source: str, encoding: str | None = None) -> Iterator["JsonFile"]:
    """Read a stream as a `JsonFile`. A pipe is copied first, since a file is read more than once."""
    with tempfile.SpooledTemporaryFile(_SPOOL_BYTES) as copy:
        if not stream.seekable() or stream.tell():
            shutil.copyfileobj(stream, copy)
            stream = copy
        yield JsonFile(stream, source, encoding)


class JsonFile:
    """A file of JSON Lines, or of one or more JSON documents. A place is an offset into its text.

    Only the value that is being read is held in memory. So `find`, `line` and `error` read the file again.
    """

    def __init__(self, stream: IO[bytes], source: str, encoding: str | None = None) -> None:
        self._stream, self.source = stream, source
        self.size = stream.seek(0, os.SEEK_END)
        """What is appended later is not read, since it may not have been checked."""
        self.position = 0
        """How many bytes the latest reading has taken."""
        self.outcome = "Nothing was stored."
        """The last sentence of an error."""
        first = next(self._blocks(), b"")
        for start, problem in _NOT_TEXT.items():
            if first.startswith(start):
                raise StatelineError(f"{source} is {problem}.")
        self.encoding = encoding or text.encoding_of(self._blocks())

    def values(self) -> Iterator[tuple[int, Json]]:
        """Yield the place and the value of each top-level value."""
        for offset, _, start, value in self._values():
            yield offset + start, value

    def find(self, place: int, path: Sequence[str | int]) -> int:
        """Return the place of `path` within the value at `place`, or of its nearest ancestor that exists."""
        for offset, held, start, _ in self._values():
            if offset + start == place:
                for step in path:
                    member = next((at for key, at in _members(held, start) if key == str(step)), None)
                    if member is None:
                        break
                    start = member
                return offset + start
        return place

    def line(self, place: int) -> int:
        line = 1
        for piece in self._pieces():
            line += piece.count("\n", 0, place)
            if (place := place - len(piece)) <= 0:
                break
        return line

    def error(self, place: int, path: str, problem: str) -> StatelineError:
        where = f"{self.source}, line {self.line(place)}" + (f", {path[:200]}" if path else "")
        return StatelineError(f"{where}: {problem}. {self.outcome}")

    def _blocks(self) -> Iterator[bytes]:
        for start in range(0, self.size, BLOCK_BYTES):
            self._stream.seek(start)
            self.position = min(start + BLOCK_BYTES, self.size)
            yield self._stream.read(self.position - start)

    def _pieces(self) -> Iterator[str]:
        return text.whole_lines(self._blocks(), self.source, self.encoding)

    def _values(self) -> Iterator[tuple[int, str, int, Json]]:
        """Yield each value after the place of the text that is held, that text, and its start in there."""
        pieces, offset, held, end = self._pieces(), 0, "", 0
        while True:
            start = _skip(_GAP, held, end)
            try:
                value, end = _read(held, start)
            except json.JSONDecodeError as error:
                # The text ends with a line and no string spans lines, so a cut value fails at the very end.
                more = _at_least(len(held) - start, pieces) if error.pos == len(held) else ""
                if more:
                    cut = held.rfind("\n", 0, start) + 1
                    offset, held, end = offset + cut, held[cut:] + more, start - cut
                    continue
                if start == len(held):
                    return
                raise self._syntax_error(offset, start, error) from None
            except RecursionError:
                raise self.error(offset + start, "", "is nested too deeply") from None
            except ValueError as error:
                raise self.error(offset + start, "", str(error).partition(";")[0]) from None
            yield offset, held, start, value

    def _syntax_error(self, offset: int, start: int, error: json.JSONDecodeError) -> StatelineError:
        held, cause = error.doc, error.msg.removesuffix(" at").removesuffix(" starting")
        if error.pos == len(held):
            problem = "is not JSON: the file ends within the value that starts here"
            return self.error(offset + start, "", problem)
        if held[error.pos] == "\n":
            cause = "the line ends within a string"
        elif held[error.pos] in "]}" and held[start : error.pos].rstrip().endswith(","):
            cause = "a comma must not come before the bracket"
        elif held[error.pos] in "#/":
            cause = "a value cannot hold the comment"
        problem = f"is not JSON: {cause[0].lower()}{cause[1:]} at column {error.colno}"
        if "\n" in held[start : error.pos]:  # The parser notices a truncated line on the next one.
            problem += f", in the value that starts on line {self.line(offset + start)}"
        return self.error(offset + error.pos, "", problem)


def _at_least(length: int, pieces: Iterator[str]) -> str:
    """Take more text than `length`. Doubling what is held keeps the parsing of a long value linear."""
    taken = []
    for piece in pieces:
        taken.append(piece)
        if (length := length - len(piece)) < 0:
            break
    return "".join(taken)


def _members(held: str, place: int) -> Iterator[tuple[str, int]]:
    opening, end, index = held[place], place + 1, 0
    while opening in "[{" and held[place := _skip(_PUNCTUATION, held, end)] not in "]}":
        key = str(index)
        if opening == "{":
            key, end = _read(held, place)
            place = _skip(_PUNCTUATION, held, end)
        yield key, place
        end, index = _read(held, place)[1], index + 1


def _skip(pattern: re.Pattern[str], held: str, place: int) -> int:
    found = pattern.match(held, place)
    return found.end() if found else place
