"""State from a table of keys, operations and default values."""

import os
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

from stateline.flowise.files import FilePath, parse_json, parse_yaml, read_text
from stateline.flowise.rows import Row, blank, csv_rows, listed_rows
from stateline.flowise.schema import Constant, DeclaredSchema, Key
from stateline.state.errors import SchemaError, StateValidationError, suggest
from stateline.state.reducers import Append, Replace
from stateline.state.schema import MEMORY
from stateline.state.values import clean_text, plain

_OPERATIONS = {"Replace": Replace, "Append": Append}
_PARSERS = {".json": parse_json, ".yaml": parse_yaml, ".yml": parse_yaml}


def state_from_table(rows: Iterable[Mapping[str, Any] | Sequence[Any]] | FilePath) -> DeclaredSchema:
    """A schema from rows of key, operation and default value, or from a CSV, JSON or YAML file of them."""
    if not isinstance(rows, str | os.PathLike):
        return _schema(listed_rows(rows, "The table"))
    text, source = read_text(rows), os.fspath(rows)
    parse = _PARSERS.get(Path(source).suffix.lower())
    return _schema(listed_rows(parse(text, source), source) if parse else csv_rows(text, source))


def state_from_grid(grid: object, source: str) -> DeclaredSchema:
    """Build a schema from a Flowise node's table, which is a list, a list as JSON text, or blank."""
    if blank(grid):
        return DeclaredSchema({})
    return _schema(listed_rows(parse_json(grid, source) if isinstance(grid, str) else grid, source))


def _schema(rows: Iterable[Row]) -> DeclaredSchema:
    return DeclaredSchema(dict(map(_declaration, rows)))


def _declaration(row: Row) -> tuple[str, Key]:
    if blank(row.key):
        raise SchemaError(f"{row.where}: the key is empty. Every row needs one.")
    if type(row.key) is not int and not isinstance(row.key, str):
        raise SchemaError(f"{row.where}: the key must be text, not {row.key!r:.60}.")
    name = clean_text(str(row.key).strip())
    where = f"{row.where} (key {name!r:.60})"

    operation = "Replace" if blank(row.operation) else str(row.operation).strip().capitalize()
    if operation not in _OPERATIONS:
        hint = suggest(operation, _OPERATIONS)
        raise SchemaError(f"{where}: unknown operation {row.operation!r:.60}{hint}. Use Replace or Append.")

    default = _list(row.default, where) if operation == "Append" else row.default
    try:
        return name, Key(_OPERATIONS[operation], Constant(plain(default, (*MEMORY, name))))
    except StateValidationError as error:
        raise SchemaError(f"{where}: bad default: {error.problems[0].text}.") from None


def _list(default: object, where: str) -> Sequence[object]:
    if blank(default):
        return []
    value = parse_json(default, f"{where}: the default") if isinstance(default, str) else default
    if not isinstance(value, list | tuple):
        raise SchemaError(f'{where}: the default for Append is a list such as ["a"], not {default!r:.60}.')
    return value
