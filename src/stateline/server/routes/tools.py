"""The tool executor: one request by POST, or many at once over a WebSocket."""

import asyncio
import contextlib

from fastapi import APIRouter, HTTPException, Response, WebSocket, WebSocketDisconnect
from pydantic import ValidationError
from pydantic_core import to_json

from stateline.agent.agent import Agent
from stateline.agent.executor import ToolExecutor
from stateline.server import bodies, replies
from stateline.server.access import Caller
from stateline.server.limits import check_size, parse_json
from stateline.server.problems import invalid_fields, problem
from stateline.server.routes.given import Key, Name, TheAgent, TheCaller, TheService
from stateline.state.errors import (
    SchemaError,
    SessionNotFoundError,
    StateValidationError,
    StoreError,
    suggest,
)
from stateline.state.values import Json, new_id

router = APIRouter()

AT_ONCE = 32
"""Per WebSocket. Further requests are left unread until one is answered."""


@router.post("/tools/{name}", response_model=replies.ToolResponse)
async def execute_tool(
    service: TheService,
    agent: TheAgent,
    caller: TheCaller,
    name: Name,
    body: bodies.ToolRequest,
    key: Key = None,
) -> Response:
    """Run a tool that allows execution requests, once for each `request_id`. Its failure is in `error`."""
    if body.tool_name not in (None, name):
        raise StateValidationError.at("tool_name", f"is not the path's tool, {name!r:.100}")
    body.request_id = key if body.request_id is None else body.request_id
    return replies.reply(await service.activity.run(_execute(agent, caller, name, body)))


@router.websocket("/tools")
async def tool_socket(socket: WebSocket, service: TheService, agent: TheAgent, caller: TheCaller) -> None:
    room = asyncio.Semaphore(AT_ONCE)

    async def answer(frame: str | bytes) -> None:
        try:
            response = await _answer(agent, caller, frame, service.max_body_bytes)
            with contextlib.suppress(WebSocketDisconnect, RuntimeError):  # A repeat gets the same answer.
                await socket.send_text(to_json(response).decode())
        finally:
            room.release()

    await socket.accept()
    while await room.acquire() and (message := await socket.receive())["type"] == "websocket.receive":
        service.activity.start(answer(message.get("text") or message.get("bytes") or ""))


async def _answer(agent: Agent[Json], caller: Caller, frame: str | bytes, limit: int) -> Json:
    """A bad frame gets an error, and the socket stays open."""
    fields = None
    try:
        check_size(len(frame), limit)
        try:
            request = bodies.ToolFrame.model_validate(fields := parse_json(frame, limit))
        except ValidationError as error:
            raise invalid_fields(error) from None
        return await _execute(agent, caller, request.tool_name, request)
    except Exception as error:
        id = fields.get("request_id", fields.get("requestId")) if isinstance(fields, dict) else None
        refusal = problem(error, caller)
        return {
            "request_id": id,
            "result": None,
            "error": refusal["detail"],
            "pending": None,
            "problem": refusal,
        }


async def _execute(agent: Agent[Json], caller: Caller, name: str, request: bodies.ToolRequest) -> Json:
    caller.check_cdp(request.cdp_url)
    executor = ToolExecutor(agent)
    executor.register_tools((agent.wiring.requestable | agent.tools).values())
    if name not in executor.tools:
        hint = suggest(name, executor.tools)
        raise HTTPException(404, f"No tool named {name!r:.100} allows execution requests{hint}.")
    id = new_id() if request.request_id is None else request.request_id
    response = await executor.execute_tool(
        name,
        request.tool_params,
        session_id=request.session_id,
        request_id=caller.key(id) or id,
        cdp_url=request.cdp_url,
        branch=request.branch,
        owner=caller.owner,
    )
    if isinstance(response.cause, StoreError | SchemaError | SessionNotFoundError):
        raise response.cause
    error = response.error and caller.view.result(name, response.error)
    return {"request_id": id, "result": response.result, "error": error, "pending": response.pending}
