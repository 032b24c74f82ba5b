"""The tool executor's routes: one request by POST, or many at once over a WebSocket."""

import asyncio
import contextlib

from fastapi import APIRouter, HTTPException, Response, WebSocket, WebSocketDisconnect
from pydantic_core import to_json

from stateline.agent.agent import Agent
from stateline.agent.executor import ToolExecutor
from stateline.agent.settings import all_tools
from stateline.server import bodies, replies
from stateline.server.access import Caller
from stateline.server.deps import AgentDep, CallerDep, Key, Name, ServiceDep
from stateline.server.limits import check_size, parse_json
from stateline.server.problems import problem, validate_body
from stateline.state import errors
from stateline.state.values import Json, new_id

router = APIRouter()

MAX_CONCURRENT = 32
"""How many requests one WebSocket may have running. Further frames stay unread until one is answered."""


@router.post("/tools/{name}", response_model=replies.ToolResponse)
async def execute_tool(
    service: ServiceDep,
    agent: AgentDep,
    caller: CallerDep,
    name: Name,
    body: bodies.ToolRequest,
    key: Key = None,
) -> Response:
    """Run a tool that allows execution requests, once for each `request_id`. Its failure is in `error`."""
    if body.tool_name not in (None, name):
        raise errors.StateValidationError.at("tool_name", f"is not the path's tool, {name!r:.100}")
    body.request_id = key if body.request_id is None else body.request_id
    return replies.reply(await service.tasks.run(_execute(agent, caller, name, body)))


@router.websocket("/tools")
async def tool_socket(socket: WebSocket, service: ServiceDep, agent: AgentDep, caller: CallerDep) -> None:
    slots = asyncio.Semaphore(MAX_CONCURRENT)

    async def answer(frame: str | bytes) -> None:
        try:
            response = await _answer(agent, caller, frame, service.max_body_bytes)
            # A client that has disconnected can repeat its request to get this answer.
            with contextlib.suppress(WebSocketDisconnect, RuntimeError):
                await socket.send_text(to_json(response).decode())
        finally:
            slots.release()

    await socket.accept()
    while await slots.acquire() and (message := await socket.receive())["type"] == "websocket.receive":
        service.tasks.start(answer(message.get("text") or message.get("bytes") or ""))


async def _answer(agent: Agent[Json], caller: Caller, frame: str | bytes, limit: int) -> Json:
    """Answer one frame. A bad frame gets an error in reply, so that the socket can stay open."""
    fields = None
    try:
        check_size(len(frame), limit)
        fields = parse_json(frame, limit)
        request = validate_body(bodies.ToolFrame, fields)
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
    # Of several tools with one name, the agent's own counts, or else the first role's.
    named = {tool.name: tool for tool in reversed(all_tools(agent))}
    executor.register_tools((named | agent.wiring.requestable | agent.tools).values())
    if name not in executor.tools:
        hint = errors.suggest(name, executor.tools)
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
    if isinstance(response.cause, errors.StoreError | errors.SchemaError | errors.SessionNotFoundError):
        raise response.cause
    error = response.error and caller.view.result(name, response.error)
    return {"request_id": id, "result": response.result, "error": error, "pending": response.pending}
