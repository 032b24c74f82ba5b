"""The commands, as real processes."""

import asyncio
import signal
import sys
from importlib import import_module
from pathlib import Path

import httpx2
import pytest

from stateline import StatelineError
from stateline.cli import main
from tests.cli.conftest import spawn
from tests.fleet.site import idle, queued, unsignalled, until

BOT = """
import asyncio
from tests.durability.journal import Journal
from tests.durability.shop import shop

journal = Journal("journal")

async def pause(place):
    while place == "mail" and not journal["go"]:
        await asyncio.sleep(0.02)

agent = shop("unused.db", journal, pause=pause)
"""


async def next_line(process):
    return (await asyncio.wait_for(asyncio.to_thread(process.stderr.readline), 60)).decode()


@pytest.fixture
def command(site, tmp_path, monkeypatch):
    """Starts a command on the site's agent, and waits for its first line."""
    monkeypatch.chdir(tmp_path)
    (tmp_path / "bot.py").write_text(BOT)

    async def start(verb, *options):
        where = "--store", site.store, "--name", site.name
        process = spawn(
            verb, "bot.py:agent", *where, *options, env={"PYTHONPATH": str(Path(__file__).parents[2])}
        )
        site.enter_context(process)
        site.callback(process.kill)
        return process, await next_line(process)

    return start


async def test_a_worker_runs_turns_and_drains_on_sigterm(site, command):
    options = "--temporal", site.temporal.address, "--temporal-namespace", "other", "--task-queue", site.name
    worker, line = await command("worker", *options)
    assert f"from the task queue '{site.name}'" in line
    agent = await site.caller(namespace="other", task_queue=site.name)
    run = asyncio.create_task(agent.run("a: mail", session_id="s"))
    await until(site.journal.effects)
    worker.send_signal(signal.SIGTERM)
    assert "Stopping" in await next_line(worker)
    site.journal.add("go")
    assert [message.text for message in (await run).messages[-2:]] == ["ok a.mail", "Done."]
    assert await asyncio.to_thread(worker.wait) == 0
    assert b"Traceback" not in worker.stderr.read()


async def test_a_server_hands_its_turns_to_the_workers(site, command):
    _, line = await command("serve", "--port", "0", "--temporal", site.temporal.address)
    async with httpx2.AsyncClient(base_url=line.split()[-1], trust_env=False, timeout=60) as http:
        # In the server's own process, this tool would never return.
        posted = asyncio.create_task(http.post("/sessions/s/turns", json={"input": "a: mail"}))
        await queued(site.agent(), "s")
        site.worker()
        assert (await posted).json()["response"] == "Done."
        headers = {"Accept": "text/event-stream"}
        streamed = await http.post("/sessions/s/turns", json={"input": "b: mail"}, headers=headers)
    for kind in ("text_delta", "tool_started", "tool_finished", "commit", "turn"):
        assert f"event: {kind}" in streamed.text


async def test_without_temporal_a_worker_recovers(site, command):
    await unsignalled(site, "a: book", "s")
    worker, _ = await command("worker")
    assert (await idle(site.agent(), "s")).memory.done == ["a.book"]
    worker.send_signal(signal.SIGINT)
    assert await asyncio.to_thread(worker.wait) == 0


@pytest.mark.parametrize(
    ("options", "text"),
    [
        (["--temporal", "nonsense"], "must be HOST:PORT"),
        (["--task-queue", "q"], "--task-queue needs --temporal"),
        (["--temporal", "{address}", "--temporal-namespace", "nowhere"], "nowhere is not found"),
    ],
)
@pytest.mark.parametrize("verb", [["worker"], ["serve", "--port", "0"]], ids=lambda verb: verb[0])
def test_a_wrong_option_is_one_line(verb, options, text, temporal, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    (tmp_path / "bot.py").write_text(BOT)
    assert main([*verb, "bot.py:agent", *(each.format(address=temporal.address) for each in options)]) != 0
    [line] = capsys.readouterr().err.splitlines()
    assert text in line


def test_a_missing_extra_is_named(monkeypatch):
    monkeypatch.setitem(sys.modules, "temporalio", None)
    monkeypatch.delitem(sys.modules, "stateline.temporal")
    with pytest.raises(StatelineError, match=r"pip install '.\[temporal\]'"):
        import_module("stateline.temporal")
