"""All terminal output goes through here. Stored text is untrusted, so control characters are escaped."""

import codecs
import contextlib
import io
import json
import logging
import re
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import TypeVar

from rich.cells import cell_len
from rich.console import Console
from rich.text import Text

T = TypeVar("T")
Part = str | tuple[str, str]
"""Text, or text and its style."""

# These get escaped: control characters except tab and line feed, line separators, and bidirectional controls.
_UNSAFE = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069]")
_ASCII = {"→": "->", "←": "<-", "…": "...", "·": "-", "›": ">", "─": "-"}

_PASSWORD_PARAMETER = re.compile(r"\b(?:ssl)?password=(?:'[^']*'|[^&\s]*)&?", re.IGNORECASE)
# Match to the last "@", since people leave "@", "/" and spaces unescaped. A URL read as a path has one slash.
_PASSWORD_IN_URL = re.compile(r"(postgres[\w+]*:/+[^:/\s]*):.*@|(\w:/+[^:/\s]*):\S*@", re.IGNORECASE)

_out, _err = Console(), Console(stderr=True)


@contextlib.contextmanager
def prepared() -> Iterator[None]:
    """Set up output for one command, so that any character prints and logged warnings are escaped too."""
    global _out, _err
    codecs.register_error("stateline", _substitute)
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="stateline")
    _out, _err = Console(), Console(stderr=True)
    logger, handler = logging.getLogger("stateline"), _WarningHandler(logging.WARNING)
    logger.addHandler(handler)
    try:
        yield
        sys.stdout.flush()
    finally:
        logger.removeHandler(handler)


def say(*parts: Part, end: str = "\n") -> None:
    """Print a line without wrapping it, so that it can be copied."""
    _out.print(_text(parts), end=end, soft_wrap=True)


def row(label: Sequence[Part], *parts: Part) -> None:
    """Print text indented beside a label. It wraps only on a terminal, so that `grep` finds phrases."""
    head, body = _text(label), _text(parts)
    room = max(_out.width - head.cell_len, 20)
    lines = body.wrap(_out, room) if _out.is_terminal else body.split(allow_blank=True)
    for line in lines:
        line.rstrip()
    _out.print(head + Text("\n" + " " * head.cell_len).join(lines), soft_wrap=True)


class StreamedRow:
    """A `row` whose text arrives in pieces. A word is held back until it is known to fit the line."""

    def __init__(self, label: Sequence[Part]) -> None:
        say(*label, end="")
        self._margin = self._column = _text(label).cell_len
        self._held = ""

    def write(self, text: str) -> None:
        *words, self._held = re.split(r"(?<=\S)(?=\s)", self._held + text)
        if not self._held.isascii() or len(self._held) > 40:  # Some languages put no space between words.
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


def erase_line() -> None:
    if _out.is_terminal:
        _out.file.write("\r\x1b[K")
    else:
        say()


def prompt(*parts: Part) -> str:
    """Render a prompt for `input`. Colour codes are marked so that readline can measure its width."""
    with _out.capture() as captured:
        say(*parts, end="")
    if "readline" not in sys.modules:
        return captured.get()
    return re.sub(r"\x1b\[[\d;]*m", "\x01\\g<0>\x02", captured.get())


def note(text: str) -> None:
    _err.print(_text([(without_password(text), "dim")]), soft_wrap=True)


def error(text: str) -> None:
    _err.print(_text([("Error: ", "bold red"), without_password(" ".join(text.split("\n")))]), soft_wrap=True)


def without_password(text: str) -> str:
    """Remove database passwords. Unlike a masked URL, the result still works with PGPASSWORD or ~/.pgpass."""
    return _PASSWORD_IN_URL.sub(r"\1\2@", _PASSWORD_PARAMETER.sub("", text))


def result(as_json: bool, data: object, *parts: Part) -> None:
    """Print a command's result, either as JSON or as a line for people."""
    if as_json:
        json_line(data)
    else:
        say(*parts)


def json_line(value: object) -> None:
    sys.stdout.write(_json(value) + "\n")


def json_array(values: Iterable[object]) -> None:
    """Print one JSON array, an item at a time."""
    opening = "["
    for value in values:
        sys.stdout.write(f"{opening}\n{_json(value)}")
        opening = ","
    sys.stdout.write("[]\n" if opening == "[" else "\n]\n")


@contextlib.contextmanager
def progress(
    items: Iterable[T], verb: str, share: Callable[[], float] | None = None
) -> Iterator[Iterable[T]]:
    """Show a bar on stderr, if that is a terminal. For a stream, `share` says what fraction is done."""
    if not sys.stderr.isatty():
        yield items
        return
    from rich.progress import BarColumn, Progress, TaskProgressColumn, TimeRemainingColumn

    def tracked() -> Iterator[T]:
        for count, item in enumerate(items, 1):
            yield item
            bar.update(task, completed=share() if share else count, count=count)

    columns = verb, BarColumn(), TaskProgressColumn(), "{task.fields[count]:,} done", TimeRemainingColumn()
    with Progress(*columns, console=_err, transient=True, redirect_stdout=False) as bar:
        task = bar.add_task(verb, total=len(items) if isinstance(items, Sequence) else 1, count=0)
        yield tracked()


def _text(parts: Iterable[Part]) -> Text:
    """Escape the parts into a `Text`. In a plain `str`, Rich would interpret markup and emoji codes."""
    text = Text()
    for part in parts:
        words, style = (part, "") if isinstance(part, str) else part
        text.append(_UNSAFE.sub(lambda found: ascii(found[0])[1:-1], words.replace("\r\n", "\n")), style)
    return text


def _json(value: object) -> str:
    """Escape non-ASCII characters unless the output is UTF-8, which is what JSON readers expect."""
    text = json.dumps(value, ensure_ascii=not _out.encoding.startswith("utf"))
    return _UNSAFE.sub(lambda found: f"\\u{ord(found[0]):04x}", text)


def _substitute(error: UnicodeError) -> tuple[str, int]:
    assert isinstance(error, UnicodeEncodeError)
    chars = error.object[error.start : error.end]
    return "".join(_ASCII.get(char) or ascii(char)[1:-1] for char in chars), error.end


class _WarningHandler(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        note(self.format(record))  # This includes the traceback, which is logged only for bugs.
