"""A server made with the official SDK: `shop.py FOLDER` on stdio, or `shop.py FOLDER PORT` on HTTP.

It writes what it does to FOLDER/events, so that tests can count effects across its deaths.
"""

import os
import socket
import sys
from pathlib import Path

import anyio
from mcp import MCPError, types
from mcp.server.mcpserver import Image, MCPServer
from mcp.server.mcpserver.exceptions import ToolError
from pydantic import BaseModel

FOLDER = Path(sys.argv[1])
KEY = "key-0123456789"


def note(event):
    with (FOLDER / "events").open("a") as events:
        events.write(f"{event}\n")


class Paged(MCPServer):
    async def _handle_list_tools(self, ctx, params):
        tools = (await super()._handle_list_tools(ctx, params)).tools
        start = int(params.cursor) if params and params.cursor else 0
        more = str(start + 3) if start + 3 < len(tools) else None
        return types.ListToolsResult(tools=tools[start : start + 3], next_cursor=more)


shop = Paged("shop", log_level="ERROR")


class Address(BaseModel):
    city: str


@shop.tool(annotations=types.ToolAnnotations(read_only_hint=True))
def greet(name: str) -> str:
    """Say hello."""
    return f"Hello, {name}!"


@shop.tool()
def ship(to: Address) -> Address:
    return to


@shop.tool()
def refund(amount: int) -> int:
    note(f"refund {amount}")
    return amount


@shop.tool(name="orders.list/all")
def orders() -> list[int]:
    return [7, 8]


@shop.tool()
def fail() -> str:
    raise ToolError(f"The key {KEY} has expired.")


@shop.tool()
def refuse() -> str:
    raise MCPError(types.INVALID_PARAMS, f"No access for {KEY}.")


@shop.tool()
def photo(size: int) -> Image:
    return Image(data=b"x" * size, format="png")


@shop.tool()
async def hold(label: str) -> str:
    note(f"hold {label}")
    try:
        while not (FOLDER / f"release {label}").exists():
            await anyio.sleep(0.01)
    except anyio.get_cancelled_exc_class():
        note(f"cancelled {label}")
        raise
    return "Released."


@shop.tool()
def pid() -> int:
    return os.getpid()


@shop.tool()
def variables() -> list[str]:
    return list(os.environ)


def serve_http(server, port):
    import uvicorn
    from starlette.responses import Response

    app = server.streamable_http_app()

    async def gateway(scope, receive, send):
        """Checks the key, and answers the next POST with the status in FOLDER/status, if there is one."""
        answer, status = app, FOLDER / "status"
        if scope["type"] == "http" and (b"authorization", f"Bearer {KEY}".encode()) not in scope["headers"]:
            answer = Response(status_code=401)
        elif scope.get("method") == "POST" and status.exists():
            answer = Response(status_code=int(status.read_text()))
            status.unlink()
        await answer(scope, receive, send)

    listener = socket.create_server(("127.0.0.1", port))
    print(listener.getsockname()[1], flush=True)
    uvicorn.Server(uvicorn.Config(gateway, log_level="critical")).run([listener])


def main(server):
    serve_http(server, int(sys.argv[2])) if len(sys.argv) > 2 else server.run()


if __name__ == "__main__":
    main(shop)
