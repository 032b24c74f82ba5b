"""Finds the key, operation and default in each row of a table, whatever form the table has."""

import csv
import io
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from stateline.state.errors import SchemaError, closest

_HEADINGS = {
    "key": "key",
    "operation": "operation",
    "type": "operation",
    "default": "default",
    "defaultvalue": "default",
    "initialvalue": "default",
    "value": "default",
}


class Row(NamedTuple):
    where: str
    key: Any = None
    operation: Any = None
    default: Any = None


def blank(cell: object) -> bool:
    return cell is None or (isinstance(cell, str) and not cell.strip())


def listed_rows(rows: object, source: str) -> Iterator[Row]:
    """Yield rows from dicts, or from lists of cells in the order key, operation, default."""
    if not isinstance(rows, Iterable) or isinstance(rows, str | bytes | Mapping):
        raise SchemaError(f"{source} must be a list of rows, not {type(rows).__name__}.")
    columns, width = {"key": 0, "operation": 1, "default": 2}, 3
    for number, row in enumerate(rows, 1):
        where = f"{source}, row {number}"
        if isinstance(row, Mapping):
            if not all(map(blank, row.values())):
                yield _named_row(row, where)
        elif isinstance(row, list | tuple):
            if _is_header(row):
                columns, width = _columns(row, where), _width(row)
            elif not all(map(blank, row)):
                _check_width(row, width, where)
                yield _row(row, columns, where)
        elif not blank(row):
            raise SchemaError(f"{where}: a row has a key, an operation and a default; got {row!r:.60}.")


def csv_rows(text: str, source: str) -> Iterator[Row]:
    """Yield the rows below the header, which also decides the delimiter. Lines above it are ignored."""
    start, delimiter, header = _find_header(text, source)
    columns = _columns(header, f"{source}, row {start}")
    lines = io.StringIO("\n".join(text.split("\n")[start:]))
    number = start
    try:
        for cells in csv.reader(lines, delimiter=delimiter, skipinitialspace=True, strict=True):
            number += 1
            if all(map(blank, cells)) or _is_header(cells):
                continue
            where = f"{source}, row {number}"
            if delimiter == "|":  # Tables with pipes are typed by hand, and padded to line up.
                cells = [cell.rstrip(" ") for cell in cells]
            _check_width(cells, _width(header), where)
            row = _row(cells + [""] * len(header), columns, where)
            if blank(row.operation):  # The row may be a note under the table, which must not become a key.
                raise SchemaError(f"{where}: {row.key!r:.60} has no operation. Use Replace or Append.")
            yield row
    except csv.Error as error:
        raise SchemaError(f"{source}, row {number + 1}: {error}. Check its quotes.") from None


def _find_header(text: str, source: str) -> tuple[int, str, list[str]]:
    for number, line in enumerate(text.split("\n", 100)[:100], 1):
        for delimiter in ",;\t|":
            cells = next(csv.reader([line[:10_000]], delimiter=delimiter, skipinitialspace=True))
            if _is_header(cells):
                return number, delimiter, cells
    raise SchemaError(f"{source} has no header. Start it with the row: Key,Operation,Default Value")


def _is_header(cells: Sequence[object]) -> bool:
    words = {_HEADINGS.get(word, word) for word in map(_normalised, cells)}
    return {"key", "operation"} <= words and words.isdisjoint(("replace", "append"))


def _normalised(heading: object) -> str:
    return re.sub(r"[\W_]", "", heading).lower() if isinstance(heading, str) else ""


def _columns(headings: Sequence[object], where: str) -> dict[str, int]:
    """Return the position of each known column. Others are ignored, unless one looks misspelt."""
    columns: dict[str, int] = {}
    for index, heading in enumerate(headings):
        if (column := _HEADINGS.get(_normalised(heading))) and columns.setdefault(column, index) != index:
            raise SchemaError(
                f"{where}: both {headings[columns[column]]!r} and {heading!r} give the {column}."
            )
    missing = [spelling for spelling, column in _HEADINGS.items() if column not in columns]
    for heading in headings:
        if close := closest(_normalised(heading), missing, cutoff=0.7):
            raise SchemaError(f"{where}: unknown column {heading!r} (did you mean {_HEADINGS[close]!r}?).")
    return columns


def _width(header: Sequence[object]) -> int:
    return max(number for number, heading in enumerate(header, 1) if not blank(heading))


def _check_width(cells: Sequence[object], width: int, where: str) -> None:
    if not all(map(blank, cells[width:])):
        raise SchemaError(f"{where} has more cells than the table has columns. Put its default in quotes.")


def _named_row(row: Mapping[Any, object], where: str) -> Row:
    """Read a dict row. Refuse "Append" under an unknown key, since the row would default to `Replace`."""
    columns = _columns(list(row), where)
    for index, (heading, cell) in enumerate(row.items()):
        if "operation" not in columns and index not in columns.values() and _normalised(cell) == "append":
            raise SchemaError(f"{where}: unknown column {heading!r} (did you mean 'operation'?).")
    return _row(list(row.values()), columns, where)


def _row(cells: Sequence[object], columns: Mapping[str, int], where: str) -> Row:
    return Row(where, **{column: cells[index] for column, index in columns.items() if index < len(cells)})
