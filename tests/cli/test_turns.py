"""An operator finds the turns that failed or lost their process, and settles them."""

import sys

import pytest

from tests.cli.conftest import spawn

BOT = """
import os
from pydantic import SecretStr
from stateline import Agent, ModelError, tool
from stateline.testing import FunctionModel, ToolCall

@tool(idempotent=True)
def look() -> str:
    if "DIE" in os.environ:
        os._exit(9)
    return "A lamp."

@tool(approval=True)
def pay() -> str:
    return "Paid."

def login(password: SecretStr) -> str:
    return "Welcome."

def book() -> str:
    os._exit(9)

def respond(request):
    text = request.messages[-1].text
    if "DOWN" in os.environ:
        raise ModelError("The model is \\x1b[2J down.")
    if text == "Welcome.":
        raise ModelError("Bad input 'hunter2222', api_key=abc123456789")
    if text == "log in":
        return ToolCall("login", {"password": "hunter2222"})
    return ToolCall(text) if text in ("look", "pay", "book") else f"You said {text}"

agent = Agent(model=FunctionModel(respond), tools=[look, pay, book, login], lease_seconds=1)
"""
AGENT = "desk_bot.py:agent"


@pytest.fixture(autouse=True)
def bot(folder):
    (folder / "desk_bot.py").write_text(BOT)
    yield
    sys.modules.pop("desk_bot", None)


def ids(cli, *args):
    return [summary["id"] for summary in cli("sessions", "--json", *args).json]


def test_a_failed_turn_is_listed_shown_and_resumed(cli, monkeypatch):
    cli("chat", AGENT, "--session", "fine", stdin="Hi")
    monkeypatch.setenv("DOWN", "1")
    cli("chat", AGENT, "--session", "s", stdin="Hi")
    assert ids(cli, "--failed") == ["s"]
    assert "use the option `failed`" in cli("sessions", "--status", "failed").error
    shown = cli("show", "s")
    assert "ModelError: The model is \\x1b[2J down." in shown.out and "resume AGENT s" in shown.err
    assert cli("show", "s", "--json").json["failed"].endswith("down.")
    assert "failed" not in cli("show", "s", "--at", "2", "--json").json
    assert f"resume {AGENT} s" in cli("chat", AGENT, "--session", "s").err
    assert "down." in cli("resume", AGENT, "s").error

    monkeypatch.delenv("DOWN")
    assert cli("resume", AGENT, "s").out.splitlines() == ["agent     You said Hi"]
    assert ids(cli, "--failed") == [] and "failed" not in cli("show", "s").out
    assert cli("resume", AGENT, "s").out == "s has no turn to resume.\n"
    assert "unfinished" not in cli("chat", AGENT, "--session", "s").err


@pytest.mark.parametrize("words", [("resume", AGENT, "s"), ("chat", AGENT, "--session", "s")])
def test_a_call_that_runs_again_after_a_crash_is_printed(cli, words):
    with spawn("chat", AGENT, "--session", "s", env={"DIE": "1"}) as process:
        process.communicate(b"look\n")
    assert process.returncode == 9
    assert cli(*words, stdin="Hi").out.count("← A lamp.") == 1


@pytest.mark.parametrize("command", ["resume", "cancel"])
def test_a_call_whose_outcome_is_unknown_is_a_warning(cli, caplog, command):
    with spawn("chat", AGENT, "--session", "s") as process:
        process.communicate(b"book\n")
    assert cli(command, AGENT, "s").status == 0
    assert caplog.messages == ["Session 's': the tool 'book' was cut off, and may have taken effect."]


def test_a_models_error_is_printed_without_secrets(cli):
    chat = cli("chat", AGENT, "--session", "s", stdin="log in")
    for result in (chat, cli("resume", AGENT, "s"), cli("show", "s"), cli("show", "s", "--json")):
        printed = result.out + result.err
        assert "Bad input" in printed and "hunter" not in printed and "abc123" not in printed
    assert "hunter2222" in cli("resume", AGENT, "s", "--reveal").error


def test_cancel_denies_a_waiting_call(cli):
    cli("chat", AGENT, "--session", "s", stdin="pay")
    assert cli("cancel", AGENT, "s", "--by", "ann", "--json").json == {"cancelled": True}
    assert cli("approvals", "--json").json == []
    assert cli("log", "s", "--json").json[-1]["author"] == "ann"
    assert cli("cancel", AGENT, "s").out == "There is nothing to cancel in s.\n"


@pytest.mark.parametrize("command", ["resume", "cancel"])
def test_a_mistyped_store_or_id_creates_nothing(cli, folder, command):
    assert "no database" in cli(command, AGENT, "s").error and not list(folder.glob("*.db"))
    cli("chat", AGENT, "--session", "s", stdin="Hi")
    assert "'typo'" in cli(command, AGENT, "typo").error and ids(cli) == ["s"]


def test_chat_records_who_decided(cli):
    cli("chat", AGENT, "--session", "s", "--by", "ann", stdin="pay\ny")
    notes = [commit["note"] for commit in cli("log", "s", "--json").json]
    assert [note["decision"]["by"] for note in notes if "decision" in note] == ["ann"]
