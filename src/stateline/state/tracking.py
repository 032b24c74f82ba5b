"""Following a loaded memory's objects through the user's edits, so that unknown fields stay on them."""

from collections import deque
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from stateline.state.values import Path, fields_of, plain_key

Moves = Sequence[tuple[Path, Path]]
"""For each object of the edited memory that was loaded, where it is now and where it was."""


class Tracker:
    def __init__(self, loaded: object) -> None:
        # Each object is held, so that no new one gets its id.
        self._loaded = {id(each): (each, path) for each, path in _objects(loaded, ())}

    def moves(self, edited: object) -> Moves:
        """Call this only on a value that has been dumped, which shows that it does not contain itself."""
        found = ((path, self._loaded.get(id(each))) for each, path in _objects(edited, ()))
        return [(path, before[1]) for path, before in found if before]


def _objects(value: Any, path: Path) -> Iterator[tuple[object, Path]]:
    fields = fields_of(value)
    if isinstance(fields, Mapping):
        yield value, path
        for key, item in fields.items():
            yield from _objects(item, (*path, plain_key(key, path)))
    elif isinstance(fields, list | tuple | deque):
        for index, item in enumerate(fields):
            yield from _objects(item, (*path, index))
