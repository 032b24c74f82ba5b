"""Finding and reading flow files."""

import os
from pathlib import Path

from stateline.state.errors import SchemaError, suggest
from stateline.state.text import decode_declaration

FilePath = str | os.PathLike[str]

MAX_BYTES = 2**20


def flow_files(path: FilePath) -> list[FilePath]:
    """Return a folder's YAML files sorted by name, or the path itself if it is not a folder."""
    if not os.path.isdir(path):
        return [path]
    # Editors and macOS leave hidden files beside the real ones.
    names = [n for n in _names(path) if n.lower().endswith((".yaml", ".yml")) and not n.startswith(".")]
    if not names:
        raise SchemaError(f"The folder {path} holds no .yaml or .yml file that can be read.")
    return [Path(path, name) for name in names]


def read_text(path: FilePath) -> str:
    try:
        with open(os.fspath(path), "rb") as file:
            data = file.read(MAX_BYTES + 1)
    except (OSError, ValueError, TypeError) as error:
        reason = getattr(error, "strerror", error)
        raise SchemaError(f"Cannot read the flow {str(path)!r:.300}: {reason}{_hint(str(path))}.") from error
    check_size(len(data), str(path))
    return decode_declaration(data, str(path), stacklevel=3)


def check_size(size: int, source: str) -> None:
    if size > MAX_BYTES:
        raise SchemaError(f"{source} is larger than {MAX_BYTES // 2**20} MiB. Split it into several flows.")


def _hint(path: str) -> str:
    if "\n" in path:
        return " (for YAML text, use Flow.from_yaml)"
    folder, name = os.path.split(path)
    return suggest(name, [other for other in _names(folder or ".") if other != name])


def _names(folder: FilePath) -> list[str]:
    try:
        return sorted(os.listdir(folder))
    except (OSError, ValueError):
        return []
