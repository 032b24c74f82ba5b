"""An object of the imported file. A reader takes what it understands, and the rest becomes metadata."""

import json
from typing import NoReturn

from stateline.state.errors import StateValidationError
from stateline.state.values import Json, Path, check_depth, dotted


class Item:
    def __init__(self, value: Json, path: Path) -> None:
        self.path = path
        if not isinstance(value, dict):
            self.refuse(f"must be an object, not {type(value).__name__}")
        check_depth(path)
        self.left: dict[str, Json] = dict(value)
        """The keys that have not been taken."""
        self._children: dict[str, Item | list[Item]] = {}
        self._kind: dict[str, str] = {}

    def key(self, *spellings: str) -> str:
        """Return the first of these keys that has a value, or else the first."""
        return next((key for key in spellings if self.left.get(key) is not None), spellings[0])

    def take(self, *spellings: str) -> Json:
        return self.left.pop(self.key(*spellings), None)

    def text(self, *spellings: str) -> str:
        """Take a value that must be text. A missing one is empty."""
        value = self.take(key := self.key(*spellings))
        if not isinstance(value, str | None):
            self.refuse(f"must be text, not {type(value).__name__}", key)
        return value or ""

    def kind(self, key: str) -> str:
        """Take the key that says what this is. It returns in `rest` to label whatever else is left."""
        if kind := self.text(key):
            self._kind[key] = kind
        return self._kind.get(key, "")

    def child(self, *spellings: str) -> "Item":
        """Read a nested object, which may be missing. What is left of it stays under its key."""
        key = self.key(*spellings)
        child = self._children[key] = Item(self.take(key) or {}, (*self.path, key))
        return child

    def children(self, key: str) -> list["Item"]:
        """Read a list of objects in the same way. Bare text counts as a text block."""
        values = self.take(key) or []
        if not isinstance(values, list):
            self.refuse(f"must be a list, not {type(values).__name__}", key)
        children = self._children[key] = [
            Item(
                {"type": "text", "text": value} if isinstance(value, str) else value, (*self.path, key, index)
            )
            for index, value in enumerate(values)
        ]
        return children

    def rest(self) -> dict[str, Json]:
        """Take all that is left, apart from nulls and empty lists and objects."""
        for key, child in self._children.items():
            self.left[key] = (
                child.rest() if isinstance(child, Item) else [*filter(None, map(Item.rest, child))]
            )
        rest = {key: value for key, value in self.left.items() if value not in (None, [], {})}
        self.left, self._children = {}, {}
        return self._kind | rest if rest else {}

    def refuse(self, problem: str, *keys: str) -> NoReturn:
        raise StateValidationError.at(dotted((*self.path, *keys)), problem)


def as_text(value: Json) -> str:
    """Return a result or a call's arguments as a message holds them: as text, or else as JSON."""
    if value is None or isinstance(value, str):
        return value or ""
    return json.dumps(value, ensure_ascii=False)
