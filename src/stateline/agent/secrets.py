"""The secrets that an agent's tools declare."""

from collections.abc import Iterator, Mapping
from typing import Any

from stateline.agent.roles import Role
from stateline.state.secrets import Place
from stateline.tools.tool import Tool


def tool_secrets(
    tools: Mapping[str, Tool], requestable: Mapping[str, Tool], roles: Mapping[str, Role], name: str
) -> list[Place]:
    places: list[Place] = []
    for named in (tools, requestable, *(role.tools for role in roles.values())):
        if tool := named.get(name):
            places += tool.secrets
            if tool.sub_agent and any(_declarations(tool.sub_agent.agent, [])):
                places.append(("below", name))
    return places


def _declarations(agent: Any, seen: list[object]) -> Iterator[Place]:
    """Those of an agent's schema, its tools and its sub-agents."""
    seen.append(agent)
    yield from agent.sessions.ledger.versions.secrets
    for named in (agent.tools, *(role.tools for role in agent.roles.values())):
        for tool in named.values():
            yield from tool.secrets
            if tool.sub_agent and tool.sub_agent.agent not in seen:
                yield from _declarations(tool.sub_agent.agent, seen)
