"""The routes that describe the agent, and that try out a design of the state."""

from typing import Any

from fastapi import APIRouter, Response

from stateline.agent.agent import Agent
from stateline.agent.settings import all_tools
from stateline.flowise import state_from_code, state_from_table
from stateline.server.bodies import Body, Object
from stateline.server.deps import ServiceDep
from stateline.server.replies import reply
from stateline.sessions.sessions import Sessions
from stateline.state.errors import StatelineError
from stateline.state.schema import Schema
from stateline.state.values import Json
from stateline.threads import call
from stateline.tools.tool import Tool

router = APIRouter()


@router.get("/about")
async def about(service: ServiceDep) -> Response:
    return reply({"name": service.sessions.name, "agent": service.agent and _agent_json(service.agent)})


def _agent_json(agent: Agent[Any]) -> Json:
    return {
        "model": agent.model.name,
        "schema": agent.sessions.ledger.versions.schema.json_schema(),
        "tools": list({tool.name: _tool_json(tool) for tool in all_tools(agent)}.values()),
        "flows": [flow.to_json() for flow in agent.flows],
    }


def _tool_json(tool: Tool[..., Any]) -> Json:
    return {
        "name": tool.name,
        "description": tool.description,
        "parameters": dict(tool.parameters),
        "approval": "sometimes" if callable(tool.approval) else "always" if tool.approval else "never",
    }


class Design(Body):
    source: list[Object] | str
    """The state's declaration, as a table's rows or as JavaScript."""
    variables: Object | None = None
    update: Object | None = None

    def declare(self) -> Schema:
        if isinstance(self.source, str):
            return state_from_code(self.source, variables=self.variables)
        return state_from_table(self.source)


@router.post("/preview")
async def preview(design: Design) -> Response:
    """Try a design on a throwaway session. Reply with the memory `before` and `after`, and any `error`."""
    outcome: dict[str, Json] = {}
    try:
        async with Sessions(await call(design.declare), store=":memory:") as sessions:
            session = await sessions.create()
            outcome["before"] = (await session.get()).memory
            outcome["after"] = (await session.update(memory=design.update)).memory
    except StatelineError as error:
        outcome["error"] = str(error)
    return reply(outcome)
