"""From the events of a Responses answer to text and a `Reply`."""

from typing import Any

from stateline.models.base import Reply, Usage
from stateline.models.failures import reported, unfinished
from stateline.models.wire import Body, whole_arguments
from stateline.state.messages import ToolCall

_ENDS = ("response.completed", "response.incomplete", "response.failed")
_BREAK = "\n\n"
"""Between two messages of one answer, such as commentary and then the final one."""


class ResponsesAnswer:
    def __init__(self) -> None:
        self._done: list[Body] = []
        self._response: Body = {}
        self._streamed = self._between_messages = False

    def add(self, event: Any) -> str:
        kind = event.get("type")
        if kind in ("response.output_text.delta", "response.refusal.delta"):
            gap = _BREAK if self._between_messages else ""
            if delta := str(event["delta"]):
                self._streamed, self._between_messages = True, False
            return delta and gap + delta
        if kind == "response.output_item.done":
            self._done.append(event["item"])
            self._between_messages |= bool(_text(event["item"]))
        elif kind == "error" or event.get("error"):
            raise reported(event.get("error") or event)
        elif kind in _ENDS or event.get("object") == "response":
            status = kind.removeprefix("response.") if kind else None
            self._response = {"status": status, **event.get("response", event)}
            if self._response["status"] == "failed":
                raise reported(self._response.get("error"))
            return "" if self._streamed else _BREAK.join(filter(None, map(_text, self._items())))
        return ""

    def reply(self) -> Reply:
        if self._response.get("status") not in ("completed", "incomplete"):
            raise unfinished()
        truncated, items = self._response["status"] == "incomplete", self._items()
        calls = tuple(
            ToolCall(
                item["name"],
                whole_arguments(item.get("arguments") or "", cut=truncated and item is items[-1]),
                item.get("call_id"),
            )
            for item in items
            if item["type"] == "function_call"
        )
        used = self._response.get("usage") or {}
        usage = Usage(
            input_tokens=int(used.get("input_tokens") or 0),
            output_tokens=int(used.get("output_tokens") or 0),
            cached_tokens=int((used.get("input_tokens_details") or {}).get("cached_tokens") or 0),
            requests=1,
        )
        return Reply(calls, usage, _layout(items), truncated)

    def _items(self) -> list[Body]:
        # An item that was cut off may have no event of its own, and some servers send no final list.
        return [*self._done, *(self._response.get("output") or ())[len(self._done) :]]


def _text(item: Body) -> str:
    content = item.get("content") if item["type"] == "message" else None
    return "".join(part.get("text") or part.get("refusal") or "" for part in content or ())


def _layout(items: list[Body]) -> list[Body] | None:
    # Reasoning with no content is only an id, of something that was never stored.
    items = [i for i in items if i["type"] != "reasoning" or i.get("encrypted_content") or i.get("content")]
    # An id ties an item to the reasoning before it, and is refused without it.
    keys = ("id", "phase") if any(item["type"] == "reasoning" for item in items) else ("phase",)
    slots: list[Body] = []
    for item in items:
        fields = {key: item[key] for key in keys if item.get(key)}
        if item["type"] == "message":
            if _text(item) and any(slot.get("text") for slot in slots):
                slots.append({"text": len(_BREAK), "fields": {}})
            slots.append({"text": len(_text(item)), "fields": fields})
        else:
            slots.append(
                {"call": True, "fields": fields} if item["type"] == "function_call" else {"kept": item}
            )
    return slots if any("kept" in slot or slot["fields"] for slot in slots) else None
