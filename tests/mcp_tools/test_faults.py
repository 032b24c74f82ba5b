"""Servers that do not start, cannot be reached, or die."""

import asyncio
import json
import logging
import socket
import sys
import threading
import traceback
from datetime import timedelta
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter

from stateline.mcp import HTTPServer, MCPServerError, StdioServer
from stateline.testing import ToolCall
from tests.agent.helpers import results
from tests.mcp_tools.helpers import HERE, KEY, agent_with, alive, call, plain, until

over_http = pytest.mark.parametrize("shop", ["http", "http-legacy"], indirect=True)


async def failure(server):
    with pytest.raises(MCPServerError) as caught:
        await server.tools()
    assert KEY not in "".join(traceback.format_exception(caught.value))
    return str(caught.value)


async def test_a_call_is_never_sent_again_after_a_kill_and_the_next_one_reconnects(own_shop):
    shop, tools = own_shop, await own_shop.server.tools(idempotent=True)
    pid = int(await call(tools, "pid"))
    replies = ToolCall("hold", {"label": "a"}), "Sorry.", ToolCall("pid")
    async with agent_with(tools, *replies) as agent:
        running = asyncio.create_task(agent.run("Go", session_id="s"))
        await shop.reaches("hold a")
        await shop.kill(pid)
        assert "outcome unknown" in results(await running)[0]
        shop.start()
        [new_pid] = map(int, results(await agent.run("Again", session_id="s")))
    assert new_pid != pid
    assert shop.events == ["hold a"]

    await shop.kill(new_pid)  # This time while it is idle.
    shop.start()
    amounts = await asyncio.gather(*(call(tools, "refund", amount=amount) for amount in (1, 2, 3)))
    assert amounts == ["1", "2", "3"]
    assert sorted(shop.events) == ["hold a", "refund 1", "refund 2", "refund 3"]

    if shop.process:
        shop.stop()
        result = await call(tools, "refund", amount=4)
        assert "The call was not run. MCP server 'shop' is not available: ConnectError" in result


@over_http
@pytest.mark.parametrize("status, told", [(502, "outcome unknown"), (400, "answered with an error")])
async def test_an_http_error_is_named_and_spares_other_calls(shop, status, told):
    tools = await shop.server.tools()
    other = asyncio.create_task(call(tools, "hold", label=str(status)))
    await shop.reaches(f"hold {status}")
    (shop.folder / "status").write_text(str(status))
    result = await call(tools, "refund", amount=status)
    assert told in result and f"HTTP {status}" in result
    assert await call(tools, "greet", name="Ann") == "Hello, Ann!"
    (shop.folder / f"release {status}").touch()
    assert await other == "Released."
    assert f"refund {status}" not in shop.events


async def test_a_stream_that_cannot_be_resumed_is_not_taken_for_a_call_that_never_arrived():
    class Vanishing(BaseHTTPRequestHandler):
        def do_POST(self):
            request = json.loads(self.rfile.read(int(self.headers["content-length"])))
            about = {
                "protocolVersion": "2025-11-25",
                "capabilities": {},
                "serverInfo": {"name": "", "version": ""},
            }
            result = about if request["method"] == "initialize" else {"tools": [{"name": "pay"}]}
            event = "data: " + json.dumps({"jsonrpc": "2.0", "id": request.get("id"), "result": result})
            if request["method"] == "tools/call":
                listener.shutdown()
                listener.socket.close()
                event = "id: 1\nretry: 1\ndata:"
            self.wfile.write(
                f"HTTP/1.0 200 OK\r\ncontent-type: text/event-stream\r\n\r\n{event}\n\n".encode()
            )

    with ThreadingHTTPServer(("127.0.0.1", 0), Vanishing) as listener:
        threading.Thread(target=listener.serve_forever, args=[0.01], daemon=True).start()
        async with HTTPServer(f"http://127.0.0.1:{listener.server_port}", legacy=True) as server:
            result = await call(await server.tools(), "pay")
    assert "outcome unknown" in result and "ConnectError" in result


