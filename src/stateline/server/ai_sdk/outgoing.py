"""Builds the chunks of one assistant message from the log. To the AI SDK, all that follows a user's message
is one message, and each reply of the model is a step of it."""

import contextlib
from collections.abc import Collection, Iterable, Iterator, Mapping

from pydantic_core import from_json

from stateline.log.head import Head
from stateline.runtime.turn import TextDelta
from stateline.server.access import Caller
from stateline.server.chat.transcript import THREAD_KEY, WAIT
from stateline.state.messages import CallKeys, Message, keyed_calls
from stateline.state.results import Result
from stateline.state.values import Json
from stateline.turns.records import reply_of
from stateline.turns.work import Work

Chunk = dict[str, Json]

SLOT_KEY = "statelineSlot"
"""The key, in a message's metadata, of how much of the conversation the client has received."""
QUESTION = "stateline_question"
_WITHDRAWN = "The call was withdrawn, so the decision came too late."


class Answer:
    def __init__(self, caller: Caller, slot: int, held: Mapping[str, Chunk] = {}) -> None:
        """`held` has the tool parts that the client's message has already."""
        self._caller, self._view, self.slot = caller, caller.policy.view, slot
        self._calls = set(held)
        self._responded = {id: part for id, part in held.items() if part.get("state") == "approval-responded"}
        self._keys = CallKeys()
        self._streamed: dict[str, int] = {}
        self._whole: set[str] = set()
        self._open_text: str | None = None
        self._has_step = False

    def metadata(self, head: Head) -> Json:
        return {THREAD_KEY: head.log.branch.session, SLOT_KEY: self.slot, "role": Work(head.doc).role}

    def text(self, delta: TextDelta) -> Iterator[Chunk]:
        id = delta.message_id
        if id in self._whole or not delta.text:
            return
        if self._open_text != id:
            yield from self._step()
            yield {"type": "text-start", "id": id}
        self._open_text, self._streamed[id] = id, self._streamed.get(id, 0) + len(delta.text)
        yield {"type": "text-delta", "id": id, "delta": delta.text}

    def stored(self, head: Head, end: int | None = None) -> Iterator[Chunk]:
        """Yield the messages that the client lacks, up to the slot `end`."""
        end = head.transcript.end if end is None else end
        if self.slot < end:
            for slot, message in head.slotted_since(self.slot):
                if slot >= end:
                    break
                yield from self._message(head, message)
            self.slot = end
            yield {"type": "message-metadata", "messageMetadata": self.metadata(head)}

    def waits(self, head: Head, asked: Collection[str]) -> Iterator[Chunk]:
        """Yield what the caller may decide, unless the client was `asked` before. Close what is decided."""
        work, branch = Work(head.doc), head.log.branch
        yield from self._close_text()
        for id, part in list(self._responded.items()):
            if found := head.locate([id]).get(id):
                yield from self._message(head, found[1])
            elif id.startswith(WAIT) and id.removeprefix(WAIT) not in work.waits:
                done: Chunk = {"type": "tool-output-available", "output": None}
                yield ({"type": "tool-output-denied"} if _is_denied(part) else done) | {"toolCallId": id}
            elif not id.startswith(WAIT) and id not in work.calls:
                yield {"type": "tool-output-error", "toolCallId": id, "errorText": _WITHDRAWN}
        below, questions = list[Chunk](), list[Chunk]()
        for call, wait in zip(work.pending(branch.session, branch.name), work.waits.values(), strict=True):
            id = WAIT + call.id if call.via or call.kind == "answer" else call.id
            if id in asked or call.from_client or not self._caller.may_decide(wait):
                continue
            if call.kind == "answer":
                about = {"question": call.question, "schema": call.answer_schema, "toolCallId": wait.key}
                questions.append(_call(id, QUESTION, about) | {"providerExecuted": False})
                continue
            request = {"type": "tool-approval-request", "approvalId": call.id, "toolCallId": id}
            if (
                call.via
            ):  # The message has only a sub-agent's own call, so an approver would not see this one.
                below += [_call(id, call.tool, call.arguments), request]
            else:
                yield from [*self._earlier_call(head, id), request]
        if below:  # A client sends a decision only if the last step has no open call, as the sub-agent's is.
            yield from [*self._step(), *below]
        # A client sends again by itself while the last step is fully answered, so always add a step.
        if questions or not self._has_step:
            yield from self._step()
        yield from questions
        yield {"type": "finish-step"}

    def _step(self) -> Iterator[Chunk]:
        yield from self._close_text()
        if self._has_step:
            yield {"type": "finish-step"}
        self._has_step = True
        yield {"type": "start-step"}

    def _close_text(self) -> Iterator[Chunk]:
        if self._open_text:
            yield {"type": "text-end", "id": self._open_text}
            self._open_text = None

    def _message(self, head: Head, stored: Message) -> Iterator[Chunk]:
        message, id = self._view.message(stored), stored.id
        if message and message.role == "assistant":
            yield from self.text(TextDelta(id, message.text[self._streamed.get(id, 0) :]))
            self._whole.add(id)
            yield from self._close_text() if id in self._streamed else self._step()
            for key, made in self._keys.add(message).items():
                self._calls.add(key)
                yield _call(key, made.name, _value(made.arguments or "{}"))
        elif message and message.role == "tool":
            yield from self._earlier_call(head, id)
            if call := id if id in self._calls else self._keys.answered_by(message):
                yield self._result(call, Result.of(stored), message.text) | {"toolCallId": call}

    def _earlier_call(self, head: Head, key: str) -> Iterator[Chunk]:
        """A stream can change only its own message, so it repeats a call that an earlier message has."""
        if key in self._calls or not (found := head.locate([reply_of(key)]).get(reply_of(key))):
            return
        _, reply = found
        if made := keyed_calls(self._view.message(reply) or reply).get(key):
            self._calls.add(key)
            if not self._has_step:
                yield from self._step()
            yield _call(key, made.name, _value(made.arguments or "{}"))

    def _result(self, key: str, result: Result, text: str) -> Chunk:
        if _is_denied(self._responded.pop(key, {})) and result.status == "not_run":
            return {"type": "tool-output-denied"}
        if result.failed:
            return {"type": "tool-output-error", "errorText": text}
        return {"type": "tool-output-available", "output": _value(text)}


