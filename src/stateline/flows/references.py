"""What templates and conditions refer to, and whether it exists."""

from collections.abc import Collection
from functools import lru_cache

from stateline.flows.conditions import condition_paths, may_be_condition
from stateline.flows.placeholders import placeholder_paths, templates
from stateline.flows.scope import SYSTEM_KEYS, is_index
from stateline.state.errors import SchemaError, suggest
from stateline.state.shape import Shape
from stateline.state.values import Path, dotted


def roots(text_or_values: object) -> set[str]:
    """The roots of the scope that a template, a node's parameters or a condition reads."""
    return {root for text in templates(text_or_values) for root in _roots(text)}


@lru_cache(maxsize=4096)
def _roots(text: str) -> frozenset[str]:
    paths = [*placeholder_paths(text), *(condition_paths(text) if may_be_condition(text) else ())]
    return frozenset(str(path[0]) for path in paths)


def check_path(path: Path, memory: Shape, tool_nodes: Collection[str]) -> None:
    """Refuse a path that can never have a value. A trigger's body and a tool's result may hold anything."""
    root, *steps = map(str, path)
    if root == "memory":
        _check_memory(path, memory)
    elif root == "tools" and steps and steps[0] not in tool_nodes:
        hint = suggest(steps[0], tool_nodes) or " (results go by the node's name, not the tool's)"
        raise SchemaError(f"{dotted(path)} names no tool node{hint}.")
    elif root == "system" and steps and (len(steps) > 1 or steps[0] not in SYSTEM_KEYS):
        raise SchemaError(f"{dotted(path)} does not exist; `system` has session_id and current_time.")


def _check_memory(path: Path, memory: Shape) -> None:
    shapes = [memory]
    for step in map(str, path[1:]):
        shapes = [member for shape in shapes for member in (shape, *shape.variants)]
        children = [shape.child(step) for shape in shapes if _may_have(shape, step)]
        if not children:
            raise SchemaError(f"{dotted(path)} is not in the schema{_hint(step, shapes)}.")
        shapes = children


def _may_have(shape: Shape, step: str) -> bool:
    if step in shape.fields or (shape.fields and shape.open):
        return True
    if shape.fields and len(shape.kinds) <= 1:
        return False
    return any(_kind_may_have(kind, step) for kind in shape.kinds if not Shape(kind).records)


def _kind_may_have(kind: object, step: str) -> bool:
    shape = Shape(kind)
    if shape.holds((list, tuple, set, frozenset)):
        return is_index(step)
    return not shape.holds((str, bytes, int, float, type(None)))


def _hint(step: str, shapes: list[Shape]) -> str:
    for shape in shapes:
        if (name := shape.name(step)) != step:
            return f" (use the field's name, {name!r}, not its alias)"
        if shape.computes(step):
            return " (a computed field is not stored; only a condition that is a function can read it)"
    fields = [name for shape in shapes for name in shape.fields]
    if step == "length" and not fields:
        return " (in a condition, the length of x is `size(x)`)"
    return suggest(step, fields) or (f" (the fields there are {', '.join(fields[:20])})" if fields else "")
