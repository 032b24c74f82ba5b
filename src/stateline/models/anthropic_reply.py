"""Parses the events of a Messages API stream into text and a `Reply`."""

import json
from collections import defaultdict
from collections.abc import Iterator
from typing import Any

from stateline.models.base import Reasoning, Reply, Usage
from stateline.models.failures import ReplyError, UnfinishedError, no_room_error, stream_error
from stateline.models.wire import Body, as_object, final_arguments
from stateline.state.messages import ToolCall

REFUSED = "The model refused to answer."

_PAUSED = ("pause_turn", "compaction")
_TRUNCATED = ("max_tokens", "model_context_window_exceeded", *_PAUSED)


class _Block:
    def __init__(self, start: Body) -> None:
        self.start, self.type = start, start["type"]
        self.pieces: defaultdict[str, list[str]] = defaultdict(list)

    def joined(self, key: str) -> str:
        return (self.start.get(key) or "") + "".join(self.pieces.get(key, ()))

    def arguments(self) -> str:
        given = self.start.get("input")
        return self.joined("partial_json") or (json.dumps(given, ensure_ascii=False) if given else "")

    def to_call(self, truncated: bool) -> ToolCall:
        return ToolCall(self.start["name"], final_arguments(self.arguments(), truncated), self.start["id"])

    def to_json(self) -> Body:
        block = self.start | {key: self.joined(key) for key in self.pieces if key != "partial_json"}
        return block | {"input": as_object(self.arguments()) or {}} if "input" in block else block


class AnthropicParser:
    """Builds one reply, which spans several requests if the API pauses."""

    def __init__(self) -> None:
        self._blocks: list[_Block] = []
        self._by_index: dict[int, _Block] = {}
        self._usages: list[Body] = []
        self._stop_reason: str | None = None

    def add(self, event: Any) -> Iterator[str | Reasoning]:
        match event.get("type"):
            case "message_start":
                yield from self._start_message(event["message"])
            case "message":
                yield from self._start_message(event)
                yield self._end_message(event)
            case "content_block_start":
                yield self._start_block(event["index"], event["content_block"])
            case "content_block_delta":
                block, delta = self._by_index[event["index"]], event["delta"]
                if block.type == "compaction":  # Its delta has the whole value of each field.
                    block.start = block.start | {key: value for key, value in delta.items() if key != "type"}
                    return
                for key in delta.keys() & {"text", "thinking", "signature", "partial_json"}:
                    block.pieces[key].append(delta[key])
                yield _piece(delta)
            case "message_delta":  # Its counts are totals, so they replace the earlier ones.
                self._usages[-1] |= {key: count for key, count in (event.get("usage") or {}).items() if count}
                yield self._end_message(event["delta"])
            case "error":
                raise stream_error(event)

    def paused_content(self) -> list[Body]:
        """Return the content to send back if the API has paused, or else an empty list."""
        blocks = self._blocks if self._stop_reason in _PAUSED else []
        return [block.to_json() for block in blocks if block.type != "text" or block.joined("text").strip()]

    def reply(self) -> Reply:
        if self._stop_reason in (None, "server_timeout"):
            raise UnfinishedError(self._stop_reason)
        if self._stop_reason == "schema_enforcement_failed":
            raise ReplyError("gave an answer that broke its schema", "Try again.")
        usage = sum(map(_usage, self._usages), Usage())
        if self._stop_reason == "refusal":  # The API stopped the model, so its calls must not run.
            return Reply(usage=usage, truncated=self._has_text())
        truncated, last = self._stop_reason in _TRUNCATED, self._blocks[-1:]
        calls = tuple(b.to_call(truncated and b in last) for b in self._blocks if b.type == "tool_use")
        if not (calls or self._has_text()):
            if self._stop_reason == "model_context_window_exceeded":
                raise no_room_error()
            if not truncated and self._stop_reason not in ("end_turn", "stop_sequence"):
                raise UnfinishedError(self._stop_reason)
        slots = [_slot(block) for block in self._blocks]
        return Reply(calls, usage, slots if any("kept" in slot for slot in slots) else None, truncated)

    def _start_message(self, message: Body) -> list[str | Reasoning]:
        self._stop_reason = None
        self._usages.append(dict(message.get("usage") or {}))
        return [self._start_block(*pair) for pair in enumerate(message.get("content") or ())]

    def _start_block(self, index: int, start: Body) -> str | Reasoning:
        self._blocks.append(block := _Block(start))
        self._by_index[index] = block
        return _piece(start) if block.type in ("text", "thinking") else ""

    def _end_message(self, ending: Body) -> str:
        self._stop_reason = ending.get("stop_reason") or self._stop_reason
        if ending.get("stop_reason") != "refusal" or self._has_text():
            return ""
        return f"{REFUSED} {(ending.get('stop_details') or {}).get('explanation') or ''}".strip()

    def _has_text(self) -> bool:
        return any(block.type == "text" and block.joined("text").strip() for block in self._blocks)


def _piece(fields: Body) -> str | Reasoning:
    return Reasoning(fields["thinking"]) if fields.get("thinking") else fields.get("text") or ""


def _slot(block: _Block) -> Body:
    if block.type == "text":
        return {"text": len(block.joined("text"))}
    return {"call": True} if block.type == "tool_use" else {"kept": block.to_json()}


def _usage(counts: Body) -> Usage:
    """Add the cached tokens to the input, because Anthropic's `input_tokens` leaves them out."""
    keys = ("input_tokens", "cache_creation_input_tokens", "cache_read_input_tokens", "output_tokens")
    fresh, written, read, output = (int(counts.get(key) or 0) for key in keys)
    # The totals also leave out what the API spent on its own summaries.
    summaries = [_usage(step) for step in counts.get("iterations") or () if step.get("type") == "compaction"]
    return sum(summaries, Usage(fresh + written + read, output, read, requests=1, cache_write_tokens=written))
