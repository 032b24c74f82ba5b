"""Conditions: expressions in CEL, the Common Expression Language."""

import re
from collections.abc import Mapping, Sequence
from functools import lru_cache
from typing import TYPE_CHECKING

from stateline.flows.scope import CONDITION_ROOTS, Scope, is_index, look_up
from stateline.state.errors import MissingExtraError, SchemaError, suggest
from stateline.state.values import Json, Path

if TYPE_CHECKING:
    from cel import Program

MAX_LENGTH = 2000

_STRING = r"""[rR](?:'[^']*'|"[^"]*")|'{3}.*?'{3}|"{3}.*?"{3}|'(?:\\.|[^'\\])*+'|"(?:\\.|[^"\\])*+\""""
_NOT_CODE = rf"(?s:{_STRING})|//[^\n]*"
_STEP = r"""\.(\w++)(?!\s*\()|\[(\d+)\]|\['([^'\\]*)'\]|\["([^"\\]*)"\]"""
_PATH = rf"{_NOT_CODE}|(?<![\w.])({'|'.join(CONDITION_ROOTS)})\b((?:{_STEP})*+)|\w+"
_HAS = rf"{_NOT_CODE}|(?<![\w.])has\(\s*(\w+(?:{_STEP})++)\s*\)"
_BOUND = r"\.\s*(?:all|exists|exists_one|existsOne|map|filter)\s*\(\s*(\w+)\s*,"
_TYPES = ("bool", "bytes", "double", "int", "list", "map", "null_type", "string", "type", "uint")
_FUNCTIONS = (
    *("size", "contains", "startsWith", "endsWith", "matches"),
    *("bytes", "double", "duration", "dyn", "int", "string", "timestamp", "type", "uint"),
    *("getFullYear", "getMonth", "getDate", "getDayOfMonth", "getDayOfWeek", "getDayOfYear"),
    *("getHours", "getMinutes", "getSeconds", "getMilliseconds"),
)
# Hints for those who write JavaScript or Python by habit.
_HINTS = {
    r"===": "`===` is `==` here",
    r"!==": "`!==` is `!=` here",
    r"(?<![=!<>])=(?![=>])": "`=` is `==` here",
    r"(?<![\w.])state\.memory\b": "`state.memory` is `memory` here",
    r"\?\.": "`?.` is `.` here, where a path through null makes the condition false",
    r"\.length\b|\blen\(": "the length of x is `size(x)` here",
    r"\.includes\(": "`.includes(x)` is `x in list` or `text.contains(x)` here",
    r"\b(and|or|not)\b": "`and`, `or` and `not` are `&&`, `||` and `!` here",
    r"\b(True|False|None|undefined)\b": "the constants are `true`, `false` and `null` here",
    rf"\{{ *({'|'.join(CONDITION_ROOTS)})\b": "a path in a condition takes no braces",
    r"[a-zA-Z_]\.\d": "an index is written `[0]` here",
    r"[\u2018\u2019\u201c\u201d]": "quotes must be straight, not curly",
}


def holds(condition: str, scope: Scope) -> bool:
    """Whether a condition is true. It is false if it needs a value that is null or absent."""
    program = compiled(re.sub(_HAS, lambda match: _resolve_has(match, scope), condition))
    context = _referenced({root: scope.get(root) for root in CONDITION_ROOTS}, condition_paths(condition))
    try:
        result = _execute(program, context)
    except Exception as error:
        reason = str(error).partition("\n")[0]
        raise _refusal(condition, f"failed: {reason:.400}") from error
    if result is not None and not isinstance(result, bool):
        raise _refusal(condition, f"must give true or false, not {type(result).__name__}")
    return bool(result)


