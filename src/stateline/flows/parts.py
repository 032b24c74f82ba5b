"""Nodes and edges. Each validates its own fields, and `Graph` checks the references between them."""

from collections.abc import Awaitable, Callable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field
from typing import Any, NoReturn

from stateline.flows.conditions import compiled
from stateline.flows.place import NOWHERE, Place
from stateline.flows.placeholders import check_template, templates
from stateline.state.errors import StateValidationError, suggest
from stateline.state.limits import check_id
from stateline.state.values import plain

Condition = str | Callable[[Any], bool | Awaitable[bool]]

# Each type of node has one required field, or none, and some optional ones.
_TYPES: dict[str, tuple[str | None, tuple[str, ...]]] = {
    "trigger": (None, ()),
    "prompt": ("prompt", ("tools",)),
    "tool": ("tool_name", ("parameters", "prompt")),
    "junction": (None, ()),
    "jump": ("target", ()),
}
_TYPE_SPELLINGS = {"promptnode": "prompt", "jumptonode": "jump"}


@dataclass(frozen=True)
class Node:
    """One step of a flow."""

    name: str
    """The node's name, which is unique across all of an agent's flows."""
    type: str
    """What the node does.

    - `"trigger"`: the flow starts here when a trigger of this name arrives.
    - `"prompt"`: the model replies.
    - `"tool"`: a tool is called.
    - `"junction"`: nothing happens, and the flow only chooses an edge.
    - `"jump"`: the flow goes on at `target`.
    """
    _: KW_ONLY
    prompt: str | None = None
    """Text that a prompt node adds to the instructions. In a tool node, a hint for choosing the arguments."""
    tool_name: str | None = None
    """The tool that a tool node calls."""
    parameters: Mapping[str, Any] = field(default_factory=dict, hash=False)
    """Fixed arguments for a tool node's tool. The model gives the others."""
    target: str | None = None
    """The node or the flow that a jump goes to."""
    human_in_the_loop: bool = False
    """Pause after this node until the next input."""
    display_name: str | None = None
    """A label for the node in drawings."""
    tools: Sequence[str] | None = field(default=None, hash=False)
    """The names of the tools that a prompt node offers. By default, all that no tool node calls."""
    place: Place = field(default=NOWHERE, repr=False, compare=False)

    def __str__(self) -> str:
        return f"Node {self.name!r:.100}"

    def __post_init__(self) -> None:
        check_name(self.name, "A node's name", self.place.at("name"))
        _check_text(self, "type", "prompt", "tool_name", "target", "display_name")
        spelt = str(self.type).lower()
        object.__setattr__(self, "type", _TYPE_SPELLINGS.get(spelt, spelt))
        self._check_fields()
        if not isinstance(self.human_in_the_loop, bool):
            refuse(self, "human_in_the_loop", "`human_in_the_loop` must be true or false.")
        if self.tools is not None:
            if not isinstance(self.tools, list | tuple) or not all(isinstance(t, str) for t in self.tools):
                refuse(self, "tools", "`tools` must be a list of tools' names.")
            object.__setattr__(self, "tools", list(self.tools))
        if not isinstance(self.parameters, Mapping):
            refuse(self, "parameters", "`parameters` must map each parameter's name to its value.")
        try:
            object.__setattr__(self, "parameters", plain(self.parameters, ("parameters",)))
        except StateValidationError as error:
            refuse(self, "parameters", f"{error.paths[0]}: {error.problems[0].text}.")
        _check_templates(self)

    def templates(self) -> list[tuple[str, Place]]:
        """Each text that may hold placeholders."""
        place = self.place.at("parameters")
        found = [(text, place.at(key)) for key, value in self.parameters.items() for text in templates(value)]
        return [(self.prompt, self.place.at("prompt")), *found] if self.prompt else found

    def _check_fields(self) -> None:
        if self.type not in _TYPES:
            hint = suggest(self.type, _TYPES)
            refuse(self, "type", f"unknown type {self.type!r:.100}{hint}. Use one of {', '.join(_TYPES)}.")
        needed, allowed = _TYPES[self.type]
        for key in ("prompt", "tool_name", "parameters", "target", "tools"):
            if key != needed and key not in allowed and getattr(self, key) not in (None, {}):
                owners = " or ".join(name for name, (one, more) in _TYPES.items() if key in (one, *more))
                refuse(self, key, f"`{key}` belongs on a {owners} node, not on a {self.type} node.")
        if needed and not (getattr(self, needed) or "").strip():
            refuse(self, needed, f"a {self.type} node needs `{needed}`.")


@dataclass(frozen=True)
class Edge:
    """A transition, taken if its condition holds or the model picks its prompt, or else by default."""

    source: str
    """The name of the node that the edge leaves."""
    target: str
    """The name of the node that the edge leads to."""
    _: KW_ONLY
    condition: Condition | None = None
    """When to take the edge: a CEL expression, or a sync or async function of the `State`."""
    prompt: str | None = None
    """When to take the edge, in words. The model decides whether they apply."""
    place: Place = field(default=NOWHERE, repr=False, compare=False)

    def __str__(self) -> str:
        return f"Edge from {self.source!r:.100} to {self.target!r:.100}"

    def __post_init__(self) -> None:
        check_name(self.source, "An edge's source", self.place.at("source"))
        check_name(self.target, "An edge's target", self.place.at("target"))
        _check_text(self, "prompt")
        if self.prompt is not None and not self.prompt.strip():
            refuse(self, "prompt", "`prompt` is empty. Leave it out for a plain edge.")
        if self.condition is not None and self.prompt is not None:
            refuse(self, "prompt", "give it a `condition` or a `prompt`, not both.")
        if isinstance(self.condition, str):
            with self.place.at("condition").blamed(str(self)):
                compiled(self.condition)
        elif self.condition is not None and not callable(self.condition):
            refuse(self, "condition", "`condition` must be CEL text or a function of the state.")
        _check_templates(self)

    @property
    def kind(self) -> str:
        """`condition`, `prompt` or `plain`."""
        return "condition" if self.condition is not None else "prompt" if self.prompt else "plain"

    def templates(self) -> list[tuple[str, Place]]:
        """Each text that may hold placeholders."""
        return [(self.prompt, self.place.at("prompt"))] if self.prompt else []


def refuse(part: Node | Edge, key: str, text: str) -> NoReturn:
    raise part.place.at(key).error(f"{part}: {text}") from None


def check_name(name: object, what: str, place: Place) -> None:
    try:
        check_id(name, what)
    except StateValidationError as error:
        raise place.error(f"{what} {error.problems[0].text}.") from None


def _check_text(part: Node | Edge, *keys: str) -> None:
    for key in keys:
        if not isinstance(value := getattr(part, key), str | None):
            refuse(part, key, f"`{key}` must be text, not {type(value).__name__}. Put it in quotes.")


def _check_templates(part: Node | Edge) -> None:
    for text, place in part.templates():
        with place.blamed(str(part)):
            check_template(text)
