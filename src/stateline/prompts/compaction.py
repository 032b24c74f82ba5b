"""Summarising old turns, so that the model's window stays within a budget. The log keeps them all."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from itertools import takewhile
from typing import Any, NamedTuple

from stateline.models import Model, Request, open_model
from stateline.prompts.conversation import Slotted
from stateline.prompts.window import stem
from stateline.state.errors import SchemaError, StateValidationError
from stateline.state.limits import check_count
from stateline.state.messages import Message
from stateline.turns.work import Work

_INSTRUCTIONS = (
    "Summarise the conversation below for the assistant that will continue it without seeing it."
    " Keep what the user wants, every name, number and id that may matter, what tools did and whether they"
    " succeeded, what was promised, and what is still open. Be brief. Reply with the summary alone."
)
_BYTES_PER_TOKEN = 4
_MEDIA_TOKENS = 1000
_FOR_REPLIES = (
    *("max_tokens", "max_completion_tokens", "max_output_tokens"),
    *("stop", "stop_sequences", "response_format", "text", "tools"),
)


@dataclass(frozen=True)
class Compaction:
    """When the messages outgrow `tokens`, all but the newest turns are replaced by a summary."""

    tokens: int
    keep: int | None = None
    """How many tokens of whole turns stay as they are. By default, a quarter of `tokens`."""
    model: str | Model | None = None
    """What writes the summary. By default, the session's model."""
    instructions: str = _INSTRUCTIONS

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
    slot: int
    """The slot at which the window starts afterwards."""
    kept: list[str]


def size(work: Work, window: Sequence[Slotted]) -> int:
    summary = len(work.summary.text.encode()) // _BYTES_PER_TOKEN if work.summary else 0
    return summary + sum(tokens(message) for _, message in window)


def plan(
    work: Work,
    window: Sequence[Slotted],
    compaction: Compaction,
    budget: int,
    keep: int,
    model_settings: Mapping[str, Any],
) -> Plan | None:
    """Choose what to summarise next. Return None if there is nothing."""
    earlier = work.summary
    cut = _cut(window, earlier.slot if earlier else 0, work.running.slot, budget, keep)
    if cut is None:
        return None
    old = [message for slot, message in window if slot < cut]
    kept = _kept(old, [message for slot, message in window if slot >= cut], work.calls)
    if len(kept) == len(old):
        return None
    # The messages are sent as one text, which every provider accepts without the tools that they mention.
    lines = _fitted([_line(message) for message in old if message.id not in kept], budget * _BYTES_PER_TOKEN)
    text = "\n\n".join([f"Summary of what came before: {earlier.text}", *lines] if earlier else lines)
    settings = {} if compaction.model else _for_summary(model_settings)
    return Plan(Request([Message("user", text)], compaction.instructions, settings=settings), cut, kept)


def tokens(message: Message) -> int:
    """Estimate a message's tokens. No single tokenizer would fit all models."""
    size = len(message.text.encode()) + sum(len(c.name) + len(c.arguments) for c in message.tool_calls)
    parts = message.content if isinstance(message.content, list) else ()
    return 4 + size // _BYTES_PER_TOKEN + _MEDIA_TOKENS * sum(part["type"] != "text" for part in parts)


def _for_summary(settings: Mapping[str, Any]) -> dict[str, Any]:
    """Drop the settings that are meant for replies. A low token limit would cut every summary short."""
    return {
        key: _for_summary(value) if isinstance(value, Mapping) else value
        for key, value in settings.items()
        if key not in _FOR_REPLIES
    }


def _cut(window: Sequence[Slotted], start: int, turn: int, budget: int, keep: int) -> int | None:
    """The slot at which the window should start: where a turn does, and never after the running one."""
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


def _precedes_a_result(window: Sequence[Slotted], index: int) -> bool:
    while index < len(window) and window[index][1].role not in ("assistant", "tool"):
        index += 1
    return index < len(window) and window[index][1].role == "tool"


def _kept(old: Sequence[Message], newer: Sequence[Message], open_calls: Collection[str]) -> list[str]:
    """The old messages that stay: opening system messages, and replies with a result that is not old."""
    opening = takewhile(lambda message: message.role in ("system", "developer"), old)
    split = {stem(key) for key in (*open_calls, *(m.id for m in newer if m.role == "tool"))} - {None}
    waiting = (m for m in old if (stem(m.id) if m.role == "tool" else m.id) in split)
    return [message.id for message in (*opening, *waiting)]


def _line(message: Message) -> str:
    parts = message.content if isinstance(message.content, list) else ()
    said = [message.text, *(f"[{part['type']}]" for part in parts if part["type"] != "text")]
    said += [f"[calls {call.name} with {call.arguments}]" for call in message.tool_calls]
    speaker = f"result of {message.name or 'the call'}" if message.role == "tool" else message.role
    return f"{speaker}: {' '.join(filter(None, said))}"


def _fitted(lines: Sequence[str], room: int) -> Sequence[str]:
    """Cut the ends off the longest messages, if a single turn is over the budget."""
    limit = max(map(len, lines))
    while limit > 100 and sum(min(len(line), limit) for line in lines) > room:
        limit = limit * 3 // 4
    return [line if len(line) <= limit else f"{line[:limit]} [cut]" for line in lines]
