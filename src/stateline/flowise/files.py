"""Reads text, JSON and YAML from a user's file, with errors that name the line."""

import json
import os
import re
from pathlib import Path
from typing import Any

import yaml

from stateline.state.errors import SchemaError
from stateline.state.text import decode_declaration
from stateline.state.values import Json

FilePath = str | os.PathLike[str]


def read_text(path: FilePath) -> str:
    try:
        data = Path(path).read_bytes()
    except (OSError, ValueError, TypeError) as error:
        raise SchemaError(f"Cannot read {path!s:.200}: {getattr(error, 'strerror', error)}.") from error
    if data.startswith((b"PK\x03\x04", b"\xd0\xcf\x11\xe0")):
        raise SchemaError(f"{path} is a workbook or an archive. Save it as CSV, JSON or YAML.")
    text = decode_declaration(data, str(path), stacklevel=2)
    if not text.strip():
        raise SchemaError(f"{path} is empty.")
    return text


def parse_json(text: str, source: str) -> Json:
    try:
        return json.loads(text)
    except json.JSONDecodeError as error:
        place = f"line {error.lineno}, column {error.colno}"
        raise SchemaError(f"{source} is not valid JSON ({place}: {error.msg}).") from None
    except (ValueError, RecursionError) as error:
        raise SchemaError(f"{source} is not valid JSON ({error}).") from None


class _Loader(yaml.SafeLoader):
    """Parses plain scalars as JSON does. YAML 1.1 would make `no` false, `010` eight and `1:30` ninety."""

    yaml_implicit_resolvers = {}  # noqa: RUF012

    def compose_mapping_node(self, anchor: Any) -> yaml.MappingNode:
        """Refuse a repeated key. PyYAML would keep the last, so a forgotten dash would lose a row."""
        node, seen = super().compose_mapping_node(anchor), set()
        for key in (key for key, _ in node.value if isinstance(key, yaml.ScalarNode)):
            if key.value in seen:
                problem = f"{key.value!r:.60} comes twice; each row starts with a dash"
                raise yaml.MarkedYAMLError(problem=problem, problem_mark=key.start_mark)
            seen.add(key.value)
        return node


for _tag, _pattern in {
    "null": "|~|null|Null|NULL",
    "bool": "true|True|TRUE|false|False|FALSE",
    "int": "-?(0|[1-9][0-9]*)",
    "float": r"-?(0|[1-9][0-9]*)\.[0-9]+([eE][-+]?[0-9]+)?",
    "merge": "<<",
}.items():
    _Loader.add_implicit_resolver(f"tag:yaml.org,2002:{_tag}", re.compile(f"({_pattern})$"), None)


def parse_yaml(text: str, source: str) -> Json:
    try:
        return yaml.load(text, _Loader)
    except yaml.MarkedYAMLError as error:
        line = error.problem_mark.line + 1 if error.problem_mark else 1
        raise SchemaError(f"{source} is not valid YAML (line {line}: {error.problem}).") from None
    except Exception as error:  # A value that does not fit its tag can raise any type of error.
        raise SchemaError(f"{source} is not valid YAML ({error}).") from None
