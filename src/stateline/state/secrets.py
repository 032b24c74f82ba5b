"""Where a schema or a tool declares secrets.

A place is a path in which "*" stands for any one key or index, and "**" for any number of them.
It starts with `("memory",)`, `("arguments", tool)` or `("answer", tool)`. The place `("below", tool)` says
only that the sub-agent behind a tool has secrets.
"""

import contextlib
from collections.abc import Callable, Iterable, Iterator, Mapping
from types import ModuleType
from typing import Any, TypeVar, get_origin

from pydantic import Secret, SecretBytes, SecretStr

from stateline.state.shape import FREE, Shape
from stateline.state.values import Json

N = TypeVar("N")
Place = tuple[str, ...]

_SECRET_TYPES = Secret, SecretBytes, SecretStr
_MOST_OBJECTS, _DEPTH = 10_000, 5


def in_shape(shape: Shape) -> list[Place]:
    """The places of `SecretStr`, `SecretBytes`, `Secret[T]` and any type that has `get_secret_value`."""

    def is_secret(shape: Shape) -> bool:
        return any(hasattr(get_origin(kind) or kind, "get_secret_value") for kind in shape.kinds)

    def children(shape: Shape) -> Iterator[tuple[Place, Shape]]:
        if any(is_secret(below) for _, below in shape.walk()):
            yield from (((), variant) for variant in shape.variants)
            yield from (((name,), field) for name, field in shape.fields.items())
            yield from [] if shape.items is FREE else [(("*",), shape.items)]

    return _places(shape, is_secret, children, lambda shape: shape.kinds, [], [])


def in_json_schema(root: Mapping[str, Any]) -> list[Place]:
    """The places that are `writeOnly`, or have the format "password". pydantic marks its secrets so."""

    def is_secret(schema: Json) -> bool:
        return isinstance(schema, Mapping) and bool(
            schema.get("writeOnly") is True or schema.get("format") == "password"
        )

    def children(schema: Json) -> Iterator[tuple[Place, Json]]:
        if not isinstance(schema, Mapping):
            return
        if str(reference := schema.get("$ref")).startswith("#"):
            with contextlib.suppress(LookupError, TypeError):
                target: Json = root
                for key in str(reference).split("/")[1:]:
                    target = target[key]
                yield (), target
        yield from (((), option) for key in ("anyOf", "oneOf", "allOf") for option in schema.get(key, ()))
        yield from (((name,), field) for name, field in schema.get("properties", {}).items())
        others = [schema.get(key) for key in ("items", "prefixItems", "additionalProperties")]
        for other in (*others, *schema.get("patternProperties", {}).values()):
            yield from ((("*",), item) for item in (other if isinstance(other, list) else [other]))

    text = str(root)  # Most schemas have no secret, and a large one has very many paths.
    return _places(root, is_secret, children, id, [], []) if "writeOnly" in text or "password" in text else []


def _places(
    node: N,
    is_secret: Callable[[N], bool],
    children: Callable[[N], Iterable[tuple[Place, N]]],
    identity: Callable[[N], object],
    above: list[object],
    recurring: list[object],
) -> list[Place]:
    if is_secret(node):
        return [()]
    if (own := identity(node)) in above:
        recurring.append(own)
        return []
    found = [
        (*step, *rest)
        for step, child in children(node)
        for rest in _places(child, is_secret, children, identity, [*above, own], recurring)
    ]
    if own in recurring:  # The type contains itself, so its secrets may be at any depth.
        found = [place if place[:1] == ("**",) else ("**", *place) for place in found]
    return list(dict.fromkeys(found))


def held_by(value: object) -> list[object]:
    """The values of the secret objects within an object, such as `deps`. It looks only so far."""
    found, level, left = [], [value], _MOST_OBJECTS
    for _ in range(_DEPTH):
        found += [each.get_secret_value() for each in level if isinstance(each, _SECRET_TYPES)]
        level = [inner for each in level for inner in _inside(each)][:left]
        left -= len(level)
    return found


def _inside(value: object) -> list[object]:
    if isinstance(value, list | tuple | set | frozenset):
        return list(value)
    if isinstance(value, (type, ModuleType, *_SECRET_TYPES)):
        return []
    fields = value if isinstance(value, dict) else getattr(value, "__dict__", None)
    return list(fields.values()) if isinstance(fields, dict) else []
