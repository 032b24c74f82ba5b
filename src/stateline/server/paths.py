"""Selects parts of the memory by dotted paths, for the options `visible` and `writable`."""

from collections.abc import Collection, Iterable, Iterator

from stateline.state.errors import SchemaError, suggest
from stateline.state.shape import Shape
from stateline.state.values import Json, Path


class MemoryPaths:
    """Each path leads through objects, and covers all that lies below it. `*` is the whole memory."""

    def __init__(self, paths: Iterable[str] = (), *, barred: Collection[str] = ()) -> None:
        """No path covers the `barred` fields, not even `*`."""
        self._barred = barred
        self._paths: list[Path] = [() if path == "*" else tuple(path.split(".")) for path in paths]

    def __bool__(self) -> bool:
        return bool(self._paths)

    def covers(self, path: Path) -> bool:
        if self._barred and (not path or path[0] in self._barred):
            return False
        return any(path[: len(own)] == own for own in self._paths)

    def covers_dotted(self, path: str) -> bool:
        return self.covers(tuple(path.split(".")))

    def leads_to(self, path: Path) -> bool:
        """Whether something below this path is covered."""
        return not path or any(own[: len(path)] == path for own in self._paths)

    def pick(self, value: Json, path: Path = ()) -> Json:
        """Return the covered parts of the value at `path`. An uncovered value that is no object is None."""
        if self.covers(path):
            return value
        if not isinstance(value, dict):
            return None
        return {
            key: self.pick(item, (*path, key)) for key, item in value.items() if self.leads_to((*path, key))
        }

    def outside(self, patch: Json, path: Path = ()) -> Iterator[Path]:
        """Yield each path at which the patch would write something that is not covered."""
        if self.covers(path):
            return
        if not (isinstance(patch, dict) and self.leads_to(path)):
            yield path
            return
        for key, item in patch.items():
            yield from self.outside(item, (*path, key))

    def check(self, root: Shape, option: str, *, written: bool = False) -> None:
        """Refuse a path that the schema lacks, or one whose write could reach further than it says."""
        for path in self._paths:
            shape, named = root, f"`{option}` names {'.'.join(map(str, path))!r}"
            if path and path[0] in self._barred:
                raise SchemaError(f"{named}, which is PerApp. Only a tool or the operator may write that.")
            for key in path:
                if key not in shape.fields and not shape.open:
                    raise SchemaError(f"{named}, which is not in the schema{suggest(key, shape.fields)}.")
                if key == "*" or shape.holds(list):
                    raise SchemaError(f"{named}, but a path leads only through the named keys of objects.")
                if written and shape.reducer:
                    raise SchemaError(
                        f"{named}, within a field that a reducer writes whole. Name that field."
                    )
                shape = shape.child(key)
