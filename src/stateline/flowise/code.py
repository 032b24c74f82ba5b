"""State from JavaScript: an object of `{value, default}` entries."""

import re
from collections.abc import Mapping
from decimal import Decimal
from typing import Any

from stateline.flowise.sandbox.script import Script, ScriptError
from stateline.flowise.schema import DeclaredSchema, Key
from stateline.state.errors import SchemaError, StateValidationError, suggest
from stateline.state.javascript import restored
from stateline.state.reducers import Reducer
from stateline.state.schema import MEMORY
from stateline.state.values import Json, Path, dotted, plain

_FLOW = dict.fromkeys(("chatflowId", "sessionId", "chatId", "input"))
_PARTS = ("value", "reducer", "default")


def state_from_code(
    source: str, *, variables: Mapping[str, Any] | None = None, flow: Mapping[str, Any] | None = None
) -> DeclaredSchema:
    """A schema whose reducers and defaults run in a sandbox, where `$vars` and `$flow` are as given."""
    if not isinstance(source, str) or not source.strip():
        raise SchemaError(f"The state's code must be the text of a JavaScript object, not {source!r:.60}.")
    names = {"$vars": _object(variables, "variables"), "$flow": _FLOW | _object(flow, "flow")}
    # Strip a final semicolon, because the source is evaluated inside parentheses.
    # The possessive `.*+` keeps a comment of many slashes from taking exponential time.
    script = Script(re.sub(r"(?<=[})])[ \t]*;(\s*//.*+)*\s*\Z", "", source), names)
    try:
        entries = script.run("describe")
    except ScriptError as error:
        raise SchemaError(f"The state's code failed: {error}") from None
    return DeclaredSchema({name: _key(script, name, types) for name, types in entries})


def _object(value: object, name: str) -> dict[str, Json]:
    if not isinstance(value, Mapping | None):
        raise SchemaError(f"`{name}` must be a dict, not {type(value).__name__}.")
    try:
        return dict(plain(value or {}, (name,)))
    except StateValidationError as error:
        raise SchemaError(f"`{name}` must be JSON. {error}") from None


def _key(script: Script, name: str, types: Mapping[str, str] | None) -> Key:
    """`types` has the JavaScript type of each part of the entry."""
    where, path = f"The state's code, key {name!r:.60}", (*MEMORY, name)
    if not name.strip():
        raise SchemaError(f"{where}: the key is empty.")
    for part, kind in (types or {}).items():
        if part not in _PARTS:
            raise SchemaError(f"{where}: unknown property {part!r:.60}{suggest(part, _PARTS)}.")
        if kind not in ("function", "null"):
            raise SchemaError(f"{where}: `{part}` must be a function, not {kind}.")
    if not types or types.keys().isdisjoint(("value", "reducer")):
        raise SchemaError(f"{where}: an entry needs a reducer, as in {{value: (old, next) => next}}.")

    def javascript(old: Json, new: object) -> Json:
        arguments = [_check_integers(plain(value, path), path) for value in (old, new)]
        try:
            return restored(script.run("reduce", name, *arguments), arguments)
        except ScriptError as error:
            text = f"its reducer failed: {error}"
            raise StateValidationError.at(dotted(path), text, may_quote=True) from None

    def default() -> Json:
        try:
            return plain(script.run("default", name), path)
        except (ScriptError, StateValidationError) as error:
            raise SchemaError(f"{where}: its default failed: {error}") from None

    if has_default := types.get("default") == "function":
        default()  # Run it once, so that a bad default fails now and not in the first session.
    return Key(Reducer(javascript), default if has_default else None)


def _check_integers(value: Json, path: Path) -> Json:
    """Return `value`, or raise if JavaScript would round one of its integers, such as a 64-bit id."""
    if isinstance(value, dict | list):
        for item in value.values() if isinstance(value, dict) else value:
            _check_integers(item, path)
    elif isinstance(value, int) and abs(value) > 2**53 and Decimal(repr(float(Decimal(value)))) != value:
        raise StateValidationError.at(dotted(path), "JavaScript would round an integer here; pass it as text")
    return value