def _call(id: str, tool: str, input: Json) -> Chunk:
    """`providerExecuted` tells the client that the result is not for it to give, or to send back."""
    return {
        "type": "tool-input-available",
        "toolCallId": id,
        "toolName": tool,
        "input": input,
        "providerExecuted": True,
    }


def _is_denied(part: Chunk) -> bool:
    return isinstance(approval := part.get("approval"), dict) and approval.get("approved") is False


def _value(text: str) -> Json:
    """An object or an array if the text is one. A client refuses a stream that has a prototype key."""
    if text.lstrip().startswith(("{", "[")) and "__proto__" not in text and '"prototype"' not in text:
        with contextlib.suppress(ValueError):
            return from_json(text, allow_inf_nan=False)
    return text


def as_parts(chunks: Iterable[Chunk]) -> list[Json]:
    """The parts that a client would make of these chunks."""
    parts: list[Json] = []
    calls: dict[str, Json] = {}
    for chunk in chunks:
        fields = {key: value for key, value in chunk.items() if key not in ("type", "toolName")}
        match chunk["type"]:
            case "start-step":
                parts.append({"type": "step-start"})
            case "text-delta":
                parts.append({"type": "text", "text": chunk["delta"], "state": "done"})
            case "tool-input-available":
                parts.append({"type": f"tool-{chunk['toolName']}", "state": "input-available", **fields})
                calls[chunk["toolCallId"]] = parts[-1]
            case "tool-output-available" | "tool-output-error":
                calls[chunk["toolCallId"]] |= {"state": chunk["type"].removeprefix("tool-"), **fields}
            case "tool-approval-request":
                calls[chunk["toolCallId"]] |= {
                    "state": "approval-requested",
                    "approval": {"id": chunk["approvalId"]},
                }
    return parts
