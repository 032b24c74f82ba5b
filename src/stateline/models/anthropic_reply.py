"""From the events of a Messages answer to text and a `Reply`."""

import json
from collections import defaultdict
from typing import Any

from stateline.models.base import Reply, Usage
from stateline.models.failures import AnswerError, reported, unfinished
from stateline.models.wire import Body, as_object, whole_arguments
from stateline.state.messages import ToolCall

REFUSED = "The model refused to answer."

_CUT = ("max_tokens", "model_context_window_exceeded", "pause_turn")


class _Block:
    def __init__(self, start: Body) -> None:
        self.start, self.type = start, start["type"]
        self.pieces: defaultdict[str, list[str]] = defaultdict(list)

    def joined(self, key: str) -> str:
        return (self.start.get(key) or "") + "".join(self.pieces.get(key, ()))

    def arguments(self) -> str:
        given = self.start.get("input")
        return self.joined("partial_json") or (json.dumps(given, ensure_ascii=False) if given else "")

    def whole(self) -> Body:
        block = self.start | {key: self.joined(key) for key in self.pieces if key != "partial_json"}
        return block | {"input": as_object(self.arguments()) or {}} if "input" in block else block


class AnthropicAnswer:
    """One answer, which takes several requests if the API pauses."""

    def __init__(self) -> None:
        self._blocks: list[_Block] = []
        self._by_index: dict[int, _Block] = {}
        self._usages: list[Body] = []
        self._stop: str | None = None

    def add(self, event: Any) -> str:
        match event.get("type"):
            case "message_start":
                return self._begin(event["message"])
            case "message":
                return self._begin(event) + self._end(event)
            case "content_block_start":
                return self._open(event["index"], event["content_block"])
            case "content_block_delta":
                block, delta = self._by_index[event["index"]], event["delta"]
                for key in delta.keys() & {"text", "thinking", "signature", "partial_json"}:
                    block.pieces[key].append(delta[key])
                return delta.get("text") or ""
            case "message_delta":  # Its counts are totals, and those that it lacks stand.
                self._usages[-1] |= {key: count for key, count in (event.get("usage") or {}).items() if count}
                return self._end(event["delta"])
            case "error":
                raise reported(event)
        return ""

    def paused(self) -> list[Body]:
        """The content to send back, if the API waits for that."""
        blocks = self._blocks if self._stop == "pause_turn" else []
        return [block.whole() for block in blocks if block.type != "text" or block.joined("text").strip()]

    def reply(self) -> Reply:
        if self._stop is None:
            raise unfinished()
        if self._stop == "schema_enforcement_failed":
            raise AnswerError("gave an answer that broke its schema", "Try again.")
        usage = sum(map(_usage, self._usages), Usage())
        if self._stop == "refusal":  # The API stopped the model, so its calls must not run.
            return Reply(usage=usage, truncated=self._spoke())
        cut, last = self._stop in _CUT, self._blocks[-1:]
        calls = tuple(
            ToolCall(b.start["name"], whole_arguments(b.arguments(), cut=cut and b in last), b.start["id"])
            for b in self._blocks
            if b.type == "tool_use"
        )
        if self._stop == "model_context_window_exceeded" and not (calls or self._spoke()):
            raise AnswerError("had no room left to answer", body=self._stop)
        slots = [_slot(block) for block in self._blocks]
        return Reply(calls, usage, slots if any("kept" in slot for slot in slots) else None, cut)

    def _begin(self, message: Body) -> str:
        self._stop = None
        self._usages.append(dict(message.get("usage") or {}))
        return "".join(self._open(*pair) for pair in enumerate(message.get("content") or ()))

    def _open(self, index: int, start: Body) -> str:
        self._blocks.append(block := _Block(start))
        self._by_index[index] = block
        return block.joined("text") if block.type == "text" else ""

    def _end(self, ending: Body) -> str:
        self._stop = ending.get("stop_reason") or self._stop
        if ending.get("stop_reason") != "refusal" or self._spoke():
            return ""
        return f"{REFUSED} {(ending.get('stop_details') or {}).get('explanation') or ''}".strip()

    def _spoke(self) -> bool:
        return any(block.type == "text" and block.joined("text").strip() for block in self._blocks)


def _slot(block: _Block) -> Body:
    if block.type == "text":
        return {"text": len(block.joined("text"))}
    return {"call": True} if block.type == "tool_use" else {"kept": block.whole()}


def _usage(counts: Body) -> Usage:
    """Anthropic's `input_tokens` leaves out what was read from the cache or written to it."""
    keys = ("input_tokens", "cache_creation_input_tokens", "cache_read_input_tokens", "output_tokens")
    fresh, written, read, output = (int(counts.get(key) or 0) for key in keys)
    return Usage(fresh + written + read, output, read, requests=1)
