"""What is being served: the namespace, and the agent if there is one."""

from typing import Any

from fastapi import APIRouter, Response

from stateline.agent.agent import Agent
from stateline.server.replies import reply
from stateline.server.routes.given import TheService
from stateline.state.values import Json
from stateline.tools.tool import Tool

router = APIRouter()


@router.get("/about")
async def about(service: TheService) -> Response:
    return reply({"name": service.sessions.name, "agent": service.agent and _agent(service.agent)})


def _agent(agent: Agent[Any]) -> Json:
    return {
        "model": agent.model.name,
        "schema": agent.sessions.ledger.versions.schema.json_schema(),
        "tools": list(map(_tool, agent.tools.values())),
        "flows": [flow.to_json() for flow in agent.flows],
    }


def _tool(tool: Tool[..., Any]) -> Json:
    return {
        "name": tool.name,
        "description": tool.description,
        "parameters": dict(tool.parameters),
        "approval": "sometimes" if callable(tool.approval) else "always" if tool.approval else "never",
    }
