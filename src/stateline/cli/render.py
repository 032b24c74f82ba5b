"""Formats messages, changes and values for a terminal."""

import json
from collections.abc import Iterator, Mapping
from datetime import UTC, datetime

from stateline.cli import output
from stateline.cli.output import Part
from stateline.log.commit import Commit
from stateline.log.update import MAIN
from stateline.state.changes import Change
from stateline.state.messages import Message, ToolCall
from stateline.state.values import Json, Path, dotted
from stateline.turns.timers import Timer, listed
from stateline.turns.work import Pending, Work, tool_path

_COLOURS = {"user": "cyan", "you": "cyan", "assistant": "green", "model": "green", "agent": "green"}
_BRIEF = 160
_KINDS = {"string": "text", "integer": "a whole number", "number": "a number", "boolean": "yes or no"}
_KINDS |= {"null": "null", "array": "a JSON list"}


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
    is_named = message.role == "assistant" and message.name
    role: list[Part] = [(f"[{one_line(message.name or '')}] ", "green")] if is_named else []
    if message.role == "tool":
        yield [("← ", "yellow"), (text or "<empty>", "dim")]
    elif text or not message.tool_calls:
        yield [*role, text]
    for made in message.tool_calls:
        yield [*role, *call(made, full=full)]


def pending(call: Pending) -> Iterator[list[Part]]:
    """Yield a line for the call, and for a question its text and what answers it."""
    yield [(f"{tool_path(call.via, call.tool)} ", "yellow"), value(call.arguments)]
    if call.from_client:
        yield [("awaits its result from the client", "dim")]
    elif call.kind == "answer":
        if call.question:
            yield [("asks the user: " if call.from_user else "asks: ", "dim"), brief(call.question)]
        yield [(f"awaits {expected(call.answer_schema or {})}", "dim")]


def expected(schema: Json) -> str:
    """Say in a few words what fits an answer's JSON Schema."""
    if not isinstance(schema, dict):
        return "any value"
    if "enum" in schema or "const" in schema:
        choices = schema.get("enum") or [schema.get("const")]
        return " or ".join(one if isinstance(one, str) else value(one) for one in choices)
    if options := schema.get("anyOf") or schema.get("oneOf"):
        return " or ".join(map(expected, options))
    if len(fields := schema.get("properties", {})) == 1:
        return expected(*fields.values())
    if fields:
        return "JSON: {" + ", ".join(f"{value(name)}: {expected(it)}" for name, it in fields.items()) + "}"
    kind = _KINDS.get(str(schema.get("type")), "JSON" if schema else "any value")
    return f"{kind} ({schema['format']})" if "format" in schema else kind


def timer(it: Timer, *, full: bool = False) -> list[Part]:
    body = "" if it.body is None else f" {value(it.body, full=full)}"
    rules = f" · every {it.every}" * bool(it.every) + " · unless the user writes" * it.unless_input
    return [(it.name, "yellow"), body, (f"  at {when(it.at)}{rules} · id {it.id}", "dim")]


def _timer_change(made: Change, full: bool) -> list[Part] | None:
    """A timer is stored with times as numbers, so tell its change in words."""
    _, *path = made.path
    if len(path) == 1 and made.op == "remove":
        return [(f"timer {path[0]}", "magenta"), " removed"]
    if path[1:] == ["at"]:
        return [(f"timer {path[0]}", "magenta"), f" moved to {when(datetime.fromtimestamp(made.value, UTC))}"]
    if len(path) > 1:
        return [] if path[1] == "version" else None
    parts: list[Part] = []
    for each in listed(Work({"timers": {path[0]: made.value} if path else made.value})):
        parts += [("\ntimer " if parts else "timer ", "magenta"), *timer(each, full=full)]
    return parts or [("timers", "magenta"), " removed"]


def change(made: Change, *, full: bool = False) -> list[Part]:
    """Return no parts for a change that says nothing to a reader."""
    is_timer = made.path[0] == "timers" and (made.op == "set" or len(made.path) > 1)
    if is_timer and (parts := _timer_change(made, full)) is not None:
        return parts
    path = (one_line(dotted(made.path)), "magenta")
    if made.op == "remove":
        return [path, f" = {value(MAIN)}" if made.path == ("role",) else " removed"]
    return [path, " = " if made.op == "set" else " += ", value(made.value, full=full)]


def changes(commit: Commit, *, full: bool = False) -> Iterator[list[Part]]:
    """Yield a line for a timer that fired, and for each change that tells a reader something."""
    if fired := commit.note.get("timer"):
        yield [(f"timer {fired}", "magenta"), " fired"]
    for made in commit.changes:
        # Skip the empty config and metadata that every new session sets.
        is_blank = commit.version == 1 and made.value == {} and made.path != ("memory",)
        if not (is_blank or made.path == ("timers", fired)) and (parts := change(made, full=full)):
            yield parts


def verdict(it: Mapping[str, str]) -> list[Part]:
    reason = f": {brief(it['reason'])}" if "reason" in it else ""
    return [(f"guardrail {one_line(it['guardrail'])}", "red"), f" {it['action']} the {it['kind']}{reason}"]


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
