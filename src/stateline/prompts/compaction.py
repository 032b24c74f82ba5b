"""Summarising old turns, so that the model's window stays within a budget. The log keeps them all."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from itertools import takewhile
from typing import Any, NamedTuple

from stateline.models import Request, open_model
from stateline.models.providers import ModelLike
from stateline.prompts.sizes import BYTES_PER_TOKEN, fitted, tokens
from stateline.prompts.window import reply_in_key, step_of
from stateline.state.errors import SchemaError, StateValidationError
from stateline.state.limits import check_count
from stateline.state.messages import Message
from stateline.state.transcript import Slotted
from stateline.turns.work import Work

_INSTRUCTIONS = (
    "Summarise the conversation below for the assistant that will continue it without seeing it."
    " Keep what the user wants, every name, number and id that may matter, what tools did and whether they"
    " succeeded, what was promised, and what is still open. Be brief. Reply with the summary alone."
)
_FOR_REPLIES = (
    *("max_tokens", "max_completion_tokens", "max_output_tokens"),
    *("stop", "stop_sequences", "response_format", "text", "tools"),
)


@dataclass(frozen=True)
class Compaction:
    """When the messages outgrow `tokens`, the model is sent a summary in place of the older turns.

    The session keeps every message.
    """

    tokens: int
    """The budget for messages in a request. Leave room for the instructions, the tools and the reply."""
    keep: int | None = None
    """How many tokens of the newest whole turns stay word for word. By default, a quarter of `tokens`."""
    model: ModelLike | None = None
    """The model that writes the summary. By default, the session's model."""
    instructions: str = _INSTRUCTIONS
    """What that model is told. The default asks it to keep goals, ids, tools' outcomes and promises."""

    def __post_init__(self) -> None:
        try:
            check_count(self.tokens, "tokens", least=1)
            check_count(self.keep or 0, "keep")
        except StateValidationError as error:
            raise SchemaError(f"Compaction: {error}") from None
        if (self.keep or 0) >= self.tokens:
            raise SchemaError("Compaction: `keep` must be less than `tokens`.")
        if self.model is not None:
            object.__setattr__(self, "model", open_model(self.model))


class Plan(NamedTuple):
    """One summary, of as many of the oldest turns as one request can hold."""

    request: Request
    kept: list[str]


def size(work: Work, window: Sequence[Slotted]) -> int:
    summary = len(work.summary.text.encode()) // BYTES_PER_TOKEN if work.summary else 0
    return summary + sum(tokens(message) for _, message in window)


def cut(work: Work, window: Sequence[Slotted], budget: int, keep: int, room: int) -> int | None:
    """The slot at which the window should start after one more summary, of about `room` tokens.

    Whole earlier turns go first. The running turn is touched only if it exceeds the budget by itself.
    """
    start, turn = work.summary.slot if work.summary else 0, work.running.slot
    if between := _between_turns(window, start, turn, room, keep):
        return between
    return _between_steps(window, max(start, turn), room, keep) if size(work, window) > budget else None


def plan(
    work: Work,
    window: Sequence[Slotted],
    cut: int,
    room: int,
    compaction: Compaction,
    model_settings: Mapping[str, Any],
) -> Plan | None:
    """The request that summarises the messages before the cut, or None if all of them must stay."""
    earlier, turn = work.summary, work.running.slot
    old = [message for slot, message in window if slot < cut]
    kept = _kept(old, [message for slot, message in window if slot >= cut], work.calls)
    request = [message.id for slot, message in window if turn <= slot < cut and message.role == "user"]
    if len(kept) + len(request) == len(old):
        return None
    # The messages are sent as one text, which every provider accepts without the tools that they mention.
    lines = fitted([_line(message) for message in old if message.id not in kept], room)
    text = "\n\n".join([f"Summary of what came before: {earlier.text}", *lines] if earlier else lines)
    settings = {} if compaction.model else _for_summary(model_settings)
    return Plan(Request([Message("user", text)], compaction.instructions, settings=settings), kept + request)


def _for_summary(settings: Mapping[str, Any]) -> dict[str, Any]:
    """Drop the settings that are meant for replies. A low token limit would cut every summary short."""
    return {
        key: _for_summary(value) if isinstance(value, Mapping) else value
        for key, value in settings.items()
        if key not in _FOR_REPLIES
    }


def _between_turns(window: Sequence[Slotted], start: int, turn: int, budget: int, keep: int) -> int | None:
    """A cut where a turn starts, and never after the start of the running one."""
    left = total = sum(tokens(message) for _, message in window)
    cut = None
    for index, (slot, message) in enumerate(window):
        if slot >= turn or (message.role == "user" and not _precedes_a_result(window, index)):
            if slot > start and index:
                if cut is not None and total - left > budget:
                    break
                cut = min(slot, turn)
            if left <= keep or slot >= turn:
                break
        left -= tokens(message)
    else:  # The running turn has no message yet.
        cut = turn if cut is None or total <= budget else cut
    return cut if cut is not None and cut > start else None


def _between_steps(window: Sequence[Slotted], start: int, budget: int, keep: int) -> int | None:
    """A cut before one of the running turn's replies. The newest one always stays, with its results."""
    steps = [(slot, message) for slot, message in window if slot >= start]
    left = total = sum(tokens(message) for _, message in steps)
    cut, has_reply = None, False
    for slot, message in steps:
        if message.role == "assistant" and has_reply:
            if cut is not None and total - left > budget:
                break
            cut = slot
            if left <= keep:
                break
        has_reply |= message.role == "assistant"
        left -= tokens(message)
    return cut


def _precedes_a_result(window: Sequence[Slotted], index: int) -> bool:
    while index < len(window) and window[index][1].role not in ("assistant", "tool"):
        index += 1
    return index < len(window) and window[index][1].role == "tool"


def _kept(old: Sequence[Message], newer: Sequence[Message], open_calls: Collection[str]) -> list[str]:
    """The old messages that stay: opening system messages, and replies with a result that is not old."""
    opening = takewhile(lambda message: message.role in ("system", "developer"), old)
    keys = (*open_calls, *(m.id for m in newer if m.role == "tool"))
    split = set(map(reply_in_key, keys)) - {None}
    waiting = (m for m in old if step_of(m) in split)
    return [message.id for message in (*opening, *waiting)]


def _line(message: Message) -> str:
    parts = message.content if isinstance(message.content, list) else ()
    said = [message.text, *(f"[{part['type']}]" for part in parts if part["type"] != "text")]
    said += [f"[calls {call.name} with {call.arguments}]" for call in message.tool_calls]
    speaker = f"result of {message.name or 'the call'}" if message.role == "tool" else message.role
    return f"{speaker}: {' '.join(filter(None, said))}"
