"""Lists and calls a server's tools. A request is retried only if it certainly never arrived."""

import asyncio
from collections.abc import Awaitable, Callable
from typing import Any, TypeVar

from mcp import Client, types

from stateline.mcp import faults
from stateline.mcp.connection import Endpoint, connection_to
from stateline.mcp.faults import MCPServerError

T = TypeVar("T")


class _RequestError(Exception):
    def __init__(self, error: Exception) -> None:
        super().__init__(faults.cause(error))
        self.arrived, self.answered = not faults.never_arrived(error), faults.is_error_response(error)


async def list_tools(endpoint: Endpoint) -> list[types.Tool]:
    async def pages(client: Client) -> list[types.Tool]:
        tools: list[types.Tool] = []
        cursor, seen = None, set[str | None]()
        try:
            async with asyncio.timeout(endpoint.connect_timeout):
                while cursor not in seen:
                    seen.add(cursor)
                    page = await client.list_tools(cursor=cursor)
                    tools += page.tools
                    if not (cursor := page.next_cursor):
                        return tools
        except TimeoutError:
            raise TimeoutError(f"the list did not end within {endpoint.connect_timeout:g} s") from None
        raise ValueError("its pages go in a circle")

    try:
        return await _send(endpoint, pages)
    except _RequestError as failure:
        text = endpoint.describe(f"did not list its tools: {failure}.")
    raise MCPServerError(text)  # Raise outside `except`, as the chained error may quote a secret.


async def call_tool(endpoint: Endpoint, name: str, arguments: dict[str, Any]) -> types.CallToolResult:
    try:
        return await _send(endpoint, lambda client: client.call_tool(name, arguments))
    except MCPServerError as error:
        text = f"The call was not run. {error}"
    except _RequestError as failure:
        if not failure.arrived:
            text = "The call was not run. " + endpoint.describe(f"is not available: {failure}.")
        elif failure.answered:
            text = endpoint.describe(f"answered with an error: {failure}")
        else:
            text = "outcome unknown. The call may have taken effect, and was not sent again. "
            text += endpoint.describe(f"gave no result: {failure}.")
    raise MCPServerError(text)


async def _send(endpoint: Endpoint, request: Callable[[Client], Awaitable[T]], *, retry: bool = True) -> T:
    endpoint.begin_request()
    connection = connection_to(endpoint)
    async with connection.client() as client:
        try:
            return await request(client)
        except Exception as error:
            failure = _RequestError(error)
            # Reconnect after any HTTP error, since many servers report a lost session as 400, not 404.
            connection.retired |= not failure.arrived or bool(faults.http_failure())
    if retry and not failure.arrived:
        return await _send(endpoint, request, retry=False)
    raise failure
