"""What only a real process shows: signals, pipes, locales and terminals."""

import contextlib
import json
import os
import signal
import subprocess
import sys

import pytest

from tests.cli.conftest import CHAT, spawn
from tests.support.openai_server import OpenAIServer, chunk, events

posix = pytest.mark.skipif(os.name != "posix", reason="needs signals and pseudo-terminals")


def test_help_loads_no_provider_sdk():
    code = "import sys, stateline.cli as c; c.main(['--help']); sys.exit('openai' in sys.modules)"
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert done.returncode == 0
    assert "Commands:" in done.stdout


def test_an_ascii_locale_loses_nothing(cli):
    cli("import", "-", stdin=json.dumps({"id": "é", "messages": CHAT}))
    env = {"LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0", "PYTHONIOENCODING": "ascii"}
    show, export = spawn("show", "é", env=env), spawn("export", env=env)
    out, err = show.communicate()
    assert (show.returncode, err) == (0, b"")
    assert b"-> find" in out
    assert json.loads(export.communicate()[0].decode("ascii")) == {"id": "é", "messages": CHAT}


@posix
@pytest.mark.parametrize("verb", ["log", "export"])
def test_a_closed_pipe_is_quiet(imported, verb):
    reader, writer = os.pipe()
    os.close(reader)
    process = spawn(verb, "a", stdout=writer)
    os.close(writer)
    assert process.communicate()[1] == b""


@posix
def test_a_reply_streams_and_ctrl_c_quietly_keeps_it(cli, folder):
    (folder / "bot.py").write_text("import stateline\nagent = stateline.Agent(model='openai:test')")
    with OpenAIServer([events(chunk(content="Once upon "), then="hang")]) as server:
        process = spawn("chat", "bot:agent", "--session", "s", env={"OPENAI_BASE_URL": server.url})
        process.stdin.write(b"A story\n")
        process.stdin.flush()
        shown = b""
        while b"Once upon" not in shown:
            shown += (piece := process.stdout.read1())
            assert piece
        process.send_signal(signal.SIGINT)
        err = process.communicate()[1]
    assert (process.returncode, err) == (130, b"Session s, with openai:test.\n")
    state = cli("show", "s", "--json").json
    assert (state["status"], state["messages"][-1]["content"].strip()) == ("idle", "Once upon")


@posix
def test_the_progress_bar_goes_to_a_terminal_only(cli, folder):
    (folder / "in.json").write_text(json.dumps(CHAT))
    screen, terminal = os.openpty()
    process = spawn("import", "in.json", "--json", stderr=terminal, env={"TERM": "xterm"})
    os.close(terminal)
    shown = b""
    with open(screen, "rb", buffering=0) as file, contextlib.suppress(OSError):
        while piece := file.read(4096):
            shown += piece
    assert b"Importing" in shown
    assert len(json.loads(process.communicate()[0])["imported"]) == 1
    assert cli("import", "in.json").err == ""
