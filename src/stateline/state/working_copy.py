"""Giving a large memory to one tool after another, at the cost of what each changes.

A tool gets the memory as ordinary objects, and building those for a megabyte takes longer than a whole
turn. So the items of long lists and dicts are kept, in chunks, and given to the next tool. A chunk is used
again only if nothing in it has changed and no other code still refers to it. Each tool therefore has a
private copy, as if the memory had been loaded afresh.
"""

import gc
import sys
from collections import deque
from collections.abc import Iterator
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from enum import Enum
from itertools import chain, islice, repeat
from operator import attrgetter, is_
from typing import Any
from uuid import UUID

from pydantic import BaseModel

from stateline.state.errors import StateValidationError
from stateline.state.parts import Part
from stateline.state.schema import Schema
from stateline.state.values import Json, Path, same

_fields = attrgetter("__dict__")
_IMMUTABLE = frozenset(
    {str, int, float, bool, type(None), bytes, Decimal, UUID, date, datetime, time, timedelta}
)


class _Chunk:
    """Some consecutive items of one list or dict: their keys, their JSON, and the objects loaded from it."""

    def __init__(self, keys: list[str], stored: list[Json], items: list[Any]) -> None:
        self.keys, self.stored, self.items = keys, stored, items
        self._models: list[BaseModel] = []
        self._containers: list[Any] = []
        """The dicts, lists and sets. A model's own dict is not among them."""
        self._is_tracked = self._collect(items)
        self._copies = [container.copy() for container in self._containers]
        mutable = self._mutable_parts()
        self._contents = gc.get_referents(*mutable)
        self._references = self._count_references(mutable)
        self.weight = 150 * len(self._contents) + 500 * (len(self._models) + len(self._containers))

    def _collect(self, level: list[Any]) -> bool:
        """Find every mutable object in the items. Return False if changes to one could not be seen."""
        while level := [value for value in level if type(value) not in _IMMUTABLE]:
            models, containers = [], []
            for value in level:
                if type(value) in (dict, list, set):
                    containers.append(value)
                elif isinstance(value, BaseModel) and value.__pydantic_extra__ is None:
                    models.append(value)
                elif not isinstance(value, Enum):
                    return False
            self._models += models
            self._containers += containers
            level = gc.get_referents(*map(_fields, models), *containers)
        return True

    def _mutable_parts(self) -> tuple[Any, ...]:
        return *map(_fields, self._models), *self._containers

    def _count_references(self, mutable: tuple[Any, ...]) -> int:
        return sum(map(sys.getrefcount, self._models)) + sum(map(sys.getrefcount, mutable))

    def is_unchanged(self, *, and_private: bool = False) -> bool:
        """With `and_private`, also require that no other code refers to any of the objects."""
        mutable = self._mutable_parts()
        if not self._is_tracked or (and_private and self._count_references(mutable) != self._references):
            return False
        # Identity tells 1 from True. Equality then covers the keys, and which container holds which value.
        return _identical(gc.get_referents(*mutable), self._contents) and self._containers == self._copies


