"""The rules of the source that `lint-imports` and ruff cannot state."""

import ast
from pathlib import Path

import pytest

import stateline

SOURCE = Path(stateline.__file__).parent
PURE = [*sorted((SOURCE / "turns").glob("*.py")), SOURCE / "flows" / "planner.py"]

STANDARD = {
    "abc",
    "collections.abc",
    "contextlib",
    "dataclasses",
    "datetime",
    "functools",
    "json",
    "operator",
    "typing",
}
ALLOWED = STANDARD | {"pydantic", "pydantic_core", "stateline.stores.base"}
ALLOWED |= {f"stateline.log.{name}" for name in ("commit", "config", "transaction", "update")}
ALLOWED |= {"stateline.flows.graph", "stateline.flows.parts"}
IMPURE_NAMES = {"open", "print", "input", "new_id", "__import__"}
IMPURE_ATTRIBUTES = {"log", "store", "messages_since", "locate", "today", "utcnow"}


def impurities(code):
    """Yield whatever could do I/O, read a clock or draw a random number."""
    for node in ast.walk(ast.parse(code)):
        match node:
            case ast.Import(names):
                yield from (alias.name for alias in names if alias.name not in ALLOWED)
            case ast.ImportFrom(module) if module not in ALLOWED:
                if not f"{module}.".startswith(("stateline.turns.", "stateline.state.")):
                    yield module
            case ast.AsyncFunctionDef(name):
                yield f"async {name}"
            case ast.Call(ast.Name(name)) if name in IMPURE_NAMES:
                yield name
            case ast.Call(ast.Attribute(_, "now")):
                yield "now"
            case ast.Attribute(_, name) if name in IMPURE_ATTRIBUTES:
                yield name


@pytest.mark.parametrize("path", PURE, ids=lambda path: path.name)
def test_the_state_machine_does_no_io(path):
    assert list(impurities(path.read_text("utf-8"))) == []


@pytest.mark.parametrize(
    "code",
    [
        "import asyncio",
        "from time import time",
        "from stateline.log.ledger import Ledger",
        "async def wait(): ...",
        "open('file')",
        "id = new_id()",
        "datetime.now()",
        "t.tx.head.log.entries(0, 1)",
    ],
)
def test_each_kind_of_io_is_seen(code):
    assert list(impurities(code))


def test_at_most_ten_private_names_are_used_from_outside():
    assert sum(path.read_text("utf-8").count("SLF001") for path in SOURCE.rglob("*.py")) <= 10
