import shlex
import socket
import sys

import pytest

from tests.support.anthropic_server import AnthropicServer
from tests.support.openai_server import OpenAIServer, calls


def test_the_scripted_demo_shows_it_all_and_its_commands_work(cli):
    result = cli("demo", "--store", "my shop.db", "--name", "shop")
    assert (result.status, result.err) == (0, "")
    for phrase in (
        "Scripted",
        'customer.name = "Jane"',
        'tier = "gold"',
        "Validation failed",
        'customer.tier = "gold"  (was "standard")',
        'what-if   version 7: orders seen ["1042"], refunded 0',
        "refunded = 35",
    ):
        assert phrase in result.out
    later = " ".join(result.out.partition("A second conversation")[2].split())
    assert (
        'customer.name "Jane" customer.tier "gold" orders_seen [] orders_refunded ["1017"] refunded 0'
        in later
    )
    commands = [shlex.split(line) for line in result.out.splitlines() if "--store" in line]
    assert [cli(*words[words.index("stateline") + 1 :]).status for words in commands] == [0] * 7


def test_the_demo_runs_twice_and_touches_no_other_session(cli):
    store = "--store", "stateline-demo.db"
    cli("import", "-", *store, stdin='{"id": "demo-1", "messages": []}')
    assert [cli("demo").status, cli("demo").status] == [0, 0]
    versions = {each["id"]: each["version"] for each in cli("sessions", *store, "--json").json}
    assert versions == {"demo-1": 1, "demo-2": 13, "demo-2-later": 3, "demo-3": 13, "demo-3-later": 3}


@pytest.mark.parametrize("args", [[], ["--model", "openai:mine"]])
def test_a_key_or_a_model_makes_it_live(cli, monkeypatch, args):
    script = [
        calls(("find_order", '{"order_id": "9"}')),
        "Which one?",
        calls(("refund", '{"order_id": "1017"}')),
    ]
    with OpenAIServer([*script, "Refunded."]) as server:
        monkeypatch.setenv("OPENAI_BASE_URL", server.url)
        monkeypatch.setenv("OPENAI_API_KEY", "" if args else "test")
        result = cli("demo", *args, stdin="Order 9?\nRefund 1017\n")
    assert result.status == 0
    assert "Scripted" not in result.out
    assert "memory.refunded = 35" in result.out
    assert server.requests[0]["model"] == ("mine" if args else "gpt-5")


def test_an_anthropic_key_makes_it_live(cli, monkeypatch):
    with AnthropicServer(["Hello from Claude."]) as server:
        monkeypatch.setenv("ANTHROPIC_BASE_URL", server.url)
        monkeypatch.setenv("ANTHROPIC_API_KEY", "test")
        result = cli("demo", stdin="Hi\n")
    assert result.status == 0
    assert "Hello from Claude." in result.out


@pytest.mark.parametrize("on_path", [True, False])
def test_the_suggested_commands_find_the_uv_that_ran_the_demo(cli, folder, monkeypatch, on_path):
    uv = folder / "tools" / "uv"
    uv.parent.mkdir()
    uv.touch(0o755)
    monkeypatch.setenv("UV", str(uv))
    monkeypatch.setenv("PATH", str(uv.parent if on_path else folder))
    monkeypatch.setattr(sys, "prefix", str(folder / ".venv"))
    suggested = shlex.split(cli("demo").out.splitlines()[-1])
    assert suggested == ["uv" if on_path else str(uv), "run", "stateline", "demo", "--inspect"]


def test_an_anthropic_key_without_its_extra_leaves_the_demo_scripted(cli, monkeypatch):
    monkeypatch.setitem(sys.modules, "anthropic", None)
    monkeypatch.setenv("ANTHROPIC_API_KEY", "test")
    result = cli("demo", stdin="Hi\n")
    assert result.status == 0
    assert "Scripted" in result.out
    assert "'anthropic' extra" in result.err


def test_what_keeps_the_inspector_from_opening_is_said_before_the_tour(cli, folder, monkeypatch):
    with socket.create_server(("127.0.0.1", 0)) as busy:
        assert "Could not listen" in cli("demo", "--inspect", "--port", str(busy.getsockname()[1])).error
    monkeypatch.delitem(sys.modules, "stateline.server")
    monkeypatch.setitem(sys.modules, "uvicorn", None)
    assert "'server' extra" in cli("demo", "--inspect").error
    assert not (folder / "stateline-demo.db").exists()
