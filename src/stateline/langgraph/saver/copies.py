"""A private copy of a graph's messages, which is quick to compare with them and to make new ones from.

Text cannot be edited in place, so the copy and the messages share it. Nested values are compared in their
packed form too, because `==` ignores the order of keys, and takes 1 for True.
"""

from collections.abc import Sequence
from contextlib import suppress
from itertools import repeat
from operator import attrgetter
from typing import Any, NamedTuple

import ormsgpack
from langchain_core import messages as lc
from pydantic import BaseModel

from stateline.langgraph.saver.values import packed

Fields = dict[str, Any]

CLASSES: dict[str, type[lc.BaseMessage]] = {
    "human": lc.HumanMessage,
    "ai": lc.AIMessage,
    "system": lc.SystemMessage,
    "tool": lc.ToolMessage,
}

_EMPTIES: dict[type, object] = {dict: {}, list: []}
"""All of a copy's empty fields share these, since a comparison's cost is in the memory that it reads."""


class Copy(NamedTuple):
    classes: list[type[lc.BaseMessage]]
    fields: list[Fields]
    empty: list[tuple[int, str]]
    """The index and name of each field that is an empty list or dict."""
    nested: list[tuple[int, str]]
    """The same for the other fields that are neither text nor None."""
    values: bytes
    """The packed list of the values of `nested`."""

    def extended(self, more: list[Fields]) -> "Copy":
        """The copy takes these dicts over."""
        if not more:
            return self
        fields, empty, nested = self.fields + more, list[tuple[int, str]](), list[tuple[int, str]]()
        for index, each in enumerate(more, len(self.fields)):
            for name, value in each.items():
                if not value and type(value) in _EMPTIES:
                    each[name] = _EMPTIES[type(value)]
                    empty.append((index, name))
                elif value is not None and type(value) is not str:
                    nested.append((index, name))
        values = ormsgpack.packb([fields[index][name] for index, name in nested])
        return Copy(
            self.classes + [CLASSES[each["type"]] for each in more],
            fields,
            self.empty + empty,
            self.nested + nested,
            _joined(self.values, len(self.nested), values, len(nested)),
        )

    def starts(self, items: Sequence[Any]) -> bool:
        """Whether the list starts with messages that are exactly like these."""
        if len(items) < len(self.fields):
            return False
        first = items[: len(self.fields)]
        if list(map(type, first)) != self.classes or any(map(attrgetter("__pydantic_extra__"), first)):
            return False
        fields = list(map(attrgetter("__dict__"), first))
        with suppress(ValueError):  # A field now holds an array, whose `==` gives no single answer.
            return fields == self.fields and packed([fields[i][k] for i, k in self.nested]) == self.values
        return False

    def build(self) -> list[Any]:
        fields = list(map(dict.copy, self.fields))
        for index, name in self.empty:
            fields[index][name] = fields[index][name].copy()
        for (index, name), value in zip(self.nested, ormsgpack.unpackb(self.values), strict=True):
            fields[index][name] = value
        return built(fields)


EMPTY = Copy([], [], [], [], ormsgpack.packb([]))


def built(fields: list[Fields]) -> list[Any]:
    """Make messages as pickle does. The fields were valid, and validating them would take most of a turn."""
    classes = [CLASSES[each["type"]] for each in fields]
    items, all_set = list(map(object.__new__, classes)), {cls: set(cls.model_fields) for cls in set(classes)}
    for name, values in (
        ("__dict__", fields),
        ("__pydantic_fields_set__", map(all_set.get, classes)),
        ("__pydantic_extra__", [{} for _ in items]),
        ("__pydantic_private__", repeat(None)),
    ):
        any(map(vars(BaseModel)[name].__set__, items, values))  # Twice as fast as `object.__setattr__`.
    return items


def _joined(first: bytes, count: int, second: bytes, more: int) -> bytes:
    """Join two packed lists. Each is its length, in 1, 3 or 5 bytes, and then its items."""
    total, skip = count + more, [1 if n < 2**4 else 3 if n < 2**16 else 5 for n in (count, more)]
    return ormsgpack.packb([None] * total)[: -total or None] + first[skip[0] :] + second[skip[1] :]
