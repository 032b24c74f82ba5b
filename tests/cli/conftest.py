import io
import json
import os
import subprocess
import sys
from dataclasses import dataclass

import pytest

from stateline.cli import main

CHAT = [
    {"role": "system", "content": "Be brief."},
    {"role": "user", "content": "Where is my café order?"},
    {
        "role": "assistant",
        "content": None,
        "tool_calls": [{"id": "c1", "type": "function", "function": {"name": "find", "arguments": "{}"}}],
    },
    {"role": "tool", "content": "shipped", "tool_call_id": "c1"},
    {"role": "assistant", "content": "It has shipped."},
    {"role": "user", "content": "Thanks – bye"},
]
COMMAND = [sys.executable, "-m", "stateline"]


@dataclass
class Result:
    status: int
    out: str
    err: str

    @property
    def json(self):
        assert self.status == 0, self.err
        return json.loads(self.out)

    @property
    def lines(self):
        assert self.status == 0, self.err
        return [json.loads(line) for line in self.out.splitlines()]

    @property
    def error(self):
        """The one line of an expected failure."""
        assert self.status != 0
        assert self.out == ""
        [line] = self.err.splitlines()
        return line


class Terminal(io.TextIOWrapper):
    def isatty(self):
        return True


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    for name in ("FORCE_COLOR", "TTY_COMPATIBLE", "COLUMNS"):
        monkeypatch.delenv(name, raising=False)
    return tmp_path


@pytest.fixture
def cli(capsys, monkeypatch):
    """Runs a command in this process."""

    def run(*args, stdin=b"", terminal=False):
        data = io.BytesIO(stdin.encode() if isinstance(stdin, str) else stdin)
        monkeypatch.setattr(sys, "stdin", (Terminal if terminal else io.TextIOWrapper)(data))
        return Result(main(args), *capsys.readouterr())

    return run


@pytest.fixture
def imported(cli):
    """The default store, holding CHAT as the session "a"."""
    assert cli("import", "-", stdin=json.dumps({"id": "a", "messages": CHAT})).status == 0


def spawn(*args, env=(), **options):
    options = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE} | options
    return subprocess.Popen([*COMMAND, *args], env=os.environ | dict(env), **options)
