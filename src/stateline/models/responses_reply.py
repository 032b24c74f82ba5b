"""Parses the events of a Responses API stream into text and a `Reply`."""

from collections.abc import Iterator
from typing import Any

from stateline.models.base import Reasoning, Reply
from stateline.models.failures import UnfinishedError, stream_error
from stateline.models.wire import Body, final_arguments, openai_usage
from stateline.state.messages import ToolCall

_ENDS = ("response.completed", "response.incomplete", "response.failed")
_THOUGHTS = ("response.reasoning_summary_text.delta", "response.reasoning_text.delta")
_SEPARATOR = "\n\n"
"""This goes between two messages of one reply, such as commentary and the final answer."""


class ResponsesParser:
    def __init__(self) -> None:
        self._done: list[Body] = []
        self._response: Body = {}
        self._streamed = self._between_messages = self._thought = False

    def add(self, event: Any) -> Iterator[str | Reasoning]:
        kind = event.get("type")
        if kind in ("response.output_text.delta", "response.refusal.delta"):
            gap = _SEPARATOR if self._between_messages else ""
            if delta := str(event["delta"]):
                self._streamed, self._between_messages = True, False
                yield gap + delta
        elif kind in _THOUGHTS:
            self._thought = True
            yield Reasoning(event["delta"])
        elif kind == "response.reasoning_summary_part.added" and self._thought:
            yield Reasoning(_SEPARATOR)
        elif kind == "response.output_item.done":
            self._done.append(event["item"])
            self._between_messages |= bool(_text(event["item"]))
        elif kind == "error" or event.get("error"):
            raise stream_error(event.get("error") or event)
        elif kind in _ENDS or event.get("object") == "response":
            status = kind.removeprefix("response.") if kind else None
            self._response = {"status": status, **event.get("response", event)}
            if self._response["status"] == "failed":
                raise stream_error(self._response.get("error"))
            if not self._streamed:
                if not self._thought:
                    yield Reasoning(_SEPARATOR.join(filter(None, map(_reasoning, self._items()))))
                yield _SEPARATOR.join(filter(None, map(_text, self._items())))

    def reply(self) -> Reply:
        if self._response.get("status") not in ("completed", "incomplete"):
            raise UnfinishedError(self._response.get("status"))
        truncated, items = self._response["status"] == "incomplete", self._items()
        calls = tuple(
            ToolCall(
                item["name"],
                final_arguments(item.get("arguments") or "", truncated and item is items[-1]),
                item.get("call_id"),
            )
            for item in items
            if item["type"] == "function_call"
        )
        usage = openai_usage(self._response.get("usage") or {}, "input_tokens", "output_tokens")
        return Reply(calls, usage, _layout(items), truncated)

    def _items(self) -> list[Body]:
        # An item that was cut off may have no event of its own, and some servers send no final list.
        return [*self._done, *(self._response.get("output") or ())[len(self._done) :]]


def _text(item: Body) -> str:
    content = item.get("content") if item["type"] == "message" else None
    return "".join(part.get("text") or part.get("refusal") or "" for part in content or ())


def _reasoning(item: Body) -> str:
    parts = item.get("summary") or item.get("content") if item["type"] == "reasoning" else None
    return _SEPARATOR.join(part.get("text") or "" for part in parts or ())


def _layout(items: list[Body]) -> list[Body] | None:
    # Skip reasoning that has no content, because its id refers to an item that OpenAI never stored.
    items = [i for i in items if i["type"] != "reasoning" or i.get("encrypted_content") or i.get("content")]
    # The API refuses an item's id without the reasoning before it, so keep ids only along with reasoning.
    keys = ("id", "phase") if any(item["type"] == "reasoning" for item in items) else ("phase",)
    slots: list[Body] = []
    for item in items:
        fields = {key: item[key] for key in (*keys, "namespace", "caller") if item.get(key)}
        if item["type"] == "message":
            if _text(item) and any(slot.get("text") for slot in slots):
                slots.append({"text": len(_SEPARATOR), "fields": {}})
            slots.append({"text": len(_text(item)), "fields": fields})
        elif item["type"] == "function_call":
            slots.append({"call": True, "fields": fields})
        else:
            slots.append({"kept": item})
    return slots if any("kept" in slot or slot["fields"] for slot in slots) else None
