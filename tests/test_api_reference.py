"""The API reference is made from docstrings, so these tests check that it has every name, and explains it.

They read the source with Griffe, as the site does. That needs none of the extras.
"""

import re
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path

import pytest
import yaml

from tests.compatibility.surface import MODULES
from tests.conftest import unavailable

ROOT = Path(__file__).parents[1]
BLOCKS = {
    path: (yaml.safe_load(options) or {}).get("options", {})
    for page in (ROOT / "docs" / "reference" / "api").glob("*.md")
    for path, options in re.findall(r"(?m)^::: stateline\.(\S+)\n((?:    .*\n)*)", page.read_text("utf-8"))
}
"""The options of each name that the reference shows, by its path within the package."""


@pytest.fixture(scope="module")
def package():
    if not find_spec("griffe"):
        unavailable("needs the docs group")
    return import_module("griffe").load("stateline", search_paths=[ROOT / "src"], docstring_parser="google")


def shown(cls, options):
    """The members that a block shows, by mkdocstrings' rules for these three options."""
    if "members" in options:
        return [cls[name] for name in options["members"] or ()]
    members = cls.all_members if options.get("inherited_members") else cls.members
    hidden = "|".join(pattern.removeprefix("!") for pattern in options.get("filters", ["!^_"]))
    return [member for name, member in members.items() if not re.search(hidden, name)]


def explained_arguments(function):
    sections = function.docstring.parsed if function.docstring else ()
    return [entry.name for section in sections if section.kind == "parameters" for entry in section.value]


def test_every_public_name_is_in_the_reference(package):
    modules = [package, *(package[name] for name in (*MODULES, "pipecat"))]
    public = {module[name].canonical_path for module in modules for name in module.exports}
    assert public - {package[path].canonical_path for path in BLOCKS} == set()


def test_all_that_the_reference_shows_has_a_docstring(package):
    everything = [package[path] for path in BLOCKS]
    for path, options in BLOCKS.items():
        if package[path].is_class:
            everything += shown(package[path], options)
    assert [each.path for each in everything if not each.docstring] == []


@pytest.mark.parametrize(
    ("name", "internal"),
    [
        ("State", []),
        ("Commit", []),
        ("Turn", []),
        ("Message", ["pack", "unpack"]),
        ("Agent", []),
        ("Sessions", ["ledger"]),
        ("Session", ["id", "session_id", "branch", "ref", "of"]),  # The class explains the first three.
    ],
)
def test_the_main_classes_hide_no_field_or_method(package, name, internal):
    visible = [member.name for member in shown(package[name], BLOCKS[name])]
    assert [member.name for member in shown(package[name], {}) if member.name not in visible] == internal


def test_every_argument_of_the_main_calls_is_explained(package):
    calls = [package[name] for name in ("tool", "Agent.__init__", "Sessions", "Role", "server.create_app")]
    for name in ("Agent", "Sessions", "Session"):
        calls += [member for member in shown(package[name], BLOCKS[name]) if member.is_function]
    for call in calls:
        arguments = [parameter.name for parameter in call.parameters if parameter.name != "self"]
        assert [name.lstrip("*") for name in explained_arguments(call)] == arguments, call.path
