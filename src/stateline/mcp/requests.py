"""The two things that are asked of a server. A request is sent again only if it provably never arrived."""

import asyncio
from collections.abc import Awaitable, Callable
from typing import Any, TypeVar

from mcp import Client, types

from stateline.mcp import faults
from stateline.mcp.connection import Endpoint, connection_to
from stateline.mcp.faults import MCPServerError

T = TypeVar("T")


class _Failed(Exception):
    def __init__(self, error: Exception) -> None:
        super().__init__(faults.cause(error))
        self.arrived, self.answered = not faults.never_arrived(error), faults.is_answer(error)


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
    except _Failed as failure:
        text = endpoint.describe(f"did not list its tools: {failure}.")
    raise MCPServerError(text)  # Not in the handler: the SDK's error may quote a secret.


async def call_tool(endpoint: Endpoint, name: str, arguments: dict[str, Any]) -> types.CallToolResult:
    try:
        return await _send(endpoint, lambda client: client.call_tool(name, arguments))
    except MCPServerError as error:
        text = f"The call was not run. {error}"
    except _Failed as failure:
        if not failure.arrived:
            text = "The call was not run. " + endpoint.describe(f"is not available: {failure}.")
        elif failure.answered:
            text = endpoint.describe(f"answered with an error: {failure}")
        else:
            text = "outcome unknown. The call may have taken effect, and was not sent again. "
            text += endpoint.describe(f"gave no result: {failure}.")
    raise MCPServerError(text)


async def _send(endpoint: Endpoint, request: Callable[[Client], Awaitable[T]], *, retry: bool = True) -> T:
    endpoint.watch()
    connection = connection_to(endpoint)
    async with connection.client() as client:
        try:
            return await request(client)
        except Exception as error:
            failure = _Failed(error)
            # Any HTTP error may mean a lost session: many servers answer 400 where the protocol says 404.
            connection.retired |= not failure.arrived or bool(faults.http_failure())
    if retry and not failure.arrived:
        return await _send(endpoint, request, retry=False)
    raise failure
