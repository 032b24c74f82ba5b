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
    """The outcome of one input: what the agent said and did, and the state that it left."""

    id: str
    """The turn's id. Each of its commits has this as its `turn`."""
    status: TurnStatus
    """Why the turn ended.

    - `"done"`: the agent answered.
    - `"waiting"`: a tool call awaits an approval or an answer. See `pending`.
    - `"cancelled"`: the turn was cancelled, or interrupted by newer input.
    - `"step_limit"`: it reached the agent's `max_steps`.
    - `"token_limit"`: it reached the agent's `max_tokens_per_turn`.
    - `"ignored"`: a handler refused its trigger.
    - `"blocked"`: a guardrail blocked its input or its reply.
    """
    messages: list[Message]
    """The messages that this turn added, oldest first: its input, the model's replies and tools' results."""
    state: State[M]
    """The session's state at the end of the turn."""
    usage: Usage
    """The tokens and requests that the turn used, including those of its sub-agents."""
    output: O
    """The validated answer, if the call named an `output` type and the turn is done. Otherwise `None`."""
    trigger: str | None = None
    """The name of the trigger or timer that started the turn, or `None` if something else did."""

    @property
    def response(self) -> str:
        """The text of the agent's last reply in this turn. It is empty if the agent said nothing."""
        return next((m.text for m in reversed(self.messages) if m.role == "assistant" and m.text), "")

    @property
    def pending(self) -> list[Pending]:
        """The session's calls that await an approval or an answer, including those of earlier turns."""
        return self.state.pending

    def to_json(self) -> dict[str, Any]:
        """Return the turn as JSON. Of its state, this has only `session_id`, `version` and `pending`."""
        return {
            "id": self.id,
            "session_id": self.state.session_id,
            "version": self.state.version,
            "status": self.status,
            "trigger": self.trigger,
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
            turn.trigger = entry.note.get("trigger", turn.trigger)
            if usage := noted_usage(entry.note):
                turn.usage += usage
            if "usage_below" in entry.note:
                turn.usage += Usage(*entry.note["usage_below"])
    turn.messages = [message for message in messages.values() if isinstance(message, Message)]
    return turn


@dataclass(frozen=True)
class TextDelta:
    """A piece of a reply's text, in a stream."""

    message_id: str
    """The id of the message that the reply is stored as."""
    text: str
    """The new text, which follows the earlier pieces."""


@dataclass(frozen=True)
class ReasoningDelta:
    """A piece of the model's reasoning, in a stream that asked for `reasoning`."""

    message_id: str
    """The id of the reply that the model is working on."""
    text: str
    """The new text, which follows the earlier pieces."""


@dataclass(frozen=True)
class ToolStarted:
    """A tool is starting to run."""

    call_id: str
    """Stateline's id for the call, which its `ToolFinished` has too."""
    tool: str
    """The tool's name."""
    arguments: dict[str, Any]
    """The arguments of the call."""

    @property
    def name(self) -> str:
        """The same as `tool`."""
        return self.tool


@dataclass(frozen=True)
class ToolFinished:
    """A call that had started has its result, which is now stored."""

    call_id: str
    """Stateline's id for the call, which its `ToolStarted` has too."""
    tool: str
    """The tool's name."""
    result: str
    """The result, as the text that the model reads."""
    error: str | None = None
    """What went wrong, or `None` if the call succeeded."""

    @property
    def name(self) -> str:
        """The same as `tool`."""
        return self.tool


@dataclass(frozen=True)
class RoleChanged:
    """The conversation was handed over to another role."""

    role: str
    """The name of the role that answers from now on. The agent itself is `"main"`."""


@dataclass(frozen=True)
class SubAgentEvent:
    """An event from the stream of a sub-agent, passed on in its parent's stream."""

    call_id: str
    """The id of the parent's call that runs the sub-agent."""
    tool: str
    """The name of the sub-agent's tool."""
    event: "Progress"
    """The sub-agent's event. It is another `SubAgentEvent` if it comes from a sub-agent further down."""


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
