"""Finds the conversations in a JSON file, in any of the layouts that `import` accepts."""

import contextlib
import sqlite3
from collections.abc import Iterator
from itertools import groupby

from stateline.cli import shapes
from stateline.sessions.archive import Conversation
from stateline.sessions.json_file import JsonFile
from stateline.state.errors import StatelineError, StateValidationError
from stateline.state.values import Json, Path, dotted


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
            yield _transcript(file, dict(values))
            continue
        for place, value in values:
            for path, item in _items(value):
                if _is_commit(item):
                    problem = "is a commit from `log --json`. To move a session, use `export --format log`"
                    raise file.error(file.find(place, path), "", problem)
                try:
                    yield shapes.conversation(item, path), place, path
                except StateValidationError as error:
                    raise _error_at(file, place, *error.problems[0][:2]) from None


def _transcript(file: JsonFile, messages: dict[int, Json]) -> tuple[Conversation, int, Path]:
    """Read consecutive lines that each hold a message as one conversation."""
    places = list(messages)
    try:
        return shapes.conversation(list(messages.values())), places[0], ()
    except StateValidationError as error:
        index, _, path = error.paths[0].partition(".")
        place = places[int(index) if index.isdigit() else 0]
        raise _error_at(file, place, path, error.problems[0].text) from None


def _items(value: Json) -> list[tuple[Path, Json]]:
    if isinstance(value, list) and not any(map(shapes.is_message, value)):
        return [((index,), item) for index, item in enumerate(value)]
    return [((), value)]


def _is_commit(value: Json) -> bool:
    """Recognise a commit from `log --json`. It has `messages`, so it would pass for a conversation."""
    return isinstance(value, dict) and value.keys() >= {"version", "author", "turn", "changes", "messages"}


def _error_at(file: JsonFile, place: int, path: str, problem: str) -> StatelineError:
    return file.error(file.find(place, path.split(".")), path, problem)
