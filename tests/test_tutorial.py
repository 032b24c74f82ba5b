"""Follows docs/tutorial.md as its reader does: saves each file, makes each edit, and runs each command.

A block with a `title` is a file, or as a `diff` an edit of one. A `console` block has commands, each with
the output that it must print. `sh` blocks are not run.
"""

import contextlib
import os
import re
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import httpx2
import pytest

from tests.conftest import unavailable

PAGE = (Path(__file__).parents[1] / "docs" / "tutorial.md").read_text("utf-8")
ON_SQLITE, ON_POSTGRES = re.split(r"(?m)^## \d+\. Move to Postgres$", PAGE)
BLOCK = re.compile(r'^```(\w+)(?: title="(.+?)")?\n(.*?)^```', re.MULTILINE | re.DOTALL)
COMMAND = re.compile(r"^\$ ((?:.*\\\n)*.*)\n((?:(?!\$ ).*\n)*)", re.MULTILINE)
VARYING = re.compile(r"[0-9a-f]{16,}|\d{4}-\d\d-\d\d \d\d:\d\d:\d\d|in \d+\.\d+s")  # Ids and times.
SERVER, DATABASE = "http://127.0.0.1:8000", "postgresql://localhost/shop"


class Reader(contextlib.ExitStack):
    """Works through a part of the page in `folder`. The servers that it starts run until it is closed."""

    def __init__(self, folder, database=None):
        super().__init__()
        self.folder, self.database, self.server = folder, database, SERVER
        ignored = ("PYTEST_", "STATELINE_TOKEN", "FORCE_COLOR", "TTY_COMPATIBLE", "UV")
        self.env = {name: value for name, value in os.environ.items() if not name.startswith(ignored)} | {
            "PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}",
            "COLUMNS": "80",
            "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1",  # The reader's environment has no plugins.
            "no_proxy": "127.0.0.1",
        }

    def follow(self, text):
        for language, file, body in BLOCK.findall(text):
            if language == "diff":
                self.edit(self.folder / file, body)
            elif file:
                (self.folder / file).write_text(body)
            elif language == "console":
                for command, shown in COMMAND.findall(body):
                    assert comparable(self.run(command)) == comparable(shown), command
            else:
                assert language == "sh", f"Nothing checks this block:\n{body}"

    def edit(self, file, diff):
        for hunk in diff.split("@@\n"):
            lines = hunk.splitlines(keepends=True)
            old, new = ("".join(line[1:] for line in lines if line[0] != other) for other in "+-")
            assert file.read_text().count(old) == 1, hunk
            file.write_text(file.read_text().replace(old, new))

    def run(self, command):
        """Return what the command prints, on either stream."""
        if exported := re.fullmatch(r"export (\w+)=(\S+)", command):
            self.env[exported[1]] = self.database if exported[2] == DATABASE else exported[2]
            return ""
        if command.startswith("stateline serve"):
            banner = self.start(f"exec {command} --port 0").stdout.readline()
            self.server = banner.split()[-1]
            return banner.replace(self.server, SERVER)
        shell = self.start(command.replace(SERVER, self.server))
        printed = shell.stdout.read()
        if shell.wait() in (-signal.SIGKILL, 128 + signal.SIGKILL):
            return "Killed\n"  # Each shell has its own way to say so.
        assert shell.returncode == 0, printed
        return printed

    def start(self, command):
        pipes = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
        shell = subprocess.Popen(command, shell=True, cwd=self.folder, env=self.env, text=True, **pipes)
        self.enter_context(shell)
        self.callback(shell.terminate)
        return shell


def comparable(output):
    return [line.rstrip() for line in VARYING.sub("…", output).splitlines()]


@pytest.fixture(scope="module")
def shop(tmp_path_factory):
    """The reader after the steps on SQLite, each of which printed what the page shows."""
    with Reader(tmp_path_factory.mktemp("shop")) as reader:
        reader.follow(ON_SQLITE)
        yield reader


def test_the_steps_on_sqlite_pay_each_refund_once_and_serve_the_inspector(shop):
    assert re.findall(r"\$\d+", (shop.folder / "payments.txt").read_text()) == ["$30", "$45"]
    with httpx2.Client(base_url=shop.server, trust_env=False) as client:
        assert "<html" in client.get("/").text
        assert client.get("/sessions/monday").json()["memory"]["refunded"] == 75


def test_the_last_step_moves_the_shop_to_postgres(postgres_store, shop):
    if not shutil.which("curl"):
        unavailable("needs the program curl")
    with Reader(shop.folder, postgres_store) as reader:
        reader.follow(ON_POSTGRES)
        assert "saturday" in reader.run('stateline sessions --store "$SHOP_DB"')
        assert "saturday" not in reader.run("stateline sessions")
