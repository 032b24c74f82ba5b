"""Reducers decide what an update does to their field: `Annotated[list[str], Append]`."""

import inspect
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from stateline.state.errors import SchemaError


@dataclass(frozen=True, repr=False)
class Reducer:
    """A rule for what an update does to its field, as in `Annotated[int, Reducer(max)]`."""

    fn: Callable[[Any, Any], Any]
    """A function of `(old, new)` whose result is stored. It may run more than once, so it must be pure."""

    def __post_init__(self) -> None:
        if not callable(self.fn):
            raise SchemaError(f"Reducer takes a function of (old, new), not a {type(self.fn).__name__}.")
        if inspect.iscoroutinefunction(self.fn):
            raise SchemaError("Reducer takes a plain function, not an async one.")

    def __call__(self, old: Any, new: Any) -> Any:
        return self.fn(old, new)

    def __repr__(self) -> str:
        return _BUILT_IN.get(self.fn) or f"Reducer({getattr(self.fn, '__name__', self.fn)})"


def _append(old: list[Any] | None, new: Any) -> list[Any]:
    return [*(old or ()), *(new if isinstance(new, list) else [new])]


def _add(old: Any, new: Any) -> Any:
    return new if old is None else old + new


def _replace(old: Any, new: Any) -> Any:
    return old if new is None else new


_BUILT_IN: dict[Callable[[Any, Any], Any], str] = {_append: "Append", _add: "Add", _replace: "Replace"}

Append = Reducer(_append)
"""Extends the field with the items of a list, or appends any other value as one item."""
Add = Reducer(_add)
"""Adds the value to the field."""
Replace = Reducer(_replace)
"""Replaces the whole field with the value, unless the value is `None`."""
