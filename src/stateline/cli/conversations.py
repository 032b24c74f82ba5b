"""Finding the conversations in a JSON file, whichever way it lays them out."""

from collections.abc import Iterator
from itertools import groupby

from stateline.cli.json_file import JsonFile
from stateline.sessions.archive import Conversation
from stateline.state.errors import StatelineError, StateValidationError
from stateline.state.values import Json, Path


def conversations(file: JsonFile) -> Iterator[Conversation]:
    """Each one, checked. An error names its line and path."""
    seen: dict[str, tuple[Conversation, int, Path]] = {}
    for conversation, place, path in _located(file):
        first, first_place, first_path = seen.setdefault(conversation.id, (conversation, place, path))
        if first is not conversation and not conversation.is_in(first.messages, first.metadata):
            line = file.line(_find(file, first_place, first_path))
            problem = f"the id {first.id!r} has other content on line {line}"
            raise file.error(_find(file, place, path), "", problem)
        yield conversation
    if not seen:
        raise StatelineError(f"{file.source} holds no conversations.")


def _located(file: JsonFile) -> Iterator[tuple[Conversation, int, Path]]:
    for loose, values in groupby(file.values(), lambda found: _is_message(found[1])):
        if loose:
            yield _transcript(file, dict(values))
            continue
        for place, value in values:
            for path, item in _unwrapped(value):
                if _is_commit(item):
                    problem = "is a commit from `log --json`. To move a session, use `export --format log`"
                    raise file.error(_find(file, place, path), "", problem)
                try:
                    yield Conversation.of(item, path), place, path
                except StateValidationError as error:
                    raise _explained(file, place, *error.problems[0][:2]) from None


def _transcript(file: JsonFile, messages: dict[int, Json]) -> tuple[Conversation, int, Path]:
    """Messages that stand one to a line are one conversation."""
    places = list(messages)
    try:
        return Conversation.of(list(messages.values())), places[0], ()
    except StateValidationError as error:
        index, _, path = error.paths[0].partition(".")
        raise _explained(file, places[int(index)], path, error.problems[0].text) from None


def _unwrapped(value: Json) -> list[tuple[Path, Json]]:
    if isinstance(value, list) and not any(map(_is_message, value)):
        return [((index,), item) for index, item in enumerate(value)]
    return [((), value)]


def _is_message(value: Json) -> bool:
    return isinstance(value, dict) and "messages" not in value and ("role" in value or "content" in value)


def _is_commit(value: Json) -> bool:
    """It has `messages` too, so each one would become a session."""
    return isinstance(value, dict) and value.keys() >= {"version", "author", "turn", "changes", "messages"}


def _find(file: JsonFile, place: int, path: Path) -> int:
    return file.find(place, [str(step) for step in path])


def _explained(file: JsonFile, place: int, path: str, problem: str) -> StatelineError:
    return file.error(file.find(place, path.split(".")), path, problem)
