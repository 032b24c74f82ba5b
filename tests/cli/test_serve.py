import asyncio
import signal
import socket
import subprocess
import sys

import pytest

from tests.server import shop
from tests.server.conftest import SSE, Latch, client_of, ok, problem
from tests.support.serving import events, served, until

AGENT = "tests.server.shop:agent"


def test_another_address_needs_a_token(cli, monkeypatch):
    monkeypatch.delenv("STATELINE_TOKEN", raising=False)
    for host in ("0.0.0.0", "::", ""):
        assert "STATELINE_TOKEN" in cli("serve", AGENT, "--host", host, "--port", "0").error


def test_a_port_in_use_or_a_misspelt_path_is_one_line(cli):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        assert "already in use" in cli("serve", AGENT, "--port", str(taken.getsockname()[1])).error
    assert "did you mean 'cart'" in cli("serve", AGENT, "--visible", "carts").error


def test_a_missing_extra_is_named():
    code = "import sys; sys.modules['fastapi'] = None; import stateline.cli as c; c.main(['serve', 'a:b'])"
    assert (
        "'server' extra"
        in subprocess.run([sys.executable, "-c", code], capture_output=True, text=True).stderr
    )


async def test_it_listens_on_loopback_and_takes_its_token_from_the_environment(sqlite_store):
    with served("serve", AGENT, "--store", sqlite_store, env={"STATELINE_TOKEN": "t"}) as server:
        assert server.url.startswith("http://127.0.0.1:")
        async with client_of(server.url) as http:
            problem(await http.get("/sessions"), 401)
            ok(await http.get("/sessions", headers={"Authorization": "Bearer t"}))


@pytest.mark.parametrize("stop", [signal.SIGTERM, signal.SIGINT], ids=lambda number: number.name)
async def test_a_signal_ends_subscriptions_and_lets_turns_finish(sqlite_store, tmp_path, stop):
    awaited, abandoned = Latch(tmp_path / "a"), Latch(tmp_path / "b")
    with served("serve", AGENT, "--store", sqlite_store) as server:
        async with client_of(server.url) as http:
            turn = asyncio.create_task(http.post("/sessions/a/turns", json={"input": awaited.input}))
            async with http.stream("POST", "/sessions/b/turns", json={"input": abandoned.input}, headers=SSE):
                await until(lambda: awaited.reached() and abandoned.reached())
            async with http.stream("GET", "/sessions/a/events") as response:
                server.send_signal(stop)
                assert [event async for event in events(response)] == []
            awaited.open()
            assert ok(await turn)["response"] == "Done: waited"
        with pytest.raises(subprocess.TimeoutExpired):
            server.wait(0.5)
        abandoned.open()
        assert (server.wait(), server.stderr.read()) == (0, "")
    async with shop.make(store=sqlite_store) as agent:
        assert (await agent.get_state("b")).messages[-1].text == "Done: waited"


async def test_it_recovers_the_turn_of_a_killed_server(sqlite_store, tmp_path):
    (tmp_path / "brief.py").write_text(
        "from tests.server import shop\nagent = shop.make(lease_seconds=0.5)\n"
    )
    command, latch = (
        ("serve", f"{tmp_path / 'brief.py'}:agent", "--store", sqlite_store),
        Latch(tmp_path / "a"),
    )
    with served(*command) as server:
        async with (
            client_of(server.url) as http,
            http.stream("POST", "/sessions/s/turns", json={"input": latch.input}, headers=SSE),
        ):
            await until(latch.reached)
    with served(*command) as server:
        async with (
            client_of(server.url) as http,
            http.stream("GET", "/sessions/s/events?after=0") as response,
        ):
            last = await anext(
                event.data async for event in events(response) if "ended" in event.data["note"]
            )
    assert "outcome unknown" in last["messages"][0]["content"]


def test_a_signal_just_after_the_address_is_printed_is_a_clean_exit(sqlite_store):
    with served("serve", AGENT, "--store", sqlite_store) as server:
        server.send_signal(signal.SIGTERM)
        assert (server.wait(), server.stderr.read()) == (0, "")
