"""Finding out the default of a field that this code does not know, from the commit that filled it in."""

from collections.abc import Iterator
from functools import cached_property

from stateline.log.head import Head
from stateline.log.scopes import kind_of
from stateline.state.values import MISSING, Json, Path, at


class StoredDefaults:
    """Without the default, a merge could not tell a side that set a new field from one that only got it."""

    def __init__(self, *heads: Head) -> None:
        self._heads = heads

    def __call__(self, path: Path) -> Json:
        for length in reversed(range(len(path) + 1)):
            filled = self._filled.get(_pattern(path[:length]), MISSING)
            if (value := at(filled, path[length:])) is not MISSING:
                return value
        return MISSING

    @cached_property
    def _filled(self) -> dict[Path, Json]:
        """This reads the whole logs, and is needed only if both sides of a merge have a field that is new."""
        return dict(reversed([found for head in self._heads for found in _fills(head)]))


def _fills(head: Head) -> Iterator[tuple[Path, Json]]:
    for entry in head.log.scan(0, head.version):
        is_first_of_scope = entry.version == 1 and kind_of(head.log.branch)
        if is_first_of_scope or (entry.author == "migration" and "session" not in entry.note):
            for op, path, value in entry.changes:
                if op == "set" and path[0] == "memory":
                    yield _pattern(path[1:]), value


def _pattern(path: Path) -> Path:
    return tuple(0 if isinstance(step, int) else step for step in path)
