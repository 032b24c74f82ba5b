"""Random schemas with validators and constraints at every depth, and random values and edits for them."""

import enum
from collections.abc import Callable
from datetime import date
from decimal import Decimal
from typing import Annotated, Any, Literal, NamedTuple

from annotated_types import Ge, MaxLen, MinLen
from pydantic import (
    AfterValidator,
    BeforeValidator,
    ConfigDict,
    Field,
    PlainSerializer,
    SecretStr,
    StringConstraints,
    computed_field,
    create_model,
    field_validator,
    model_validator,
)
from pydantic_core import to_json


class Kind(NamedTuple):
    annotation: Any
    make: Callable
    """Makes a JSON value that is usually valid."""


class Colour(enum.Enum):
    RED = "red"
    BLUE = "blue"


def _require(holds, value):
    if not holds:
        raise ValueError("a rule is broken")
    return value


def _weight(value):
    """A number that depends on every part of a value, so that a rule over it cannot be checked in parts."""
    return sum(to_json(value, fallback=str))


def _pick(*values):
    return lambda draw: draw.choice(values)


LEAVES = [
    Kind(int, _pick(0, 1, 7, "3", 2.0)),
    Kind(float, _pick(0.5, 1, 2.0)),
    Kind(bool, _pick(True, False, 1)),
    Kind(str, _pick("", "a", " B ", "é")),
    Kind(str, _pick("x", "yy")),
    Kind(Any, _pick(None, 1, 1.0, True, "a", [1, [2]], {"k": {"j": 1}})),
    Kind(Annotated[int, Ge(0)], _pick(0, 1, 5)),
    Kind(Annotated[str, MinLen(1)], _pick("a", "bc")),
    Kind(Annotated[str, StringConstraints(to_lower=True, pattern="^[a-zA-Z]*$")], _pick("a", "Bc")),
    Kind(Annotated[str, AfterValidator(str.strip)], _pick("a", " b ")),
    Kind(Annotated[int, PlainSerializer(abs)], _pick(1, -2)),
    Kind(Literal["open", "shut"], _pick("open", "shut")),
    Kind(Colour, _pick("red", "blue")),
    Kind(Decimal, _pick("1.50", 2)),
    Kind(date, _pick("2026-01-02")),
    Kind(SecretStr, _pick("hush", "")),
    Kind(set[int], _pick([], [2, 1], [1, 1, 3])),
    Kind(tuple[int, str], _pick([1, "a"], [2, ""])),
    Kind(int | str, _pick(1, "1")),
]
JUNK = [None, -1, 1, 1.0, True, "", "?", "a\ud800", [], [1], {}, {"k": 1}, float("nan")]
KEYS = [(str, ["a", "b", "c", "d", "e", "f", "A"]), (int, ["1", "2", "3", "4", "01"])]
KEYS += [KEYS[0], KEYS[0], (Annotated[str, StringConstraints(to_lower=True)], KEYS[0][1])]


def kind(draw, depth):
    if not depth or draw.random() < 0.2:
        return draw.choice(LEAVES)
    choice = draw.random()
    if choice < 0.35:
        return model(draw, depth)
    inner = kind(draw, depth - 1)
    if choice < 0.45:
        return Kind(inner.annotation | None, lambda d: inner.make(d) if d.random() < 0.8 else None)
    if choice < 0.7:
        found = Kind(list[inner.annotation], lambda d: [inner.make(d) for _ in range(d.randint(2, 5))])
    else:
        key, names = draw.choice(KEYS)
        found = Kind(
            dict[key, inner.annotation],
            lambda d: {k: inner.make(d) for k in d.sample(names, d.randint(2, 5))},
        )
    rules = [
        MaxLen(5),
        MinLen(2),
        AfterValidator(lambda value: _require(_weight(value) % 11, value)),
        AfterValidator(lambda value, info: _require((len(value) + len(info.data or ())) % 7, value)),
        BeforeValidator(lambda value: value[:4] if isinstance(value, list) else value),
    ]
    if draw.random() < 0.35:
        return found._replace(annotation=Annotated[found.annotation, draw.choice(rules)])
    return found


def model(draw, depth):
    kinds = {name: kind(draw, depth - 1) for name in "pqrs"[: draw.randint(1, 4)]}
    fields = {name: (each.annotation, ...) for name, each in kinds.items()}
    fields["n"] = draw.choice(
        [(int, 0), (list[int], Field(default_factory=list)), (str, Field("", alias="N"))]
    )
    rules = [
        model_validator(mode="after")(lambda self: _require(_weight(self) % 11, self)),
        model_validator(mode="before")(classmethod(lambda cls, raw: _require(len(str(raw)) % 13, raw))),
        field_validator("n")(classmethod(lambda cls, n, info: _require(_weight(info.data) % 11, n))),
        field_validator("p")(classmethod(lambda cls, p: _require(_weight(p) % 11, p))),
        computed_field(property(lambda self: _weight(self.p)), return_type=int),
    ]
    configs = [{"str_min_length": 1}, {"str_strip_whitespace": True}, {"extra": "allow"}, {"frozen": True}]
    made = create_model(
        f"Model{draw.getrandbits(32)}",
        __config__=ConfigDict(**draw.choice(configs)) if draw.random() < 0.25 else None,
        __validators__={"rule": draw.choice(rules)} if draw.random() < 0.3 else None,
        **fields,
    )
    return Kind(made, lambda d: {name: each.make(d) for name, each in kinds.items()})


def edited(draw, value, other):
    """A copy with one change, which shares the rest. New parts are junk, or come from the `other` value."""
    if not isinstance(value, dict | list) or not value or draw.random() < 0.1:
        return other if draw.random() < 0.8 else draw.choice(JUNK)
    value, step = value.copy(), draw.choice(list(value) if isinstance(value, dict) else range(len(value)))
    if type(other) is type(value) and other:
        spare = draw.choice(list(other.values()) if isinstance(other, dict) else other)
        spare = other.get(step, spare) if isinstance(other, dict) else spare
    else:
        spare = value[step]
    choice = draw.random()
    if choice < 0.08:
        del value[step]
    elif choice < 0.2 and isinstance(value, list):
        value.insert(draw.choice([step, len(value)]), spare)
    elif choice < 0.2:
        value[draw.choice(["a", "A", "z", "1", "01", "9"])] = spare
    else:
        value[step] = edited(draw, value[step], spare)
    return value
