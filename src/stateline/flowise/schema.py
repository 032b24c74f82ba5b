"""The schema that every kind of declaration becomes."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

from stateline.state.errors import Problem, StateValidationError
from stateline.state.reducers import Append, Reducer
from stateline.state.schema import MEMORY, Schema, unknown_key
from stateline.state.shape import Shape
from stateline.state.values import Json, copy


class Key(NamedTuple):
    """How one key of the memory is updated, and what it starts as."""

    reducer: Reducer
    default: Callable[[], Json] | None = None

    @property
    def value(self) -> Reducer:
        """Flowise's name for the reducer."""
        return self.reducer


@dataclass(frozen=True)
class Constant:
    """A default that is the same for every session."""

    value: Json

    def __call__(self) -> Json:
        return copy(self.value)


class _KeyShape(Shape):
    reduces_first_write = False


class DeclaredSchema(Schema):
    """A fixed set of keys. Each holds any JSON, except that `Append` needs a list."""

    declared = True

    def __init__(self, keys: Mapping[str, Key]) -> None:
        self.keys = dict(keys)
        self.shape = Shape()
        self.shape.fields = {name: _KeyShape(Any, *key) for name, key in keys.items()}
        self.shape.open = False

    def __repr__(self) -> str:
        return f"DeclaredSchema({ {name: key.reducer for name, key in self.keys.items()} })"

    def check(self, memory: Json) -> Json:
        if isinstance(memory, dict):
            if problems := [problem for item in memory.items() if (problem := self._problem(*item))]:
                raise StateValidationError(*problems)
            memory = {
                name: memory[name] if name in memory else self.shape.child(name).default((*MEMORY, name))
                for name, key in self.keys.items()
                if name in memory or key.default
            }
        return super().check(memory)

    def _problem(self, name: str, value: Json) -> Problem | None:
        if name not in self.keys:
            return unknown_key((*MEMORY, name), self.shape)
        if self.keys[name].reducer is Append and not isinstance(value, list):
            return Problem(f"memory.{name}", f"Append needs a list here, not {type(value).__name__}")
        return None

    def json_schema(self) -> dict[str, Any]:
        properties = {name: _property(key) for name, key in self.keys.items()}
        return {"type": "object", "properties": properties, "additionalProperties": False}


def _property(key: Key) -> dict[str, Any]:
    described: dict[str, Any] = {"x-reducer": repr(key.reducer)}
    if key.reducer is Append:
        described["type"] = "array"
    if isinstance(key.default, Constant):
        described["default"] = key.default()
    return described
