"""Parses the events of a Messages API stream into text and a `Reply`."""

import json
from collections import defaultdict
from typing import Any

from stateline.models.base import Reply, Usage
from stateline.models.failures import ReplyError, stream_error, unfinished_error
from stateline.models.wire import Body, as_object, final_arguments
from stateline.state.messages import ToolCall

REFUSED = "The model refused to answer."

_TRUNCATED = ("max_tokens", "model_context_window_exceeded", "pause_turn")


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

    def add(self, event: Any) -> str:
        match event.get("type"):
            case "message_start":
                return self._start_message(event["message"])
            case "message":
                return self._start_message(event) + self._end_message(event)
            case "content_block_start":
                return self._start_block(event["index"], event["content_block"])
            case "content_block_delta":
                block, delta = self._by_index[event["index"]], event["delta"]
                for key in delta.keys() & {"text", "thinking", "signature", "partial_json"}:
                    block.pieces[key].append(delta[key])
                return delta.get("text") or ""
            case "message_delta":  # Its counts are totals, so they replace the earlier ones.
                self._usages[-1] |= {key: count for key, count in (event.get("usage") or {}).items() if count}
                return self._end_message(event["delta"])
            case "error":
                raise stream_error(event)
        return ""

    def paused_content(self) -> list[Body]:
        """Return the content to send back if the API has paused, or else an empty list."""
        blocks = self._blocks if self._stop_reason == "pause_turn" else []
        return [block.to_json() for block in blocks if block.type != "text" or block.joined("text").strip()]

    def reply(self) -> Reply:
        if self._stop_reason is None:
            raise unfinished_error()
        if self._stop_reason == "schema_enforcement_failed":
            raise ReplyError("gave an answer that broke its schema", "Try again.")
        usage = sum(map(_usage, self._usages), Usage())
        if self._stop_reason == "refusal":  # The API stopped the model, so its calls must not run.
            return Reply(usage=usage, truncated=self._has_text())
        truncated, last = self._stop_reason in _TRUNCATED, self._blocks[-1:]
        calls = tuple(b.to_call(truncated and b in last) for b in self._blocks if b.type == "tool_use")
        if self._stop_reason == "model_context_window_exceeded" and not (calls or self._has_text()):
            raise ReplyError("had no room left to answer", body=self._stop_reason)
        slots = [_slot(block) for block in self._blocks]
        return Reply(calls, usage, slots if any("kept" in slot for slot in slots) else None, truncated)

    def _start_message(self, message: Body) -> str:
        self._stop_reason = None
        self._usages.append(dict(message.get("usage") or {}))
        return "".join(self._start_block(*pair) for pair in enumerate(message.get("content") or ()))

    def _start_block(self, index: int, start: Body) -> str:
        self._blocks.append(block := _Block(start))
        self._by_index[index] = block
        return block.joined("text") if block.type == "text" else ""

    def _end_message(self, ending: Body) -> str:
        self._stop_reason = ending.get("stop_reason") or self._stop_reason
        if ending.get("stop_reason") != "refusal" or self._has_text():
            return ""
        return f"{REFUSED} {(ending.get('stop_details') or {}).get('explanation') or ''}".strip()

    def _has_text(self) -> bool:
        return any(block.type == "text" and block.joined("text").strip() for block in self._blocks)


def _slot(block: _Block) -> Body:
    if block.type == "text":
        return {"text": len(block.joined("text"))}
    return {"call": True} if block.type == "tool_use" else {"kept": block.to_json()}


def _usage(counts: Body) -> Usage:
    """Add the cached tokens to the input, because Anthropic's `input_tokens` leaves them out."""
    keys = ("input_tokens", "cache_creation_input_tokens", "cache_read_input_tokens", "output_tokens")
    fresh, written, read, output = (int(counts.get(key) or 0) for key in keys)
    return Usage(fresh + written + read, output, read, requests=1)