class WorkingCopy:
    """Has `load` and `dump` like a `Schema`. One tool at a time may use it."""

    def __init__(self, schema: Schema, chunk_size: int = 64) -> None:
        self._schema, self._size = schema, chunk_size
        self._memory: Json = None
        self._chunks: dict[Path, list[_Chunk]] = {}
        self.weight = 0
        """An estimate of the bytes that the kept objects take."""

    def load(self, memory: Json) -> Any:
        """Load a valid memory. Only the chunks that cannot be used again are validated."""
        plans = {path: self._plan(memory, path) for path in self._long(memory, self._schema.parts)}
        self._chunks, rest = {}, memory
        for path, plan in plans.items():
            rest = _replaced(rest, path, _joined(_at(memory, path), _slices_of(plan)))
        value = self._schema.load(rest)
        for path, plan in plans.items():
            container = _at(value, path)
            fresh = deque(_values(container))
            container.clear()  # A new chunk counts the references to its objects, so this must hold none.
            chunks = [
                each if isinstance(each, _Chunk) else _Chunk(*each, [fresh.popleft() for _ in each[1]])
                for each in plan
            ]
            whole = _joined(container, [(chunk.keys, chunk.items) for chunk in chunks])
            container.update(whole) if type(container) is dict else container.extend(whole)
            self._chunks[path] = chunks
        self._memory, self.weight = memory, sum(chunk.weight for chunk in chain(*self._chunks.values()))
        return value

    def dump(self, value: Any) -> Json:
        """Dump what `load` returned. The result shares its unchanged chunks with the stored memory."""
        try:
            return self._dump_changes(value)
        except (LookupError, TypeError, ValueError, StateValidationError):
            # The tool replaced a part by something of another kind, or an error must name its true path.
            return self._schema.dump(value)

    def _dump_changes(self, value: Any) -> Json:
        plans: dict[Path, list[_Chunk | _Slice]] = {}
        rest, before = value, self._memory
        for path, chunks in self._chunks.items():
            container = _at(value, path)
            if type(container) is not type(_at(self._memory, path)):
                raise TypeError
            old = chain(chunks, repeat(None))
            plans[path] = plan = [
                chunk
                if chunk and (keys == chunk.keys and _identical(items, chunk.items) and chunk.is_unchanged())
                else (keys, items)
                for (keys, items), chunk in zip(self._slices(container), old, strict=False)
            ]
            rest = _replaced(rest, path, _joined(container, _slices_of(plan)))
            dropped = [(chunk.keys, chunk.stored) for chunk in chunks[len(plan) :]]
            before = _replaced(before, path, _joined(container, dropped))
        dumped = self._schema.dump(rest)
        if not any(map(_slices_of, plans.values())) and same(dumped, before):
            return self._memory
        for path, plan in plans.items():
            changed = _at(dumped, path)
            keys, items = iter(changed if type(changed) is dict else ()), iter(_values(changed))
            if len(changed) != sum(len(values) for _, values in _slices_of(plan)):
                raise ValueError  # Two keys became one.
            slices = [
                (each.keys, each.stored)
                if isinstance(each, _Chunk)
                else (list(islice(keys, len(each[1]))), list(islice(items, len(each[1]))))
                for each in plan
            ]
            dumped = _replaced(dumped, path, _joined(changed, slices))
        return dumped

    def _long(self, value: Json, part: Part, path: Path = ()) -> Iterator[Path]:
        """The paths of the long lists and dicts whose items are independent of each other."""
        if part.fields is not None and type(value) is dict:
            for key in part.fields.keys() & value.keys():
                yield from self._long(value[key], part.fields[key], (*path, key))
        elif part.items and part.holds_items(value) and part.text_keys:
            if len(value) > self._size:
                yield path
                return
            for step, item in value.items() if type(value) is dict else enumerate(value):
                if isinstance(item, dict | list):
                    yield from self._long(item, part.items, (*path, step))

    def _plan(self, memory: Json, path: Path) -> list["_Chunk | _Slice"]:
        """For each slice of a container, the chunk that can be used again, or else the slice itself."""
        container, kept = _at(memory, path), self._chunks.get(path, [])
        if kept and container is _at(self._memory, path):
            return [
                each if each.is_unchanged(and_private=True) else (each.keys, each.stored) for each in kept
            ]
        return [
            chunk
            if chunk
            and keys == chunk.keys
            and _identical(items, chunk.stored)
            and chunk.is_unchanged(and_private=True)
            else (keys, items)
            for (keys, items), chunk in zip(self._slices(container), chain(kept, repeat(None)), strict=False)
        ]

    def _slices(self, container: Any) -> Iterator["_Slice"]:
        keys, values = list(container) if type(container) is dict else [], _values(container)
        return (
            (keys[i : i + self._size], values[i : i + self._size]) for i in range(0, len(values), self._size)
        )


_Slice = tuple[list[str], list[Any]]
"""Consecutive keys and values. The keys of a list are empty."""


def _slices_of(plan: list[_Chunk | _Slice]) -> list[_Slice]:
    """The parts of a plan that no chunk covers."""
    return [each for each in plan if not isinstance(each, _Chunk)]


def _identical(a: list[Any], b: list[Any]) -> bool:
    return len(a) == len(b) and all(map(is_, a, b))


def _values(container: Any) -> list[Any]:
    return list(container.values() if type(container) is dict else container)


def _joined(like: Any, slices: list[Any]) -> Any:
    """A list or a dict, as `like` is, of these slices."""
    values = chain.from_iterable(values for _, values in slices)
    if type(like) is dict:
        return dict(zip(chain.from_iterable(keys for keys, _ in slices), values, strict=True))
    return list(values)


def _at(value: Any, path: Path) -> Any:
    for step in path:
        value = vars(value)[step] if isinstance(value, BaseModel) else value[step]  # type: ignore[index]
    return value


def _replaced(value: Any, path: Path, new: Any) -> Any:
    """A shallow copy of JSON or of the user's objects, with another value at the path."""
    if not path:
        return new
    inner = _replaced(_at(value, path[:1]), path[1:], new)
    if isinstance(value, BaseModel):
        return value.model_copy(update={str(path[0]): inner})
    if type(value) not in (dict, list):
        raise TypeError
    value = value.copy()
    value[path[0]] = inner
    return value
