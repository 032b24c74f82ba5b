"""Parses the chunks of a Chat Completions stream into text and a `Reply`.

Compatible servers omit or repeat much of what OpenAI sends, so every field is treated as optional.
"""

import json
import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from stateline.models.base import Reasoning, Reply
from stateline.models.failures import UnfinishedError, no_room_error, stream_error
from stateline.models.think_tags import ThinkTags
from stateline.models.wire import Body, as_object, final_arguments, openai_usage
from stateline.state.messages import ToolCall

REASONING_KEYS = ("reasoning_content", "reasoning")
NUMBERED_IDS = "numbered_ids"
"""The key that marks a reply whose calls had ids such as `functions.find:0`."""

_COMPLETE = ("stop", "eos", "eos_token", "end_turn", "stop_sequence")
_CUT = re.compile(
    r"length|max.*tokens|limit|context|content.?filter|safety|sensitive|recitation|prohibited|block"
)
_FAILED = re.compile(r"error|abort|cancel|fail|malformed|insufficient|time.?out")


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
        self._finish = ""
        self._tags = ThinkTags()
        self._ends_with_usage = False

    def add(self, chunk: Any) -> Iterator[str | Reasoning]:
        if error := chunk.get("error") or (chunk.get("object") == "error" and chunk):
            raise stream_error(error)
        choice: dict[str, Any] = next((c for c in chunk.get("choices") or () if not c.get("index")), {})
        # Kimi puts the usage in the choice, and Groq under a key of its own.
        usage = chunk.get("usage") or choice.get("usage") or (chunk.get("x_groq") or {}).get("usage")
        self._usage = usage or self._usage
        self._finish = str(choice.get("finish_reason") or self._finish)
        delta = choice.get("delta") or {}
        if "delta" not in choice and (message := choice.get("message")):
            self._finish = self._finish or "stop"
            calls = [call | {"index": i} for i, call in enumerate(message.get("tool_calls") or ())]
            delta = message | {"tool_calls": calls}
        self._ends_with_usage = bool(usage) and not any(v for key, v in delta.items() if key != "role")
        if thought := self._add_reasoning(delta):
            yield Reasoning(thought)
        for call in delta.get("tool_calls") or ():
            self._add_call(call)
        if text := _text(delta.get("content")) + _text(delta.get("refusal")):
            yield from self._tags.add(text)
        if self._finish or self._ends_with_usage:
            yield from self._tags.flush()

    def _add_reasoning(self, delta: Body) -> str:
        """Keep each form of the reasoning, and return its text once, though a server may send it twice."""
        forms = {key: delta.get(key) for key in REASONING_KEYS}
        if isinstance(content := delta.get("content"), list):  # This is Mistral's form.
            forms["thinking_part"] = "".join(_text(part.get("thinking")) for part in content)
        texts = {key: text for key, text in forms.items() if text and isinstance(text, str)}
        for key, text in texts.items():
            self._reasoning.setdefault(key, []).append(text)
        details = delta.get("reasoning_details") or ()
        for piece in details:
            self._add_detail(piece)
        return next(iter(texts.values()), "") or "".join(
            d.get("text") or d.get("summary") or "" for d in details
        )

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
        truncated = self._is_truncated()
        usage = openai_usage(self._usage, "prompt_tokens", "completion_tokens")
        calls = [ToolCall(c.name, final_arguments(c.arguments, truncated), c.id) for c in self._calls]
        kept: Body = {key: "".join(pieces) for key, pieces in self._reasoning.items()}
        lists = {"reasoning_details": self._details, "extra_content": [c.extra_content for c in self._calls]}
        kept |= {key: items for key, items in lists.items() if any(items)}
        if calls and self._tags.tag == "<think>":  # Models that think between calls need to see it again.
            kept["think_tag"] = "".join(self._tags.thoughts)
        if any(re.fullmatch(r"functions\.[\w-]+:\d+", call.id) for call in calls):
            kept[NUMBERED_IDS] = True
        return Reply(tuple(calls), usage, kept or None, truncated)

    def _is_truncated(self) -> bool:
        """Read the finish reason, or raise if it leaves no reply. Servers invent reasons of their own."""
        finish = self._finish.lower()
        said = bool(self._calls) or self._tags.has_answer
        if finish in _COMPLETE and (said or not self._tags.is_open):
            return False
        # Some servers give no reason, and end with the usage. A stream that was cut off does not.
        if _FAILED.search(finish) or not (finish or self._ends_with_usage):
            raise UnfinishedError(self._finish)
        if finish not in _COMPLETE and _CUT.search(finish):
            if "context" in finish and not said:
                raise no_room_error()
            return True
        if not said:
            raise UnfinishedError(self._finish)
        return False


def _text(content: Any) -> str:
    if isinstance(content, str):
        return content
    return "".join(part["text"] for part in content or () if part["type"] == "text")
