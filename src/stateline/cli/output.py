"""The only way out to the terminal. Stored text is untrusted, so all of it is made inert here."""

import codecs
import contextlib
import io
import json
import logging
import re
import sys
from collections.abc import Iterable, Iterator, Sequence
from typing import TypeVar

from rich.cells import cell_len
from rich.console import Console
from rich.text import Text

from stateline.cli.passwords import without_password

T = TypeVar("T")
Part = str | tuple[str, str]
"""Text, or text and its style."""

# Control characters but tab and line feed, Unicode's line separators, and what reorders text on screen.
_ACTIVE = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069]")
_ASCII = {"→": "->", "←": "<-", "…": "...", "·": "-", "›": ">", "─": "-"}

_out, _err = Console(), Console(stderr=True)


@contextlib.contextmanager
def prepared() -> Iterator[None]:
    """For the length of a command: no character fails to print, and the library's warnings are inert too."""
    global _out, _err
    codecs.register_error("stateline", _substitute)
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="stateline")
    _out, _err = Console(), Console(stderr=True)
    logger, handler = logging.getLogger("stateline"), _Warnings(logging.WARNING)
    logger.addHandler(handler)
    try:
        yield
        sys.stdout.flush()
    finally:
        logger.removeHandler(handler)


def say(*parts: Part, end: str = "\n") -> None:
    """A line that is never wrapped, so that it can be copied."""
    _out.print(_text(parts), end=end, soft_wrap=True)


def row(label: Sequence[Part], *parts: Part) -> None:
    """A label, with text hanging beside it. Only a terminal gets it wrapped, so that `grep` finds phrases."""
    head, body = _text(label), _text(parts)
    room = max(_out.width - head.cell_len, 20)
    lines = body.wrap(_out, room) if _out.is_terminal else body.split(allow_blank=True)
    for line in lines:
        line.rstrip()
    _out.print(head + Text("\n" + " " * head.cell_len).join(lines), soft_wrap=True)


class Flow:
    """A `row` whose text arrives in pieces. A word is held back until it is known to fit the line."""

    def __init__(self, label: Sequence[Part]) -> None:
        say(*label, end="")
        self._margin = self._column = _text(label).cell_len
        self._held = ""

    def write(self, text: str) -> None:
        *words, self._held = re.split(r"(?<=\S)(?=\s)", self._held + text)
        if not self._held.isascii() or len(self._held) > 40:  # Some scripts put no space between words.
            words, self._held = [*words, self._held], ""
        for word in words:
            self._put(word)

    def end(self) -> None:
        self._put(self._held.rstrip())
        say()

    def _put(self, word: str) -> None:
        breaks = word.count("\n")
        word = word.rpartition("\n")[2]
        if not breaks and word[:1] == " " and _out.is_terminal and self._column + cell_len(word) > _out.width:
            breaks, word = 1, word.lstrip()
        self._column = (self._margin if breaks else self._column) + cell_len(word)
        say("\n" * breaks + " " * self._margin if breaks else "", word, end="")


def heading(title: str) -> None:
    say()
    say(("── ", "dim"), (title, "bold"), (" " + "─" * (min(_out.width, 80) - len(title) - 4), "dim"))


def prompt(*parts: Part) -> str:
    """The text for `input`, which needs colour codes marked to know the line's width."""
    with _out.capture() as captured:
        say(*parts, end="")
    if "readline" not in sys.modules:
        return captured.get()
    return re.sub(r"\x1b\[[\d;]*m", "\x01\\g<0>\x02", captured.get())


def note(text: str) -> None:
    _err.print(_text([(without_password(text), "dim")]), soft_wrap=True)


def error(text: str) -> None:
    _err.print(_text([("Error: ", "bold red"), without_password(" ".join(text.split("\n")))]), soft_wrap=True)


def json_line(value: object) -> None:
    sys.stdout.write(_json(value) + "\n")


def json_array(values: Iterable[object]) -> None:
    """One JSON document, written an item at a time."""
    opening = "["
    for value in values:
        sys.stdout.write(f"{opening}\n{_json(value)}")
        opening = ","
    sys.stdout.write("[]\n" if opening == "[" else "\n]\n")


@contextlib.contextmanager
def progress(items: Iterable[T], verb: str) -> Iterator[Iterable[T]]:
    """The items, with a bar on stderr while they are used, if that is a terminal."""
    if not sys.stderr.isatty():
        yield items
        return
    from rich.progress import BarColumn, MofNCompleteColumn, Progress, TimeRemainingColumn

    columns = verb, BarColumn(), MofNCompleteColumn(), TimeRemainingColumn()
    with Progress(*columns, console=_err, transient=True, redirect_stdout=False) as bar:
        yield bar.track(items, total=len(items) if isinstance(items, Sequence) else None)


def _text(parts: Iterable[Part]) -> Text:
    """Rich reads markup and emoji codes in a `str`, but not in a `Text`."""
    text = Text()
    for part in parts:
        words, style = (part, "") if isinstance(part, str) else part
        text.append(_ACTIVE.sub(lambda found: ascii(found[0])[1:-1], words.replace("\r\n", "\n")), style)
    return text


def _json(value: object) -> str:
    """JSON files are UTF-8, so in any other locale only ASCII reads back the same."""
    text = json.dumps(value, ensure_ascii=not _out.encoding.startswith("utf"))
    return _ACTIVE.sub(lambda found: f"\\u{ord(found[0]):04x}", text)


def _substitute(error: UnicodeError) -> tuple[str, int]:
    assert isinstance(error, UnicodeEncodeError)
    chars = error.object[error.start : error.end]
    return "".join(_ASCII.get(char) or ascii(char)[1:-1] for char in chars), error.end


class _Warnings(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        note(self.format(record))  # With its traceback, which only a fault in code is logged with.
