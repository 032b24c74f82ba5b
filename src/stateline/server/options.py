"""Checks the options of `create_app`, and makes from them the policy for end users."""

from collections.abc import Iterable, Iterator
from typing import Any

from stateline.agent.agent import Agent
from stateline.agent.entry import spec_of
from stateline.agent.settings import AgentSettings, all_tools
from stateline.server.access import Policy
from stateline.server.paths import MemoryPaths
from stateline.server.view import UserView
from stateline.state.errors import SchemaError, suggest
from stateline.state.limits import SUB_AGENT_DEPTH
from stateline.state.schema import Schema
from stateline.state.scopes import PerApp
from stateline.turns.work import tool_path


def policy_of(
    agent: Agent[Any],
    visible: Iterable[str],
    writable: Iterable[str],
    approvable: Iterable[str],
    switchable: Iterable[str],
    triggers: Iterable[str],
    models: Iterable[str],
    cdp_hosts: Iterable[str],
) -> Policy:
    schema = agent.sessions.ledger.versions.schema
    shape, shown = schema.shape, MemoryPaths(_names(visible, "visible"))
    written = MemoryPaths(_names(writable, "writable"), barred=_app_fields(schema))
    shown.check(shape, "visible")
    written.check(shape, "writable", written=True)
    approvable = _tool_names(agent, approvable, "approvable", with_sub_agents=True)
    return Policy(
        UserView(shown, agent.graph.filled_tools, approvable),
        written,
        approvable,
        _tool_names(agent, switchable, "switchable"),
        _names(triggers, "triggers"),
        _names(models, "models"),
        host_names(cdp_hosts, "cdp_hosts"),
    )


def host_names(values: object, option: str) -> tuple[str, ...]:
    return tuple(host.lower() for host in _names(values, option))


def _app_fields(schema: Schema) -> set[str]:
    """The names of the `PerApp` fields, and their aliases."""
    names = set(schema.shared.get(PerApp.kind, ()))
    return names | {alias for alias, name in schema.shape.aliases.items() if name in names}


def _names(values: object, option: str) -> tuple[str, ...]:
    listed = tuple(values) if isinstance(values, Iterable) and not isinstance(values, str) else (None,)
    if not all(isinstance(value, str) and value for value in listed):
        raise SchemaError(f'`{option}` is a list of names, such as ["a", "b"], not {values!r:.60}.')
    return tuple(map(str, listed))


def _tool_paths(agent: AgentSettings[Any], via: tuple[str, ...] = ()) -> Iterator[str]:
    """The tools of the agent's sub-agents at every depth, as in `payments.refund`."""
    for tool in all_tools(agent):
        if via:
            yield tool_path(via, tool.name)
        if tool.sub_agent and len(via) < SUB_AGENT_DEPTH:
            yield from _tool_paths(tool.sub_agent.agent, (*via, tool.name))


def _tool_names(
    agent: Agent[Any], values: Iterable[str], option: str, *, with_sub_agents: bool = False
) -> tuple[str, ...]:
    listed = _names(values, option)
    known = [*agent.tools, *agent.wiring.requestable]
    known += (name for role in spec_of(agent).roles.values() for name in role.tools)
    if with_sub_agents and listed:
        known += _tool_paths(agent)
    for name in listed:
        if name not in known:
            raise SchemaError(f"`{option}` names {name!r}, which is not a tool{suggest(name, known)}.")
    return listed
