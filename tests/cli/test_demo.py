import shlex
import socket
import sys

import httpx2 as httpx
import pytest
from fastapi.testclient import TestClient

from tests.support.anthropic_server import AnthropicServer
from tests.support.openai_server import OpenAIServer, calls
from tests.support.serving import served


def test_the_scripted_demo_shows_it_all_and_its_commands_work(cli, folder):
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
    lines = [shlex.split(line) for line in result.out.splitlines() if "--store" in line]
    *commands, inspect = [words[words.index("stateline") + 1 :] for words in lines]
    assert [cli(*words).status for words in commands] == [0] * 7
    with served(*inspect, "--store", str(folder / "my shop.db"), env={"BROWSER": "true"}) as server:
        assert "demo-1" in httpx.get(f"{server.url}/sessions", trust_env=False).text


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


@pytest.mark.parametrize(
    "command", ["sessions", "show demo-1", "log demo-1", "blame demo-1", "diff demo-1 1 9", "search kettle"]
)
def test_a_command_that_looks_finds_the_demos_file(cli, folder, command):
    cli("demo")
    result = cli(*command.split())
    assert result.status == 0
    assert "Jane" in result.out or "demo-1" in result.out
    assert "the demo's file, stateline-demo.db" in result.err
    assert not (folder / "stateline.db").exists()


def test_inspect_finds_the_demos_file(cli, monkeypatch):
    cli("demo")
    served = []

    def serve(app, listener, browse):
        with TestClient(app, base_url="http://127.0.0.1") as client:
            served.extend(each["id"] for each in client.get("/sessions").json()["items"])

    monkeypatch.setattr("stateline.cli.serve.serve_inspector", serve)
    assert "stateline-demo.db" in cli("inspect", "--port", "0").err
    assert sorted(served) == ["demo-1", "demo-1-later"]


def test_the_demos_file_is_not_guessed_for_a_change_or_in_place_of_a_named_store(cli, monkeypatch):
    cli("demo")
    assert "no database" in cli("delete", "demo-1", "--yes").error
    assert "no database" in cli("sessions", "--store", "stateline.db").error
    assert "no database" in cli("--store", "stateline.db", "sessions").error
    monkeypatch.setenv("STATELINE_STORE", "other.db")
    assert "no database" in cli("sessions").error


def test_beside_the_default_store_a_missing_session_points_to_the_demos_file(cli, imported):
    cli("demo")
    assert [each["id"] for each in cli("sessions", "--json").json] == ["a"]
    assert cli("blame", "demo-1").error.endswith("add --store stateline-demo.db")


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
