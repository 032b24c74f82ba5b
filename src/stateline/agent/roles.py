"""Roles: specialists that share one session, and hand the conversation to one another."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any

from stateline.log.update import MAIN
from stateline.models import Model, open_model
from stateline.models.providers import ModelLike
from stateline.runtime.spec import Instructions, RoleSpec
from stateline.state.errors import SchemaError, suggest
from stateline.tools.tool import NAME, Tool, by_name, tool

_TRANSFER = "transfer_to_"
_MAIN_DESCRIPTION = "The assistant that the conversation began with, for whatever else the user needs."


class Role:
    """A specialist that shares the agent's sessions, and has its own instructions and tools.

    A model hands the conversation over to it by calling the tool `transfer_to_NAME`.

    Args:
        name: Up to 52 ASCII letters, digits, `_` or `-`. The name `main` stands for the agent itself.
        description: What the role is for. The other roles' models read it to decide when to hand over.
        instructions: The role's system prompt: text, or a function of the `State` that returns it.
        tools: The role's tools. It does not get the agent's.
        model: The role's model. By default, the agent's.
        handoffs: The roles that it may hand over to, or their names. By default, all of them and `main`.
    """

    def __init__(
        self,
        name: str,
        *,
        description: str = "",
        instructions: Instructions = "",
        tools: Iterable[Callable[..., Any]] = (),
        model: ModelLike | None = None,
        handoffs: Iterable["str | Role"] | None = None,
    ) -> None:
        if not (isinstance(name, str) and name and NAME.fullmatch(_TRANSFER + name)) or name == MAIN:
            raise SchemaError(
                f"A role's name has 1 to 52 ASCII letters, digits, _ or -, and is not 'main': {name!r:.80}."
            )
        if not isinstance(description, str) or not (isinstance(instructions, str) or callable(instructions)):
            raise SchemaError(
                f"Role {name!r}: `description` is text, and `instructions` text or a function of the state."
            )
        if isinstance(handoffs, str):
            raise SchemaError(f"Role {name!r}: `handoffs` is a list of names.")
        self.name, self.description, self.instructions = name, description, instructions
        self.tools = by_name(tools)
        self.model = None if model is None else open_model(model)
        self.handoffs = (
            None if handoffs is None else [to.name if isinstance(to, Role) else to for to in handoffs]
        )

    def __repr__(self) -> str:
        return f"Role({self.name!r})"


class Team:
    """An agent's roles, with the tools by which each hands over."""

    def __init__(self, roles: Sequence[Role], main_tools: Mapping[str, Tool]) -> None:
        if not isinstance(roles, Sequence) or not all(isinstance(role, Role) for role in roles):
            raise SchemaError("`roles` is a list of Role objects.")
        self.roles = {role.name: role for role in roles}
        if len(self.roles) < len(roles):
            raise SchemaError("Two roles have the same name.")
        transfers = {role.name: _transfer(role.name, role.description) for role in roles}
        self._transfers = {MAIN: _named(transfers.values(), MAIN, main_tools)}
        if roles:
            transfers[MAIN] = _transfer(MAIN, _MAIN_DESCRIPTION)
        for role in roles:
            targets = (
                [name for name in transfers if name != role.name] if role.handoffs is None else role.handoffs
            )
            for name in (name for name in targets if name not in transfers):
                hint = suggest(name, transfers)
                raise SchemaError(f"Role {role.name!r} hands over to {name!r:.80}, which is no role{hint}.")
            self._transfers[role.name] = _named((transfers[name] for name in targets), role.name, role.tools)

    def specs(
        self, instructions: Instructions, model: Model, tools: Mapping[str, Tool]
    ) -> dict[str, RoleSpec]:
        """The settings of every role, given the agent's own. An agent without roles has none."""
        if not self.roles:
            return {}
        own = {MAIN: RoleSpec(instructions, model, {**tools, **self._transfers[MAIN]})}
        return own | {
            name: RoleSpec(role.instructions, role.model or model, role.tools | self._transfers[name])
            for name, role in self.roles.items()
        }


def _transfer(role: str, description: str) -> Tool:
    text = f"Hand the conversation over to the role {role}. {description}".strip()
    return replace(tool(lambda: None, name=_TRANSFER + role, description=text), hands_over_to=role)


def _named(transfers: Iterable[Tool], role: str, own: Mapping[str, Tool]) -> dict[str, Tool]:
    named = {transfer.name: transfer for transfer in transfers}
    for name in named.keys() & own.keys():
        raise SchemaError(f"The role {role!r} has a tool named {name!r}, which is the name of a transfer.")
    return named
