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

    def __repr__(self) -> str:
        return "CDP(url=…)"


@dataclass
class State(Generic[M]):
    """A session at one version. If a write returned it, its large parts are loaded on first use."""

    session_id: str
    branch: str
    version: int
    owner: str | None
    session_type: str
    memory: M
    messages: list[Message]
    config: dict[str, Any]
    metadata: dict[str, Any]
    goto: str | None
    node: str | None
    status: Status
    pending: list[Pending]
    cdp: CDP | None = None
    timers: list[Timer] = field(default_factory=list)
    role: str = MAIN

    def to_json(self) -> dict[str, Any]:
        """Everything but `cdp`, as JSON. Secrets in the memory are in the clear, as they are stored."""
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
