"""Parses the chunks of a Chat Completions stream into text and a `Reply`.

Compatible servers omit or repeat much of what OpenAI sends, so every field is treated as optional.
"""

import json
from dataclasses import dataclass
from typing import Any

from stateline.models.base import Reply
from stateline.models.failures import stream_error, unfinished_error
from stateline.models.wire import Body, as_object, final_arguments, openai_usage
from stateline.state.messages import ToolCall

REASONING_KEYS = ("reasoning_content", "reasoning")


@dataclass
class _Call:
    index: int | None
    id: str = ""
    name: str = ""
    arguments: str = ""
    extra_content: Any = None
    """Gemini sends its thought signature here."""

    def is_new_call(self, id: str, name: str) -> bool:
        """Whether a delta starts another call. Some servers give all calls one index, or none."""
        if not (name and self.name):
            return False
        if id and self.id:
            return id != self.id
        return as_object(self.arguments) is not None if self.arguments else self.index is None


class ChatParser:
    def __init__(self) -> None:
        self._calls: list[_Call] = []
        self._reasoning: dict[str, list[str]] = {}
        self._details: list[Body] = []
        self._usage: dict[str, Any] = {}
        self._finish: str | None = None

    def add(self, chunk: Any) -> str:
        if error := chunk.get("error") or (chunk.get("object") == "error" and chunk):
            raise stream_error(error)
        self._usage = chunk.get("usage") or self._usage
        choice: dict[str, Any] = next((c for c in chunk.get("choices") or () if not c.get("index")), {})
        self._finish = choice.get("finish_reason") or self._finish
        delta = choice.get("delta") or {}
        if "delta" not in choice and (message := choice.get("message")):
            self._finish = self._finish or "stop"
            calls = [call | {"index": i} for i, call in enumerate(message.get("tool_calls") or ())]
            delta = message | {"tool_calls": calls}
        for key in REASONING_KEYS:
            if isinstance(delta.get(key), str):
                self._reasoning.setdefault(key, []).append(delta[key])
        for piece in delta.get("reasoning_details") or ():
            self._add_detail(piece)
        for call in delta.get("tool_calls") or ():
            self._add_call(call)
        return _text(delta.get("content")) + _text(delta.get("refusal"))

    def _add_detail(self, piece: Body) -> None:
        """Join the pieces of an OpenRouter reasoning block, because its signature covers the whole block."""
        last = self._details[-1] if self._details else {}
        key = "summary" if piece.get("type") == "reasoning.summary" else "text"
        continues = key in last and all(last.get(name) == piece.get(name) for name in ("type", "index"))
        if continues and not last.get("signature"):
            joined = (last[key] or "") + (piece.get(key) or "")
            last |= {name: value for name, value in piece.items() if value} | {key: joined}
        else:
            self._details.append(dict(piece))

    def _add_call(self, delta: dict[str, Any]) -> None:
        function, index = delta.get("function") or {}, delta.get("index")
        id, name = str(delta.get("id") or ""), function.get("name") or ""
        candidates = [call for call in self._calls if index is None or call.index == index]
        candidates = [call for call in candidates if id and call.id == id] or candidates
        call = candidates[-1] if candidates else None
        if call is None or call.is_new_call(id, name):
            self._calls.append(call := _Call(index))
        call.id = call.id or id
        call.extra_content = call.extra_content or delta.get("extra_content")
        if name != call.name:
            call.name += name
        if (arguments := function.get("arguments")) is not None:
            is_text = isinstance(arguments, str)
            call.arguments += arguments if is_text else json.dumps(arguments, ensure_ascii=False)

    def reply(self) -> Reply:
        if self._finish in (None, "error", "aborted", "insufficient_system_resource"):
            raise unfinished_error()
        usage = openai_usage(self._usage, "prompt_tokens", "completion_tokens")
        truncated = self._finish in ("length", "model_length", "content_filter")
        calls = [ToolCall(c.name, final_arguments(c.arguments, truncated), c.id) for c in self._calls]
        kept: Body = {key: "".join(pieces) for key, pieces in self._reasoning.items() if any(pieces)}
        lists = {"reasoning_details": self._details, "extra_content": [c.extra_content for c in self._calls]}
        kept |= {key: items for key, items in lists.items() if any(items)}
        return Reply(tuple(calls), usage, kept or None, truncated)


def _text(content: Any) -> str:
    if isinstance(content, str):
        return content
    return "".join(part["text"] for part in content or () if part["type"] == "text")
