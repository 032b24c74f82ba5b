"""A snapshot of a session, for the caller to keep or change."""

from dataclasses import dataclass, field, fields
from typing import TYPE_CHECKING, Any, Generic

from typing_extensions import TypeVar

from stateline.log import scopes
from stateline.log.config import Config
from stateline.log.head import Head
from stateline.log.migrations import Versions
from stateline.log.update import MAIN
from stateline.state.messages import Message
from stateline.state.values import copy, plain
from stateline.stores.base import Status
from stateline.turns.timers import Timer, listed
from stateline.turns.work import Pending, Work

M = TypeVar("M", default=dict[str, Any])


@dataclass(frozen=True)
class CDP:
    """A browser's DevTools endpoint. It is lent for one call, and never stored or logged."""

    url: str
    """The URL to connect to. Whoever has it controls the browser."""

    def __repr__(self) -> str:
        return "CDP(url=…)"


@dataclass
class State(Generic[M]):
    """A session at one version. It is a copy, so changing it changes nothing in the session.

    A state that a write returned loads its memory and messages on first use.
    """

    session_id: str
    """The session's id."""
    branch: str
    """The name of the branch that was read. Every session has the branch `"main"`."""
    version: int
    """The number of the branch's commit that this state follows. The first commit is version 1.

    Pass it as `expect` to write only if nothing has changed since, or as `at` to read this state again.
    """
    owner: str | None
    """The user that the session belongs to, or `None`."""
    session_type: str
    """The label that the session was created with, such as `"text"` or `"voice"`."""
    memory: M
    """The session's structured data: an instance of the schema, or a dict if there is no schema.

    It includes the shared `PerOwner` and `PerApp` fields.
    """
    messages: list[Message]
    """The conversation, oldest first."""
    config: dict[str, Any]
    """The settings that override the agent's in this session. It may hold keys of your own too.

    - `instructions`, `model` and `history_limit` replace the agent's.
    - `enabled_tools` lists the only tools that may run. By default, all may.
    - `disabled_tools` lists tools that may not run, even if they are enabled.
    """
    metadata: dict[str, Any]
    """Your own JSON about the session. Stateline stores it, and never sends it to a model."""
    goto: str | None
    """The flow node that was asked to run next, or `None`. It is cleared when the flow goes there."""
    node: str | None
    """The flow node at which the session stands, or `None` outside a flow."""
    status: Status
    """What the branch is doing.

    It is `"running"` if a turn is unfinished or input is queued. Otherwise it is `"waiting"` if a call is
    pending, and `"idle"` if not.
    """
    pending: list[Pending]
    """The tool calls that await an approval or an answer."""
    cdp: CDP | None = None
    """The browser that was lent to the running tool with `cdp_url`. Outside that tool it is `None`."""
    timers: list[Timer] = field(default_factory=list)
    """The branch's timers, soonest first."""
    role: str = MAIN
    """The name of the role that answers next. The agent itself is `"main"`."""

    def to_json(self) -> dict[str, Any]:
        """Return every field but `cdp` as JSON. Secrets in the memory are not masked."""
        state = {each.name: getattr(self, each.name) for each in fields(self) if each.name != "cdp"}
        return state | {
            "memory": plain(self.memory, ("memory",)),
            "messages": [message.to_json() for message in self.messages],
            "pending": [_as_released(call) for call in self.pending],
            "timers": [timer.to_json() for timer in self.timers],
        }

    def __getstate__(self) -> dict[str, Any]:
        return {each.name: getattr(self, each.name) for each in fields(self)}

    if not TYPE_CHECKING:

        def __getattr__(self, name: str) -> Any:
            # Load these lazily, so that the cost of a write does not grow with the conversation.
            if name not in ("memory", "messages", "config", "metadata"):
                raise AttributeError(f"'State' object has no attribute {name!r}")
            head, versions = self._source
            if name == "memory":
                value = versions.load(head)
            elif name == "messages":
                value = head.messages()
            else:
                value = Config(copy(head.doc[name])) if name == "config" else copy(head.doc[name])
            return vars(self).setdefault(name, value)


def _as_released(call: Pending) -> dict[str, Any]:
    """An approval keeps the keys that it had in the first release, so that stored states compare equal."""
    shown = call.to_json()
    return shown if call.kind == "answer" or call.via else {key: shown[key] for key in list(shown)[:6]}


def snapshot(head: Head, versions: Versions) -> State[Any]:
    branch, work = head.log.branch, Work(head.doc)
    session, name = scopes.public_name(branch.session, branch.name)
    state: State[Any] = object.__new__(State)
    vars(state).update(
        _source=(head, versions),
        session_id=session,
        branch=name,
        version=scopes.version_of(head),
        owner=branch.owner,
        session_type=head.doc["type"],
        goto=work.goto,
        node=work.node,
        role=work.role,
        status=work.status,
        pending=work.pending(session, name),
        timers=listed(work) if "timers" in head.doc else [],
    )
    return state
