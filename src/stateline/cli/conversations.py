"""Finds the conversations in a JSON file, in any of the layouts that `import` accepts."""

from collections.abc import Iterator
from itertools import groupby

from stateline.cli.json_file import JsonFile
from stateline.sessions.archive import Conversation
from stateline.state.errors import StatelineError, StateValidationError
from stateline.state.values import Json, Path


def conversations(file: JsonFile) -> Iterator[Conversation]:
    """Yield each conversation, validated. An error names its line and path."""
    seen: dict[str, tuple[Conversation, int, Path]] = {}
    for conversation, place, path in _located(file):
        first, first_place, first_path = seen.setdefault(conversation.id, (conversation, place, path))
        if first is not conversation and not conversation.is_in(first.messages, first.metadata):
            line = file.line(file.find(first_place, first_path))
            problem = f"the id {first.id!r} has other content on line {line}"
            raise file.error(file.find(place, path), "", problem)
        yield conversation
    if not seen:
        raise StatelineError(f"{file.source} holds no conversations.")


def _located(file: JsonFile) -> Iterator[tuple[Conversation, int, Path]]:
    for loose, values in groupby(file.values(), lambda found: _is_message(found[1])):
        if loose:
            yield _transcript(file, dict(values))
            continue
        for place, value in values:
            for path, item in _items(value):
                if _is_commit(item):
                    problem = "is a commit from `log --json`. To move a session, use `export --format log`"
                    raise file.error(file.find(place, path), "", problem)
                try:
                    yield Conversation.of(item, path), place, path
                except StateValidationError as error:
                    raise _error_at(file, place, *error.problems[0][:2]) from None


def _transcript(file: JsonFile, messages: dict[int, Json]) -> tuple[Conversation, int, Path]:
    """Read consecutive lines that each hold a message as one conversation."""
    places = list(messages)
    try:
        return Conversation.of(list(messages.values())), places[0], ()
    except StateValidationError as error:
        index, _, path = error.paths[0].partition(".")
        raise _error_at(file, places[int(index)], path, error.problems[0].text) from None


def _items(value: Json) -> list[tuple[Path, Json]]:
    if isinstance(value, list) and not any(map(_is_message, value)):
        return [((index,), item) for index, item in enumerate(value)]
    return [((), value)]


def _is_message(value: Json) -> bool:
    return isinstance(value, dict) and "messages" not in value and ("role" in value or "content" in value)


def _is_commit(value: Json) -> bool:
    """Recognise a commit from `log --json`. It has `messages`, so it would pass for a conversation."""
    return isinstance(value, dict) and value.keys() >= {"version", "author", "turn", "changes", "messages"}


def _error_at(file: JsonFile, place: int, path: str, problem: str) -> StatelineError:
    return file.error(file.find(place, path.split(".")), path, problem)
