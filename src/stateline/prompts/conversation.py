"""The messages that a head gives the model."""

from collections.abc import Mapping, Sequence
from itertools import takewhile
from typing import Any

from stateline.log.head import Head
from stateline.models.base import Model
from stateline.prompts.window import Window, trimmed
from stateline.state.messages import Message
from stateline.threads import offload
from stateline.turns import work

Slotted = tuple[int, Message]

SUMMARY = "[A summary of the conversation before this point]"


async def conversation(head: Head, model: Model, limit: int | None) -> list[Message]:
    """The messages to send. Without a limit, only those that are new since the last step are rendered."""
    turn = head.doc["turn"]
    window = await (_summarised if "summary" in head.doc else _whole)(head, model, limit)
    messages = window.messages(work.calls(head.doc, "pending", "ready"))
    messages += _late_result(head, turn, messages)
    return messages


async def _whole(head: Head, model: Model, limit: int | None) -> Window:
    turn = head.doc["turn"]
    wanted = limit and max(limit, head.transcript.end - turn["slot"])
    if head.transcript.start and (wanted is None or head.transcript.last(wanted) is None):
        await offload(head.messages, wanted)
    transcript = head.transcript
    if limit:
        window = Window(model.name)
        newest = head.messages(wanted)
        if "decided" in turn:
            newest = max(newest, await offload(_since_call, head, turn["decided"]), key=len)
        window.extend(trimmed(newest, limit, len(transcript.since(turn["slot"]))))
    else:
        # Replacing or removing a message makes a new list of slots, and so a new window.
        slots, end, window = head.scratch.pop(Window, (None, 0, None))
        if slots is not transcript.slots or end > transcript.end or window.model_name != model.name:
            end, window = 0, Window(model.name)
        window.extend(transcript.since(end))
        head.scratch[Window] = transcript.slots, transcript.end, window
    return window


def _since_call(head: Head, key: str) -> list[Message]:
    """The messages from the reply that made a call, however long ago that was."""
    found = head.locate([key.rpartition(".")[0]])
    return next((head.messages_since(slot) for slot, _ in found.values()), [])


async def _summarised(head: Head, model: Model, limit: int | None) -> Window:
    messages = [message for _, message in await offload(unsummarised, head)]
    opening = list(takewhile(lambda message: message.role in ("system", "developer"), messages))
    summary = Message("user", f"{SUMMARY}\n{head.doc['summary']['text']}", id="summary")
    own = len(head.transcript.since(head.doc["turn"]["slot"]))
    window = Window(model.name)
    window.extend([*opening, summary, *trimmed(messages[len(opening) :], limit, own)])
    return window


def unsummarised(head: Head) -> list[Slotted]:
    """The messages that no summary stands for, with their slots. It may read the store."""
    summary = head.doc.get("summary", {"slot": 0, "kept": ()})
    head.messages_since(summary["slot"])
    return sorted(head.locate(summary["kept"]).values()) + head.transcript.numbered(summary["slot"])


def _late_result(head: Head, turn: Mapping[str, Any], sent: Sequence[Message]) -> list[Message]:
    """A result goes next to its call. If the talk has moved on since, the model must be pointed to it."""
    if "decided" not in turn:
        return []
    own = head.transcript.since(turn["slot"])
    if not own or own[-1].id != turn["decided"]:
        return []
    reply = turn["decided"].rpartition(".")[0]
    if sent and sent[-1].id.rpartition(".")[0] == reply:
        return []
    result = own[-1]
    return [
        Message(
            "user", f"[The {result.name} call that awaited approval is decided. Its result: {result.text}]"
        )
    ]
