"""Placeholders: dotted paths in single braces, such as `{memory.order.items.0.name}`."""

import json
import re
from collections.abc import Iterator, Mapping

from stateline.flows.scope import ROOTS, Scope, look_up
from stateline.state.errors import SchemaError, closest
from stateline.state.values import Json, Path, copy

# A step may hold spaces and hyphens, since the name of a node may.
_WORDS = r"[\w$@-]++(?: [\w$@-]++)*+"
_STEP = rf"""\.({_WORDS})|\[(\d+)\]|\['([^'{{}}\n]*)'\]|\["([^"{{}}\n]*)"\]"""
_PLACEHOLDER = rf"\{{ *({'|'.join(ROOTS)})((?:{_STEP})*+) *\}}"
_ROOTLESS = r"\{ *(\w+(?:\.\w+)*+) *\}"
_LOOKALIKE = r"\{ *(\w+)([.\[][^{}\n]*)\}"


def fill(template: str, scope: Scope) -> str:
    """Replace each placeholder in one pass, so that inserted text is never filled in turn."""
    return re.sub(_PLACEHOLDER, lambda match: _as_text(look_up(scope, _path(match))), template)


def fill_values(parameters: Json, scope: Scope) -> Json:
    """Fill every string at any depth. A string that is only a placeholder keeps the value's type."""
    if isinstance(parameters, str):
        whole = re.fullmatch(_PLACEHOLDER, parameters)
        return copy(look_up(scope, _path(whole))) if whole else fill(parameters, scope)
    if isinstance(parameters, Mapping):
        return {key: fill_values(value, scope) for key, value in parameters.items()}
    if isinstance(parameters, list | tuple):
        return [fill_values(value, scope) for value in parameters]
    return parameters


def placeholder_paths(template: str) -> list[Path]:
    return [_path(match) for match in re.finditer(_PLACEHOLDER, template)]


def rootless_paths(template: str) -> list[Path]:
    """Return the paths in braces that start with no known root, which `fill` leaves as they are."""
    paths = (tuple(found.split(".")) for found in re.findall(_ROOTLESS, template))
    return [path for path in paths if path[0] not in ROOTS]


def templates(values: object) -> Iterator[str]:
    """Yield the strings that `fill_values` would fill."""
    if isinstance(values, str):
        yield values
    elif isinstance(values, Mapping | list | tuple):
        for value in values.values() if isinstance(values, Mapping) else values:
            yield from templates(value)


def check_template(template: str) -> None:
    """Refuse text that was clearly meant as a placeholder but would reach the model unfilled."""
    for match in re.finditer(_LOOKALIKE, template):
        text, root, rest = match[0], match[1], match[2]
        if re.fullmatch(_PLACEHOLDER, text):
            if template.endswith("{", 0, match.start()) and template.startswith("}", match.end()):
                raise SchemaError(f"a placeholder has single braces, so write {text}, not {{{text}}}.")
        elif root in ROOTS:
            raise SchemaError(
                f"{text:.200} is not a placeholder, which holds a dotted path and nothing else."
            )
        elif root == "state" and rest.startswith(".memory"):
            raise SchemaError(f"`state.memory` is `memory` here, so write {{{rest[1:]:.200}}}.")
        elif close := closest(root, ROOTS, cutoff=0.8):
            raise SchemaError(f"{text:.200} is not a placeholder (did you mean {{{close}{rest:.200}}}?).")


def _path(match: re.Match[str]) -> Path:
    return (match[1], *("".join(groups) for groups in re.findall(_STEP, match[2])))


def _as_text(value: Json) -> str:
    if value is None:
        return ""
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
