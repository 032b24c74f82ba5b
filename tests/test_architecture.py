"""docs/architecture.md names files, classes and layers. These tests fail when one is renamed or removed."""

import re
import tomllib
from pathlib import Path

ROOT = Path(__file__).parents[1]
SOURCE = ROOT / "src" / "stateline"
PAGE = (ROOT / "docs" / "architecture.md").read_text("utf-8")


def test_the_files_exist():
    paths = re.findall(r"`(\w[\w/]*(?:/|\.py|\.txt))`", PAGE)
    assert len(paths) > 50
    assert [path for path in paths if not ((SOURCE / path).exists() or (ROOT / path).exists())] == []


def test_the_classes_and_their_members_exist():
    code = "\n".join(path.read_text("utf-8") for path in SOURCE.rglob("*.py"))
    names = re.findall(r"`([A-Z][a-z]\w+)(?:\.(\w+))?`", PAGE)
    assert len(names) > 30
    for cls, member in names:
        bodies = re.findall(rf"(?m)^class {cls}\b.*\n((?:(?: .*)?\n)*)", code)
        assert any(re.search(rf"\b{member}\b", body) for body in bodies), (cls, member)


def test_the_diagram_has_the_layers_that_are_enforced():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text("utf-8"))
    layers = [layer.split(" | ") for layer in project["tool"]["importlinter"]["contracts"][0]["layers"]]
    packages = {package for layer in layers for package in layer}
    diagram = re.search(r"(?s)## Layers.*?```text\n(.*?)```", PAGE)[1]
    rows = [[cell for cell in re.split(" {2,}", line) if cell in packages] for line in diagram.splitlines()]
    assert list(filter(None, rows)) == layers
