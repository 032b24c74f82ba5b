"""Finds the conversations in a JSON file, in any of the layouts that `import` accepts."""

import contextlib
import sqlite3
from collections import defaultdict
from collections.abc import Iterator
from itertools import groupby
from typing import NamedTuple

from stateline.cli import shapes
from stateline.cli.shapes import pydantic_ai
from stateline.sessions.archive import Conversation
from stateline.sessions.json_file import JsonFile
from stateline.state.errors import StatelineError, StateValidationError
from stateline.state.values import Json, Path, dotted

_CONVERSATION_KEYS = [
    noun + suffix for noun in ("conversation", "thread", "chat", "session") for suffix in ("_id", "Id")
]


class _Row(NamedTuple):
    """A message that no conversation object holds."""

    place: int
    path: Path
    message: Json


def conversations(file: JsonFile) -> Iterator[Conversation]:
    """Yield each conversation, validated. An error names its line and path."""
    return (conversation for conversation, _, _ in _located(file))


def checked(file: JsonFile) -> Iterator[Conversation]:
    """Like `conversations`, but also refuse an empty file, and an id that comes again with other content."""
    # A file can have more ids than fit in memory. A database with no name spills to a temporary file.
    with contextlib.closing(sqlite3.connect("")) as seen:
        seen.execute("CREATE TABLE seen (id TEXT PRIMARY KEY, digests, place, path) WITHOUT ROWID")
        for conversation, place, path in _located(file):
            id, digests = conversation.id, conversation.digests()
            if not (first := seen.execute("SELECT * FROM seen WHERE id = ?", [id]).fetchone()):
                seen.execute(
                    "INSERT INTO seen VALUES (?, ?, ?, ?)", [id, " ".join(digests), place, dotted(path)]
                )
            elif not digests.issubset(first[1].split()):
                line = file.line(file.find(first[2], first[3].split()))
                raise file.error(
                    file.find(place, path), "", f"the id {id!r} has other content on line {line}"
                )
            yield conversation
        if not seen.total_changes:
            raise StatelineError(f"{file.source} holds no conversations.")


def _located(file: JsonFile) -> Iterator[tuple[Conversation, int, Path]]:
    for loose, values in groupby(file.values(), lambda found: shapes.is_message(found[1])):
        if loose:
            yield from _transcripts(file, [_Row(place, (), value) for place, value in values])
            continue
        for place, value in values:
            if isinstance(value, list) and any(map(shapes.is_message, value)):
                yield from _transcripts(file, [_Row(place, (at,), each) for at, each in enumerate(value)])
                continue
            for path, item in _items(value):
                if _is_commit(item):
                    problem = "is a commit from `log --json`. To move a session, use `export --format log`"
                    raise file.error(file.find(place, path), "", problem)
                try:
                    yield shapes.conversation(item, path), place, path
                except StateValidationError as error:
                    raise _error_at(file, place, *error.problems[0][:2]) from None


def _transcripts(file: JsonFile, rows: list[_Row]) -> Iterator[tuple[Conversation, int, Path]]:
    """Read bare messages. They are one conversation, unless they name several, as the rows of a table do."""
    groups = _by_conversation(rows)
    for id, own in groups.items():
        try:
            read = shapes.conversation([row.message for row in own])
            # Apps store one list of pydantic-ai's messages for each run, and all of those have the same id.
            if len(groups) > 1 or (id and not pydantic_ai.recognises(own[0].message)):
                read = Conversation.of(id, read.messages, read.metadata)
        except StateValidationError as error:
            index, _, rest = error.paths[0].partition(".")
            place, path, _ = own[int(index) if index.isdigit() else 0]
            where = dotted((*path, rest) if rest else path)
            raise _error_at(file, place, where, error.problems[0].text) from None
        yield read, own[0].place, own[0].path


def _by_conversation(rows: list[_Row]) -> dict[str | None, list[_Row]]:
    """A message that names no conversation goes with the one before it, or else with the first."""
    ids = [_conversation_id(row.message) for row in rows]
    current, groups = next(filter(None, ids), None), defaultdict(list)
    for id, row in zip(ids, rows, strict=True):
        groups[current := id or current].append(row)
    return groups


def _conversation_id(message: Json) -> str | None:
    ids = map(message.get, _CONVERSATION_KEYS) if isinstance(message, dict) else ()
    return next((str(id) for id in ids if type(id) in (str, int) and id != ""), None)


def _items(value: Json) -> list[tuple[Path, Json]]:
    return [((at,), item) for at, item in enumerate(value)] if isinstance(value, list) else [((), value)]


def _is_commit(value: Json) -> bool:
    """Recognise a commit from `log --json`. It has `messages`, so it would pass for a conversation."""
    return isinstance(value, dict) and value.keys() >= {"version", "author", "turn", "changes", "messages"}


def _error_at(file: JsonFile, place: int, path: str, problem: str) -> StatelineError:
    return file.error(file.find(place, path.split(".")), path, problem)
