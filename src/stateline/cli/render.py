"""Formats messages, changes and values for a terminal."""

import json
from collections.abc import Iterator, Mapping
from datetime import datetime

from stateline.cli import output
from stateline.cli.output import Part
from stateline.state.changes import Change
from stateline.state.messages import Message, ToolCall
from stateline.state.values import Json, Path, dotted

_COLOURS = {"user": "cyan", "you": "cyan", "assistant": "green", "model": "green", "agent": "green"}
_BRIEF = 160


def label(word: str, width: int = 10) -> list[Part]:
    colour = "yellow" if word.startswith("tool") else _COLOURS.get(word, "magenta")
    return [(word.ljust(width - 1) + " ", f"bold {colour}")]


def when(time: datetime) -> str:
    return f"{time.astimezone():%Y-%m-%d %H:%M:%S}"


def count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 'es' if noun.endswith('ch') else 's'}"


def value(json_value: Json, *, full: bool = True) -> str:
    text = json.dumps(json_value, ensure_ascii=False)
    return text if full else brief(text)


def one_line(name: str) -> str:
    """Escape line breaks and tabs, because a memory key may be user input that imitates a line of output."""
    return name.replace("\n", "\\n").replace("\t", "\\t")


def brief(text: str) -> str:
    """Shorten the text to one line."""
    line = " ".join(text[: 10 * _BRIEF].split())
    return line if len(line) <= _BRIEF and len(text) <= 10 * _BRIEF else line[: _BRIEF - 1] + "…"


def content(message: Message) -> str:
    """Return the message's text, with a placeholder for each image or file."""
    parts = message.content if isinstance(message.content, list) else [{"type": "text", "text": message.text}]
    text = "\n".join(p[p["type"]] if p["type"] in ("text", "refusal") else f"<{p['type']}>" for p in parts)
    return text + " <cut off>" * message.interrupted


def call(made: ToolCall, *, full: bool = False) -> list[Part]:
    return [(f"→ {made.name} ", "yellow"), (made.arguments if full else brief(made.arguments), "dim")]


def lines(message: Message, *, full: bool) -> Iterator[list[Part]]:
    """Yield a line for the message's text, and one for each of its tool calls."""
    text = content(message) if full else brief(content(message))
    if message.role == "tool":
        yield [("← ", "yellow"), (text or "<empty>", "dim")]
    elif text or not message.tool_calls:
        yield [text]
    for made in message.tool_calls:
        yield call(made, full=full)


def change(made: Change, *, full: bool = False) -> list[Part]:
    path = (one_line(dotted(made.path)), "magenta")
    if made.op == "remove":
        return [path, " removed"]
    return [path, " = " if made.op == "set" else " += ", value(made.value, full=full)]


def tree(values: Mapping[str, Json]) -> None:
    """Print an object with one line for each dotted path."""
    found = [(one_line(dotted(path)), leaf) for path, leaf in leaves(values)]
    width = min(max((len(path) for path, _ in found), default=0), 32)
    for path, leaf in found:
        output.row([(path.ljust(width) + "  ", "magenta")], value(leaf))
    if not found:
        output.say(("empty", "dim"))


def leaves(values: Mapping[str, Json], path: Path = ()) -> Iterator[tuple[Path, Json]]:
    for key, item in values.items():
        if item and isinstance(item, dict):
            yield from leaves(item, (*path, key))
        else:
            yield (*path, key), item
