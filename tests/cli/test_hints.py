"""A suggested command is the shortest that works in the shell from which Stateline was started."""

import sys

import pytest

from stateline.cli import hints


@pytest.fixture
def started(folder, monkeypatch):
    """Pretend that a program in the folder's `.venv` is running, with only `path` on the PATH."""

    def start(program, *, path="nowhere", uv=False):
        for name in (".venv/bin/stateline", ".venv/bin/python", ".uv/bin/uv"):
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            (folder / name).touch(0o755)
        monkeypatch.setattr(sys, "prefix", str(folder / ".venv"))
        monkeypatch.setattr(sys, "executable", str(folder / ".venv/bin/python"))
        monkeypatch.setattr(sys, "argv", [str(folder / ".venv/bin" / program)])
        monkeypatch.setenv("PATH", str(folder / path))
        monkeypatch.delenv("UV", raising=False)
        if uv:
            monkeypatch.setenv("UV", str(folder / ".uv/bin/uv"))

    return start


@pytest.mark.parametrize(
    ("program", "path", "uv", "expected"),
    [
        ("stateline", ".venv/bin", False, "stateline"),
        ("stateline", "nowhere", False, ".venv/bin/stateline"),
        ("__main__.py", ".venv/bin", False, "python -m stateline"),
        ("__main__.py", "nowhere", False, ".venv/bin/python -m stateline"),
        ("stateline", ".uv/bin", True, "uv run stateline"),
        ("stateline", ".venv/bin", True, ".uv/bin/uv run stateline"),
    ],
)
def test_a_hint_has_no_long_path(started, program, path, uv, expected):
    started(program, path=path, uv=uv)
    assert hints.command("log", "s1", extra="server") == f"{expected} log s1"


def test_in_a_clone_a_hint_installs_only_what_its_command_needs(started, folder, monkeypatch):
    (folder / "src" / "stateline").mkdir(parents=True)
    started("stateline", uv=True)
    assert hints.command("sessions") == ".uv/bin/uv run --no-dev stateline sessions"
    monkeypatch.chdir("src")
    assert hints.command("inspect", extra="server") == (
        "../.uv/bin/uv run --no-dev --extra server stateline inspect"
    )


@pytest.mark.parametrize(
    ("uv", "advice"),
    [(True, "uv sync --inexact --no-dev --extra server"), (False, "pip install '.[server]'")],
)
def test_a_missing_extra_is_installed_with_the_tool_in_use(cli, started, folder, monkeypatch, uv, advice):
    (folder / "src" / "stateline").mkdir(parents=True)
    started("stateline", path=".uv/bin", uv=uv)
    monkeypatch.delitem(sys.modules, "stateline.server", raising=False)
    monkeypatch.setitem(sys.modules, "uvicorn", None)
    assert cli("inspect").error.endswith(f"run: {advice}")
    (folder / "needs_server.py").write_text("import stateline.server")
    assert f"run: {advice} (" in cli("chat", "needs_server.py:agent").error
