import logging
from importlib.metadata import version

import pytest

from stateline.cli import output


@pytest.mark.parametrize(
    "line", ["sessions", "show a", "log a", "check --name default", "export", "export --format log"]
)
def test_an_empty_namespace_points_to_the_name_option(cli, line):
    assert cli("import", "-", "--name", "shop", stdin='{"id": "a", "messages": []}').status == 0
    wrong, right = cli(*line.split()), cli(*line.removesuffix(" --name default").split(), "--name", "shop")
    assert "This store also has 'shop'. To reach one, pass it as --name" in wrong.out + wrong.err
    assert "--name" not in right.out + right.err


def test_an_export_says_which_namespaces_it_leaves_out(cli):
    for name in ("default", "shop"):
        cli("import", "-", "--name", name, stdin='{"id": "a", "messages": []}')
    assert "only the namespace 'default'. This store also has 'shop'" in cli("export", "--format", "log").err
    assert cli("export", "--name", "default").err == cli("export", "a").err == ""


def test_a_wrong_id_does_not_blame_the_namespace(cli, imported):
    assert cli("show", "b").error == "Error: Session not found: 'b'"


def test_the_note_stays_out_of_an_empty_backup(cli, imported):
    backup = cli("export", "--format", "log", "--name", "shop")
    assert backup.lines == [{"stateline_log": 1}, {"end": 0}]


@pytest.mark.parametrize(
    ("spec", "advice"),
    [
        ("./shop:agent", "did you mean ./shop.py?"),
        ("shop.py::agent", "neither a module's name nor a .py file"),
    ],
)
def test_an_agent_that_is_neither_module_nor_file_is_explained(cli, folder, spec, advice):
    (folder / "shop.py").touch()
    assert advice in cli("chat", spec).error


@pytest.mark.parametrize("host", ["localhost:8001", "127.0.0.1:8001", "http://localhost"])
def test_a_host_with_a_port_or_a_scheme_is_explained(cli, imported, host):
    assert "an address alone" in cli("inspect", "--host", host).error


def test_the_version_is_printed(cli):
    result = cli("--version")
    assert (result.status, result.out) == (0, f"stateline {version('stateline')}\n")


def test_a_logged_fault_shows_its_cause_and_where_it_was_raised(capsys):
    with output.prepared():
        try:
            raise KeyError("total\x1b[2J")
        except KeyError:
            logging.getLogger("stateline").exception("A handler failed.")
    shown = capsys.readouterr().err
    assert all(part in shown for part in ("A handler failed.", "KeyError", "test_mistakes.py"))
    assert "\x1b" not in shown
