"""What a turn gives its caller, and the events of its stream."""

from collections.abc import Collection, Iterable, Iterator
from dataclasses import asdict, dataclass
from typing import Any, Generic, Literal

from typing_extensions import TypeVar

from stateline.log.commit import Commit, Entry
from stateline.log.update import MAIN
from stateline.sessions.state import M, State
from stateline.state.messages import Message
from stateline.state.results import Result
from stateline.state.usage import Usage, noted_usage
from stateline.state.values import plain
from stateline.turns.work import Pending

O = TypeVar("O", default=Any)  # noqa: E741
TurnStatus = Literal["done", "waiting", "cancelled", "step_limit", "token_limit", "ignored", "blocked"]


@dataclass
class Turn(Generic[M, O]):
    id: str
    status: TurnStatus
    messages: list[Message]
    """The messages that this turn added."""
    state: State[M]
    usage: Usage
    output: O
    """The validated answer, if the call named an `output` type and the turn is done. Else None."""

    @property
    def response(self) -> str:
        """The last thing that the model said in this turn."""
        return next((m.text for m in reversed(self.messages) if m.role == "assistant" and m.text), "")

    @property
    def pending(self) -> list[Pending]:
        return self.state.pending

    def to_json(self) -> dict[str, Any]:
        """The turn without its state, which would grow with the conversation."""
        return {
            "id": self.id,
            "session_id": self.state.session_id,
            "version": self.state.version,
            "status": self.status,
            "response": self.response,
            "output": plain(self.output, ("output",)),
            "messages": [message.to_json() for message in self.messages],
            "pending": [call.to_json() for call in self.pending],
            "usage": asdict(self.usage),
        }


def assemble(id: str, entries: Iterable[Entry], state: State[M]) -> Turn[M, Any]:
    """Build a turn from its commits, so that it reads the same to its worker and to a later caller."""
    turn: Turn[M, Any] = Turn(id, "cancelled", [], state, Usage(), None)
    messages: dict[str, Any] = {}
    for entry in entries:
        if entry.turn == id:
            messages |= {message.id: message for _, message in entry.edits}
            turn.status = entry.note.get("ended", turn.status)
            if usage := noted_usage(entry.note):
                turn.usage += usage
            if "usage_below" in entry.note:
                turn.usage += Usage(*entry.note["usage_below"])
    turn.messages = [message for message in messages.values() if isinstance(message, Message)]
    return turn


@dataclass(frozen=True)
class TextDelta:
    message_id: str
    text: str


@dataclass(frozen=True)
class ReasoningDelta:
    """A piece of the model's reasoning, in a stream that asked for `reasoning`."""

    message_id: str
    text: str


@dataclass(frozen=True)
class ToolStarted:
    call_id: str
    tool: str
    arguments: dict[str, Any]

    @property
    def name(self) -> str:
        return self.tool


@dataclass(frozen=True)
class ToolFinished:
    call_id: str
    tool: str
    result: str
    """What the model reads."""
    error: str | None = None

    @property
    def name(self) -> str:
        return self.tool


@dataclass(frozen=True)
class RoleChanged:
    role: str


@dataclass(frozen=True)
class SubAgentEvent:
    """An event of the sub-agent that runs this call. Those of its own sub-agents are nested in it."""

    call_id: str
    tool: str
    event: "Progress"


Progress = TextDelta | ReasoningDelta | ToolStarted | ToolFinished | Commit | RoleChanged | SubAgentEvent


def progress_of(entry: Entry, started: Collection[str]) -> Iterator[Progress]:
    """The stream's events for a commit. `started` has the calls that the stream has reported as started."""
    if "said" in entry.note:
        yield TextDelta(entry.added[-1].id, entry.added[-1].text)
    yield entry.commit()
    yield from (RoleChanged(value or MAIN) for _, path, value in entry.changes if path[0] == "role")
    for message in entry.added:
        if message.id in started:
            own = entry.author.startswith("tool:") and entry.note.get("error")
            error = (own or message.text) if Result.of(message).failed else None
            yield ToolFinished(message.id, message.name or "", message.text, error)