@lru_cache(maxsize=4096)
def compiled(condition: str) -> "Program":
    try:
        import cel
    except ImportError as error:
        raise MissingExtraError("A condition in a flow", "flows") from error
    if len(condition) > MAX_LENGTH:
        raise _refusal(condition, f"is longer than {MAX_LENGTH} characters; use a function")
    try:
        program = cel.compile(condition)
    except ValueError as error:
        found = re.search(r"<input>:\d+:(\d+):", str(error))
        raise _refusal(condition, "is not valid CEL" + (f" at column {found[1]}" if found else "")) from None
    known = (*CONDITION_ROOTS, *_TYPES, *re.findall(_BOUND, condition))
    for name in program.variables():
        if name.isidentifier() and name not in known:
            # A lower cutoff would suggest `tools` for `total`.
            close = suggest(name, CONDITION_ROOTS, cutoff=0.8)
            hint = close or f" (put text in quotes; a path starts with {', '.join(CONDITION_ROOTS)})"
            raise _refusal(condition, f"has the unknown name {name!r}{hint}")
    for name in program.functions():
        if name.isidentifier() and name not in _FUNCTIONS:
            raise _refusal(condition, f"calls the unknown function {name!r}{suggest(name, _FUNCTIONS)}")
    return program


@lru_cache(maxsize=4096)
def condition_paths(condition: str) -> tuple[Path, ...]:
    """Each path that a condition names, as far as it is spelt out."""
    return tuple(
        (match[1], *("".join(groups) for groups in re.findall(_STEP, match[2])))
        for match in re.finditer(_PATH, condition)
        if match[1]
    )


def may_be_condition(text: str) -> bool:
    """Return False for prose. In CEL no two words stand side by side, unless one is `in`."""
    return len(text) <= MAX_LENGTH and not re.search(r"\b(?!in\b)\w++\s++(?!in\b)\w", _code(text))


def _resolve_has(match: re.Match[str], scope: Scope) -> str:
    """Replace `has(path)` by false if the path leads through text, a number or a list, which CEL refuses."""
    for path in condition_paths(match[1] or ""):
        is_error = path[0] == "tools" and path[2:] == ("error",)
        if is_error and look_up(scope, path[:2]) and look_up(scope, path) is None:
            return "false"  # Many services report success as `"error": null`.
        for end in range(1, len(path)):
            value = look_up(scope, path[:end])
            indexed = isinstance(value, list) and is_index(str(path[end]))
            if not (isinstance(value, Mapping | None) or indexed):
                return "false"
    return match[0]


def _execute(program: "Program", context: Json) -> Json:
    """The result, or None if a value that it needs is null or absent."""
    try:
        try:
            return program.execute(context)
        except (TypeError, RuntimeError):
            # CEL reports a null operand like any other wrong type. Without the nulls, it tells them apart.
            empty: Json = {root: {} for root in context}
            return program.execute(empty | _without_nulls(context))
    except LookupError:
        return None


def _referenced(value: Json, paths: Sequence[Path]) -> Json:
    """Only the parts of a value that the paths lead to, since CEL converts all that it is given."""
    if () in paths:
        return value
    if value is None:
        return {}  # This makes `has(memory.order.id)` false when there is no order.
    if not isinstance(value, Mapping):
        # Text has no fields, so they are absent. `.length` is left to fail, which brings its hint.
        return value if isinstance(value, list) or ("length",) in paths else {}
    keys = {path[0] for path in paths if path[0] in value}
    return {key: _referenced(value[key], [path[1:] for path in paths if path[0] == key]) for key in keys}


def _without_nulls(value: Json) -> Json:
    if isinstance(value, dict):
        return {key: _without_nulls(item) for key, item in value.items() if item is not None}
    return [_without_nulls(item) for item in value] if isinstance(value, list) else value


def _code(condition: str) -> str:
    return re.sub(_NOT_CODE, "''", condition)


def _refusal(condition: str, problem: str) -> SchemaError:
    code = _code(condition[:MAX_LENGTH])
    hints = "".join(f"; {hint}" for pattern, hint in _HINTS.items() if re.search(pattern, code))
    return SchemaError(f"The condition `{condition.strip():.300}` {problem.rstrip('.')}{hints}.")
