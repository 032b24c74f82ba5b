"""Estimating the size of messages, and cutting texts that are too long for a model."""

from collections.abc import Sequence
from itertools import groupby

from stateline.state.messages import Message
from stateline.state.results import amended

BYTES_PER_TOKEN = 4
_MEDIA_TOKENS = 1000
_LEAST_BYTES = 200


def tokens(message: Message) -> int:
    """Estimate a message's tokens. No single tokenizer would fit all models."""
    size = len(message.text.encode()) + sum(len(c.name) + len(c.arguments) for c in message.tool_calls)
    return 4 + size // BYTES_PER_TOKEN + _MEDIA_TOKENS * len(attachments(message))


def attachments(message: Message) -> list[dict[str, object]]:
    parts = message.content if isinstance(message.content, list) else ()
    return [part for part in parts if part["type"] not in ("text", "refusal")]


def with_results_cut(messages: Sequence[Message], budget: int) -> list[Message]:
    """Where the results of one reply exceed the budget by themselves, cut them to half of it."""
    sent: list[Message] = []
    for are_results, run in groupby(messages, lambda message: message.role == "tool"):
        group = list(run)
        if are_results and sum(map(tokens, group)) > budget:
            texts = fitted([message.text for message in group], budget // 2)
            group = [_with_text(*pair) for pair in zip(group, texts, strict=True)]
        sent += group
    return sent


def fitted(texts: Sequence[str], room: int) -> list[str]:
    """Cut the middle out of the longest texts, until together they take about `room` tokens."""
    encoded = [text.encode() for text in texts]
    limit = max(map(len, encoded))
    while limit > _LEAST_BYTES and sum(min(len(e), limit) for e in encoded) > room * BYTES_PER_TOKEN:
        limit = limit * 7 // 8
    return [
        text if len(each) <= limit + _LEAST_BYTES else _cut(text, each, limit)
        for text, each in zip(texts, encoded, strict=True)
    ]


def _cut(text: str, encoded: bytes, limit: int) -> str:
    """Keep the end too, which is where a log has its error and a table its total."""
    start, end = (
        part.decode(errors="ignore") for part in (encoded[: limit * 3 // 4], encoded[-limit // 4 :])
    )
    left_out = len(text) - len(start) - len(end)
    remark = f"[This text is too long, so {left_out:,} of its {len(text):,} characters are cut here.]"
    return f"{start}\n{remark}\n{end}"


def _with_text(message: Message, text: str) -> Message:
    if text == message.text:
        return message
    media = attachments(message)
    return amended(message, content=[{"type": "text", "text": text}, *media] if media else text)
