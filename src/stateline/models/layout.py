"""Restores the order of a reply's reasoning, text and calls, which providers expect back unchanged.

The reply's opaque data is a list of slots. `{"kept": block}` holds a provider's block, such as reasoning.
`{"text": length}` and `{"call": True}` only mark positions, and may have provider `fields`. The text and
calls come from the message, so nothing is stored twice and the model sees any edit to the message.
"""

from collections.abc import Mapping
from typing import Any

from stateline.models.wire import Body, plain_text
from stateline.state.messages import Message, ToolCall


def arranged(message: Message) -> list[tuple[Body | str | ToolCall, Body]]:
    """Return an assistant message's blocks, non-blank texts and calls in order, each with its fields."""
    slots = _slots(message)
    text, calls = plain_text(message), iter(message.tool_calls)
    last_text = max(index for index, slot in enumerate(slots) if "text" in slot)
    pieces: list[tuple[Any, Body]] = []
    for index, slot in enumerate(slots):
        if "kept" in slot:
            pieces.append((slot["kept"], {}))
        elif "text" in slot:
            end = len(text) if index == last_text else slot["text"]
            piece, text = text[:end], text[end:]
            if piece.strip():
                pieces.append((piece, slot.get("fields", {})))
        elif call := next(calls, None):
            pieces.append((call, slot.get("fields", {})))
    pieces += [(call, {}) for call in calls]
    # Providers refuse trailing reasoning. Their own summary of the conversation may come last, and stays.
    ending = []
    while pieces and isinstance(pieces[-1][0], Mapping):
        ending.append(pieces.pop())
    return pieces + [piece for piece in reversed(ending) if piece[0].get("type") == "compaction"]


def _slots(message: Message) -> list[Body]:
    data = message.opaque["data"] if message.opaque else None
    slots = [slot for slot in data if isinstance(slot, dict)] if isinstance(data, list) else []
    if not any("text" in slot for slot in slots):
        first_call = next((index for index, slot in enumerate(slots) if "call" in slot), len(slots))
        slots.insert(first_call, {"text": 0})
    return slots
