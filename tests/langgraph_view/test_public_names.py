"""LangGraph may rename its private parts in any release, so none is used."""

import ast
from importlib import import_module
from pathlib import Path

import pytest

import stateline.langgraph

FILES = sorted(Path(stateline.langgraph.__file__).parent.rglob("*.py"))
THEIRS = ("langgraph", "langchain_core")
# The first is a key of every graph's output, and the second is how LangChain marks a developer message.
DOCUMENTED = ("__interrupt__", "__openai_role__", "__dict__", "__")


def private_names(code):
    """Ruff refuses private attributes. This finds imports, and the keys that LangGraph keeps to itself."""
    for node in ast.walk(ast.parse(code)):
        match node:
            case ast.Import(names):
                paths = [alias.name for alias in names]
            case ast.ImportFrom(module, names):
                paths = [f"{module}.{alias.name}" for alias in names]
            case ast.Call(ast.Name("getattr" | "hasattr"), [_, ast.Constant(str(text)), *_]):
                yield from [text] * text.startswith("_")
                continue
            case ast.Constant(str(text)) if text.startswith("__") or "__pregel" in text:
                if text not in DOCUMENTED and not text.startswith("__pydantic_"):
                    yield text
                continue
            case _:
                continue
        for path in paths:
            if path.partition(".")[0] in THEIRS and ("._" in path or is_withdrawn(path)):
                yield path


def is_withdrawn(path):
    """`langgraph.constants` and `langgraph.utils` still hand out private names, for old programs."""
    module, _, name = path.rpartition(".")
    if module == "langgraph.constants":
        return name not in import_module(module).__all__ or name.startswith("CONF")
    return path.startswith("langgraph.utils")


@pytest.mark.parametrize("path", FILES, ids=lambda path: f"{path.parent.name}/{path.name}")
def test_no_private_name_of_langgraph_is_used(path):
    code = path.read_text("utf-8")
    assert list(private_names(code)) == [] and "SLF001" not in code


@pytest.mark.parametrize(
    "code",
    [
        "from langgraph._internal._config import ensure_config",
        "from langgraph.utils.config import ensure_config",
        "from langgraph.graph.message import _messages_delta_reducer",
        "from langgraph.constants import CONFIG_KEY_STREAM",
        "import langgraph.pregel._loop",
        "config['__pregel_stream']",
        "getattr(handler, '_scanned')",
    ],
)
def test_each_kind_of_private_name_is_seen(code):
    assert list(private_names(code))