@over_http
async def test_a_wrong_key_or_path_is_named_by_its_status_and_not_logged(shop, caplog):
    caplog.set_level(logging.DEBUG)
    assert "HTTP 401" in await failure(HTTPServer(f"{shop.url}?key={KEY}"))
    headers = {"Authorization": f"Bearer {KEY}"}
    assert "HTTP 404" in await failure(HTTPServer(f"{shop.url}/{KEY}", headers=headers))
    assert "/mcp?key=***" in caplog.text and KEY not in caplog.text


async def test_the_sdks_own_span_holds_no_secret(shop, monkeypatch):
    provider, exporter = TracerProvider(), InMemorySpanExporter()
    provider.add_span_processor(SimpleSpanProcessor(exporter))
    # A global provider cannot be unset.
    monkeypatch.setattr("mcp.shared._otel._tracer", provider.get_tracer("mcp"))
    await call(await shop.server.tools(), "refuse")
    assert exporter.get_finished_spans()[-1].status.description == "No access for ***."


async def test_an_address_where_nothing_listens(caplog):
    caplog.set_level(logging.DEBUG)
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        host = f"127.0.0.1:{unused.getsockname()[1]}"
        text = await failure(HTTPServer(f"http://me:{KEY}@{host}/mcp"))
    assert text.startswith(f"MCP server '{host}' is not available: ConnectError")
    assert KEY not in caplog.text


async def test_a_server_that_never_answers():
    with socket.create_server(("127.0.0.1", 0)) as silent:
        server = HTTPServer(f"http://127.0.0.1:{silent.getsockname()[1]}", connect_timeout=0.2)
        assert "did not answer within 0.2 s" in await failure(server)
    server = StdioServer(
        [sys.executable, "-c", "import sys; sys.stdin.read()"], connect_timeout=timedelta(seconds=0.2)
    )
    assert "did not answer within 0.2 s" in await failure(server)


async def test_a_missing_program_or_folder(tmp_path):
    assert "No such file or directory" in await failure(StdioServer([tmp_path / "absent"]))
    assert "nowhere" in await failure(plain(cwd=tmp_path / "nowhere"))


async def test_a_failed_start_quotes_the_end_of_stderr_without_secrets(caplog):
    caplog.set_level(logging.DEBUG)
    code = "import os, sys; print(os.environ['K']); sys.exit('noise\\n' * 500 + 'Bad key ' + os.environ['K'])"
    text = await failure(StdioServer([sys.executable, "-c", code], env={"K": KEY}, name="shop"))
    assert text.startswith("MCP server 'shop' is not available: the connection closed. Its stderr ends:")
    assert text.endswith("noise\nBad key ***") and len(text) < 200
    assert KEY not in caplog.text


async def test_the_last_words_of_a_dying_server_go_to_the_log_and_not_to_the_model(caplog):
    async with plain("echo") as server:
        result = await call(await server.tools(), "echo", exit="Another user's order")
        assert "outcome unknown" in result and "order" not in result
        await until(lambda: "has stopped. Its stderr ends:\nAnother user's order" in caplog.text)


async def test_a_server_that_cannot_start_again_did_not_run_the_call(tmp_path):
    script = tmp_path / "server.py"
    script.write_text((HERE / "plain.py").read_text())
    async with StdioServer([sys.executable, script, '[{"name": "echo"}]']) as server:
        tools = await server.tools()
        await call(tools, "echo", exit="Bye")
        script.write_text("raise SystemExit('The database is gone')")
        result = await call(tools, "echo")
    assert "The call was not run." in result and result.endswith("The database is gone")


async def test_an_answer_that_cannot_be_read_leaves_the_outcome_unknown():
    async with plain("echo") as server:
        result = await call(await server.tools(), "echo", result={"content": "text"})
    assert "outcome unknown" in result and "not valid MCP" in result


async def test_a_list_that_goes_in_a_circle_is_given_up():
    async with plain(mode="endless") as server:
        assert "did not list its tools: ValueError: its pages go in a circle" in await failure(server)


async def test_legacy_serves_a_server_that_dies_of_the_newer_greeting():
    assert "unknown method server/discover" in await failure(plain("echo", mode="brittle"))
    async with plain("echo", mode="brittle", legacy=True) as server:
        pid = json.loads(await call(await server.tools(), "echo"))["pid"]
    assert not alive(pid)
