"""A server that is reached over streamable HTTP."""

import re
from collections import deque
from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager, suppress
from functools import partial

import httpx2
from mcp.client.streamable_http import streamable_http_client

from stateline.mcp import faults, options
from stateline.mcp.connection import Endpoint, Streams
from stateline.mcp.secrets import Secrets
from stateline.mcp.server import Server
from stateline.state.errors import SchemaError

_HEADER_NAME = re.compile(r"[\w!#$%&'*+.^`|~-]+", re.ASCII)
_HEADER_VALUE = re.compile(r"([!-~]([ \t!-~]*[!-~])?)?")
_EVENT_BYTES = 64 * 2**20  # The SDK's default of 1 MB would lose the result of a screenshot.


class HTTPServer(Server):
    """An MCP server that is reached over streamable HTTP.

    Args:
        url: The server's endpoint.
        headers: Headers to send with each request.
        name: What errors call the server. By default, the host.
        connect_timeout: The seconds that the server may take to connect, and again to list its tools.
        legacy: Greet the server with `initialize` at once, for an older one that fails on `server/discover`.
        elicitation: Tell the server that it may ask questions during a call.
    """

    def __init__(
        self,
        url: str,
        *,
        headers: Mapping[str, str] | None = None,
        name: str | None = None,
        connect_timeout: float = 60,
        legacy: bool = False,
        elicitation: bool = True,
    ) -> None:
        address, headers = _address(url), options.strings(headers, "headers")
        for key, value in headers.items():
            if not _HEADER_NAME.fullmatch(key):
                raise SchemaError("A name in `headers` is empty, or holds a space, a colon or the like.")
            if not _HEADER_VALUE.fullmatch(value):
                raise SchemaError(f"The header {key!r} must be one line of ASCII, with no space at its ends.")
        # Treat every part of the URL except the host as secret, since hosted servers put keys in any of them.
        parts = re.split(r"[/?&]", address.raw_path.decode())
        values = [part.partition("=")[2] or part for part in parts]
        secrets = Secrets([*headers.values(), *values, *address.userinfo.decode().split(":")])
        opener = partial(_open, url, headers)
        name = name or address.netloc.decode()
        super().__init__(Endpoint(name, opener, secrets, connect_timeout, legacy, elicitation))


def _address(url: object) -> httpx2.URL:
    with suppress(httpx2.InvalidURL):
        if isinstance(url, str) and (address := httpx2.URL(url)).scheme in ("http", "https") and address.host:
            return address
    raise SchemaError("`url` must be a valid http:// or https:// address, such as http://localhost:8000/mcp.")


@asynccontextmanager
async def _open(url: str, headers: dict[str, str], _: deque[str]) -> AsyncIterator[Streams]:
    async def note_status(response: httpx2.Response) -> None:
        if response.request.method == "POST":  # The SDK posts in the context of the calling task.
            faults.statuses.get([]).append(response.status_code)

    async with (
        httpx2.AsyncClient(
            headers=headers,
            timeout=httpx2.Timeout(None, connect=30),  # The tool's own time-out bounds the rest.
            # Expire sockets before servers do (5 s): a call on a closing socket has an unknown outcome.
            limits=httpx2.Limits(max_connections=None, max_keepalive_connections=20, keepalive_expiry=2),
            event_hooks={"response": [note_status]},
        ) as http,
        streamable_http_client(
            url, http_client=http, max_sse_event_size=_EVENT_BYTES, keep_open_on_network_error=True
        ) as streams,
    ):
        yield streams
