import sys

import pytest

from tests.support.openai_server import OpenAIServer, calls, fails

BOT = '''
from pydantic import BaseModel
from stateline import Agent, Context, tool

class Memory(BaseModel):
    paid: int = 0

def look() -> str:
    """Look."""
    return "a \\x1b[2J lamp"

@tool(approval=True)
def pay(ctx: Context[Memory], amount: int) -> str:
    """Pay."""
    ctx.memory.paid += amount
    return "Paid."

agent = Agent(Memory, model="openai:test", tools=[look, pay], store="bot.db")
'''
PAY = calls(("pay", '{"amount": 5}'))


@pytest.fixture
def chat(cli, folder, monkeypatch):
    (folder / "bot.py").write_text(BOT)

    def run(replies, stdin, *args, spec="bot.py:agent", **options):
        with OpenAIServer(replies) as server:
            monkeypatch.setenv("OPENAI_BASE_URL", server.url)
            result = cli("chat", spec, "--session", "s", *args, stdin=stdin, **options)
        sys.modules.pop("bot", None)
        return result

    return run


def state(cli, *args):
    return cli("show", "s", "--json", "--store", "bot.db", *args).json


@pytest.mark.parametrize("spec", ["bot.py:agent", "bot:agent"])
def test_each_line_is_a_turn_and_tool_calls_are_shown(chat, spec):
    result = chat([calls(("look", "{}")), "A [b]lamp.\n\nNice.", "Bye."], "Look\n\nThanks\n", spec=spec)
    assert result.status == 0
    assert result.out.splitlines() == [
        "you       Look",
        "          → look {}",
        "          ← a \\x1b[2J lamp",
        "agent     A [b]lamp.",
        "",
        "          Nice.",
        "",
        "you       Thanks",
        "agent     Bye.",
        "",
    ]


def test_a_model_error_keeps_the_message_and_the_chat_goes_on(chat, cli):
    result = chat([fails(400, "No luck."), "Here."], "One\nTwo\n/exit\nThree\n")
    assert result.status == 1
    assert "No luck." in result.err
    assert [m["content"] for m in state(cli)["messages"]] == ["One", "Two", "Here."]


def test_each_pending_call_is_asked_about(chat, cli):
    both = calls(("pay", '{"amount": 5}'), ("pay", '{"amount": 900}'))
    result = chat([both, "Paid one."], "Pay\ny\ntoo much\n", terminal=True)
    assert result.out.count("Run it?") == 2
    assert "agent     Paid one." in result.out
    assert state(cli)["memory"] == {"paid": 5}
    assert "Reason: too much" in state(cli)["messages"][-2]["content"]


def test_an_unanswered_approval_waits_for_the_next_chat(chat, cli):
    assert "still awaits" in chat([PAY], "Pay\n").err
    assert "Awaiting approval" in cli("show", "s", "--store", "bot.db").out
    assert "memory.paid = 5" in chat(["Done."], "yes\n").out
    assert state(cli)["status"] == "idle"


def test_a_call_that_was_pending_elsewhere_is_listed_and_asked_about_first(chat, cli):
    chat([PAY], "Pay\n", "--store", "old.db")
    cli("import", "-", "--store", "bot.db", stdin=cli("export", "--format", "log", "--store", "old.db").out)
    [call] = cli("approvals", "--store", "bot.db", "--json").json
    assert (call["session_id"], call["tool"], call["arguments"]) == ("s", "pay", {"amount": 5})
    assert 'pay {"amount": 5}' in cli("approvals", "--store", "bot.db").out
    assert cli("approvals", "--store", "bot.db", "--owner", "joe", "--json").json == []
    assert chat(["Done.", "Bye."], "y\nThanks\n").out.startswith("approve   pay")
    assert state(cli)["memory"] == {"paid": 5}
    assert "Nothing awaits" in cli("approvals", "--store", "bot.db").out


def test_an_expired_call_is_not_asked_about_for_ever(chat, cli, folder):
    (folder / "bot.py").write_text(BOT.replace("approval=True", "approval=True, approval_ttl=0.000001"))
    result = chat([PAY, "Hello."], "Pay\nHi\n")
    assert "Run it?" not in result.out
    assert "agent     Hello." in result.out
    assert state(cli)["memory"] == {"paid": 0}


def test_another_store_keeps_the_agents_initial_memory_and_ttl(chat, cli, folder):
    (folder / "bot.py").write_text(BOT.replace('store="bot.db"', 'initial={"paid": 1}, ttl=0'))
    chat(["Hi."], "Hello\n", "--store", "bot.db")
    assert state(cli)["memory"] == {"paid": 1}
    cli("prune", "--store", "bot.db")
    assert cli("sessions", "--store", "bot.db", "--json").json == []


def test_store_and_name_override_the_agents_own(chat, cli, folder):
    chat([PAY, "Done."], "Pay\ny\n", "--store", "other.db", "--name", "shop")
    assert state(cli, "--store", "other.db", "--name", "shop")["memory"] == {"paid": 5}
    assert not (folder / "bot.db").exists()


@pytest.mark.parametrize(
    ("spec", "said"),
    [
        ("bot.py", "module:attribute"),
        ("gone.py:agent", "no file gone.py"),
        ("gone:agent", "No module named 'gone'"),
        ("bot.py:agnt", "Its agents: agent"),
        ("broken.py:agent", "broken.py, line 2"),
    ],
)
def test_an_agent_that_cannot_be_loaded_is_one_line(chat, folder, spec, said):
    (folder / "broken.py").write_text("\n1 / 0")
    assert said in chat([], "", spec=spec).error


def test_a_chat_as_an_owner_makes_their_session_and_opens_no_other(chat, cli):
    assert chat(["Hello."], "Hi\n", "--owner", "jane").status == 0
    assert state(cli)["owner"] == "jane"
    assert "Session not found" in chat(["Hello."], "Hi\n", "--owner", "bob").err
    assert len(state(cli)["messages"]) == 2
