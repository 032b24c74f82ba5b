"""Lists and calls a server's tools. A request is retried only if it certainly never arrived."""

import asyncio
from collections.abc import Awaitable, Callable, Mapping, Sequence
from functools import partial
from typing import Any, NamedTuple, TypeVar

from mcp import Client, MCPError, types

from stateline.mcp import faults, questions
from stateline.mcp.connection import Endpoint, connection_to
from stateline.mcp.faults import MCPServerError
from stateline.state.values import Json

T = TypeVar("T")

_IDLE_ROUNDS = 10
"""How often in a row a server may ask to be called again without having a question."""


class Round(NamedTuple):
    """The questions that a server gave in place of a result, as JSON."""

    unanswered: Sequence[tuple[str, Json]]
    """Each has the server's key for it."""
    responses: Mapping[str, Json] = {}
    request_state: str | None = None
    refused: bool = False
    """An older server refused the call until pages are visited. It is then sent again as it was."""


class _RequestError(Exception):
    def __init__(self, error: Exception) -> None:
        super().__init__(faults.cause(error))
        self.arrived, self.answered = not faults.never_arrived(error), faults.is_error_response(error)


async def list_tools(endpoint: Endpoint) -> list[types.Tool]:
    try:
        return await _send(endpoint, partial(_all_tools, endpoint))
    except _RequestError as failure:
        text = endpoint.describe(f"did not list its tools: {failure}.")
    raise MCPServerError(text)  # Raise outside `except`, as the chained error may quote a secret.


async def _all_tools(endpoint: Endpoint, client: Client) -> list[types.Tool]:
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


async def call_tool(
    endpoint: Endpoint, name: str, arguments: dict[str, Any], answered: Round | None
) -> types.CallToolResult | Round:
    unsent = "The answer did not reach the server." if answered else "The call was not run."
    try:
        return await _send(endpoint, partial(_call, endpoint, name, arguments, answered or Round(())))
    except MCPServerError as error:
        text = f"{unsent} {error}"
    except _RequestError as failure:
        if not failure.arrived:
            text = f"{unsent} " + endpoint.describe(f"is not available: {failure}.")
        elif failure.answered:
            text = endpoint.describe(f"answered with an error: {failure}")
        else:
            text = "outcome unknown. The call may have taken effect, and was not sent again. "
            text += endpoint.describe(f"gave no result: {failure}.")
    raise MCPServerError(text)


async def _call(
    endpoint: Endpoint, name: str, arguments: dict[str, Any], round: Round, client: Client
) -> types.CallToolResult | Round:
    """Use the SDK's session, because its client would hold the call while it waits for the answers."""
    for number in range(_IDLE_ROUNDS):
        responses: Any = {key: types.ElicitResult.model_validate(it) for key, it in round.responses.items()}
        try:
            result = await client.session.call_tool(
                name,
                arguments,
                input_responses=responses or None,
                request_state=round.request_state,
                allow_input_required=True,
            )
        except MCPError as error:
            if error.code == types.URL_ELICITATION_REQUIRED and endpoint.elicitation:
                pages = types.ElicitationRequiredErrorData.model_validate(error.data).elicitations
                if pages:
                    return Round([(str(n), questions.stored(it)) for n, it in enumerate(pages)], refused=True)
            if error.code != types.HEADER_MISMATCH or number:
                raise
            # A new connection learns from the list of tools which arguments to send as headers too.
            await _all_tools(endpoint, client)
            continue
        if isinstance(result, types.CallToolResult):
            return result
        if result.input_requests:
            asked = [(key, _question(endpoint, request)) for key, request in result.input_requests.items()]
            return Round(asked, request_state=result.request_state)
        round = Round((), request_state=result.request_state)
        await asyncio.sleep(0.05 * (number + 1))
    raise ValueError(f"it asked to be called again {_IDLE_ROUNDS} times")


def _question(endpoint: Endpoint, request: types.InputRequest) -> Json:
    if not (isinstance(request, types.ElicitRequest) and endpoint.elicitation):
        raise MCPError(types.INVALID_REQUEST, f"it needs {request.method}, which this client does not offer.")
    return questions.stored(request.params)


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
