"""Summarising old turns, so that the model's window stays within a budget. The log keeps them all."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from itertools import takewhile
from typing import TYPE_CHECKING, Any

from stateline.log.head import Head
from stateline.log.transaction import Transaction
from stateline.models import Model, Request, open_model
from stateline.prompts.conversation import Slotted, unsummarised
from stateline.prompts.window import stem
from stateline.state.errors import ContextOverflowError, ModelError, SchemaError, StateValidationError
from stateline.state.limits import check_count
from stateline.state.messages import Message
from stateline.state.values import clean_text
from stateline.threads import offload

if TYPE_CHECKING:
    from stateline.runtime.driver import Runner

_INSTRUCTIONS = (
    "Summarise the conversation below for the assistant that will continue it without seeing it."
    " Keep what the user wants, every name, number and id that may matter, what tools did and whether they"
    " succeeded, what was promised, and what is still open. Be brief. Reply with the summary alone."
)
_BYTES_PER_TOKEN = 4
_MEDIA_TOKENS = 1000
_LEAST_BUDGET = 500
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


class Compactor:
    def __init__(self, runner: "Runner", settings: Compaction) -> None:
        self._runner, self._settings, self._failed = runner, settings, False

    async def compact(self, *, overflowed: bool = False) -> bool:
        """Summarise if it is due, and say whether it did. If that fails, the turn goes on without."""
        head, settings = self._runner.head, self._settings
        window = await offload(unsummarised, head)
        size = _summary_tokens(head) + sum(tokens(message) for _, message in window)
        if self._failed or (size <= settings.tokens and not overflowed):
            return False
        # After an overflow the budget is known to be too high, also for the summary's own requests.
        budget = min(settings.tokens, size // 2 + 1) if overflowed else settings.tokens
        keep = budget // 4 if settings.keep is None or overflowed else settings.keep
        done = False
        try:
            while await self._summarise(head, window, budget, keep):
                head, done = self._runner.head, True
                window = await offload(unsummarised, head)
        except ModelError as error:
            self._failed = True
            await self._runner.report(error)
        return done

    async def _summarise(self, head: Head, window: Sequence[Slotted], budget: int, keep: int) -> bool:
        """One commit, for as many of the oldest turns as one request can hold."""
        before = head.doc.get("summary", {})
        cut = _cut(window, before.get("slot", 0), head.doc["turn"]["slot"], budget, keep)
        if cut is None:
            return False
        old = [message for slot, message in window if slot < cut]
        kept = _kept(old, [message for slot, message in window if slot >= cut], head.doc["calls"])
        if len(kept) == len(old):
            return False
        try:
            text = await self._write(before.get("text"), [m for m in old if m.id not in kept], budget)
        except ContextOverflowError:
            if budget < _LEAST_BUDGET:
                raise
            return await self._summarise(head, window, budget // 2, keep)

        def record(tx: Transaction) -> bool:
            since = tx.head.log.entries(head.version, tx.head.version)
            if any(slot < cut for entry in since for slot, _ in entry.edits):
                return False  # What it summarises was changed meanwhile.
            tx.author, tx.doc["summary"] = "compaction", {"text": text, "slot": cut, "kept": kept}
            return True

        return await self._runner.commit(record, spends=True)

    async def _write(self, earlier: str | None, messages: Sequence[Message], budget: int) -> str:
        """The messages go as one text, which every provider takes without the tools that they mention."""
        runner, own = self._runner, self._settings.model
        model = open_model(own) if own else runner.agent._model(runner.doc["config"].get("model"))
        lines = _fitted([_line(message) for message in messages], budget * _BYTES_PER_TOKEN)
        text = "\n\n".join([f"Summary of what came before: {earlier}", *lines] if earlier else lines)
        settings = {} if own else _for_summary(runner.agent.model_settings)
        request = Request([Message("user", text)], self._settings.instructions, settings=settings)
        summary, reply = await runner.asker.aside(model, request)
        if not summary.strip() or reply.truncated:
            raise ModelError(f"{model.name} wrote no whole summary, so the conversation was not compacted.")
        return clean_text(summary.strip())


def tokens(message: Message) -> int:
    """An estimate, since no one tokenizer fits all models."""
    size = len(message.text.encode()) + sum(len(c.name) + len(c.arguments) for c in message.tool_calls)
    parts = message.content if isinstance(message.content, list) else ()
    return 4 + size // _BYTES_PER_TOKEN + _MEDIA_TOKENS * sum(part["type"] != "text" for part in parts)


def _for_summary(settings: Mapping[str, Any]) -> dict[str, Any]:
    """A limit that suits the agent's replies would cut every summary short, and none would be stored."""
    return {
        key: _for_summary(value) if isinstance(value, Mapping) else value
        for key, value in settings.items()
        if key not in _FOR_REPLIES
    }


def _summary_tokens(head: Head) -> int:
    return len(head.doc.get("summary", {}).get("text", "").encode()) // _BYTES_PER_TOKEN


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
    """One turn may outgrow the budget by itself. Its longest messages then lose their ends."""
    limit = max(map(len, lines))
    while limit > 100 and sum(min(len(line), limit) for line in lines) > room:
        limit = limit * 3 // 4
    return [line if len(line) <= limit else f"{line[:limit]} [cut]" for line in lines]
